//! An EVM node's JSON-RPC.

mod block_logs;
mod ranges;

use std::time::{Duration, Instant};

use alloy::{
    primitives::{Address as Account, Bytes, U64, U256},
    sol,
    sol_types::SolCall,
};
use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use stablepipe_pipeline::{
    Fault,
    chains::{Chain, NetworkId},
    decode::evm::{self, Gathered, Log, Receipt},
    normalizer::TRANSFER_TOPIC,
    ports::{Block, BlockRef, LogLimits, Mined, Node, Span},
};
use stablepipe_schemas::{Address, BlockHeader};
use tokio::sync::Notify;

use self::ranges::{Hint, WIDEST_RANGE, Width};
use super::{
    check_id,
    doubts::Doubts,
    subscription,
    transport::{CallError, Transport},
};

const RANGES_IN_FLIGHT: usize = 4;
const HEAD_LIFE: Duration = Duration::from_secs(2);

sol! {
    function balanceOf(address holder) returns (uint256);
    function decimals() returns (uint8);
}

pub struct EvmNode {
    chain: Chain,
    contracts: Vec<Account>,
    transport: Transport,
    /// The head that was read last. It is usually the next block wanted, and then it need not be read again.
    head: Mutex<Option<(evm::Block, Instant)>>,
    width: Mutex<Width>,
    /// When the node last said that it has no `eth_getBlockReceipts`.
    lacks_receipts: Mutex<Option<Instant>>,
    doubts: Doubts,
}

impl EvmNode {
    pub fn new(chain: Chain, transport: Transport) -> Self {
        Self {
            contracts: chain.tokens.iter().map(|token| Account::from_slice(token.contract.bytes())).collect(),
            chain,
            transport,
            head: Mutex::default(),
            width: Mutex::default(),
            lacks_receipts: Mutex::default(),
            doubts: Doubts::default(),
        }
    }

    async fn read_block(&self, block: BlockRef) -> Result<Option<evm::Block>, Fault> {
        let tag = match block {
            BlockRef::Latest => "latest".into(),
            BlockRef::Safe => "safe".into(),
            BlockRef::Finalized => "finalized".into(),
            BlockRef::Number(number) => hex(number),
        };
        let found: Option<evm::Block> = self.transport.call("eth_getBlockByNumber", json!([tag, false])).await?;
        match (&found, block) {
            (Some(found), BlockRef::Number(asked)) if found.number() != asked => {
                Err(self.transport.fault(format_args!("gave block {} for block {asked}", found.number())))
            }
            _ => Ok(found),
        }
    }

    async fn block(&self, number: i64, hint: Hint) -> Result<Block, Fault> {
        let head = self.head.lock().take_if(|(head, at)| head.number() == number && at.elapsed() < HEAD_LIFE);
        let block = match head {
            Some((head, _)) => Some(head),
            None => self.read_block(BlockRef::Number(number)).await?,
        };
        let block = block
            .ok_or_else(|| self.transport.fault(format_args!("has no block {number}; it lags, or has pruned it")))?;
        let logs = match self.vouched_logs(&block, hint) {
            Some(logs) => logs,
            None => self.block_logs(&block).await?,
        };
        Ok(Block { header: block.header(), contents: logs.into() })
    }

    async fn logs(&self, mut filter: Value) -> Result<Vec<Log>, CallError> {
        (filter["address"], filter["topics"]) =
            (json!(self.contracts), json!([const_hex::encode_prefixed(TRANSFER_TOPIC)]));
        self.transport.call("eth_getLogs", json!([filter])).await
    }

    async fn read_number(&self, token: Address, call: impl SolCall, block: &str) -> Result<Option<U256>, Fault> {
        let request = json!([{ "to": token, "data": Bytes::from(call.abi_encode()) }, block]);
        let answer: Bytes = self.transport.call("eth_call", request).await?;
        let number = U256::try_from_be_slice(&answer)
            .ok_or_else(|| self.transport.fault("gave an answer that is not a number"))?;
        Ok((!answer.is_empty()).then_some(number))
    }
}

fn hex(number: i64) -> String {
    format!("{number:#x}")
}

#[async_trait]
impl Node for EvmNode {
    fn label(&self) -> &str {
        &self.transport.label
    }

    async fn check_network(&self) -> Result<(), Fault> {
        let served: U64 = self.transport.call("eth_chainId", json!([])).await?;
        check_id(&self.chain, NetworkId::Number(served.to()), &self.transport)
    }

    async fn header(&self, block: BlockRef) -> Result<Option<BlockHeader>, Fault> {
        let found = self.read_block(block).await?;
        let header = found.as_ref().map(evm::Block::header);
        if block == BlockRef::Latest {
            *self.head.lock() = found.map(|head| (head, Instant::now()));
        }
        Ok(header)
    }

    fn blocks(&self, span: Span) -> BoxStream<'_, Result<Block, Fault>> {
        let numbers: Vec<_> = span.numbers().collect();
        let ranges: Vec<_> = numbers
            .chunks(WIDEST_RANGE as usize)
            .map(|numbers| self.hints(numbers[0]..numbers[numbers.len() - 1] + 1))
            .collect();
        let hints = stream::iter(ranges)
            .buffered(RANGES_IN_FLIGHT)
            .map_ok(|hints| stream::iter(hints).map(Ok::<_, Fault>))
            .try_flatten();
        hints
            .map(move |hint| async move {
                let (number, hint) = hint?;
                self.block(number, hint).await
            })
            .buffered(span.in_flight)
            .boxed()
    }

    async fn transaction(&self, hash: &str) -> Result<Option<Mined>, Fault> {
        let receipt: Option<Receipt> = self.transport.call("eth_getTransactionReceipt", json!([hash])).await?;
        let Some((number, receipt)) = receipt.and_then(|receipt| Some((receipt.block_number?, receipt))) else {
            return Ok(None);
        };
        // Some nodes still answer for a transaction whose block was replaced.
        let block = self.read_block(BlockRef::Number(number.to())).await?;
        let Some(block) = block.filter(|block| Some(block.hash) == receipt.block_hash) else { return Ok(None) };
        let (has_succeeded, mut gathered) = (receipt.has_succeeded(), Gathered::new(&block, &self.contracts));
        let is_own = gathered.add_receipts(vec![receipt]);
        Ok(is_own.then(|| Mined {
            block: Block { header: block.header(), contents: gathered.finish().into() },
            has_succeeded,
        }))
    }

    async fn balance(&self, token: Address, holder: Address, block: i64) -> Result<(U256, i64), Fault> {
        let call = balanceOfCall { holder: Account::from_slice(holder.bytes()) };
        // The answer is empty if the token did not exist yet.
        Ok((self.read_number(token, call, &hex(block)).await?.unwrap_or_default(), block))
    }

    async fn decimals(&self, token: Address) -> Result<u32, Fault> {
        let decimals = self.read_number(token, decimalsCall {}, "latest").await?;
        decimals
            .map(|decimals| decimals.saturating_to())
            .ok_or_else(|| self.transport.fault(format_args!("knows no contract at {token}")))
    }

    async fn log_limits(&self, head: i64) -> Option<LogLimits> {
        let mut widest_range = WIDEST_RANGE;
        while widest_range > 0 && self.range_logs((head + 1 - widest_range).max(0)..head + 1).await.is_err() {
            widest_range /= 2;
        }
        Some(LogLimits { widest_range, has_block_receipts: matches!(self.receipts(head).await, Ok(Some(_))) })
    }

    async fn ring(&self, bell: &Notify) {
        subscription::ring(&self.transport, "eth_subscribe", json!(["newHeads"]), bell).await;
    }
}
