//! Orders created over HTTP and webhooks delivered, on the cluster, against a bare loop that only signs and posts.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use axum::{Router, body::Bytes, extract::Request, routing::post};
use futures_util::future::try_join_all;
use reqwest::Client;
use serde_json::{Value, json};
use stablepipe_pipeline::ports::{End, wall_clock};
use stablepipe_receiver::signature;
use stablepipe_schemas::Address;
use tokio::{net::TcpListener, runtime::Runtime};

use crate::{
    Args,
    contestant::{ADMIN_TOKEN, Arena, Contestant, EVENTS, settle_disk},
    workload::{CHAIN, ORG, Workload},
};

pub struct Bench<'a> {
    args: &'a Args,
    tokio: Runtime,
    client: Client,
    receiver_url: String,
    arrivals: Arc<Mutex<Arrivals>>,
}

#[derive(Default)]
struct Arrivals {
    times: Vec<Instant>,
    delivery_ids: HashSet<Vec<u8>>,
}

impl<'a> Bench<'a> {
    pub fn start(args: &'a Args) -> anyhow::Result<Self> {
        let (tokio, arrivals) = (Runtime::new()?, Arc::<Mutex<Arrivals>>::default());
        let listener = tokio.block_on(TcpListener::bind("127.0.0.1:0"))?;
        let (receiver_url, recorded) = (format!("http://{}/", listener.local_addr()?), arrivals.clone());
        let receive = async move |request: Request| {
            let id = request.headers().get("x-delivery-id").map(|id| id.as_bytes().to_vec());
            axum::body::to_bytes(request.into_body(), 1 << 20).await.ok();
            let mut arrivals = recorded.lock().expect("no holder panics");
            arrivals.times.push(Instant::now());
            arrivals.delivery_ids.extend(id);
        };
        tokio.spawn(axum::serve(listener, Router::new().route("/", post(receive))).into_future());
        Ok(Self { args, tokio, client: Client::builder().no_proxy().build()?, receiver_url, arrivals })
    }

    pub fn bare_loop(&self, requests: usize) -> anyhow::Result<f64> {
        let (client, url, body) = (self.client.clone(), self.receiver_url.clone(), Bytes::from_static(&[b'x'; 550]));
        self.repeat(requests, 64, move |_| {
            // One signature, as any sender must make: this secret is not Base64, so it gives no second one.
            let [_, (name, header), ..] = signature::headers(&["secret!"], "", wall_clock().seconds(), &body);
            client.post(&url).header(name, header).body(body.clone())
        })
    }

    /// Every role but the producer runs, so the projector and the sink take their share of the machine.
    pub fn create(&self, orders: usize) -> anyhow::Result<f64> {
        let mut arena = Arena::new(self.args, Contestant::OnKafka)?;
        arena.log()?;
        let key = self.open_shop(&mut arena, "api,engine,webhooks,projector")?;
        let addresses =
            json!({ "mode": "shared", "addresses": [{ "chain": CHAIN, "address": Address::Evm([1; 20]) }] });
        self.call(&arena, "/v1/addresses/import", &key, &addresses)?;
        let (client, url) = (self.client.clone(), arena.url() + "/v1/payment-orders");
        let expires_at = (wall_clock() + Duration::from_hours(1)).to_string();
        self.repeat(orders, 256, move |number| {
            let order = json!({
                "merchant_order_id": format!("order-{number}"),
                "amount": format!("{}.{:02}", 5 + number / 100, number % 100),
                "accepted_assets": [{ "chain": CHAIN, "asset": "USDC" }],
                "expires_at": expires_at,
            });
            client.post(&url).bearer_auth(&key).header("Idempotency-Key", format!("order-{number}")).json(&order)
        })
    }

    /// Drains a backlog of events, four to an order.
    pub fn webhooks(&self, deliveries: usize, endpoints: usize) -> anyhow::Result<f64> {
        let mut arena = Arena::new(self.args, Contestant::OnKafka)?;
        let (log, payments) = (arena.log()?, deliveries / endpoints / 4);
        let deliveries = 4 * payments * endpoints;
        let key = self.open_shop(&mut arena, "api,engine")?;
        for _ in 0..endpoints {
            self.call(&arena, "/v1/webhook-endpoints", &key, &json!({ "url": self.receiver_url }))?;
        }
        Workload::start(&*log, payments)?.pour(&*log, payments, 200)?;
        arena.wait_until(|arena| {
            Ok(arena.inputs_done() > Some(payments as i64)
                && log.offsets(&EVENTS, End::Stable)?.end >= 4 * payments as i64)
        })?;
        // Markers count as offsets, so the last events may still be on their way.
        std::thread::sleep(Duration::from_secs(1));
        arena.stop();

        settle_disk()?;
        let arrivals = || self.arrivals.lock().expect("no holder panics");
        *arrivals() = Arrivals::default();
        arena.start("webhooks")?;
        arena.wait_until(|_| Ok(arrivals().delivery_ids.len() >= deliveries))?;
        let times = &arrivals().times;
        ensure!(times.len() == deliveries, "{} requests came for {deliveries} deliveries", times.len());
        Ok(rate(times))
    }

    pub fn open_shop(&self, arena: &mut Arena, roles: &str) -> anyhow::Result<String> {
        arena.start(roles)?;
        let is_ready = |arena: &Arena| {
            self.tokio.block_on(async { self.client.get(arena.url() + "/readyz").send().await?.error_for_status() })
        };
        arena.wait_until(|arena| Ok(is_ready(arena).is_ok()))?;
        let answer = self.call(arena, "/admin/v1/keys", ADMIN_TOKEN, &json!({ "org": ORG, "env": "live" }))?;
        Ok(answer["key"].as_str().context("no key came back")?.into())
    }

    pub fn call(&self, arena: &Arena, path: &str, key: &str, body: &Value) -> anyhow::Result<Value> {
        let request = self
            .client
            .post(arena.url() + path)
            .bearer_auth(key)
            .header("Idempotency-Key", rand::random::<u64>())
            .json(body);
        self.tokio.block_on(async { Ok(request.send().await?.error_for_status()?.json().await?) })
    }

    pub fn get(&self, arena: &Arena, path: &str, key: &str) -> anyhow::Result<Bytes> {
        let request = self.client.get(arena.url() + path).bearer_auth(key);
        self.tokio.block_on(async { Ok(request.send().await?.error_for_status()?.bytes().await?) })
    }

    /// Requests per second. Each must succeed.
    fn repeat(
        &self,
        requests: usize,
        connections: usize,
        make: impl Fn(usize) -> reqwest::RequestBuilder + Send + Sync + 'static,
    ) -> anyhow::Result<f64> {
        let make = Arc::new(make);
        let connection = |first| {
            let make = make.clone();
            self.tokio.spawn(async move {
                let mut times = Vec::new();
                for number in (first..requests).step_by(connections) {
                    make(number).send().await?.error_for_status()?.bytes().await?;
                    times.push(Instant::now());
                }
                anyhow::Ok(times)
            })
        };
        let done = self.tokio.block_on(try_join_all((0..connections).map(connection)))?;
        let mut times = done.into_iter().collect::<anyhow::Result<Vec<_>>>()?.concat();
        times.sort();
        Ok(rate(&times))
    }
}

/// Leaves out the first fifth, in which the servers' JVMs warm up.
fn rate(times: &[Instant]) -> f64 {
    let timed = &times[times.len() / 5..];
    timed.len() as f64 / (timed[timed.len() - 1] - timed[0]).as_secs_f64()
}
