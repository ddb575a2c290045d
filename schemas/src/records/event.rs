use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::{
    Amount, DeliveryReport, Env, EventId, Name, Order, OrderId, PaymentException, PoolLevel, Reason, Refund, Status,
    Tenant, Timestamp, Transfer, tenant::has_tenant, text::text_enum,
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
    pub order: Option<Order>,
    pub transfer: Option<Transfer>,
    pub exception: Option<Box<PaymentException>>,
    pub refund: Option<Box<Refund>>,
    pub pool: Option<PoolLevel>,
    pub delivery: Option<Box<DeliveryReport>>,
}

impl Event<'_> {
    /// With no subject yet.
    pub fn new(id: EventId, tenant: &Tenant, sequence: i64, kind: EventType, at: Timestamp) -> Self {
        Self {
            id,
            org: tenant.org.clone(),
            env: tenant.env,
            sequence,
            kind,
            at,
            payment_order_id: None,
            change: None,
            order: None,
            transfer: None,
            exception: None,
            refund: None,
            pool: None,
            delivery: None,
        }
    }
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
    /// The store keeps their places in this list, so it grows only at its end.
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
        ExceptionOpened = "exception.opened",
        ExceptionFinalized = "exception.finalized",
        ExceptionReverted = "exception.reverted",
        ExceptionResolved = "exception.resolved",
        /// Sent on request, and never in `payment.events`.
        Ping = "webhook.ping",
        /// Stands in the store for an event that retention took before the sink had it.
        Lost = "webhook.lost",
    }
}

impl EventType {
    /// The StableOps SDKs fail on a type that they do not know, so ours go only to endpoints that name them.
    pub fn is_opt_in(self) -> bool {
        self >= Self::ExceptionOpened
    }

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
