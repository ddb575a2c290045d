//! The delivery ledger's rows.

use serde::{Deserialize, Serialize};

use crate::{EventId, Timestamp, text::text_enum};

/// What became of one event at one endpoint. An event that has no such row yet is pending.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Delivery {
    pub event_id: EventId,
    pub status: DeliveryStatus,
    pub next_retry_at: Option<Timestamp>,
    pub stepped_aside: bool,
    pub attempts: Vec<Attempt>,
}

impl Delivery {
    /// The store keeps the highest version, so a stale process cannot undo a success.
    pub fn version(&self) -> i64 {
        let success = if self.status == DeliveryStatus::Succeeded { 1 << 20 } else { 0 };
        success + self.attempts.len() as i64
    }
}

text_enum! {
    DeliveryStatus {
        Succeeded = "succeeded",
        /// A retry is due.
        Failed = "failed",
        DeadLetter = "dead_letter",
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Attempt {
    pub at: Timestamp,
    pub duration_ms: i64,
    pub response_status: Option<i32>,
    pub detail: String,
}

impl Attempt {
    pub fn succeeded(&self) -> bool {
        self.response_status.is_some_and(|status| (200..300).contains(&status))
    }
}
