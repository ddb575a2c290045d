//! Deliveries, and the ledger's rows on them.

use serde::{Deserialize, Serialize};

use crate::{
    DeliveryId, EndpointId, Env, EventId, EventType, Name, OrderId, Timestamp, codec::keyed_by_id, tenant::has_tenant,
    text::text_enum,
};

/// An endpoint's deliveries come from two numbered streams.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Stream {
    /// Its tenant's events, by sequence.
    Events,
    Replays,
}

impl Stream {
    pub const ALL: [Self; 2] = [Self::Events, Self::Replays];

    pub fn at(self, number: i64) -> Slot {
        Slot { stream: self, number }
    }
}

/// One delivery of an endpoint.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Slot {
    pub stream: Stream,
    pub number: i64,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Replay {
    pub org: Name,
    pub env: Env,
    pub endpoint_id: EndpointId,
    pub number: i64,
    pub at: Timestamp,
    pub events_before: i64,
    pub subject: ReplaySubject,
}

has_tenant!(Replay);

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct ReplaySubject {
    pub sequence: Option<i64>,
    pub kind: EventType,
    pub payment_order_id: Option<OrderId>,
    pub original_id: Option<DeliveryId>,
}

/// What became of one delivery. One that has no such row yet is pending.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Delivery {
    pub status: DeliveryStatus,
    pub next_retry_at: Option<Timestamp>,
    pub stepped_aside: bool,
    pub attempt_count: i64,
    pub attempts: Vec<Attempt>,
    pub ended_at: Option<Timestamp>,
    pub note: Option<String>,
}

impl Delivery {
    /// The store keeps the highest version, so a stale process cannot undo a success.
    pub fn version(&self) -> i64 {
        ((self.status as i64) << 32) + self.attempt_count
    }

    pub fn has_ended(&self) -> bool {
        self.status >= DeliveryStatus::DeadLetter
    }

    /// Ends it with no further attempt.
    pub fn end(self, status: DeliveryStatus, note: String, at: Timestamp) -> Self {
        Self { status, next_retry_at: None, ended_at: Some(at), note: Some(note), ..self }
    }
}

text_enum! {
    /// A delivery only moves down this list.
    #[derive(Default)]
    DeliveryStatus {
        #[default]
        Pending = "pending",
        /// A retry is due.
        Failed = "failed",
        DeadLetter = "dead_letter",
        Succeeded = "succeeded",
    }
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Attempt {
    pub at: Timestamp,
    pub duration_ms: i64,
    pub response_status: Option<i32>,
    pub detail: String,
    pub retry_after_ms: Option<i64>,
    pub is_extra: bool,
}

impl Attempt {
    pub fn succeeded(&self) -> bool {
        self.response_status.is_some_and(|status| (200..300).contains(&status))
    }

    pub fn ended_at(&self) -> Timestamp {
        Timestamp(self.at.0 + self.duration_ms)
    }

    pub fn error(&self) -> Option<String> {
        let error = self.response_status.map_or_else(|| self.detail.clone(), |status| format!("HTTP {status}"));
        (!self.succeeded()).then_some(error)
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct DeliveryReport {
    pub id: DeliveryId,
    pub endpoint_id: EndpointId,
    pub event_id: EventId,
    pub event_type: EventType,
    pub payment_order_id: Option<OrderId>,
    pub replay_of: Option<DeliveryId>,
    pub created_at: Timestamp,
    pub ledger: Option<Delivery>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct DeathNotice {
    pub id: DeliveryId,
}

keyed_by_id!(DeathNotice, DeliveryId, EngineState, |_| false);
