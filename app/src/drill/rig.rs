//! The steps and the checks of which drills are made. A check that needs to see into the shop passes without one.

use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use reqwest::{Method, StatusCode};
use serde_json::Value;

use super::{
    relay::{Heard, Relay},
    shop::Shop,
};
use crate::{
    remote::text,
    sandbox::{Control, Sandbox},
};

pub const FINALIZED: &str = "payment.finalized";
const PATIENCE: Duration = Duration::from_secs(20);
/// Long enough for a worker to do what it should not.
const SETTLING: Duration = Duration::from_millis(400);

pub struct Rig<'a> {
    pub sandbox: &'a Sandbox,
    pub key: String,
    pub relay: &'a Relay,
    pub shop: Option<&'a Shop>,
}

pub struct Order {
    pub id: String,
    pub merchant_id: String,
}

pub async fn wait_for<T>(what: &str, mut look: impl AsyncFnMut() -> anyhow::Result<Option<T>>) -> anyhow::Result<T> {
    let started = Instant::now();
    while started.elapsed() < PATIENCE {
        if let Some(found) = look().await? {
            return Ok(found);
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    bail!("waited {} s for {what}", PATIENCE.as_secs())
}

pub fn check_accepted(event: &Heard, answer: &Result<StatusCode, String>) -> anyhow::Result<()> {
    match answer {
        Ok(status) if status.is_success() => Ok(()),
        Ok(status) => bail!("the receiver answered {status} to {} ({}), which needs a 2xx", event.kind, event.id),
        Err(error) => bail!("the receiver did not answer {}: {error}", event.kind),
    }
}

pub fn new_merchant_id() -> String {
    format!("drill{:08x}", rand::random::<u32>())
}

impl Rig<'_> {
    pub async fn call(&self, method: Method, path: &str, fields: Value) -> anyhow::Result<Value> {
        self.sandbox.remote.json(method, path, &self.key, &fields).await
    }

    pub async fn control(&self, control: Control) -> anyhow::Result<()> {
        control.send_to(&self.sandbox.remote).await.map(drop)
    }

    pub async fn order(&self) -> anyhow::Result<Order> {
        let merchant_id = new_merchant_id();
        let created = self.call(Method::POST, "/v1/payment-orders", Sandbox::new_order(&merchant_id, "25.00")).await?;
        let order = Order { id: text(&created, "id")?, merchant_id };
        self.hear(&order, "payment_order.created", 1).await.map(|_| order)
    }

    /// Pays, and returns the `finalized` event.
    pub async fn pay_in_full(&self, order: &Order) -> anyhow::Result<Heard> {
        self.control(Control::pay(&order.id)).await?;
        self.sandbox.mine_until_final();
        self.hear(order, FINALIZED, 1).await
    }

    pub fn heard(&self, order: &Order) -> Vec<Heard> {
        self.relay.heard.lock().iter().filter(|heard| heard.order == order.id).cloned().collect()
    }

    /// Waits for the sender's `nth` request of this type. The receiver must accept all that reaches it.
    pub async fn hear(&self, order: &Order, kind: &str, nth: usize) -> anyhow::Result<Heard> {
        let look = async || {
            let heard = self.heard(order);
            heard.iter().try_for_each(|event| event.answers.iter().try_for_each(|it| check_accepted(event, it)))?;
            Ok(heard.into_iter().filter(|event| event.kind == kind).nth(nth - 1))
        };
        wait_for(kind, look).await
    }

    /// The shop has each event that reached it once, shows `status`, and has called the warehouse `calls` times.
    pub async fn check_shop(&self, order: &Order, status: &str, calls: usize) -> anyhow::Result<()> {
        let (Some(shop), id) = (self.shop, &order.merchant_id) else { return Ok(()) };
        for event in self.heard(order).iter().filter(|event| !event.answers.is_empty()) {
            let rows: Option<i64> = shop.query("SELECT count(*) FROM inbox WHERE event_id = ?", &event.id)?;
            ensure!(rows == Some(1), "the inbox has {} rows for {}, not 1", rows.unwrap_or(0), event.id);
        }
        let shown: Option<String> = shop.query("SELECT status FROM orders WHERE merchant_order_id = ?", id)?;
        ensure!(shown.as_deref() == Some(status), "the shop shows {id} as {shown:?}, not {status}");
        let is_shipped =
            || shop.query::<bool>("SELECT shipped_at IS NOT NULL FROM outbox WHERE merchant_order_id = ?", id);
        match (is_shipped()?, calls) {
            (None, 0) => {}
            (None, _) => bail!("the outbox has no row for {id}, so a crash would lose its shipment"),
            (Some(_), 0) => bail!("the outbox has a row for {id}, which is not paid"),
            (Some(_), _) => {
                wait_for("the worker to ship", async || Ok(is_shipped()?.filter(|it| *it).map(drop))).await?
            }
        }
        tokio::time::sleep(SETTLING).await;
        let keys = shop.warehouse.keys_for(id);
        ensure!(keys.len() == calls, "the warehouse was called {} times for {id}, not {calls}", keys.len());
        ensure!(keys.iter().all(|key| key == id), "the warehouse got the idempotency keys {keys:?}, not {id}");
        Ok(())
    }
}
