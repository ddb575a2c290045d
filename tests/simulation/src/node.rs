//! A node behind a load balancer: any answer may come from a while ago, stop short or fail.

use std::{sync::Arc, time::Duration};

use alloy::primitives::U256;
use async_trait::async_trait;
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use stablepipe_pipeline::{
    Fault,
    normalizer::TRANSFER_TOPIC,
    ports::{Block, BlockRef, Mined, Node, Span},
};
use stablepipe_schemas::{Address, BlockHeader, Contents, EvmLog, Family, SplTransfer};
use tokio::sync::Notify;

use crate::{
    chain::{Network, Sent, View},
    process::Life,
};

const MOST_VIEWS_BEHIND: usize = 12;

pub struct Rpc {
    pub label: String,
    pub network: Arc<Network>,
    pub life: Arc<Life>,
}

impl Rpc {
    async fn view(&self, call: (&'static str, i64)) -> Result<View, Fault> {
        self.life.wait((&self.label, call), Duration::ZERO).await;
        self.life.call(call.0, "failed node calls", 0.02)?;
        let fate = &self.life.fate;
        let behind = if fate.strikes("stale node answers", 0.05) { fate.roll(1..MOST_VIEWS_BEHIND) } else { 0 };
        let views = &self.network.history.lock().views;
        Ok(views[(views.len() - 1).saturating_sub(behind)])
    }

    /// Ascending.
    fn blocks_from(&self, first: i64, view: View) -> Vec<usize> {
        let history = self.network.history.lock();
        let mut blocks: Vec<_> =
            history.ancestors(view.head).take_while(|it| history.blocks[*it].header.number >= first).collect();
        blocks.reverse();
        blocks
    }

    fn header_at(&self, block: usize) -> BlockHeader {
        self.network.history.lock().blocks[block].header.clone()
    }

    fn contents(&self, transfers: &[Sent]) -> Contents {
        let chain = &self.network.chain;
        let units = |sent: &Sent| {
            let decimals = chain.token_at(sent.contract).map_or(18, |token| token.decimals);
            sent.amount.base_units(decimals).expect("payers send whole units")
        };
        let log = |(sent, log_index): (&Sent, i64)| EvmLog {
            address: <[u8; 20]>::try_from(sent.contract.bytes()).expect("it is no Solana mint").into(),
            topics: [TRANSFER_TOPIC, word(sent.from.bytes()), word(sent.to.bytes())].map(Into::into).into(),
            data: word(&units(sent).to_be_bytes()).into(),
            transaction_hash: word(&sent.transaction.to_be_bytes()).into(),
            log_index,
        };
        let instruction = |(sent, index): (&Sent, i64)| SplTransfer {
            signature: format!("{:064x}", sent.transaction),
            path: index.to_string().into(),
            index,
            mint: sent.contract,
            source_owner: sent.from,
            destination: sent.to,
            destination_owner: sent.to,
            amount: units(sent).to_string().into(),
        };
        match chain.family {
            Family::Solana => transfers.iter().zip(0..).map(instruction).collect::<Vec<_>>().into(),
            Family::Evm | Family::Tron => transfers.iter().zip(0..).map(log).collect::<Vec<_>>().into(),
        }
    }
}

fn word(bytes: &[u8]) -> [u8; 32] {
    U256::from_be_slice(bytes).to_be_bytes()
}

#[async_trait]
impl Node for Rpc {
    fn label(&self) -> &str {
        &self.label
    }

    async fn check_network(&self) -> Result<(), Fault> {
        self.view(("network", 0)).await.map(drop)
    }

    async fn header(&self, block: BlockRef) -> Result<Option<BlockHeader>, Fault> {
        let place = match block {
            BlockRef::Latest => Some(self.view(("latest", 0)).await?.head),
            BlockRef::Safe => Some(self.view(("safe", 0)).await?.safe),
            BlockRef::Finalized => Some(self.view(("finalized", 0)).await?.finalized),
            BlockRef::Number(number) => self.blocks_from(number, self.view(("header", number)).await?).first().copied(),
        };
        Ok(place.map(|place| self.header_at(place)))
    }

    /// Each block is a call of its own, so a reorg can fall between any two.
    fn blocks(&self, span: Span) -> BoxStream<'_, Result<Block, Fault>> {
        let next = move |first: i64| async move {
            if first > span.last {
                return Ok(None);
            }
            let Some(&place) = self.blocks_from(first, self.view(("block", first)).await?).first() else {
                return Ok(None);
            };
            let header = self.header_at(place);
            let contents = self.contents(&self.network.history.lock().blocks[place].transfers);
            let after = header.number + 1;
            Ok((header.number <= span.last).then_some((Block { header, contents }, after)))
        };
        stream::try_unfold(span.first, next).take(span.most_blocks).boxed()
    }

    async fn transaction(&self, _: &str) -> Result<Option<Mined>, Fault> {
        unreachable!("a producer asks for no transaction")
    }

    async fn balance(&self, _: Address, _: Address, _: i64) -> Result<(U256, i64), Fault> {
        unreachable!("a producer asks for no balance")
    }

    async fn decimals(&self, _: Address) -> Result<u32, Fault> {
        unreachable!("a producer asks for no decimals")
    }

    async fn ring(&self, _: &Notify) {}
}
