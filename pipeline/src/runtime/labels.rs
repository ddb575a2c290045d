//! Beside each row the store keeps one byte, its label, packed in sheets. A list counts and picks from the sheets.

use std::{collections::BTreeMap, num::NonZeroU8, ops::Range};

use futures_util::future::try_join_all;

use super::listing::read_rows;
use crate::{
    Fault,
    ports::{Store, StoreRow, StoreTable},
};

pub const SHEET_ROWS: i64 = 1024;
const SHEETS_PER_READ: i64 = 1024;

/// Zero marks a row that has not arrived yet.
pub type Label = NonZeroU8;

/// The labels of an owner whose rows count from zero.
pub async fn read_all(store: &dyn Store, table: StoreTable, owner: &str) -> Result<Vec<u8>, Fault> {
    let mut labels = Vec::new();
    for first in (0..).step_by((SHEETS_PER_READ * SHEET_ROWS) as usize) {
        let more = read(store, table, owner, first..first + SHEETS_PER_READ * SHEET_ROWS).await?;
        if !more.is_empty() {
            labels.resize(first as usize, 0);
            labels.extend(&more);
        }
        if (more.len() as i64) < (SHEETS_PER_READ - 1) * SHEET_ROWS {
            break;
        }
    }
    Ok(labels)
}

/// From the first of `rows` on. It ends early if the last have no label.
pub async fn read(store: &dyn Store, table: StoreTable, owner: &str, rows: Range<i64>) -> Result<Vec<u8>, Fault> {
    let (first, mut labels) = (rows.start / SHEET_ROWS, Vec::new());
    for sheet in store.read(table, &sheet_owner(owner), first..rows.end / SHEET_ROWS + 1).await? {
        labels.resize(((sheet.number - first) * SHEET_ROWS) as usize, 0);
        labels.extend(sheet.body);
    }
    labels.truncate((rows.end - first * SHEET_ROWS).max(0) as usize);
    labels.drain(..labels.len().min((rows.start % SHEET_ROWS) as usize));
    Ok(labels)
}

/// Each row in these sheets of a list, with its label, newest first.
pub async fn read_sheets(
    store: &dyn Store,
    owner: &str,
    sheets: Vec<i64>,
) -> Result<impl Iterator<Item = (i64, u8)> + use<>, Fault> {
    let sheets = read_rows(store, StoreTable::Records, &sheet_owner(owner), sheets.into_iter()).await?;
    Ok(sheets.into_iter().rev().flat_map(|StoreRow { number, body, .. }| {
        body.into_iter().enumerate().rev().map(move |(at, label)| (number * SHEET_ROWS + at as i64, label))
    }))
}

/// What keeps a stale process from undoing a label.
#[derive(Clone, Copy)]
pub enum Freshness {
    /// What it reads holds all earlier batches, and a lower version loses.
    Version(i64),
    /// Labels only rise, so their sum does too.
    Rising,
}

/// Returns the sheets that it wrote.
pub async fn write(
    store: &dyn Store,
    table: StoreTable,
    owner: &str,
    labels: &BTreeMap<i64, Label>,
    freshness: Freshness,
) -> Result<Vec<StoreRow>, Fault> {
    let owner = sheet_owner(owner);
    let labels: Vec<_> = labels.iter().map(|(row, label)| (*row, label.get())).collect();
    let rewrite = async |labels: &[(i64, u8)]| {
        let number = labels[0].0 / SHEET_ROWS;
        let stored = store.read(table, &owner, number..number + 1).await?.pop();
        let mut body = stored.map_or_else(Vec::new, |sheet| sheet.body);
        for &(row, label) in labels {
            let at = (row % SHEET_ROWS) as usize;
            body.resize(body.len().max(at + 1), 0);
            body[at] = if let Freshness::Rising = freshness { label.max(body[at]) } else { label };
        }
        let version = match freshness {
            Freshness::Version(version) => version,
            Freshness::Rising => body.iter().copied().map(i64::from).sum(),
        };
        Ok::<_, Fault>(StoreRow { number, version, body })
    };
    let sheets: Vec<_> =
        labels.chunk_by(|left, right| left.0 / SHEET_ROWS == right.0 / SHEET_ROWS).map(rewrite).collect();
    let sheets = try_join_all(sheets).await?;
    store.write(table, &owner, sheets.clone()).await.map(|()| sheets)
}

fn sheet_owner(owner: &str) -> String {
    format!("{owner}/labels")
}
