//! What a chain producer publishes.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteArray;

use crate::Timestamp;

/// One step of a chain. The fields apply in their order here.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct ChainRecord {
    pub rollback_to: Option<i64>,
    pub logs: Vec<EvmLog>,
    pub block: Option<BlockHeader>,
    pub safe: Option<BlockHeader>,
    pub finalized: Option<BlockHeader>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct BlockHeader {
    pub number: i64,
    pub hash: String,
    pub parent_hash: String,
    pub time: Timestamp,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct EvmLog {
    pub address: ByteArray<20>,
    pub topics: Vec<ByteArray<32>>,
    #[serde(with = "serde_bytes")]
    pub data: Vec<u8>,
    pub transaction_hash: ByteArray<32>,
    pub log_index: i64,
}
