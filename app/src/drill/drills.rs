//! The eight drills, and a check of signatures.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use anyhow::{Context, ensure};
use futures_util::future::{LocalBoxFuture, join_all};
use reqwest::Method;
use serde_json::json;
use stablepipe_receiver::signature;

use super::{
    relay::Mode,
    rig::{FINALIZED, Order, Rig, check_accepted, new_merchant_id, wait_for},
};
use crate::{
    remote::text,
    sandbox::{Control, Sandbox},
};

/// What a drill shows, with its real ids.
pub struct Lesson {
    pub was_run: bool,
    /// The durable record that proves what happened.
    pub record: String,
    /// What is safe to retry.
    pub retry: &'static str,
    /// What stops a second effect.
    pub key: String,
    /// What to check by hand in a receiver that was drilled from outside.
    pub unseen: String,
}

type Drill = for<'a> fn(&'a Rig<'a>) -> LocalBoxFuture<'a, anyhow::Result<Lesson>>;

pub const ALL: [(&str, Drill); 9] = [
    ("1. The answer to a create times out, and the client retries", |rig| Box::pin(create_times_out(rig))),
    ("2. The same webhook arrives twice", |rig| Box::pin(arrives_twice(rig))),
    ("3. Two events of one order arrive at once", |rig| Box::pin(arrive_at_once(rig))),
    ("4. The receiver commits, and its answer is lost", |rig| Box::pin(answer_is_lost(rig))),
    ("5. The fulfilment worker crashes midway", |rig| Box::pin(worker_crashes(rig))),
    ("6. A detected payment is reverted", |rig| Box::pin(payment_is_reverted(rig))),
    ("7. A transfer arrives after expiry", |rig| Box::pin(arrives_late(rig))),
    ("8. The endpoint is down for long, and events are replayed", |rig| Box::pin(endpoint_is_down(rig))),
    ("Forged and stale signatures", |rig| Box::pin(forgeries(rig))),
];

impl Lesson {
    fn shipped_once(order: &Order, record: String, retry: &'static str, key: String) -> Self {
        Self { was_run: true, record, retry, key, unseen: format!("that {} was shipped once", order.merchant_id) }
    }
}

async fn create_times_out(rig: &Rig<'_>) -> anyhow::Result<Lesson> {
    let (merchant_id, client) = (new_merchant_id(), reqwest::Client::builder().no_proxy().build()?);
    let body = Sandbox::new_order(&merchant_id, "25.00");
    let create = || {
        let request = client.post(format!("{}/v1/payment-orders", rig.sandbox.remote.url)).bearer_auth(&rig.key);
        request.header("Idempotency-Key", &merchant_id).json(&body).send()
    };
    // The server acts on it, and the client never reads the answer.
    drop(create().await?);
    let order = Order { id: text(&create().await?.error_for_status()?.json().await?, "id")?, merchant_id };
    rig.pay_in_full(&order).await?;
    let heard = rig.relay.heard.lock().clone();
    let of_merchant_id = heard.iter().filter(|event| String::from_utf8_lossy(&event.body).contains(&order.merchant_id));
    let created = of_merchant_id.filter(|event| event.kind == "payment_order.created").count();
    ensure!(created == 1, "two creates made {created} orders");
    rig.check_shop(&order, "finalized", 1).await?;
    let (record, key) = (format!("the one order {}", order.id), format!("Idempotency-Key {}", order.merchant_id));
    Ok(Lesson::shipped_once(&order, record, "the create, with the same key and body", key))
}

async fn arrives_twice(rig: &Rig<'_>) -> anyhow::Result<Lesson> {
    rig.relay.set(Mode::Twice);
    let order = rig.order().await?;
    let event = rig.pay_in_full(&order).await?.id;
    rig.check_shop(&order, "finalized", 1).await?;
    Ok(Lesson::shipped_once(
        &order,
        format!("the one inbox row for {event}"),
        "any delivery",
        format!("event id {event}"),
    ))
}

