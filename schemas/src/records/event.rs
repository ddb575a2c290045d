use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::{
    Amount, Env, EventId, Name, Order, OrderId, Reason, Status, Timestamp, Transfer, tenant::has_tenant,
    text::text_enum,
};

/// One fact for the merchant. It borrows while the engine writes it.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Event<'a> {
    pub id: EventId,
    pub org: Name,
    pub env: Env,
    pub sequence: i64,
    #[serde(rename = "type")]
    pub kind: EventType,
    pub at: Timestamp,
    pub payment_order_id: Option<OrderId>,
    pub change: Option<StatusChange<'a>>,
    pub order: Option<Cow<'a, Order>>,
    pub transfer: Option<Cow<'a, Transfer>>,
}

has_tenant!(Event<'_>);

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct StatusChange<'a> {
    pub merchant_order_id: Cow<'a, str>,
    pub version: i64,
    pub from_status: Option<Status>,
    pub to_status: Status,
    pub reason: Reason,
    pub amount: Amount,
    pub metadata: Option<Cow<'a, str>>,
    pub confirmations: Option<i64>,
}

text_enum! {
    /// The types that an endpoint may subscribe to. Only those of `EventType::of` are sent.
    EventType {
        OrderCreated = "payment_order.created",
        OrderCanceled = "payment_order.canceled",
        Detected = "payment.detected",
        Confirmed = "payment.confirmed",
        Finalized = "payment.finalized",
        Reverted = "payment.reverted",
        Expired = "payment.expired",
        RefundRequested = "refund.requested",
        RefundSubmitted = "refund.submitted",
        RefundConfirmed = "refund.confirmed",
        RefundFailed = "refund.failed",
        PoolLow = "address.pool.low",
        DeliveryFailed = "webhook.delivery.failed",
    }
}

impl EventType {
    pub fn of(status: Status) -> Self {
        match status {
            Status::Created => Self::OrderCreated,
            Status::Detected => Self::Detected,
            Status::Confirmed => Self::Confirmed,
            Status::Finalized => Self::Finalized,
            Status::Reverted => Self::Reverted,
            Status::Expired => Self::Expired,
            Status::Canceled => Self::OrderCanceled,
        }
    }
}
