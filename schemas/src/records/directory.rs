//! The small tables that every process keeps a copy of.

use serde::{Deserialize, Serialize};

use crate::{Address, Env, KeyId, Name, Timestamp, tenant::has_tenant};

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Deployment {
    pub id: String,
    pub format: i64,
    #[serde(with = "serde_bytes")]
    pub master_key_check: Vec<u8>,
    pub schema_ids: Vec<u32>,
    pub is_importing: bool,
}

/// When a chain was first configured. No instruction on it is older.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct ChainEnrolment {
    pub chain: Name,
    pub at: Timestamp,
    pub tokens: Vec<WatchedToken>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct WatchedToken {
    pub name: Name,
    pub contract: Address,
    pub decimals: u32,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct ApiKey {
    pub id: KeyId,
    pub org: Name,
    pub env: Env,
    pub digest: String,
    pub created_at: Timestamp,
    pub name: Option<String>,
    pub read_only: bool,
    pub revoked_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Org {
    pub org: Name,
    pub created_at: Timestamp,
}

has_tenant!(ApiKey);
