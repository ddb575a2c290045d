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
use serde::Serialize;
use serde_json::{Value, json};
use stablepipe_pipeline::ports::{End, wall_clock};
use stablepipe_receiver::signature;
use stablepipe_schemas::{AcceptedAsset, Address, Amount};
use tokio::{net::TcpListener, runtime::Runtime};

use crate::{
    Args,
    contestant::{ADMIN_TOKEN, Arena, Contestant, EVENTS, settle_disk},
    workload::{CHAIN, ORG, Workload},
};

pub struct Bench<'a> {
    args: &'a Args,
    pub tokio: Runtime,
    pub client: Client,
    pub receiver_url: String,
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
        let routes = Router::new().route("/", post(receive)).route("/hang", post(std::future::pending::<()>));
        tokio.spawn(axum::serve(listener, routes).into_future());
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
        self.repeat(orders, 256, move |number| {
            client.post(&url).bearer_auth(&key).header("Idempotency-Key", format!("web-{number}")).json(&order(number))
        })
    }

    /// Drains a backlog of events, four to an order.
    pub fn webhooks(&self, deliveries: usize, endpoints: usize) -> anyhow::Result<f64> {
        let (mut arena, _, deliveries) = self.backlog(deliveries, endpoints, "")?;
        arena.start("webhooks")?;
        self.drain(&mut arena, deliveries).map(|times| rate(&times))
    }

    /// Timed from the request to the last arrival.
    pub fn replay(&self, dead_letters: usize) -> anyhow::Result<f64> {
        let (mut arena, key, count) = self.backlog(dead_letters, 1, "")?;
        self.open_shop(&mut arena, "api,engine")?;
        let endpoint = self.json(&arena, "/v1/webhook-endpoints", &key)?["items"][0]["id"].clone();
        let path = format!("/v1/webhook-endpoints/{}", endpoint.as_str().context("no endpoint is listed")?);
        self.call(&arena, &format!("{path}/disable"), &key, &json!({}))?;
        arena.stop_cleanly()?;
        self.open_shop(&mut arena, "api,engine,webhooks")?;
        arena.wait_until(|arena| {
            Ok(self.json(arena, "/v1/webhook-deliveries?status=dead_letter", &key)?["total"] == count)
        })?;
        self.call(&arena, &format!("{path}/enable"), &key, &json!({}))?;
        let started = Instant::now();
        self.call(&arena, "/v1/webhook-deliveries/replay-dead-letters", &key, &json!({}))?;
        Ok(count as f64 / (self.drain(&mut arena, count)?[count - 1] - started).as_secs_f64())
    }

    /// While deliveries wait for endpoints that hang: the median milliseconds from asking for an order to its webhook
    /// at a healthy endpoint of the same org, and the peak megabytes.
    pub fn isolation(&self, waiting: usize, hanging: usize) -> anyhow::Result<[f64; 2]> {
        let (mut arena, key, _) = self.backlog(waiting, hanging, "hang")?;
        self.open_shop(&mut arena, "api,engine,webhooks")?;
        self.call(&arena, "/v1/webhook-endpoints", &key, &json!({ "url": self.receiver_url }))?;
        let mut delays = Vec::new();
        // Long enough for requests to time out, and be tried again.
        for number in 0..self.args.scaled(600).max(10) {
            let started = Instant::now();
            self.call(&arena, "/v1/payment-orders", &key, &order(number))?;
            delays.push(self.drain(&mut arena, number + 1)?[number] - started);
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok([percentile(&mut delays, 50), arena.peak_megabytes()?])
    }

    /// A stopped installation whose endpoints are owed about so many deliveries, its key, and their exact number.
    fn backlog(&self, deliveries: usize, endpoints: usize, path: &str) -> anyhow::Result<(Arena<'a>, String, usize)> {
        let mut arena = Arena::new(self.args, Contestant::OnKafka)?;
        let (log, payments) = (arena.log()?, (deliveries / endpoints / 4).max(1));
        let key = self.open_shop(&mut arena, "api,engine")?;
        for _ in 0..endpoints {
            self.call(&arena, "/v1/webhook-endpoints", &key, &json!({ "url": self.receiver_url.clone() + path }))?;
        }
        Workload::start(&*log, payments + 1000)?.pour(&*log, payments, 200)?;
        arena.wait_until(|_| Ok(log.end(&EVENTS, End::Stable)? >= 4 * payments as i64))?;
        // Markers count as offsets, so the last events may still be on their way.
        std::thread::sleep(Duration::from_secs(1));
        arena.stop_cleanly()?;
        settle_disk()?;
        *self.arrivals.lock().expect("no holder panics") = Arrivals::default();
        Ok((arena, key, 4 * payments * endpoints))
    }

    /// The times of arrival, once there are `count`.
    fn drain(&self, arena: &mut Arena, count: usize) -> anyhow::Result<Vec<Instant>> {
        let arrivals = || self.arrivals.lock().expect("no holder panics");
        arena.wait_until(|_| Ok(arrivals().delivery_ids.len() >= count))?;
        let times = arrivals().times.clone();
        ensure!(times.len() == count, "{} requests came for {count} deliveries", times.len());
        Ok(times)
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

    pub fn call(&self, arena: &Arena, path: &str, key: &str, body: &impl Serialize) -> anyhow::Result<Value> {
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

    pub fn json(&self, arena: &Arena, path: &str, key: &str) -> anyhow::Result<Value> {
        Ok(serde_json::from_slice(&self.get(arena, path, key)?)?)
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

/// Each has its own amount, so that one shared address can take them all.
pub fn order(number: usize) -> impl Serialize {
    #[derive(Serialize)]
    struct NewOrder {
        merchant_order_id: String,
        amount: Amount,
        accepted_assets: [AcceptedAsset; 1],
        expires_at: String,
    }
    NewOrder {
        merchant_order_id: format!("web-{number}"),
        amount: price(number),
        accepted_assets: [AcceptedAsset { chain: CHAIN.into(), asset: "USDC".into() }],
        expires_at: (wall_clock() + Duration::from_hours(1)).to_string(),
    }
}

pub fn price(number: usize) -> Amount {
    Amount::CENT.times(500 + number as u128)
}

/// In milliseconds.
pub fn percentile(delays: &mut [Duration], percent: usize) -> f64 {
    delays.sort();
    delays[(delays.len() - 1) * percent / 100].as_secs_f64() * 1e3
}

/// Leaves out the first fifth, in which the servers' JVMs warm up.
fn rate(times: &[Instant]) -> f64 {
    let timed = &times[times.len() / 5..];
    timed.len() as f64 / (timed[timed.len() - 1] - timed[0]).as_secs_f64()
}
