//! Merchants' endpoints, which fail, hang and go down, and which note what must never be sent.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use async_trait::async_trait;
use parking_lot::Mutex;
use stablepipe_pipeline::{
    Fault,
    ports::{Courier, wall_clock},
};
use stablepipe_schemas::{Attempt, DeliveryId, DeliveryStatus, Endpoint, EndpointId, Event, Record, Timestamp};

use crate::{process::Life, store::Tables};

const TIMEOUT: Duration = Duration::from_secs(5);
/// A successor may act for this long on what it read before the former owner's write.
const STALE_READ: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct Inboxes {
    /// By endpoint, and the event's sequence.
    pub requests: BTreeMap<(EndpointId, i64), Requests>,
    /// Deliveries that came although their success was on record.
    pub repeats: Vec<DeliveryId>,
    down_until: BTreeMap<EndpointId, Timestamp>,
}

#[derive(Default)]
pub struct Requests {
    pub bodies: Vec<Vec<u8>>,
    pub started_at: Vec<Timestamp>,
    pub failed_at: Vec<Timestamp>,
    pub accepted_at: Option<Timestamp>,
}

pub struct Post {
    pub inboxes: Arc<Mutex<Inboxes>>,
    pub tables: Arc<Tables>,
    pub life: Arc<Life>,
}

impl Post {
    fn knows_of_success(&self, endpoint: &Endpoint, event: &Event) -> bool {
        self.tables.delivery(endpoint.id, event.sequence).is_some_and(|(delivery, written)| {
            let is_race = written.by.is_replaced.load(Relaxed) && wall_clock().since(written.at) < STALE_READ;
            delivery.status == DeliveryStatus::Succeeded && !is_race && !self.life.is_replaced.load(Relaxed)
        })
    }
}

#[async_trait]
impl Courier for Post {
    async fn deliver(&self, endpoint: &Endpoint, id: DeliveryId, event: &Event<'_>) -> Result<Attempt, Fault> {
        let (fate, key, at) = (&self.life.fate, (endpoint.id, event.sequence), wall_clock());
        self.life.wait(id, Duration::ZERO).await;
        self.life.call("deliver", "failed signings", 0.002)?;
        let status = {
            let mut inboxes = self.inboxes.lock();
            inboxes.repeats.extend(self.knows_of_success(endpoint, event).then_some(id));
            if fate.strikes("endpoint outages", 0.01) {
                inboxes.down_until.insert(endpoint.id, at + fate.span(60));
            }
            let is_down = inboxes.down_until.get(&endpoint.id).is_some_and(|until| at < *until);
            let is_refused = is_down || fate.strikes("refused webhooks", 0.1);
            let status = (!fate.strikes("lost webhook answers", 0.03)).then_some(if is_refused { 503 } else { 200 });
            let requests = inboxes.requests.entry(key).or_default();
            requests.bodies.push(event.encode());
            requests.started_at.push(wall_clock());
            match status {
                Some(200) => _ = requests.accepted_at.get_or_insert(wall_clock()),
                _ => requests.failed_at.push(wall_clock()),
            }
            status
        };
        self.life.wait(id, if status.is_some() { Duration::ZERO } else { TIMEOUT }).await;
        Ok(Attempt { at, duration_ms: wall_clock().0 - at.0, response_status: status, ..Attempt::default() })
    }
}
