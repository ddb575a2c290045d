//! A chain's `rpc` list. No error quotes a value, as it may hold a provider's key.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use stablepipe_connectors::chains::NodeConfig;
use stablepipe_schemas::Family;
use toml::{Table, Value};
use url::Url;

use super::Span;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15);

/// What the chain's section says for all its nodes.
pub struct Defaults {
    pub family: Family,
    pub requests_per_second: Option<f64>,
    pub timeout: Option<Span>,
}

impl Defaults {
    pub fn parse(&self, list: Value) -> anyhow::Result<Vec<NodeConfig>> {
        let Value::Array(entries) = list else { bail!("rpc: it must be a list of URLs, such as [\"https://...\"]") };
        ensure!(self.timeout.is_none_or(|span| !span.0.is_zero()), "timeout: it must be above zero");
        check_rate(self.requests_per_second)?;
        let parse = |(index, entry)| match entry {
            Value::Table(table) => self.node(table).map_err(|error| anyhow!("rpc[{index}].{error:#}")),
            url => {
                self.node(Table::from_iter([("url".into(), url)])).map_err(|_| anyhow!("rpc[{index}]: it is not a URL"))
            }
        };
        entries.into_iter().enumerate().map(parse).collect()
    }

    fn node(&self, mut table: Table) -> anyhow::Result<NodeConfig> {
        let mut url = |key: &str| {
            let parse = |value: Value| {
                Url::parse(value.as_str().unwrap_or_default()).with_context(|| format!("{key}: it is not a URL"))
            };
            table.remove(key).map(parse).transpose()
        };
        let (url, solidity_url, ws) = (url("url")?.context("url: it is required")?, url("solidity_url")?, url("ws")?);
        let api_key = table.remove("api_key").map(|key| key.as_str().filter(|key| !key.is_empty()).map(String::from));
        let api_key = api_key.map(|key| key.context("api_key: it must be text")).transpose()?;
        let rate = table.remove("requests_per_second").map(|rate| rate.try_into().unwrap_or(f64::NAN));
        if let Some(key) = table.keys().next() {
            bail!("{key}: unknown key; use url, api_key, solidity_url, requests_per_second or ws");
        }
        let is_tron = self.family == Family::Tron;
        ensure!(is_tron || api_key.is_none(), "api_key: only TRON takes one; put other providers' keys in the URL");
        ensure!(is_tron || solidity_url.is_none(), "solidity_url: only TRON has one");
        ensure!(!is_tron || ws.is_none(), "ws: TRON's nodes have no subscriptions");
        ensure!(
            ws.as_ref().is_none_or(|ws| matches!(ws.scheme(), "ws" | "wss")),
            "ws: it must start with ws:// or wss://"
        );
        let (requests_per_second, timeout) =
            (check_rate(rate)?.or(self.requests_per_second), self.timeout.map_or(DEFAULT_TIMEOUT, |span| span.0));
        Ok(NodeConfig { url, solidity_url, api_key, ws, requests_per_second, timeout })
    }
}

fn check_rate(rate: Option<f64>) -> anyhow::Result<Option<f64>> {
    ensure!(
        rate.is_none_or(|rate| (0.1..=1e6).contains(&rate)),
        "requests_per_second: it must be a number from 0.1 to 1000000"
    );
    Ok(rate)
}
