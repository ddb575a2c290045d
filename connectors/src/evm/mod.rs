//! Reads an EVM chain over JSON-RPC. Logs are asked for by block hash, so a node that lacks the block must say so.

mod replies;
mod rpc;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use alloy::{
    primitives::{Address, BloomInput, Bytes, U64, U256},
    sol,
    sol_types::SolCall,
};
use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::json;
use stablepipe_pipeline::{
    Fault,
    chains::Chain,
    normalizer::TRANSFER_TOPIC,
    ports::{BlockRef, Mined, Node},
};
use stablepipe_schemas::{Address as Holder, BlockHeader, EvmLog};
use url::Url;

use self::{
    replies::{Block, Log, Receipt, TransactionReceipt},
    rpc::{Rpc, RpcError},
};

pub struct EvmNode {
    chain: Chain,
    contracts: Vec<Address>,
    nodes: Vec<Rpc>,
    /// The node in use, which passed the last check.
    current: AtomicUsize,
    /// The head that was read last. It is usually the next block wanted, and then it need not be read again.
    head: Mutex<Option<Block>>,
}

impl EvmNode {
    pub fn new(chain: Chain, urls: &[Url]) -> Result<Self, Fault> {
        let node = |(index, url)| Rpc::new(format!("chains.{}.rpc[{index}]", chain.name), url);
        let nodes = urls.iter().enumerate().map(node).collect::<Result<Vec<_>, _>>()?;
        let last = nodes.len().checked_sub(1);
        let last = last.ok_or_else(|| Fault::Halt(format!("chains.{}.rpc: give at least one URL", chain.name)))?;
        let contracts = chain.tokens.iter().map(|token| Address::from_slice(token.contract.bytes())).collect();
        Ok(Self { chain, contracts, nodes, current: last.into(), head: Mutex::default() })
    }

    fn rpc(&self) -> &Rpc {
        &self.nodes[self.current.load(Relaxed)]
    }

    async fn read_block(&self, block: BlockRef) -> Result<Option<Block>, Fault> {
        let tag = match block {
            BlockRef::Latest => "latest".into(),
            BlockRef::Safe => "safe".into(),
            BlockRef::Finalized => "finalized".into(),
            BlockRef::Number(number) => format!("{number:#x}"),
        };
        let found: Option<Block> = self.rpc().call("eth_getBlockByNumber", json!([tag, false])).await?;
        match (&found, block) {
            (Some(found), BlockRef::Number(asked)) if found.number() != asked => {
                Err(self.rpc().fault(format_args!("gave block {} for block {asked}", found.number())))
            }
            _ => Ok(found),
        }
    }

    async fn read_logs(&self, block: &Block) -> Result<Vec<Log>, Fault> {
        let topic = const_hex::encode_prefixed(TRANSFER_TOPIC);
        let filter = json!([{ "blockHash": block.hash, "address": self.contracts, "topics": [topic] }]);
        let logs: Vec<Log> = self.rpc().call("eth_getLogs", filter).await?;
        // A node whose index trails its head answers `[]`. The bloom cannot prove that, but it can raise the doubt.
        let in_bloom = |bytes: &[u8]| block.logs_bloom.contains_input(BloomInput::Raw(bytes));
        if !logs.is_empty()
            || !in_bloom(&TRANSFER_TOPIC)
            || !self.contracts.iter().any(|contract| in_bloom(&contract[..]))
        {
            return Ok(logs);
        }
        match self.rpc().call::<Vec<Receipt>>("eth_getBlockReceipts", json!([format!("{:#x}", block.number)])).await {
            Ok(receipts) if receipts.len() >= block.transactions.len() => {
                Ok(receipts.into_iter().flat_map(|receipt| receipt.logs).collect())
            }
            Ok(_) => Err(self.rpc().fault(format_args!("gave too few receipts for block {}", block.number()))),
            Err(RpcError { is_unsupported: true, .. }) => Ok(logs),
            Err(error) => Err(error.into()),
        }
    }
}

