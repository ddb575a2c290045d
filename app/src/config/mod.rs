//! The configuration file. An unknown key is an error.

mod chains;
mod nodes;

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    num::NonZeroU32,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, anyhow, bail, ensure};
pub use chains::ChainConfig;
use humantime_serde::Serde as Human;
use ipnet::IpNet;
use serde::Deserialize;
use stablepipe_connectors::{kafka::KafkaConfig, scylla::ScyllaConfig};
use stablepipe_pipeline::{
    engine::{Auto, Timing},
    lane::Rules,
};
use stablepipe_schemas::{Amount, Topic};

const LONGEST_SETTING: Duration = Duration::from_hours(24 * 366);

pub struct Config {
    pub listen: SocketAddr,
    pub data_dir: PathBuf,
    /// `None` runs embedded.
    pub cluster: Option<(KafkaConfig, ScyllaConfig)>,
    pub chains: Vec<ChainConfig>,
    pub timing: Timing,
    pub auto: Auto,
    pub webhooks: Webhooks,
    pub web: Web,
    /// Set by the sandbox alone.
    pub is_simulated: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    listen: Option<SocketAddr>,
    data_dir: Option<PathBuf>,
    kafka: Option<KafkaConfig>,
    scylla: Option<ScyllaConfig>,
    #[serde(default)]
    chains: BTreeMap<String, chains::Section>,
    #[serde(default)]
    orders: Orders,
    #[serde(default)]
    webhooks: Webhooks,
    #[serde(default)]
    web: Web,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Web {
    pub trusted_proxies: Vec<IpNet>,
    pub link_checkouts_per_minute: NonZeroU32,
}

impl Default for Web {
    fn default() -> Self {
        Self { trusted_proxies: Vec::new(), link_checkouts_per_minute: NonZeroU32::new(60).expect("it is not zero") }
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Orders {
    grace: Option<Span>,
    clock_skew: Option<Span>,
    quarantine: Option<Span>,
    paid_quarantine: Option<Span>,
    auto_step: Option<Amount>,
    auto_limit: Option<Amount>,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Webhooks {
    pub allow_networks: Vec<IpNet>,
    pub retry_schedule: Vec<Span>,
    pub timeout: Span,
    pub disable_after: Span,
    pub rotation_overlap: Span,
    pub retention: Span,
    pub max_in_flight: usize,
}

impl Webhooks {
    pub fn rules(&self) -> Rules {
        let retry_schedule = self.retry_schedule.iter().map(|wait| wait.0).collect();
        Rules { retry_schedule, max_in_flight: self.max_in_flight, disable_after: self.disable_after.0 }
    }
}

impl Default for Webhooks {
    fn default() -> Self {
        let minutes = [5, 30, 2 * 60, 5 * 60, 10 * 60, 14 * 60, 20 * 60, 24 * 60].map(Duration::from_mins);
        let retry_schedule = [Duration::from_secs(5)].into_iter().chain(minutes).map(Span).collect();
        Self {
            allow_networks: Vec::new(),
            retry_schedule,
            timeout: Span(Duration::from_secs(15)),
            disable_after: Span(Duration::from_hours(5 * 24)),
            rotation_overlap: Span(Duration::from_hours(24)),
            retention: Span(Duration::from_hours(90 * 24)),
            max_in_flight: 32,
        }
    }
}

/// A length of time, such as `"200ms"` or `"24h"`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Human<Duration>")]
pub struct Span(pub Duration);

impl TryFrom<Human<Duration>> for Span {
    type Error = &'static str;

    fn try_from(span: Human<Duration>) -> Result<Self, Self::Error> {
        if *span <= LONGEST_SETTING { Ok(Self(*span)) } else { Err("it must be a year or less") }
    }
}

impl Config {
    pub fn topics(&self) -> Vec<Topic> {
        Topic::FIXED.into_iter().chain(self.chains.iter().flat_map(|it| Topic::of_chain(&it.chain.name))).collect()
    }

    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let text =
            std::fs::read_to_string(path).with_context(|| format!("--config: cannot read {}", path.display()))?;
        Self::parse(&text).with_context(|| path.display().to_string())
    }

    pub fn parse(text: &str) -> anyhow::Result<Self> {
        // The parser's own report quotes the line, which may hold a password or a provider's key.
        let locate = |error: &toml::de::Error| {
            let line = error.span().map_or(1, |span| 1 + text[..span.start].matches('\n').count());
            match error.message().strip_prefix("invalid type: ").and_then(|rest| rest.rsplit_once(", expected ")) {
                Some((_quoted_value, expected)) => format!("line {line}: expected {expected}"),
                None => format!("line {line}: {}", error.message()),
            }
        };
        let document = toml::Deserializer::parse(text).map_err(|error| anyhow!(locate(&error)))?;
        let file: File = serde_path_to_error::deserialize(document)
            .map_err(|error| anyhow!("{}, {}", error.path(), locate(error.inner())))?;

        let cluster = match (file.kafka, file.scylla) {
            (Some(kafka), Some(scylla)) => Some((kafka, scylla)),
            (None, None) => None,
            _ => bail!("[kafka] and [scylla]: give both to run on a cluster, or neither to run embedded"),
        };
        ensure!(!file.webhooks.timeout.0.is_zero(), "webhooks.timeout: it must be above zero");
        ensure!((1..=256).contains(&file.webhooks.max_in_flight), "webhooks.max_in_flight: it must be from 1 to 256");
        let (orders, usual) = (file.orders, Timing::default());
        let or = |span: Option<Span>, usual| span.map_or(usual, |span| span.0);
        let step = orders.auto_step.unwrap_or(Auto::default().step);
        let auto = Auto {
            step,
            limit: orders.auto_limit.unwrap_or(if step < Amount::CENT { Amount::CENT } else { step.times(100) }),
        };
        ensure!(
            step > Amount::ZERO && step.base_units(6).is_some(),
            "orders.auto_step: it must be above 0, with at most 6 decimals"
        );
        ensure!(
            (1..=100_000).contains(&auto.limit.steps_below(step)),
            "orders.auto_limit: it must leave room for 1 to 100000 steps"
        );
        Ok(Self {
            auto,
            listen: file.listen.unwrap_or(DEFAULT_LISTEN),
            data_dir: file.data_dir.unwrap_or_else(|| "data".into()),
            cluster,
            chains: chains::resolve(file.chains)?,
            timing: Timing {
                grace: or(orders.grace, usual.grace),
                clock_skew: or(orders.clock_skew, usual.clock_skew),
                quarantine: or(orders.quarantine, usual.quarantine),
                paid_quarantine: or(orders.paid_quarantine, usual.paid_quarantine),
            },
            webhooks: file.webhooks,
            web: file.web,
            is_simulated: false,
        })
    }
}

pub const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 8080);
