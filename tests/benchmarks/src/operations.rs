//! How long an operator's calls take for one org with many paid orders and as many addresses.

use std::time::Instant;

use anyhow::{Context, ensure};
use serde_json::json;

use crate::{
    Args,
    contestant::{ADMIN_TOKEN, Arena, Contestant},
    http::{Bench, order, percentile},
    workload::Workload,
};

const ROLES: &str = "api,engine,projector";

/// Each call's median time in milliseconds.
pub fn run(args: &Args, contestant: Contestant, orders: usize) -> anyhow::Result<Vec<(&'static str, f64)>> {
    let is_embedded = matches!(contestant, Contestant::Embedded);
    let (bench, mut arena) = (Bench::start(args)?, Arena::new(args, contestant)?);
    let log = arena.log()?;
    Workload::start(&*log, orders)?.pour(&*log, orders, orders.div_ceil(500))?;
    drop(log);
    let key = &bench.open_shop(&mut arena, ROLES)?;
    let json = |arena: &Arena, path: &str| bench.json(arena, path, key);
    arena.wait_until(|arena| Ok(json(arena, "/v1/payment-orders?status=finalized&limit=1")?["total"] == orders))?;
    // It answers once the store has every transfer.
    arena.wait_until(|arena| Ok(json(arena, "/v1/explain?q=order-0").is_ok()))?;

    let median = |tries: usize, call: &dyn Fn(usize) -> anyhow::Result<()>| {
        let time = |number| {
            let started = Instant::now();
            call(number).map(|()| started.elapsed())
        };
        anyhow::Ok(percentile(&mut (0..tries).map(time).collect::<anyhow::Result<Vec<_>>>()?, 50))
    };
    let get = |tries, path: &str| median(tries, &|_| bench.get(&arena, path, key).map(drop));
    let create = |number| bench.call(&arena, "/v1/payment-orders", key, &order(number)).map(drop);
    let audit = |_| {
        let report = bench.call(&arena, "/admin/v1/audit", ADMIN_TOKEN, &json!({}))?;
        ensure!(report["is_sound"] == true && report["finalized"] == orders, "the audit says {report}");
        Ok(())
    };
    let transaction = json(&arena, "/v1/explain?q=order-9")?["transfers"][0]["tx_hash"].clone();
    let transaction = transaction.as_str().context("explain names no transaction")?;
    let mut times = vec![
        ("list", get(21, "/v1/payment-orders")?),
        ("list_last", get(21, &format!("/v1/payment-orders?status=finalized&offset={}", orders - 50))?),
        ("addresses", get(21, "/v1/addresses")?),
        ("explain", get(21, "/v1/explain?q=order-7")?),
        ("search", get(21, &format!("/v1/explain?q={transaction}"))?),
        ("create", median(21, &create)?),
        ("export", get(1, "/v1/reconciliation")?),
        ("audit", median(1, &audit)?),
    ];

    let backup = tempfile::NamedTempFile::new()?;
    let mut time = |name, work: &mut dyn FnMut() -> anyhow::Result<()>| {
        let started = Instant::now();
        work().map(|()| times.push((name, started.elapsed().as_secs_f64() * 1e3)))
    };
    if is_embedded {
        time("backup", &mut || Ok(std::fs::write(&backup, bench.get(&arena, "/admin/v1/backup", ADMIN_TOKEN)?)?))?;
    }
    arena.stop_cleanly()?;
    time("restart", &mut || bench.open_shop(&mut arena, ROLES).map(drop))?;
    if is_embedded {
        arena.stop_cleanly()?;
        time("restore", &mut || {
            arena.restore(backup.path()).and_then(|()| bench.open_shop(&mut arena, ROLES)).map(drop)
        })?;
    }
    Ok(times)
}
