//! What a chain producer publishes.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteArray;
use smallvec::SmallVec;

use crate::{Address, Fingerprint, Name, Timestamp, Transfer};

/// One step of a chain. First comes the rollback, then the block, then the marks.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct ChainRecord {
    pub rollback_to: Option<i64>,
    pub logs: Vec<EvmLog>,
    pub block: Option<BlockHeader>,
    pub safe: Option<BlockHeader>,
    pub finalized: Option<BlockHeader>,
    pub spl_transfers: Vec<SplTransfer>,
    pub is_late_find: bool,
    pub overrules_final: bool,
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
    pub topics: SmallVec<[ByteArray<32>; 3]>,
    #[serde(with = "serde_bytes")]
    pub data: Vec<u8>,
    pub transaction_hash: ByteArray<32>,
    pub log_index: i64,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct SplTransfer {
    pub signature: String,
    pub path: Name,
    pub index: i64,
    pub mint: Address,
    pub source_owner: Address,
    pub destination: Address,
    pub destination_owner: Address,
    pub amount: Name,
}

/// What a block or a transaction holds of the watched tokens, as its chain has it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Contents {
    pub logs: Vec<EvmLog>,
    pub spl_transfers: Vec<SplTransfer>,
}

impl Contents {
    pub fn is_empty(&self) -> bool {
        self.logs.is_empty() && self.spl_transfers.is_empty()
    }

    /// It leaves out positions, which nodes count in different ways.
    pub fn digest(&self) -> Fingerprint {
        let mut parts = Vec::<&[u8]>::new();
        for log in &self.logs {
            parts.extend([&log.transaction_hash[..], &log.address[..], &log.data]);
            parts.extend(log.topics.iter().map(|topic| &topic[..]));
        }
        for it in &self.spl_transfers {
            parts.extend([&it.mint, &it.source_owner, &it.destination_owner].map(Address::bytes));
            parts.extend([it.signature.as_bytes(), it.amount.as_bytes()]);
        }
        Fingerprint::of(&parts)
    }
}

impl From<Vec<EvmLog>> for Contents {
    fn from(logs: Vec<EvmLog>) -> Self {
        Self { logs, ..Self::default() }
    }
}

impl From<Vec<SplTransfer>> for Contents {
    fn from(spl_transfers: Vec<SplTransfer>) -> Self {
        Self { spl_transfers, ..Self::default() }
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct PublishedBlock {
    pub header: BlockHeader,
    pub digest: Fingerprint,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct ChainHalt {
    pub chain: Name,
    pub at: Timestamp,
    pub final_block: i64,
    pub common_block: i64,
    pub affected: Vec<Transfer>,
    pub affected_count: i64,
    pub resumed_by: Option<String>,
    pub note: Option<String>,
    pub ended_at: Option<Timestamp>,
}