async fn arrive_at_once(rig: &Rig<'_>) -> anyhow::Result<Lesson> {
    let order = rig.order().await?;
    rig.relay.set(Mode::Hold);
    let finalized = rig.pay_in_full(&order).await?;
    let (confirmed, detected) =
        (rig.hear(&order, "payment.confirmed", 1).await?, rig.hear(&order, "payment.detected", 1).await?);
    // And the oldest comes last, where it must not move the order back.
    for events in [&[&finalized, &confirmed, &finalized][..], &[&detected]] {
        let answers = join_all(events.iter().map(|event| rig.relay.pass_on(event))).await;
        events.iter().zip(&answers).try_for_each(|(event, answer)| check_accepted(event, answer))?;
    }
    rig.check_shop(&order, "finalized", 1).await?;
    let record = format!("the shop's row for {}, at the version of {}", order.merchant_id, finalized.id);
    let key = format!("the order's version for its state; merchant order id {} for its shipment", order.merchant_id);
    let unseen = format!("that {} stayed finalized, and was shipped once", order.merchant_id);
    Ok(Lesson { was_run: true, record, retry: "either event, in any order", key, unseen })
}

async fn answer_is_lost(rig: &Rig<'_>) -> anyhow::Result<Lesson> {
    let order = rig.order().await?;
    rig.control(Control::pay(&order.id)).await?;
    rig.sandbox.mine_until_confirmed();
    rig.hear(&order, "payment.confirmed", 1).await?;
    rig.relay.set(Mode::LoseAnswer);
    rig.sandbox.mine_until_final();
    let event = rig.hear(&order, FINALIZED, 2).await?;
    let is_on_record = async || {
        let delivery = rig.call(Method::GET, &format!("/v1/webhook-deliveries/{}", event.delivery), json!({})).await?;
        Ok((delivery["status"] == "succeeded" && delivery["attempts"] == 2).then_some(()))
    };
    wait_for("two attempts on record", is_on_record).await?;
    rig.check_shop(&order, "finalized", 1).await?;
    let record = format!("the inbox row for {}; delivery {} has both attempts", event.id, event.delivery);
    Ok(Lesson::shipped_once(
        &order,
        record,
        "the delivery, which stablepipe does by itself",
        format!("event id {}", event.id),
    ))
}

async fn worker_crashes(rig: &Rig<'_>) -> anyhow::Result<Lesson> {
    let retry = "the call to the warehouse, with the same key";
    let Some(shop) = rig.shop else {
        let (record, key) = ("an outbox row that is not marked as shipped".into(), "the merchant order id".into());
        let unseen =
            "all of it: kill your worker between shipping and marking, and see that one shipment results".into();
        return Ok(Lesson { was_run: false, record, retry, key, unseen });
    };
    let order = rig.order().await?;
    shop.warehouse.hangs_once.store(true, Relaxed);
    let paid = rig.pay_in_full(&order).await;
    let was_called = async || Ok(shop.warehouse.keys_for(&order.merchant_id).pop());
    let called = if paid.is_ok() { wait_for("the worker to call", was_called).await.map(drop) } else { paid.map(drop) };
    shop.warehouse.hangs_once.store(false, Relaxed);
    shop.kill_and_restart().await.and(called)?;
    rig.check_shop(&order, "finalized", 2).await?;
    let record =
        format!("the outbox row for {}, which outlived a kill -9 in the middle of shipping", order.merchant_id);
    Ok(Lesson::shipped_once(&order, record, retry, format!("merchant order id {}, on both calls", order.merchant_id)))
}

async fn payment_is_reverted(rig: &Rig<'_>) -> anyhow::Result<Lesson> {
    let order = rig.order().await?;
    rig.control(Control::pay(&order.id)).await?;
    rig.hear(&order, "payment.detected", 1).await?;
    rig.control(Control::reorg(false)).await?;
    let reverted = rig.hear(&order, "payment.reverted", 1).await?.id;
    rig.check_shop(&order, "reverted", 0).await?;
    let finalized = rig.pay_in_full(&order).await?.id;
    rig.check_shop(&order, "finalized", 1).await?;
    Ok(Lesson {
        was_run: true,
        record: format!("the timeline of {}: reverted in {reverted}, then paid again in {finalized}", order.id),
        retry: "the payment, as nothing ships before `finalized`",
        key: format!("merchant order id {}", order.merchant_id),
        unseen: format!("that {} was shipped once, and not before {finalized}", order.merchant_id),
    })
}

