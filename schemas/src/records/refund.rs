use serde::{Deserialize, Serialize};

use crate::{
    Address, Amount, Env, ExceptionId, Name, OrderId, RefundId, Timestamp, TransferId, codec::keyed_by_id,
    tenant::has_tenant, text::text_enum,
};

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Refund {
    pub id: RefundId,
    pub org: Name,
    pub env: Env,
    pub number: i64,
    pub status: RefundStatus,
    pub payment_order_id: Option<OrderId>,
    pub exception_id: Option<ExceptionId>,
    pub source_transfer_id: TransferId,
    pub chain: Name,
    pub asset: Name,
    pub contract: Address,
    pub amount: Amount,
    pub amount_minor: String,
    pub source_address: Address,
    pub destination_address: Address,
    pub tx_hash: Option<String>,
    pub failure_reason: Option<String>,
    pub submitted_at: Option<Timestamp>,
    pub confirmed_at: Option<Timestamp>,
    pub canceled_at: Option<Timestamp>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

has_tenant!(Refund);
keyed_by_id!(Refund, RefundId, Refunds, |_| false);

text_enum! {
    RefundStatus {
        Requested = "requested",
        Submitted = "submitted",
        Confirmed = "confirmed",
        Failed = "failed",
        Canceled = "canceled",
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct RefundTally {
    pub id: TransferId,
    pub refunded: Amount,
    pub settles: Option<RefundId>,
}

keyed_by_id!(RefundTally, TransferId, EngineState, |_| false);
