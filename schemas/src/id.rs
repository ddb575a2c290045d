//! Ids are digests of what they name, so a replay gives the same ones.

use sha2::{Digest, Sha256};

use crate::text::{Invalid, as_text, from_hex, with_hex};
use crate::{Address, Amount};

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
    /// The fields of a create request.
    RequestDigest = "",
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

impl DeliveryId {
    pub fn for_event(endpoint: EndpointId, event: EventId) -> Self {
        Self::of(&[&endpoint.0, &event.0])
    }
}

impl OrderId {
    /// So a merchant's id is unique without an index.
    pub fn for_merchant(tenant: &crate::Tenant, merchant_order_id: &str) -> Self {
        Self::of(&tenant.scope(merchant_order_id))
    }
}
