//! How long an operator's calls take for one org with many paid orders and as many addresses.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use stablepipe_pipeline::ports::wall_clock;

use crate::{
    Args,
    contestant::{Arena, Contestant},
    http::Bench,
    workload::{CHAIN, Workload},
};

/// Each call's median time in milliseconds.
pub fn run(args: &Args, contestant: Contestant, orders: usize) -> anyhow::Result<Vec<(&'static str, f64)>> {
    let (bench, mut arena) = (Bench::start(args)?, Arena::new(args, contestant)?);
    let log = arena.log()?;
    Workload::start(&*log, orders)?.pour(&*log, orders, orders.div_ceil(500))?;
    drop(log);
    let key = &bench.open_shop(&mut arena, "api,engine,projector")?;
    let json = |arena: &Arena, path: &str| anyhow::Ok(serde_json::from_slice::<Value>(&bench.get(arena, path, key)?)?);
    arena.wait_until(|arena| Ok(json(arena, "/v1/payment-orders?status=finalized&limit=1")?["total"] == orders))?;
    // It answers once the store has every transfer.
    arena.wait_until(|arena| Ok(json(arena, "/v1/explain?q=order-0").is_ok()))?;

    let median = |tries: usize, call: &dyn Fn(usize) -> anyhow::Result<()>| {
        let time = |number| {
            let started = Instant::now();
            call(number).map(|()| started.elapsed())
        };
        let mut times = (0..tries).map(time).collect::<anyhow::Result<Vec<_>>>()?;
        times.sort();
        anyhow::Ok(times[tries / 2].as_secs_f64() * 1e3)
    };
    let get = |tries, path: &str| median(tries, &|_| bench.get(&arena, path, key).map(drop));
    let expires_at = (wall_clock() + Duration::from_hours(1)).to_string();
    let create = |number| {
        let accepted_assets = json!([{ "chain": CHAIN, "asset": "USDC" }]);
        let order = json!({ "merchant_order_id": format!("new-{number}"), "amount": "9.99", "accepted_assets": accepted_assets, "expires_at": expires_at });
        bench.call(&arena, "/v1/payment-orders", key, &order).map(drop)
    };
    Ok(vec![
        ("list", get(21, "/v1/payment-orders")?),
        ("list_last", get(21, &format!("/v1/payment-orders?status=finalized&offset={}", orders - 50))?),
        ("addresses", get(21, "/v1/addresses")?),
        ("explain", get(21, "/v1/explain?q=order-7")?),
        ("create", median(21, &create)?),
        ("export", get(1, "/v1/reconciliation")?),
    ])
}
