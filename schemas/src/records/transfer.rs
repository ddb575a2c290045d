//! Transfers to managed addresses, and the exceptions that some of them open.

use serde::{Deserialize, Serialize};

use crate::{
    Address, Amount, Env, ExceptionId, Name, OrderId, Row, Timestamp, Topic, TransferId, codec::push_text,
    tenant::has_tenant, text::text_enum,
};

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Transfer {
    pub id: TransferId,
    pub org: Name,
    pub env: Env,
    pub status: TransferStatus,
    pub outcome: Outcome,
    pub payment_order_id: Option<OrderId>,
    pub chain: Name,
    pub asset: Name,
    pub contract: Address,
    pub from_address: Address,
    pub address: Address,
    pub amount: Amount,
    pub amount_minor: Name,
    pub tx_hash: String,
    pub log_index: i64,
    pub block_number: i64,
    pub block_hash: String,
    pub block_time: Timestamp,
    pub detected_at: Timestamp,
    pub sighting: i64,
}

has_tenant!(Transfer);

impl Row for Transfer {
    type Id = TransferId;
    const TOPIC: Topic = Topic::Transfers;

    fn id(&self) -> TransferId {
        self.id
    }

    fn write_key(id: &TransferId, key: &mut Vec<u8>) {
        id.with_text(push_text(key));
    }

    fn is_open(&self) -> bool {
        matches!(self.status, TransferStatus::Detected | TransferStatus::Confirmed)
    }
}

text_enum! {
    /// Ordered from least to most certain.
    TransferStatus { Reverted = "reverted", Detected = "detected", Confirmed = "confirmed", Finalized = "finalized" }
}

text_enum! {
    /// Every transfer has exactly one.
    Outcome { Payment = "payment", Exception = "exception", Dust = "dust", Internal = "internal" }
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct PaymentException {
    pub id: ExceptionId,
    pub number: i64,
    pub kind: ExceptionKind,
    pub status: ExceptionStatus,
    pub created_at: Timestamp,
    pub transfer: Transfer,
}

impl Row for PaymentException {
    type Id = ExceptionId;
    const TOPIC: Topic = Topic::Exceptions;

    fn id(&self) -> ExceptionId {
        self.id
    }

    fn write_key(id: &ExceptionId, key: &mut Vec<u8>) {
        id.with_text(push_text(key));
    }

    fn is_open(&self) -> bool {
        false
    }
}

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
    ExceptionStatus { Open = "open", Reverted = "reverted" }
}
