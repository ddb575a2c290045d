//! Webhook endpoints. The engine changes them, and copies each to the directory.

use serde::{Deserialize, Serialize};

use crate::{EndpointId, Env, EventType, Name, Timestamp, codec::keyed_by_id, tenant::has_tenant, text::text_enum};

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Endpoint {
    pub id: EndpointId,
    pub org: Name,
    pub env: Env,
    pub url: String,
    pub description: Option<String>,
    pub redact_metadata: bool,
    pub subscriptions: Vec<Subscription>,
    pub secrets: Vec<EndpointSecret>,
    pub created_at: Timestamp,
    pub enabled_at: Timestamp,
    pub disabled_at: Option<Timestamp>,
    pub disabled_reason: Option<DisabledReason>,
    pub deleted_before: Option<i64>,
    pub replays: i64,
}

has_tenant!(Endpoint);
keyed_by_id!(Endpoint, EndpointId, EngineState, |_| false);

impl Endpoint {
    pub fn first_sequence(&self) -> i64 {
        self.subscriptions[0].from_sequence
    }

    pub fn subscription(&self) -> &Subscription {
        self.subscriptions.last().expect("an endpoint is created with one")
    }

    /// By the filter that held when the event happened.
    pub fn is_owed(&self, sequence: i64, kind: EventType) -> bool {
        let begun = &self.subscriptions[..self.subscriptions.partition_point(|it| it.from_sequence <= sequence)];
        self.deleted_before.is_none_or(|end| sequence < end) && begun.last().is_some_and(|it| it.wants(kind))
    }

    pub fn is_deleted(&self) -> bool {
        self.deleted_before.is_some()
    }

    pub fn is_enabled(&self) -> bool {
        self.disabled_at.is_none() && !self.is_deleted()
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Subscription {
    pub from_sequence: i64,
    pub types: Vec<EventType>,
}

impl Subscription {
    pub fn wants(&self, kind: EventType) -> bool {
        (self.types.is_empty() && !kind.is_opt_in()) || self.types.contains(&kind)
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct EndpointSecret {
    #[serde(with = "serde_bytes")]
    pub sealed: Vec<u8>,
    pub until: Option<Timestamp>,
}

text_enum! {
    DisabledReason {
        Manual = "manual",
        /// It answered 410.
        Gone = "gone",
        /// It had no success for too long.
        Failing = "failing",
    }
}
