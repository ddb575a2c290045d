//! The `[chains.NAME]` sections, laid over the built-in registry.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use serde::Deserialize;
use stablepipe_connectors::chains::NodeConfig;
use stablepipe_pipeline::chains::{self, Chain, NetworkId, Threshold, Tier, Token};
use stablepipe_schemas::{ASSETS, Amount, Env, Family};

use super::{Span, nodes};

const MOST_BLOCKS: usize = Threshold::MOST_BLOCKS;
const MOST_SECONDS: u64 = 3600;

pub struct ChainConfig {
    pub chain: Chain,
    pub nodes: Vec<NodeConfig>,
    pub start_block: Option<i64>,
    pub watches_addresses: bool,
    pub wants_second_opinion: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Section {
    /// Checked by hand: serde's errors would quote the URL and its key.
    rpc: Option<toml::Value>,
    requests_per_second: Option<f64>,
    timeout: Option<Span>,
    poll_interval: Option<Span>,
    start_block: Option<u32>,
    mode: Option<Mode>,
    #[serde(default)]
    second_opinion: bool,
    id: Option<NetworkId>,
    env: Option<Env>,
    confirmed: Option<Vec<TierEntry>>,
    #[serde(default)]
    tokens: BTreeMap<String, TokenEntry>,
}

#[derive(Clone, Copy, Deserialize, Eq, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Watch,
    Blocks,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TierEntry {
    #[serde(default)]
    from_amount: Amount,
    blocks: Option<usize>,
    seconds: Option<u64>,
    mark: Option<Mark>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Mark {
    Safe,
    Finalized,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TokenEntry {
    contract: String,
    decimals: u32,
}

pub fn resolve(sections: BTreeMap<String, Section>) -> anyhow::Result<Vec<ChainConfig>> {
    let resolve = |(name, section): (String, Section)| {
        let chain = chains::built_in(&name).map_or_else(|| section.new_network(&name), Ok)?;
        section.lay_over(chain).map_err(|error| anyhow!("chains.{name}.{error:#}"))
    };
    let all: Vec<ChainConfig> = sections.into_iter().map(resolve).collect::<anyhow::Result<_>>()?;
    // One transfer would then be seen, and could pay, under two names.
    for (index, ChainConfig { chain, .. }) in all.iter().enumerate() {
        let shares =
            |other: &Chain| other.id == chain.id && chain.tokens.iter().any(|it| other.token_at(it.contract).is_some());
        if let Some(twin) = all[..index].iter().find(|other| other.chain.env == chain.env && shares(&other.chain)) {
            bail!("chains.{}.id: {} is the same network, with the same token", chain.name, twin.chain.name);
        }
    }
    Ok(all)
}

impl Section {
    fn new_network(&self, name: &str) -> anyhow::Result<Chain> {
        let has_asset = ASSETS.iter().any(|asset| self.tokens.contains_key(*asset));
        let (Some(id), Some(env), true) = (self.id.clone(), self.env, has_asset) else {
            bail!(
                "chains.{name}: no such chain; use one of {}. For another EVM network give id, env, and tokens.USDC or tokens.USDT",
                chains::built_in_names().collect::<Vec<_>>().join(", ")
            );
        };
        ensure!(
            chains::is_name(name),
            "chains.{name}: a chain's name is up to 40 lower-case letters, digits and hyphens"
        );
        let tiers = vec![Tier { from_amount: Amount::ZERO, threshold: Threshold::Finalized }];
        Ok(Chain {
            name: name.into(),
            family: Family::Evm,
            id,
            env,
            tokens: Vec::new(),
            tiers,
            poll_interval: Duration::from_secs(2),
        })
    }

    fn lay_over(self, mut chain: Chain) -> anyhow::Result<ChainConfig> {
        let is_solana = chain.family == Family::Solana;
        chain.id = self.id.unwrap_or(chain.id);
        match &chain.id {
            NetworkId::Genesis(start) => ensure!(
                is_solana && start.len() >= 8,
                "id: give a number or, on Solana, 8 or more characters of the genesis hash"
            ),
            NetworkId::Number(_) => ensure!(!is_solana, "id: on Solana it is the start of the genesis hash"),
        }
        ensure!(self.env.is_none_or(|env| env == chain.env), "env: {} is always {}", chain.name, chain.env);
        if let Some(entries) = self.confirmed {
            chain.tiers = tiers(entries)?;
        }
        for (name, TokenEntry { contract, decimals }) in self.tokens {
            let contract = chains::parse_address(&contract).and_then(|address| chain.check_family(address));
            let contract = contract.with_context(|| format!("tokens.{name}.contract"))?;
            ensure!(decimals <= Amount::DECIMALS, "tokens.{name}.decimals: it must be {} or less", Amount::DECIMALS);
            if let Some(known) = chain.tokens.iter().find(|known| known.contract == contract) {
                ensure!(decimals == known.decimals, "tokens.{name}.decimals: this contract has {}", known.decimals);
            }
            chain.tokens.retain(|token| token.name != name);
            chain.tokens.push(Token { name: name.into(), contract, decimals });
        }
        for (index, token) in chain.tokens.iter().enumerate() {
            if let Some(twin) = chain.tokens[..index].iter().find(|other| other.contract == token.contract) {
                bail!("tokens.{}.contract: {} has this contract already", token.name, twin.name);
            }
        }
        ensure!(is_solana || self.mode.is_none(), "mode: only Solana has modes");
        let watches_addresses = is_solana && self.mode != Some(Mode::Blocks);
        let usual = if self.mode == Some(Mode::Blocks) { Duration::from_secs(1) } else { chain.poll_interval };
        chain.poll_interval = self.poll_interval.map_or(usual, |span| span.0);
        ensure!(!chain.poll_interval.is_zero(), "poll_interval: it must be above zero");

        let defaults = nodes::Defaults {
            family: chain.family,
            requests_per_second: self.requests_per_second,
            timeout: self.timeout,
        };
        let nodes = self.rpc.map_or(Ok(Vec::new()), |list| defaults.parse(list))?;
        if let Some(index) = nodes.iter().position(|node| node.ws.is_some() && watches_addresses) {
            bail!("rpc[{index}].ws: it would poll at every slot; remove it, or set mode = \"blocks\"");
        }
        ensure!(!self.second_opinion || nodes.len() != 1, "second_opinion: it needs two or more nodes in rpc");
        let start_block = self.start_block.map(i64::from);
        Ok(ChainConfig { chain, nodes, start_block, watches_addresses, wants_second_opinion: self.second_opinion })
    }
}

fn tiers(entries: Vec<TierEntry>) -> anyhow::Result<Vec<Tier>> {
    let tier = |(index, entry): (usize, TierEntry)| {
        let threshold = match (entry.blocks, entry.seconds, entry.mark) {
            (Some(blocks @ 1..=MOST_BLOCKS), None, None) => Threshold::Blocks(blocks),
            (None, Some(seconds @ 1..=MOST_SECONDS), None) => Threshold::Age(Duration::from_secs(seconds)),
            (None, None, Some(Mark::Safe)) => Threshold::Safe,
            (None, None, Some(Mark::Finalized)) => Threshold::Finalized,
            _ => bail!(
                "confirmed[{index}]: give one of blocks (1 to {MOST_BLOCKS}), seconds (1 to {MOST_SECONDS}) and mark"
            ),
        };
        Ok(Tier { from_amount: entry.from_amount, threshold })
    };
    let mut tiers = entries.into_iter().enumerate().map(tier).collect::<anyhow::Result<Vec<_>>>()?;
    tiers.sort_by_key(|tier| tier.from_amount);
    ensure!(
        tiers.first().is_some_and(|tier| tier.from_amount == Amount::ZERO),
        "confirmed: one entry must have no from_amount"
    );
    ensure!(
        tiers.is_sorted_by(|low, high| low.from_amount < high.from_amount),
        "confirmed: two entries have the same from_amount"
    );
    Ok(tiers)
}
