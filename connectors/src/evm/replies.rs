//! Only the fields that we need. The rest differ between networks.

use alloy::primitives::{Address, B256, Bloom, Bytes, aliases::U48};
use serde::{Deserialize, de::IgnoredAny};
use stablepipe_schemas::{BlockHeader, EvmLog, Timestamp};

/// Small enough that no sum of two can overflow.
type Quantity = U48;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Block {
    pub number: Quantity,
    pub hash: B256,
    parent_hash: B256,
    timestamp: Quantity,
    #[serde(default)]
    pub logs_bloom: Bloom,
    #[serde(default)]
    pub transactions: Vec<IgnoredAny>,
}

impl Block {
    pub fn number(&self) -> i64 {
        self.number.to()
    }

    pub fn header(&self) -> BlockHeader {
        BlockHeader {
            number: self.number(),
            hash: self.hash.to_string(),
            parent_hash: self.parent_hash.to_string(),
            time: Timestamp::from_seconds(self.timestamp.to()),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Log {
    pub address: Address,
    pub topics: Vec<B256>,
    data: Bytes,
    pub block_hash: B256,
    pub transaction_hash: Option<B256>,
    pub log_index: Quantity,
    pub removed: Option<bool>,
}

impl From<Log> for EvmLog {
    fn from(log: Log) -> Self {
        Self {
            address: log.address.into_array().into(),
            topics: log.topics.into_iter().map(|topic| topic.0.into()).collect(),
            data: log.data.into(),
            transaction_hash: log.transaction_hash.unwrap_or_default().0.into(),
            log_index: log.log_index.to(),
        }
    }
}

#[derive(Deserialize)]
pub struct Receipt {
    pub logs: Vec<Log>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TransactionReceipt {
    pub block_number: Option<Quantity>,
    pub block_hash: Option<B256>,
    /// Receipts from before 2017 have none.
    pub status: Option<Quantity>,
    pub logs: Vec<Log>,
}
