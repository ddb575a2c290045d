//! Orders, and the instructions that they give to payers.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use thin_vec::ThinVec;

use crate::{
    Address, Amount, Checkout, Env, Fingerprint, Intern, Name, OrderId, QuarantineId, Row, Timestamp, Topic,
    TransferId,
    codec::{keyed_by_id, push_text},
    tenant::has_tenant,
    text::text_enum,
};

/// Open orders and transfers are most of a process's memory, which is why their fields are of the smallest types.
/// Those that repeat are interned, and are kept for the life of the process.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Order {
    pub id: OrderId,
    pub org: Intern<Name>,
    pub env: Env,
    pub number: i64,
    pub merchant_order_id: Name,
    pub idempotency_key: Option<Box<Name>>,
    pub request_digest: Fingerprint,
    pub status: Status,
    pub version: i64,
    pub amount: Amount,
    pub requested_amount: Amount,
    pub accepted_assets: Arc<Vec<AcceptedAsset>>,
    pub instructions: Box<[PaymentInstruction]>,
    pub metadata: Option<Box<str>>,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    pub valid_from: Timestamp,
    pub valid_until: Timestamp,
    pub transfer_id: Option<TransferId>,
    pub paid_asset: Option<Intern<Name>>,
    pub timeline: ThinVec<Step>,
    pub accepted: ThinVec<TransferId>,
    pub checkout: Option<Box<Checkout>>,
}

impl Order {
    /// The answer that the create request got, and that every retry of it gets.
    pub fn as_created(&self) -> Self {
        let timeline = self.timeline[..1].into();
        Self {
            status: Status::Created,
            version: 1,
            transfer_id: None,
            paid_asset: None,
            accepted: ThinVec::new(),
            timeline,
            ..self.clone()
        }
    }
}

keyed_by_id!(Order, OrderId, Orders, |order| match order.status {
    Status::Created | Status::Detected | Status::Confirmed | Status::Reverted => true,
    Status::Finalized | Status::Expired | Status::Canceled => false,
});

text_enum! {
    Status {
        Created = "created",
        Detected = "detected",
        Confirmed = "confirmed",
        Finalized = "finalized",
        Reverted = "reverted",
        Expired = "expired",
        Canceled = "canceled",
    }
}

impl Status {
    pub fn may_become(self, next: Self) -> bool {
        use Status::*;
        match self {
            Created => matches!(next, Detected | Expired | Canceled),
            Detected => matches!(next, Confirmed | Reverted),
            Confirmed => matches!(next, Finalized | Reverted),
            Reverted => matches!(next, Detected | Expired),
            // An operator can accept a transfer for it.
            Expired | Canceled => next == Detected,
            Finalized => false,
        }
    }
}

text_enum! {
    Reason {
        OrderCreated = "order_created",
        DepositDetected = "deposit_detected",
        ThresholdReached = "threshold_reached",
        BlockFinalized = "block_finalized",
        ChainReorg = "chain_reorg",
        DeadlinePassed = "deadline_passed",
        ManualCancel = "manual_cancel",
        Accepted = "accepted",
        OperatorExpired = "operator_expired",
    }
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
#[repr(Rust, packed(2))]
pub struct Step {
    pub status: Status,
    pub reason: Reason,
    pub at: Timestamp,
    pub sequence: i64,
}

/// The assets that an order can accept. Any other watched token is a look-alike.
pub const ASSETS: [&str; 2] = ["USDC", "USDT"];

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize, JsonSchema)]
pub struct AcceptedAsset {
    #[schemars(with = "String")]
    pub chain: Name,
    #[schemars(with = "String")]
    pub asset: Name,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize, JsonSchema)]
pub struct PaymentInstruction {
    #[schemars(with = "String")]
    pub chain: Intern<Name>,
    #[schemars(with = "String")]
    pub asset: Intern<Name>,
    #[schemars(with = "Address")]
    pub contract: Intern<Address>,
    pub address: Address,
}

/// A six-tuple that can be paid.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Instruction {
    pub org: Name,
    pub env: Env,
    pub chain: Name,
    pub asset: Name,
    pub contract: Address,
    pub address: Address,
    pub amount: Amount,
    pub payment_order_id: OrderId,
    pub valid_from: Timestamp,
    pub valid_until: Timestamp,
}

/// Org, environment, chain, token contract, address and amount.
pub type SixTuple = (Name, Env, Name, Address, Address, Amount);

impl Row for Instruction {
    type Id = SixTuple;
    const TOPIC: Topic = Topic::Instructions;

    fn id(&self) -> SixTuple {
        (self.org.clone(), self.env, self.chain.clone(), self.contract, self.address, self.amount)
    }

    fn write_key((org, env, chain, contract, address, amount): &SixTuple, key: &mut Vec<u8>) {
        let mut push = |part: &str| {
            key.extend_from_slice(part.as_bytes());
            key.push(b'/');
        };
        [org, env.as_str(), chain].into_iter().for_each(&mut push);
        contract.with_text(&mut push);
        address.with_text(&mut push);
        amount.with_text(push_text(key));
    }
}

/// Six-tuples that stay out of use until the same time. A block's payments share one, which spares a record for each.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Quarantine {
    pub id: QuarantineId,
    pub org: Name,
    pub env: Env,
    pub chain: Name,
    pub until: Timestamp,
    pub instructions: Vec<ClosedInstruction>,
}

keyed_by_id!(Quarantine, QuarantineId, EngineState, |_| true);

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct ClosedInstruction {
    pub contract: Address,
    pub address: Address,
    pub amount: Amount,
    pub payment_order_id: OrderId,
    pub valid_from: Timestamp,
}

has_tenant!(Order, Instruction, Quarantine);

// With a table's flags, each just fits a size that the allocator has. The next is a quarter larger.
const _: () = assert!(size_of::<Order>() <= 248 && size_of::<crate::Transfer>() <= 248);
