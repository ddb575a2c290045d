use std::collections::BTreeMap;

use alloy::primitives::{Address, B256, Bloom, BloomInput, Bytes, aliases::U48};
use foldhash::HashSet;
use serde::Deserialize;
use stablepipe_schemas::{BlockHeader, EvmLog, Timestamp};

use crate::normalizer::TRANSFER_TOPIC;

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Block {
    number: U48,
    pub hash: B256,
    parent_hash: B256,
    timestamp: U48,
    logs_bloom: Option<Bloom>,
    #[serde(default)]
    transactions: Vec<Listed>,
}

#[derive(Clone, Deserialize)]
#[serde(untagged)]
enum Listed {
    Hash(B256),
    Whole { hash: B256 },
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

    pub fn transactions(&self) -> impl ExactSizeIterator<Item = B256> {
        self.transactions.iter().map(|(Listed::Hash(hash) | Listed::Whole { hash })| *hash)
    }

    /// `None` if it is empty, as then it proves nothing.
    pub fn bloom(&self) -> Option<&Bloom> {
        self.logs_bloom.as_ref().filter(|bloom| !bloom.is_zero())
    }

    pub fn may_have_transfers(&self, contracts: &[Address]) -> Option<bool> {
        let has = |bloom: &Bloom, bytes: &[u8]| bloom.contains_input(BloomInput::Raw(bytes));
        self.bloom().map(|bloom| has(bloom, &TRANSFER_TOPIC) && contracts.iter().any(|it| has(bloom, &it[..])))
    }
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Log {
    address: Address,
    topics: Vec<B256>,
    data: Bytes,
    pub block_hash: B256,
    pub block_number: Option<U48>,
    transaction_hash: Option<B256>,
    log_index: U48,
    pub removed: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    transaction_hash: Option<B256>,
    pub block_number: Option<U48>,
    pub block_hash: Option<B256>,
    /// Receipts from before 2017 have none.
    status: Option<U48>,
    pub logs: Vec<Log>,
}

impl Receipt {
    pub fn has_succeeded(&self) -> bool {
        self.status.is_none_or(|status| !status.is_zero())
    }
}

/// The transfer logs of one block, gathered from answers that may each lack or repeat some.
pub struct Gathered<'a> {
    block: &'a Block,
    contracts: &'a [Address],
    by_transaction: BTreeMap<B256, Vec<EvmLog>>,
    receipted: HashSet<B256>,
    bloom: Bloom,
}

impl<'a> Gathered<'a> {
    pub fn new(block: &'a Block, contracts: &'a [Address]) -> Self {
        Self { block, contracts, by_transaction: BTreeMap::new(), receipted: HashSet::default(), bloom: Bloom::ZERO }
    }

    /// Takes nothing, and says so, if any of them is another block's.
    pub fn add_logs(&mut self, logs: Vec<Log>) -> bool {
        if logs.iter().any(|log| log.block_hash != self.block.hash || log.removed == Some(true)) {
            return false;
        }
        let is_watched =
            |log: &Log| self.contracts.contains(&log.address) && log.topics.first() == Some(&TRANSFER_TOPIC.into());
        let mut logs: Vec<_> = logs.into_iter().filter(is_watched).map(EvmLog::from).collect();
        // A log that is listed twice would count as two transfers.
        logs.sort_by_key(|log| (log.transaction_hash, log.log_index));
        logs.dedup_by_key(|log| (log.transaction_hash, log.log_index));
        // Answers are not merged within a transaction: they may number its logs differently.
        for logs in logs.chunk_by(|left, right| left.transaction_hash == right.transaction_hash) {
            let known = self.by_transaction.entry((*logs[0].transaction_hash).into()).or_default();
            if logs.len() > known.len() {
                *known = logs.to_vec();
            }
        }
        true
    }

    pub fn add_receipts(&mut self, receipts: Vec<Receipt>) -> bool {
        if receipts.iter().any(|receipt| receipt.block_hash.is_some_and(|hash| hash != self.block.hash)) {
            return false;
        }
        self.receipted.extend(receipts.iter().filter_map(|receipt| receipt.transaction_hash));
        let logs: Vec<_> =
            receipts.into_iter().filter(Receipt::has_succeeded).flat_map(|receipt| receipt.logs).collect();
        logs.iter().for_each(|log| self.bloom.accrue_raw_log(log.address, &log.topics));
        self.add_logs(logs)
    }

    pub fn unreceipted(&self) -> impl Iterator<Item = B256> {
        self.block.transactions().filter(|hash| !self.receipted.contains(hash))
    }

    /// Whether the receipts' logs account for every bit of the header's bloom.
    pub fn explains_bloom(&self) -> bool {
        self.block.bloom().is_some_and(|header| self.bloom.contains(header))
    }

    pub fn count(&self) -> usize {
        self.by_transaction.values().map(Vec::len).sum()
    }

    pub fn finish(self) -> Vec<EvmLog> {
        let mut logs: Vec<_> = self.by_transaction.into_values().flatten().collect();
        logs.sort_by_key(|log| log.log_index);
        logs
    }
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