async fn arrives_late(rig: &Rig<'_>) -> anyhow::Result<Lesson> {
    let order = rig.order().await?;
    rig.control(Control::skip(Duration::from_hours(1))).await?;
    rig.hear(&order, "payment.expired", 1).await?;
    rig.control(Control::pay(&order.id)).await?;
    rig.sandbox.mine_until_final();
    let find_exception = async || {
        let page =
            rig.call(Method::GET, "/v1/exceptions", json!({ "payment_order_id": order.id, "kind": "late" })).await?;
        Ok(text(&page["items"][0], "id").ok().filter(|_| page["items"][0]["transfer_status"] == "finalized"))
    };
    let exception = wait_for("a `late` exception", find_exception).await?;
    rig.check_shop(&order, "expired", 0).await?;
    for _ in 0..2 {
        let accept = json!({ "resolution": "accept", "by": "drill" });
        rig.call(Method::POST, &format!("/v1/exceptions/{exception}/resolve"), accept).await?;
    }
    rig.hear(&order, FINALIZED, 1).await?;
    rig.check_shop(&order, "finalized", 1).await?;
    Ok(Lesson {
        was_run: true,
        record: format!("exception {exception}, with who accepted it"),
        retry: "the operator's accept",
        key: format!("exception id {exception}, then merchant order id {}", order.merchant_id),
        unseen: format!("that {} was shipped once, although it had expired", order.merchant_id),
    })
}

async fn endpoint_is_down(rig: &Rig<'_>) -> anyhow::Result<Lesson> {
    rig.relay.set(Mode::Down);
    let order = rig.order().await?;
    let finalized = rig.pay_in_full(&order).await?;
    let count = async |status: &str| {
        let filter = json!({ "payment_order_id": order.id, "status": status });
        anyhow::Ok((rig.call(Method::GET, "/v1/webhook-deliveries", filter).await?["total"] == 4).then_some(()))
    };
    wait_for("four dead letters", async || count("dead_letter").await).await?;
    rig.relay.set(Mode::Pass);
    let refused = rig.heard(&order).iter().filter(|event| event.kind == FINALIZED).count();
    let replay = async || rig.call(Method::POST, "/v1/webhook-deliveries/replay-dead-letters", json!({})).await;
    replay().await?;
    let replayed = rig.hear(&order, FINALIZED, refused + 1).await?;
    wait_for("four successes", async || count("succeeded").await).await?;
    ensure!(replay().await?["replayed"] == 0, "dead letters were replayed twice");
    rig.call(Method::POST, &format!("/v1/webhook-deliveries/{}/replay", finalized.delivery), json!({})).await?;
    rig.hear(&order, FINALIZED, refused + 2).await?;
    rig.check_shop(&order, "finalized", 1).await?;
    let record = format!("dead letter {}, and its replay {}", finalized.delivery, replayed.delivery);
    Ok(Lesson::shipped_once(&order, record, "any replay", format!("event id {}, which a replay keeps", finalized.id)))
}

async fn forgeries(rig: &Rig<'_>) -> anyhow::Result<Lesson> {
    let order = rig.order().await?;
    rig.relay.set(Mode::Hold);
    let (event, forwarder) = (rig.pay_in_full(&order).await?, &rig.relay.forwarder);
    let (secret, other) = (&forwarder.secret, signature::secret_from(&rand::random::<[u8; 24]>()));
    let sign = |secret: &str, age: u64, body: &[u8]| {
        signature::headers(&[secret], &event.id, signature::now_seconds() - age as i64, body).to_vec()
    };
    let mut unsigned = sign(secret, 0, &event.body);
    unsigned.retain(|(name, _)| !name.to_lowercase().ends_with("signature"));
    for (what, headers) in [
        ("a forged signature", sign(&other, 0, &event.body)),
        ("a stale signature", sign(secret, 4 * signature::TOLERANCE_SECONDS, &event.body)),
        ("an altered body", sign(secret, 0, String::from_utf8_lossy(&event.body).replace("25.00", "0.25").as_bytes())),
        ("no signature", unsigned),
    ] {
        let status = forwarder.post_with(&headers, &event.body).await.with_context(|| format!("sending {what}"))?;
        ensure!(!status.is_success(), "the receiver answered {status} to an event with {what}");
    }
    rig.check_shop(&order, "created", 0).await?;
    Ok(Lesson {
        was_run: true,
        record: format!("no inbox row for {}", event.id),
        retry: "the true event, as each attempt is signed afresh",
        key: "the endpoint's secret, and the time in the signature".into(),
        unseen: format!("that {} was not shipped", order.merchant_id),
    })
}
