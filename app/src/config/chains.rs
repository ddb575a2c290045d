//! The `[chains.NAME]` sections, laid over the built-in registry.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use serde::Deserialize;
use stablepipe_pipeline::chains::{self, Chain, Threshold, Tier, Token};
use stablepipe_schemas::{Amount, Env};
use url::Url;

use super::Span;

const DEFAULT_POLL_INTERVAL: Duration = Duration::from_secs(1);
const MOST_BLOCKS: usize = 10_000;
const MOST_SECONDS: u64 = 3600;

pub struct ChainConfig {
    pub chain: Chain,
    pub rpc: Vec<Url>,
    pub poll_interval: Duration,
    pub start_block: Option<i64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Section {
    /// Checked by hand: serde's errors would quote the URL and its key.
    rpc: Option<toml::Value>,
    poll_interval: Option<Span>,
    start_block: Option<u32>,
    id: Option<u64>,
    env: Option<Env>,
    confirmed: Option<Vec<TierEntry>>,
    #[serde(default)]
    tokens: BTreeMap<String, TokenEntry>,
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
        let Some(built_in) = chains::built_in(&name) else {
            bail!(
                "chains.{name}: no such chain; use one of {}",
                chains::built_in_names().collect::<Vec<_>>().join(", ")
            );
        };
        section.lay_over(built_in).map_err(|error| anyhow!("chains.{name}.{error:#}"))
    };
    sections.into_iter().map(resolve).collect()
}

impl Section {
    fn lay_over(self, mut chain: Chain) -> anyhow::Result<ChainConfig> {
        chain.id = self.id.unwrap_or(chain.id);
        ensure!(self.env.is_none_or(|env| env == chain.env), "env: {} is always {}", chain.name, chain.env);
        if let Some(entries) = self.confirmed {
            chain.tiers = tiers(entries)?;
        }
        for (name, TokenEntry { contract, decimals }) in self.tokens {
            let contract = chains::parse_address(&contract).with_context(|| format!("tokens.{name}.contract"))?;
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
        let poll_interval = self.poll_interval.map_or(DEFAULT_POLL_INTERVAL, |span| span.0);
        ensure!(!poll_interval.is_zero(), "poll_interval: it must be above zero");
        let rpc = self.rpc.map_or(Ok(Vec::new()), urls)?;
        Ok(ChainConfig { chain, rpc, poll_interval, start_block: self.start_block.map(i64::from) })
    }
}

fn urls(list: toml::Value) -> anyhow::Result<Vec<Url>> {
    let texts: Vec<String> =
        list.try_into().map_err(|_| anyhow!("rpc: it must be a list of URLs, such as [\"https://...\"]"))?;
    let parse =
        |(index, text): (usize, &String)| Url::parse(text).with_context(|| format!("rpc[{index}]: it is not a URL"));
    texts.iter().enumerate().map(parse).collect()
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
