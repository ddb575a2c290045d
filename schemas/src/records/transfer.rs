//! Transfers to and from managed addresses, and the exceptions that some of them open.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    Address, Amount, Env, ExceptionId, Intern, Name, OrderId, StrayId, Timestamp, TransferId, codec::keyed_by_id,
    tenant::has_tenant, text::text_enum,
};

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Transfer {
    pub id: TransferId,
    pub org: Intern<Name>,
    pub env: Env,
    pub status: TransferStatus,
    pub outcome: Outcome,
    pub payment_order_id: Option<OrderId>,
    pub chain: Intern<Name>,
    pub asset: Intern<Name>,
    pub contract: Intern<Address>,
    pub from_address: Address,
    pub address: Address,
    pub amount: Amount,
    pub amount_minor: Name,
    pub tx_hash: Box<str>,
    pub log_index: i64,
    pub block_number: i64,
    pub block_hash: Arc<String>,
    pub block_time: Timestamp,
    pub detected_at: Timestamp,
    pub sighting: i64,
    pub number: i64,
}

has_tenant!(Transfer);

impl Transfer {
    pub fn managed_address(&self) -> Address {
        if self.outcome == Outcome::Outflow { self.from_address } else { self.address }
    }
}

keyed_by_id!(Transfer, TransferId, Transfers, |transfer| matches!(
    transfer.status,
    TransferStatus::Detected | TransferStatus::Confirmed
));

text_enum! {
    /// Ordered from least to most certain.
    TransferStatus { Reverted = "reverted", Detected = "detected", Confirmed = "confirmed", Finalized = "finalized" }
}

text_enum! {
    /// Every transfer has exactly one.
    Outcome { Payment = "payment", Exception = "exception", Dust = "dust", Internal = "internal",
 /// It left a managed address. A move between two of them is recorded on both sides.
 Outflow = "outflow" }
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct PaymentException {
    pub id: ExceptionId,
    pub number: i64,
    pub kind: ExceptionKind,
    pub status: ExceptionStatus,
    pub created_at: Timestamp,
    pub transfer: Transfer,
    pub resolution: Option<Resolution>,
}

impl ExceptionId {
    pub fn for_transfer(transfer: TransferId) -> Self {
        Self::of(&[&transfer.0])
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Resolution {
    pub kind: ResolutionKind,
    pub by: String,
    pub note: Option<String>,
    pub at: Timestamp,
}

text_enum! {
    ResolutionKind { Accept = "accept", Refund = "refund", Credit = "credit", Ticket = "ticket" }
}

keyed_by_id!(PaymentException, ExceptionId, Exceptions, |_| false);

text_enum! {
    ExceptionKind {
        Unmatched = "unmatched",
        Duplicate = "duplicate",
        Late = "late",
        WrongChain = "wrong_chain",
        WrongAsset = "wrong_asset",
        Underpaid = "underpaid",
        Overpaid = "overpaid",
    }
}

text_enum! {
    ExceptionStatus { Open = "open", Resolved = "resolved", Reverted = "reverted" }
}

/// The latest exception on a six-tuple.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Stray {
    pub id: StrayId,
    pub transfer_id: TransferId,
}

keyed_by_id!(Stray, StrayId, EngineState, |_| false);
