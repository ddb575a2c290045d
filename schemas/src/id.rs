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
    let mut input = Vec::with_capacity(256);
    input.extend_from_slice(kind.as_bytes());
    for part in parts {
        input.extend_from_slice(&(part.len() as u32).to_be_bytes());
        input.extend_from_slice(part);
    }
    Sha256::digest(input)[..16].try_into().expect("SHA-256 gives 32 bytes")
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

impl EventId {
    /// The time keeps ids apart when a merchant starts again on a fresh installation.
    pub fn new(tenant: &crate::Tenant, sequence: i64, at: Timestamp) -> Self {
        let [org, env, _] = tenant.scope("");
        Self(numbered(Self::of(&[org, env, &sequence.to_be_bytes(), &at.0.to_be_bytes()]).0, sequence))
    }

    pub fn sequence(self) -> i64 {
        number_in(self.0)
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
