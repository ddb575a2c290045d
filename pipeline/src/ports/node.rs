//! What a chain family supplies: its calls. Following the chain is the runtime's job.

use alloy::primitives::U256;
use async_trait::async_trait;
use futures_util::stream::BoxStream;
use stablepipe_schemas::{Address, BlockHeader, Contents, Fingerprint, SplTransfer};
use tokio::sync::Notify;

use crate::Fault;

/// One node of a chain. Every call has a deadline, and no error names the node's URL.
#[async_trait]
pub trait Node: Send + Sync {
    /// Its place in the configuration.
    fn label(&self) -> &str;

    /// Fails unless the node serves the expected network.
    async fn check_network(&self) -> Result<(), Fault>;

    /// Fails if a configured token is of a kind that cannot be read.
    async fn check_tokens(&self) -> Result<(), Fault> {
        Ok(())
    }

    async fn header(&self, block: BlockRef) -> Result<Option<BlockHeader>, Fault>;

    /// In order, and with none left out, though it may end early. Each has all its transfers of watched tokens.
    fn blocks(&self, span: Span) -> BoxStream<'_, Result<Block, Fault>>;

    /// `None` if it is in no block of the node's chain.
    async fn transaction(&self, hash: &str) -> Result<Option<Mined>, Fault>;

    /// In base units, and the block after which it holds. That is `block`, if the node keeps such history, and else
    /// its final block.
    async fn balance(&self, token: Address, holder: Address, block: i64) -> Result<(U256, i64), Fault>;

    async fn decimals(&self, token: Address) -> Result<u32, Fault>;

    /// Where logs are asked for by range: what the node allows below `head`.
    async fn log_limits(&self, _head: i64) -> Option<LogLimits> {
        None
    }

    /// Rings at each new block, for as long as it is polled, if the node has a subscription.
    async fn ring(&self, bell: &Notify);

    fn accounts(&self) -> Option<&dyn Accounts> {
        None
    }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum BlockRef {
    Latest,
    Safe,
    Finalized,
    /// If that slot was skipped, the next block.
    Number(i64),
}

#[derive(Clone, Copy)]
pub struct Span {
    pub first: i64,
    pub last: i64,
    pub most_blocks: usize,
    pub in_flight: usize,
}

impl Span {
    pub fn of(first: i64, last: i64) -> Self {
        Self { first, last, most_blocks: usize::MAX, in_flight: 8 }
    }

    /// On a chain that skips none.
    pub fn numbers(self) -> impl Iterator<Item = i64> + Send {
        (self.first..=self.last).take(self.most_blocks)
    }
}

pub struct Block {
    pub header: BlockHeader,
    pub contents: Contents,
}

impl Block {
    /// What two nodes must agree on.
    pub fn gist(&self) -> (String, Fingerprint) {
        (self.header.hash.clone(), self.contents.digest())
    }
}

pub struct Mined {
    /// With this transaction's transfers alone.
    pub block: Block,
    pub has_succeeded: bool,
}

pub struct LogLimits {
    pub widest_range: i64,
    pub has_block_receipts: bool,
}

/// The calls with which a few addresses can be watched on Solana. A node that has not reached `slot` must refuse.
#[async_trait]
pub trait Accounts: Send + Sync {
    /// Where wallets send the owner's tokens.
    fn usual_accounts(&self, owner: Address) -> Vec<Address>;

    async fn existing_accounts(&self, owner: Address, slot: i64) -> Result<Vec<Address>, Fault>;

    /// Each with the slot after which it holds. `None` if the node does not offer that.
    async fn balances(&self, accounts: &[Address], slot: i64) -> Result<Option<Vec<(u64, i64)>>, Fault>;

    /// A page of the transactions that name the account, newest first.
    async fn mentions(&self, account: Address, before: Option<&str>, slot: i64) -> Result<Vec<Mention>, Fault>;

    async fn effects(&self, signature: &str) -> Result<Effects, Fault>;

    /// The first block from `slot` on, with the signatures of its transactions if they are wanted.
    async fn block_from(
        &self,
        slot: i64,
        is_final: bool,
        has_signatures: bool,
    ) -> Result<(BlockHeader, Vec<String>), Fault>;
}

pub struct Mention {
    pub signature: String,
    pub slot: i64,
    pub has_succeeded: bool,
}

/// What a transaction did to watched tokens.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Effects {
    pub slot: i64,
    pub has_succeeded: bool,
    pub transfers: Vec<SplTransfer>,
    /// Each token account, with its balance before and after.
    pub balances: Vec<(Address, u64, u64)>,
}
