//! TRON's nodes leave out fields that are zero or empty, and answer `{}` for what they lack.

use alloy::primitives::{B256, Bytes};
use foldhash::HashMap;
use serde::Deserialize;
use stablepipe_schemas::{Address, BlockHeader, EvmLog, Timestamp};

use super::Number;
use crate::{chains::Chain, normalizer::TRANSFER_TOPIC};

#[derive(Deserialize)]
pub struct Block {
    #[serde(rename = "blockID")]
    id: Option<B256>,
    block_header: Option<SignedHeader>,
    #[serde(default)]
    transactions: Vec<Listed>,
}

#[derive(Deserialize)]
struct SignedHeader {
    raw_data: Header,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Header {
    number: Number,
    parent_hash: B256,
    timestamp: Number,
}

#[derive(Deserialize)]
struct Listed {
    #[serde(rename = "txID")]
    id: B256,
}

impl Block {
    pub fn header(&self) -> Option<BlockHeader> {
        let Header { number, parent_hash, timestamp } = self.block_header.as_ref()?.raw_data;
        let (hash, parent_hash) = (const_hex::encode(self.id?), const_hex::encode(parent_hash));
        Some(BlockHeader { number: number.0, hash, parent_hash, time: Timestamp(timestamp.0) })
    }

    /// Of the genesis block, this is the network's id.
    pub fn network_id(&self) -> Option<u64> {
        Some(u32::from_be_bytes(*self.id?.last_chunk()?).into())
    }

    pub fn is_empty(&self) -> bool {
        self.transactions.is_empty()
    }

    pub fn holds(&self, info: &Info) -> bool {
        self.transactions.iter().any(|listed| Some(listed.id) == info.id)
    }

    /// `None` unless each of the block's transactions has its info: the node answers `[]` for a block that it lacks too.
    pub fn logs(&self, infos: &[Info], chain: &Chain) -> Option<Vec<EvmLog>> {
        let number = self.header()?.number;
        let mut by_id: HashMap<_, _> = infos
            .iter()
            .filter(|info| info.block_number.is_none_or(|own| own.0 == number))
            .map(|info| (info.id, info))
            .collect();
        let infos: Option<Vec<_>> = self.transactions.iter().map(|listed| by_id.remove(&Some(listed.id))).collect();
        Some(infos?.into_iter().flat_map(|info| info.logs(chain)).collect())
    }
}

/// What became of a transaction. It names no block hash.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Info {
    pub id: Option<B256>,
    pub block_number: Option<Number>,
    #[serde(rename = "blockTimeStamp")]
    pub block_time: Option<Number>,
    result: Option<String>,
    receipt: Option<Receipt>,
    #[serde(default)]
    log: Vec<Log>,
}

#[derive(Deserialize)]
struct Receipt {
    result: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Log {
    address: Bytes,
    topics: Vec<B256>,
    data: Bytes,
}

impl Info {
    /// One that calls no contract has no result. `contractResult` says nothing: a good USDT transfer returns false.
    pub fn has_succeeded(&self) -> bool {
        self.result.as_deref() != Some("FAILED") && self.contract_outcome().is_none_or(|outcome| outcome == "SUCCESS")
    }

    fn contract_outcome(&self) -> Option<&str> {
        self.receipt.as_ref()?.result.as_deref()
    }

    pub fn logs(&self, chain: &Chain) -> Vec<EvmLog> {
        let counts = self.has_succeeded() && self.contract_outcome().is_some();
        let watched = |(log, log_index): (&Log, i64)| {
            let address = *log.address.last_chunk()?;
            chain.token_at(Address::Tron(address)).filter(|_| log.topics.first() == Some(&TRANSFER_TOPIC.into()))?;
            Some(EvmLog {
                address: address.into(),
                topics: log.topics.iter().map(|topic| topic.0.into()).collect(),
                data: log.data.to_vec(),
                transaction_hash: self.id?.0.into(),
                log_index,
            })
        };
        self.log.iter().zip(0..).filter(|_| counts).filter_map(watched).collect()
    }
}
