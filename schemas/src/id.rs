//! Ids are digests of what they name, so a replay gives the same ones.

use sha2::{Digest, Sha256};

use crate::text::{Invalid, as_text, from_hex, with_hex};
use crate::{Address, Amount, Slot, Stream, Timestamp};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident = $prefix:literal,)+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Eq, Hash, Ord, PartialEq, PartialOrd)]
        pub struct $name(pub [u8; 16]);

        impl $name {
            pub fn of(parts: &[&[u8]]) -> Self {
                Self(digest($prefix, parts))
            }

            pub fn with_text<T>(&self, read: impl FnOnce(&str) -> T) -> T {
                with_hex($prefix, &self.0, read)
            }
        }

        impl std::str::FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                from_hex($prefix, text).map(Self).ok_or_else(|| Invalid(format!("an id is {} and 32 hex digits", $prefix)))
            }
        }

        as_text!($name);
    )+};
}

ids! {
    OrderId = "po_",
    TransferId = "tr_",
    ExceptionId = "exc_",
    EventId = "evt_",
    AddressId = "addr_",
    EndpointId = "we_",
    DeliveryId = "whd_",
    KeyId = "key_",
    /// A six-tuple, less the tenant that its address implies.
    StrayId = "str_",
    QuarantineId = "qua_",
    RefundId = "ref_",
    LinkId = "pl_",
    /// It has the bytes of its order's id.
    CheckoutId = "cs_",
    /// An idempotency key within its (org, env).
    RequestKeyId = "idem_",
    /// Of the fields of a create request, or of the transfers of a block.
    Fingerprint = "",
}

/// Each part goes in with its length, so that no two lists share a digest.
pub fn digest(kind: &str, parts: &[&[u8]]) -> [u8; 16] {
    let mut hasher = Sha256::new_with_prefix(kind);
    for part in parts {
        hasher.update((part.len() as u32).to_be_bytes());
        hasher.update(part);
    }
    hasher.finalize()[..16].try_into().expect("SHA-256 gives 32 bytes")
}

impl StrayId {
    pub fn for_tuple(chain: &str, contract: Address, address: Address, amount: Amount) -> Self {
        amount.with_text(|amount| Self::of(&[chain.as_bytes(), contract.bytes(), address.bytes(), amount.as_bytes()]))
    }
}

/// An id that ends in a number leads to its record with no index.
fn numbered(mut bytes: [u8; 16], number: i64) -> [u8; 16] {
    bytes[10..].copy_from_slice(&number.to_be_bytes()[2..]);
    bytes
}

fn number_in(bytes: [u8; 16]) -> i64 {
    u128::from_be_bytes(bytes) as i64 & ((1 << 48) - 1)
}

/// What the number in an event's id is.
#[derive(Clone, Copy)]
pub enum EventPlace {
    Sequence(i64),
    /// The number of the order whose timeline has it.
    Order(i64),
}

impl EventId {
    /// The time keeps ids apart when a merchant starts again on a fresh installation.
    pub fn new(tenant: &crate::Tenant, sequence: i64, at: Timestamp) -> Self {
        let [org, env, _] = tenant.scope("");
        Self::of(&[org, env, &sequence.to_be_bytes(), &at.0.to_be_bytes()]).placed(0, sequence)
    }

    /// For the order's last step. It names the fact, and not when we saw it, so that a payment which is found again
    /// after a restore from a backup keeps its ids.
    pub fn of_step(order: &crate::Order, block_hash: Option<&str>) -> Self {
        let repeats = order.timeline.iter().filter(|step| step.status == order.status).count() as u32;
        let block = block_hash.filter(|_| order.status != crate::Status::Finalized).unwrap_or_default();
        let (created, status) = (order.created_at.0.to_be_bytes(), order.status.as_str().as_bytes());
        Self::of(&[&order.id.0, &created, status, &repeats.to_be_bytes(), block.as_bytes()]).placed(1, order.number)
    }

    fn placed(mut self, kind: u8, number: i64) -> Self {
        self.0[9] = kind;
        Self(numbered(self.0, number))
    }

    pub fn place(self) -> EventPlace {
        (if self.0[9] == 0 { EventPlace::Sequence } else { EventPlace::Order })(number_in(self.0))
    }
}

impl DeliveryId {
    pub fn new(EndpointId(mut bytes): EndpointId, slot: Slot) -> Self {
        bytes[9] = slot.stream as u8;
        Self(numbered(bytes, slot.number))
    }

    /// `None` if it is another endpoint's.
    pub fn slot_at(self, endpoint: EndpointId) -> Option<Slot> {
        Stream::ALL
            .map(|stream| stream.at(number_in(self.0)))
            .into_iter()
            .find(|slot| Self::new(endpoint, *slot) == self)
    }
}

impl OrderId {
    /// So a merchant's id is unique without an index.
    pub fn for_merchant(tenant: &crate::Tenant, merchant_order_id: &str) -> Self {
        Self::of(&tenant.scope(merchant_order_id))
    }
}
