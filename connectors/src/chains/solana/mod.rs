//! A Solana node's JSON-RPC.

mod accounts;

use alloy::primitives::U256;
use async_trait::async_trait;
use futures_util::{StreamExt, TryFutureExt, stream, stream::BoxStream};
use serde_json::{Value, json};
use stablepipe_pipeline::{
    Fault,
    chains::{self, Chain, NetworkId},
    decode::{
        Number,
        solana::{self, Mints, Transaction},
    },
    ports::{Accounts, Block, BlockRef, Effects, Mined, Node, Span},
};
use stablepipe_schemas::{Address, BlockHeader, SplTransfer, Timestamp};
use tokio::sync::Notify;

use super::{
    check_id, subscription,
    transport::{CallError, Kind, Transport},
};

/// A newer version fails the call, so its block is never skipped.
const TRANSACTION_VERSION: u8 = 1;
/// A block is several megabytes.
const MOST_IN_FLIGHT: usize = 8;
const WIDEST_LISTING: i64 = 100_000;
const MOST_UNDATED_PARENTS: usize = 32;

pub struct SolanaNode {
    chain: Chain,
    mints: Mints,
    transport: Transport,
}

struct Slot {
    header: BlockHeader,
    parent: i64,
    signatures: Vec<String>,
    transfers: Vec<SplTransfer>,
}

fn commitment(is_final: bool) -> &'static str {
    if is_final { "finalized" } else { "confirmed" }
}

impl SolanaNode {
    pub fn new(chain: Chain, transport: Transport) -> Self {
        Self { mints: Mints::of(&chain), chain, transport }
    }

    async fn read_slot(&self, slot: i64, is_final: bool, details: &str) -> Result<Slot, CallError> {
        let options = json!({
            "encoding": "json",
            "transactionDetails": details,
            "rewards": false,
            "commitment": commitment(is_final),
            "maxSupportedTransactionVersion": TRANSACTION_VERSION,
        });
        let read = |json: &str| {
            let block: solana::Block = serde_json::from_str(json).map_err(|error| format!("slot {slot}: {error}"))?;
            let mut transfers = Vec::new();
            if details == "full" {
                for transaction in block.transactions.as_ref().ok_or("a block came without its transactions")? {
                    transfers.append(&mut transaction.effects(&self.mints)?.transfers);
                }
            }
            match block.parent_slot.0 {
                parent if parent >= slot && slot > 0 => Err(format!("it gave a later block for slot {slot}")),
                parent => Ok(Slot { header: block.header(slot), parent, signatures: block.signatures, transfers }),
            }
        };
        self.transport.call_with("getBlock", json!([slot, options]), read).await
    }

    /// A block with no time takes its parent's.
    async fn dated(&self, mut slot: Slot) -> Result<Slot, Fault> {
        let mut parent = slot.parent;
        for _ in 0..MOST_UNDATED_PARENTS {
            if slot.header.time != Timestamp::default() {
                return Ok(slot);
            }
            let earlier = self.read_slot(parent, false, "none").await?;
            (slot.header.time, parent) = (earlier.header.time, earlier.parent);
        }
        Err(self.transport.fault(format_args!("has no time for slot {} or those before it", slot.header.number)))
    }

    async fn filled_slots(&self, first: i64, last: i64, is_final: bool) -> Result<Vec<i64>, Fault> {
        let request = json!([first, last.min(first + WIDEST_LISTING), { "commitment": commitment(is_final) }]);
        let listed: Vec<Number> = self.transport.call("getBlocks", request).await?;
        let mut slots: Vec<_> =
            listed.into_iter().map(|slot| slot.0).filter(|slot| (first..=last).contains(slot)).collect();
        slots.sort_unstable();
        slots.dedup();
        Ok(slots)
    }

    /// A node says the same of a slot that was skipped and of one that it lacks. Only the next block's parent tells.
    async fn first_from(&self, slot: i64, is_final: bool, details: &str) -> Result<Slot, Fault> {
        let found = match self.read_slot(slot, is_final, details).await {
            Err(error @ CallError { kind: Kind::Refused | Kind::Lagging, .. }) => {
                let mut next = self.filled_slots(slot, slot + 64, is_final).await?;
                if next.is_empty() {
                    next = self.filled_slots(slot, i64::MAX, is_final).await?;
                }
                let Some(&next) = next.first() else { return Err(error.into()) };
                self.check_follows(self.read_slot(next, is_final, details).await?, slot)?
            }
            found => found?,
        };
        self.dated(found).await
    }

