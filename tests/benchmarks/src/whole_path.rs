//! Every role at once: orders over HTTP, their payments from a node, four webhooks each, and the lists.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::ensure;
use axum::{Json, routing::post};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::json;
use stablepipe_pipeline::ports::wall_clock;
use stablepipe_schemas::{Address, EventType};
use tokio::{net::TcpListener, sync::Semaphore};

use crate::{
    Args,
    contestant::{Arena, Contestant, settle_disk},
    http::{Bench, order, percentile, price},
    node::{Node, PAYEE},
    workload::CHAIN,
};

const BLOCK_TIME: Duration = Duration::from_millis(100);
/// A new order waits for an old one's last webhook, so no lag can grow.
const MOST_OPEN: usize = 10_000;

#[derive(Deserialize)]
struct Webhook {
    #[serde(rename = "type")]
    kind: EventType,
    data: Subject,
}

#[derive(Deserialize)]
struct Subject {
    merchant_order_id: String,
}

#[derive(Default)]
struct Progress {
    unpaid: Vec<usize>,
    mined_at: HashMap<String, Instant>,
    delays: Vec<Duration>,
    finalized: usize,
}

/// Payments a second, and the median and 99th percentile in milliseconds from a block to its `payment.detected`.
pub fn run(args: &Args, contestant: Contestant, payments: usize, per_second: Option<u32>) -> anyhow::Result<[f64; 3]> {
    let (bench, mut arena, node) = (Bench::start(args)?, Arena::new(args, contestant)?, Node::new(CHAIN));
    let (shared, room) = (Arc::<Mutex<Progress>>::default(), Arc::new(Semaphore::new(MOST_OPEN)));
    let progress = || shared.lock().expect("no holder panics");
    let listener = bench.tokio.block_on(TcpListener::bind("127.0.0.1:0"))?;
    let (url, heard, freed) = (format!("http://{}/", listener.local_addr()?), shared.clone(), room.clone());
    let receive = async move |Json(Webhook { kind, data }): Json<Webhook>| {
        let progress = &mut *heard.lock().expect("no holder panics");
        if kind == EventType::Detected {
            progress.delays.extend(progress.mined_at.remove(&data.merchant_order_id).map(|at| at.elapsed()));
        } else if kind == EventType::Finalized {
            progress.finalized += 1;
            freed.add_permits(1);
        }
    };
    node.mine(wall_clock(), &[], 0);
    bench.tokio.spawn(axum::serve(listener, node.clone().routes().route("/hook", post(receive))).into_future());

    arena.settings += &format!("chains.{CHAIN}.rpc = ['{url}']\nchains.{CHAIN}.poll_interval = '20ms'\n");
    arena.log()?;
    let key = &bench.open_shop(&mut arena, "api,producer,engine,webhooks,projector")?;
    let addresses = json!({ "mode": "shared", "addresses": [{ "chain": CHAIN, "address": Address::Evm(PAYEE) }] });
    bench.call(&arena, "/v1/addresses/import", key, &addresses)?;
    bench.call(&arena, "/v1/webhook-endpoints", key, &json!({ "url": url + "hook" }))?;
    settle_disk()?;

    let (started, orders_url) = (Instant::now(), arena.url() + "/v1/payment-orders");
    let create = async |number: usize| {
        room.acquire().await?.forget();
        let due = per_second.map_or(Duration::ZERO, |rate| Duration::from_secs(number as u64) / rate);
        tokio::time::sleep_until((started + due).into()).await;
        let request =
            bench.client.post(&orders_url).bearer_auth(key).header("Idempotency-Key", format!("web-{number}"));
        request.json(&order(number)).send().await?.error_for_status()?.bytes().await?;
        progress().unpaid.push(number);
        anyhow::Ok(())
    };
    let mine = async {
        while progress().finalized < payments {
            ensure!(started.elapsed() < crate::contestant::PATIENCE, "the payments were not finalized");
            tokio::time::sleep(BLOCK_TIME).await;
            let paid = std::mem::take(&mut progress().unpaid);
            let amounts: Vec<_> = paid.iter().copied().map(price).collect();
            let mut progress = progress();
            node.mine(wall_clock(), &amounts, 0);
            progress.mined_at.extend(paid.iter().map(|number| (format!("web-{number}"), Instant::now())));
        }
        Ok(())
    };
    let creating = stream::iter(0..payments).map(create).buffer_unordered(256).try_collect::<()>();
    bench.tokio.block_on(futures_util::future::try_join(creating, mine))?;
    arena.wait_until(|arena| {
        Ok(bench.json(arena, "/v1/payment-orders?status=finalized&limit=1", key)?["total"] == payments)
    })?;
    let (rate, mut progress) = (payments as f64 / started.elapsed().as_secs_f64(), progress());
    ensure!((progress.finalized, progress.delays.len()) == (payments, payments), "a webhook came twice");
    let delays = &mut progress.delays[payments / 5..];
    Ok([rate, percentile(delays, 50), percentile(delays, 99)])
}
