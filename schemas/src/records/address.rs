//! Managed addresses and their pools.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Address, AddressId, Env, Family, Name, Row, Tenant, Timestamp, Topic, codec::keyed_by_id, tenant::has_tenant,
    text::text_enum,
};

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct ManagedAddress {
    pub id: AddressId,
    pub org: Name,
    pub env: Env,
    pub number: i64,
    pub chain: Name,
    pub address: Address,
    pub label: Option<String>,
    pub mode: AddressMode,
    pub created_at: Timestamp,
    pub status: AddressStatus,
    pub watched_after: Option<i64>,
}

keyed_by_id!(ManagedAddress, AddressId, Addresses, |_| true);

text_enum! {
    AddressMode {
        /// Serves one open order at a time.
        Single = "single",
        /// Serves many, each with its own amount.
        Shared = "shared",
    }
}

text_enum! {
    AddressStatus {
        Available = "available",
        /// An available single address with an open order. It is shown, never stored.
        Allocated = "allocated",
        /// Only for orders that name it.
        Reserved = "reserved",
        Disabled = "disabled",
        /// Hidden, but still watched: a payer may yet send to it.
        Deleted = "deleted",
        /// Available again some time after a restore. It is shown as disabled.
        Resting = "resting",
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct PoolLevel {
    #[schemars(with = "String")]
    pub chain: Name,
    pub available: i64,
    pub allocated: i64,
    pub total: i64,
    pub threshold: i64,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct PoolState {
    pub org: Name,
    pub env: Env,
    pub chain: Name,
    pub warned_at: Option<Timestamp>,
    pub source: Option<XpubSource>,
    pub is_refilling: bool,
}

impl Row for PoolState {
    type Id = (Tenant, Name);
    const TOPIC: Topic = Topic::EngineState;

    fn id(&self) -> (Tenant, Name) {
        (self.tenant(), self.chain.clone())
    }

    fn write_key((tenant, chain): &(Tenant, Name), key: &mut Vec<u8>) {
        key.extend(format!("pool/{tenant}/{chain}").bytes());
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct XpubSource {
    pub chain: Name,
    pub xpub: String,
    pub keep_available: u32,
    pub next_index: i64,
    pub family: Family,
}

has_tenant!(ManagedAddress, PoolState);