    fn check_follows(&self, block: Slot, first_wanted: i64) -> Result<Slot, Fault> {
        match block.parent {
            parent if parent >= first_wanted && block.header.number > 0 => Err(self
                .transport
                .fault(format_args!("left out slot {parent}, which has a block; it lags, or has pruned it"))),
            _ => Ok(block),
        }
    }

    async fn read_effects(&self, signature: &str) -> Result<Option<Effects>, Fault> {
        let options = json!({ "encoding": "json", "commitment": commitment(false), "maxSupportedTransactionVersion": TRANSACTION_VERSION });
        let read = |json: &str| {
            let transaction: Option<Transaction> = serde_json::from_str(json).map_err(|error| error.to_string())?;
            let effects = transaction.map(|transaction| transaction.effects(&self.mints)).transpose()?;
            let is_own = effects.iter().flat_map(|it| &it.transfers).all(|transfer| transfer.signature == signature);
            is_own.then_some(effects).ok_or("it gave another transaction".into())
        };
        Ok(self.transport.call_with("getTransaction", json!([signature, options]), read).await?)
    }
}

#[async_trait]
impl Node for SolanaNode {
    fn label(&self) -> &str {
        &self.transport.label
    }

    async fn check_network(&self) -> Result<(), Fault> {
        check_id(
            &self.chain,
            NetworkId::Genesis(self.transport.call("getGenesisHash", json!([])).await?),
            &self.transport,
        )
    }

    async fn check_tokens(&self) -> Result<(), Fault> {
        let built_in = chains::built_in(&self.chain.name);
        let is_built_in = |mint| built_in.as_ref().is_some_and(|chain| chain.token_at(mint).is_some());
        // A Token-2022 mint's transfers would go unseen.
        for token in self.chain.tokens.iter().filter(|token| !token.name.ends_with(".former")) {
            if !is_built_in(token.contract) {
                self.decimals(token.contract).await?;
            }
        }
        Ok(())
    }

    async fn header(&self, block: BlockRef) -> Result<Option<BlockHeader>, Fault> {
        let is_final = block == BlockRef::Finalized;
        let slot = match block {
            BlockRef::Safe => return Ok(None),
            BlockRef::Number(slot) => slot,
            _ => self.transport.call::<Number>("getSlot", json!([{ "commitment": commitment(is_final) }])).await?.0,
        };
        Ok(Some(self.first_from(slot, is_final, "none").await?.header))
    }

    fn blocks(&self, span: Span) -> BoxStream<'_, Result<Block, Fault>> {
        let listed = async move {
            let slots = match span.last - span.first {
                ..0 => Vec::new(),
                _ => self.filled_slots(span.first, span.last, false).await?,
            };
            let firsts = [span.first].into_iter().chain(slots.clone().into_iter().map(|slot| slot + 1));
            let read = move |(slot, first_wanted)| async move {
                let block = self.check_follows(self.read_slot(slot, false, "full").await?, first_wanted)?;
                let Slot { header, transfers, .. } = self.dated(block).await?;
                Ok(Block { header, contents: transfers.into() })
            };
            let wanted = slots.into_iter().zip(firsts).take(span.most_blocks);
            Ok(stream::iter(wanted).map(read).buffered(span.in_flight.min(MOST_IN_FLIGHT)))
        };
        listed.try_flatten_stream().boxed()
    }

    async fn transaction(&self, hash: &str) -> Result<Option<Mined>, Fault> {
        let Some(Effects { slot, has_succeeded, transfers, .. }) = self.read_effects(hash).await? else {
            return Ok(None);
        };
        let Slot { header, signatures, .. } = self.first_from(slot, false, "signatures").await?;
        let is_there = signatures.iter().any(|signature| signature == hash);
        Ok(is_there.then(|| Mined { block: Block { header, contents: transfers.into() }, has_succeeded }))
    }

    async fn balance(&self, token: Address, holder: Address, _: i64) -> Result<(U256, i64), Fault> {
        let (accounts, slot) =
            self.token_accounts(holder, json!({ "mint": token }), json!({ "commitment": commitment(true) })).await?;
        Ok((accounts.iter().map(|account| U256::from(account.units)).sum(), slot))
    }

    async fn decimals(&self, token: Address) -> Result<u32, Fault> {
        self.mint_decimals(token).await
    }

    async fn ring(&self, bell: &Notify) {
        subscription::ring(&self.transport, "slotSubscribe", Value::Array(Vec::new()), bell).await;
    }

    fn accounts(&self) -> Option<&dyn Accounts> {
        Some(self)
    }
}