#[async_trait]
impl Node for EvmNode {
    /// It is called at the start and after each failure, so it moves on to the next node that passes.
    async fn check_network(&self) -> Result<(), Fault> {
        let mut problems = Vec::new();
        for step in 1..=self.nodes.len() {
            let index = (self.current.load(Relaxed) + step) % self.nodes.len();
            let (node, Chain { name, id, .. }) = (&self.nodes[index], &self.chain);
            match node.call::<U64>("eth_chainId", json!([])).await {
                Ok(served) if served == U64::from(*id) => {
                    self.current.store(index, Relaxed);
                    return Ok(());
                }
                Ok(served) => problems.push(
                    node.fault(format_args!("serves chain id {served}, but {name} is {id}; use a node of {name}")),
                ),
                Err(error) => problems.push(error.into()),
            }
        }
        Err(Fault::Retry(problems.iter().map(Fault::to_string).collect::<Vec<_>>().join("; ")))
    }

    async fn header(&self, block: BlockRef) -> Result<Option<BlockHeader>, Fault> {
        let found = self.read_block(block).await?;
        let header = found.as_ref().map(Block::header);
        if block == BlockRef::Latest {
            *self.head.lock() = found;
        }
        Ok(header)
    }

    async fn block(&self, number: i64) -> Result<(BlockHeader, Vec<EvmLog>), Fault> {
        let head = self.head.lock().take_if(|head| head.number() == number);
        let block = if head.is_some() { head } else { self.read_block(BlockRef::Number(number)).await? };
        let lacking = || self.rpc().fault(format_args!("has no block {number}; it lags, or has pruned it"));
        let block = block.ok_or_else(lacking)?;
        let mut logs = self.read_logs(&block).await?;
        if logs.iter().any(|log| log.block_hash != block.hash || log.removed == Some(true)) {
            return Err(self.rpc().fault(format_args!("gave logs that are not those of block {number}")));
        }
        logs.retain(|log| self.contracts.contains(&log.address));
        Ok((block.header(), transfer_logs(logs)))
    }

    async fn transaction(&self, hash: &str) -> Result<Option<Mined>, Fault> {
        let receipt: Option<TransactionReceipt> = self.rpc().call("eth_getTransactionReceipt", json!([hash])).await?;
        let Some(TransactionReceipt { block_number: Some(number), block_hash, status, logs }) = receipt else {
            return Ok(None);
        };
        // Some nodes still answer for a transaction whose block was replaced.
        let block =
            self.read_block(BlockRef::Number(number.to())).await?.filter(|block| Some(block.hash) == block_hash);
        Ok(block.map(|block| Mined {
            block: block.header(),
            has_succeeded: status.is_none_or(|status| !status.is_zero()),
            logs: transfer_logs(logs),
        }))
    }

    async fn balance(&self, token: Holder, holder: Holder, block: i64) -> Result<U256, Fault> {
        let data = Bytes::from(balanceOfCall { holder: Address::from_slice(holder.bytes()) }.abi_encode());
        let answer: Bytes =
            self.rpc().call("eth_call", json!([{ "to": token, "data": data }, format!("{block:#x}")])).await?;
        // The answer is empty if the token did not exist yet.
        U256::try_from_be_slice(&answer).ok_or_else(|| self.rpc().fault("gave a balance that is not a number"))
    }
}

sol! {
    function balanceOf(address holder) returns (uint256);
}

fn transfer_logs(mut logs: Vec<Log>) -> Vec<EvmLog> {
    logs.retain(|log| log.topics.first().is_some_and(|topic| *topic == TRANSFER_TOPIC));
    // A log that is listed twice would count as two transfers.
    logs.sort_by_key(|log| (log.log_index, log.transaction_hash));
    logs.dedup_by_key(|log| (log.log_index, log.transaction_hash));
    logs.into_iter().map(EvmLog::from).collect()
}
