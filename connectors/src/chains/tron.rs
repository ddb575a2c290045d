//! A TRON node's HTTP API.

use alloy::primitives::{B256, Bytes, U256};
use async_trait::async_trait;
use futures_util::{StreamExt, stream, stream::BoxStream};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use stablepipe_pipeline::{
    Fault,
    chains::{Chain, NetworkId},
    decode::tron::{self, Info},
    ports::{Block, BlockRef, Mined, Node, Span},
};
use stablepipe_schemas::{Address, BlockHeader};
use tokio::sync::Notify;

use super::{check_id, transport::Transport};

/// No fork lives this long.
const LONGEST_FORK_MS: u64 = 3_600_000;
const BALANCE_TRIES: usize = 5;

pub struct TronNode {
    chain: Chain,
    transport: Transport,
}

/// Some versions answer `{}` in place of an empty list.
#[derive(Deserialize)]
#[serde(untagged)]
enum Infos {
    List(Vec<Info>),
    None {},
}

#[derive(Deserialize)]
struct Called {
    #[serde(default)]
    constant_result: Vec<Bytes>,
}

impl TronNode {
    pub fn new(chain: Chain, transport: Transport) -> Self {
        Self { chain, transport }
    }

    async fn post<T: DeserializeOwned>(&self, path: &'static str, request: Value) -> Result<T, Fault> {
        let config = &self.transport.config;
        let base = config.solidity_url.as_ref().filter(|_| path.starts_with("/walletsolidity")).unwrap_or(&config.url);
        Ok(self.transport.post(base, path, request).await?)
    }

    async fn bare_block(&self, number: i64) -> Result<tron::Block, Fault> {
        self.post("/wallet/getblock", json!({ "id_or_num": number.to_string(), "detail": false })).await
    }

    async fn block(&self, number: i64) -> Result<Block, Fault> {
        let fault = |problem| self.transport.fault(format_args!("{problem} block {number}; it lags, or has pruned it"));
        let block: tron::Block = self.post("/wallet/getblockbynum", json!({ "num": number })).await?;
        let header = block.header().filter(|header| header.number == number).ok_or_else(|| fault("has no"))?;
        // The genesis block has transactions, and no node has their results.
        if number == 0 {
            return Ok(Block { header, contents: Default::default() });
        }
        let infos = match self.post("/wallet/gettransactioninfobyblocknum", json!({ "num": number })).await? {
            Infos::List(infos) => infos,
            Infos::None {} => Vec::new(),
        };
        let logs = block.logs(&infos, &self.chain).filter(|_| infos.is_empty() || !block.is_empty());
        let logs = logs.ok_or_else(|| fault("gave results that do not fit the transactions of"))?;
        // The same transactions can end otherwise on another fork, whose block has another time.
        let is_of_another_fork = infos.iter().any(|info| {
            info.block_time.is_some_and(|time| (1..LONGEST_FORK_MS).contains(&time.0.abs_diff(header.time.0)))
        });
        if is_of_another_fork {
            return Err(fault("gave the results of another"));
        }
        Ok(Block { header, contents: logs.into() })
    }

    async fn read_number(&self, token: Address, function: &str, parameter: &[u8]) -> Result<U256, Fault> {
        let contract = format!("41{}", const_hex::encode(token.bytes()));
        let request = json!({
            "owner_address": contract,
            "contract_address": contract,
            "function_selector": function,
            "parameter": const_hex::encode(parameter),
        });
        let Called { constant_result } = self.post("/walletsolidity/triggerconstantcontract", request).await?;
        let number = constant_result.first().filter(|word| word.len() == 32).map(|word| U256::from_be_slice(word));
        number.ok_or_else(|| {
            self.transport.fault(format_args!(
                "gave no answer to {function} of {token}; check the contract and vm.supportConstant"
            ))
        })
    }
}

#[async_trait]
impl Node for TronNode {
    fn label(&self) -> &str {
        &self.transport.label
    }

    async fn check_network(&self) -> Result<(), Fault> {
        let served =
            self.bare_block(0).await?.network_id().ok_or_else(|| self.transport.fault("has no genesis block"))?;
        check_id(&self.chain, NetworkId::Number(served), &self.transport)
    }

    async fn header(&self, block: BlockRef) -> Result<Option<BlockHeader>, Fault> {
        let path = match block {
            BlockRef::Number(number) => {
                return Ok(self.bare_block(number).await?.header().filter(|it| it.number == number));
            }
            BlockRef::Safe => return Ok(None),
            BlockRef::Latest => "/wallet/getblock",
            BlockRef::Finalized => "/walletsolidity/getblock",
        };
        Ok(self.post::<tron::Block>(path, json!({ "detail": false })).await?.header())
    }

    fn blocks(&self, span: Span) -> BoxStream<'_, Result<Block, Fault>> {
        stream::iter(span.numbers()).map(|number| self.block(number)).buffered(span.in_flight).boxed()
    }

    async fn transaction(&self, hash: &str) -> Result<Option<Mined>, Fault> {
        let info: Info = self.post("/wallet/gettransactioninfobyid", json!({ "value": hash })).await?;
        let Some(number) = info.block_number.filter(|_| info.id == hash.parse::<B256>().ok()) else { return Ok(None) };
        let block: tron::Block = self.post("/wallet/getblockbynum", json!({ "num": number.0 })).await?;
        let header = block.header().filter(|header| header.number == number.0 && block.holds(&info));
        let has_succeeded = info.has_succeeded();
        Ok(header
            .map(|header| Mined { block: Block { header, contents: info.logs(&self.chain).into() }, has_succeeded }))
    }

    /// The answer names no block, so the final mark must stand still around it.
    async fn balance(&self, token: Address, holder: Address, _: i64) -> Result<(U256, i64), Fault> {
        let mark = async || Ok::<_, Fault>(self.header(BlockRef::Finalized).await?.map(|header| header.number));
        let mut before = mark().await?;
        for _ in 0..BALANCE_TRIES {
            let units =
                self.read_number(token, "balanceOf(address)", &B256::left_padding_from(holder.bytes())[..]).await?;
            match mark().await? {
                Some(after) if Some(after) == before => return Ok((units, after)),
                after => before = after,
            }
        }
        Err(self.transport.fault("answers too slowly to tie a balance to a block"))
    }

    async fn decimals(&self, token: Address) -> Result<u32, Fault> {
        Ok(self.read_number(token, "decimals()", &[]).await?.saturating_to())
    }

    async fn ring(&self, _: &Notify) {}
}
