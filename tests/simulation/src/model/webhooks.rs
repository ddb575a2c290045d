//! Promise 7, and the order in which one order's events arrive.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use stablepipe_schemas::{DeliveryStatus, Endpoint, Event, EventType, Record};

use super::Outputs;
use crate::{merchant::Diary, receiver::Requests, world::World};

const REFUSALS_TO_STEP_ASIDE: usize = 3;

fn is_owed(endpoint: &Endpoint, event: &Event) -> bool {
    let subscription = &endpoint.subscriptions[0];
    let is_wanted = match &subscription.types[..] {
        [] => !event.kind.as_str().starts_with("exception."),
        types => types.contains(&event.kind),
    };
    let is_about_itself = event.kind == EventType::DeliveryFailed
        && event.delivery.as_ref().is_some_and(|it| it.endpoint_id == endpoint.id);
    event.tenant() == endpoint.tenant() && event.sequence >= subscription.from_sequence && is_wanted && !is_about_itself
}

pub fn check(world: &World, diary: &Diary, outputs: &Outputs) -> anyhow::Result<()> {
    let (inboxes, mut owed) = (world.servers.inboxes.lock(), 0);
    ensure!(inboxes.repeats.is_empty(), "promise 7: sent again after a recorded success: {:?}", inboxes.repeats);
    for endpoint in &diary.endpoints {
        let mut previous = BTreeMap::<_, &Requests>::new();
        for (_, event) in outputs.events.iter().filter(|(_, event)| is_owed(endpoint, event)) {
            let what = || format!("{} {} to {}", event.kind, event.sequence, endpoint.id);
            let requests = inboxes
                .requests
                .get(&(endpoint.id, event.sequence))
                .with_context(|| format!("promise 7: {} was never sent", what()))?;
            ensure!(
                requests.bodies.iter().all(|body| *body == event.encode()),
                "promise 3: {} came with another body",
                what()
            );
            let is_on_record = match world.servers.tables.delivery(endpoint.id, event.sequence).map(|(it, _)| it.status)
            {
                Some(DeliveryStatus::Succeeded) => requests.accepted_at.is_some(),
                Some(DeliveryStatus::DeadLetter) => requests.failed_at.len() > REFUSALS_TO_STEP_ASIDE,
                _ => false,
            };
            ensure!(is_on_record, "promise 7: the ledger is wrong or silent on {}", what());
            if let Some(before) = event.payment_order_id.and_then(|order| previous.insert(order, requests)) {
                let mut gave_way = before.accepted_at.iter().chain(before.failed_at.get(REFUSALS_TO_STEP_ASIDE - 1));
                ensure!(
                    gave_way.any(|at| *at <= requests.started_at[0]),
                    "promise 7: {} overtook its order's earlier event",
                    what()
                );
            }
            owed += 1;
        }
    }
    ensure!(inboxes.requests.len() == owed, "promise 6: an endpoint got an event that it was not owed");
    Ok(())
}
