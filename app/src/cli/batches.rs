//! Work that takes many requests. Progress goes to standard error, and only to a terminal.

use std::{ops::RangeInclusive, time::Duration};

use anyhow::{Context, ensure};
use indicatif::ProgressBar;
use serde_json::{Value, json};

use super::{Call, Connection, address_file::Entry};
use crate::api::MOST_ADDRESSES;

const BLOCKS_PER_REQUEST: u32 = 200;

pub fn spinner(doing: &'static str) -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_message(doing);
    spinner.enable_steady_tick(Duration::from_millis(100));
    spinner
}

fn count(answer: &Value, field: &str) -> u64 {
    answer[field].as_u64().unwrap_or_default()
}

pub async fn import(connection: &Connection, entries: &[Entry], mode: &str) -> anyhow::Result<()> {
    let (progress, mut imported) = (ProgressBar::new(entries.len() as u64), 0);
    for batch in entries.chunks(MOST_ADDRESSES) {
        let answer =
            connection.send(&Call::post("/v1/addresses/import", json!({ "addresses": batch, "mode": mode }))).await;
        let answer = answer.map_err(|error| name_line(error, batch));
        imported += count(
            &answer
                .with_context(|| format!("{imported} addresses were imported, and running this again skips them"))?,
            "imported",
        );
        progress.inc(batch.len() as u64);
    }
    progress.finish_and_clear();
    connection.output().answer(&json!({ "imported": imported, "skipped": entries.len() as u64 - imported }), "")
}

/// The server knows an entry by its place in the request, or by its address.
fn name_line(error: anyhow::Error, batch: &[Entry]) -> anyhow::Error {
    let message = error.to_string();
    let index = message.strip_prefix("addresses[").and_then(|rest| rest.split_once(']')?.0.parse::<usize>().ok());
    match index
        .and_then(|index| batch.get(index))
        .or_else(|| batch.iter().find(|entry| message.contains(&entry.address.to_string())))
    {
        Some(entry) => error.context(format!("line {}", entry.line)),
        None => error,
    }
}

pub async fn rescan(connection: &Connection, chain: &str, blocks: RangeInclusive<u32>) -> anyhow::Result<()> {
    ensure!(!blocks.is_empty(), "the last block comes before the first");
    let (first, last) = blocks.into_inner();
    let (progress, mut found, mut done) = (ProgressBar::new(u64::from(last - first) + 1), 0, u64::from(first));
    // Each request starts at the block where the one before ended, which is known to be final.
    loop {
        let to_block = u64::from(last).min(done + u64::from(BLOCKS_PER_REQUEST));
        let answer = connection
            .send(&Call::post("/v1/rescan", json!({ "chain": chain, "from_block": done, "to_block": to_block })))
            .await;
        let answer = answer.with_context(|| format!("at block {done}"))?;
        (found, done) = (found + count(&answer, "found"), count(&answer, "to_block"));
        progress.set_position(done - u64::from(first));
        if done < to_block || done == u64::from(last) {
            break;
        }
    }
    progress.finish_and_clear();
    connection.output().answer(&json!({ "from_block": first, "to_block": done, "found": found }), "")
}

pub async fn check(
    connection: &Connection,
    chain: &str,
    from_block: Option<u32>,
    opening: &[String],
) -> anyhow::Result<()> {
    const ADDRESSES_PER_CHECK: u64 = 200;
    let parse = |text: &String| match text.split(':').collect::<Vec<_>>()[..] {
        [address, asset, units] => Ok(json!({ "address": address, "asset": asset, "amount_minor": units })),
        _ => Err(anyhow::anyhow!("--opening: write it as ADDRESS:ASSET:BASE_UNITS")),
    };
    let opening = opening.iter().map(parse).collect::<anyhow::Result<Vec<_>>>()?;
    let (progress, mut checked, mut differences) = (ProgressBar::no_length(), 0, Vec::new());
    for offset in (0..).step_by(ADDRESSES_PER_CHECK as usize) {
        let request = json!({ "chain": chain, "from_block": from_block, "opening": opening, "offset": offset, "limit": ADDRESSES_PER_CHECK });
        let mut answer = connection.send(&Call::post("/v1/reconciliation/check", request)).await?;
        checked += count(&answer, "checked");
        differences.extend(answer["differences"].as_array().into_iter().flatten().cloned());
        progress.set_length(count(&answer, "total"));
        progress.set_position(offset + ADDRESSES_PER_CHECK);
        if answer["has_more"] != true {
            progress.finish_and_clear();
            (answer["checked"], answer["balanced"], answer["differences"]) =
                (checked.into(), differences.is_empty().into(), differences.clone().into());
            connection.output().answer(&answer, "address asset from_block opening inflows outflows expected actual")?;
            break;
        }
    }
    ensure!(checked > 0, "no address could be checked: {chain} has none, or none that is older than its final block");
    ensure!(
        differences.is_empty(),
        "{} balances differ from the books; a rescan may find what was missed",
        differences.len()
    );
    Ok(())
}
