//! `stablepipe doctor`: checks a configuration against the nodes and servers that it names, and creates nothing.

use std::{path::PathBuf, time::Duration};

use anyhow::ensure;
use futures_util::{TryStreamExt, future::join_all};
use stablepipe_connectors::{
    Finding, Level, chains,
    kafka::{KafkaLog, SchemaIds},
    scylla,
};
use stablepipe_pipeline::{
    Fault,
    chains::{Chain, Threshold},
    ports::{BlockRef, LogLimits, Node, Span, wall_clock},
};
use stablepipe_schemas::{BlockHeader, Env, Family};
use tokio::runtime::Handle;

use crate::{
    config::{ChainConfig, Config},
    secrets::Secrets,
};

const SLOW_HEAD: Duration = Duration::from_mins(1);
const STALE_HEAD: Duration = Duration::from_mins(10);
const STALE_MARK: Duration = Duration::from_hours(2);

#[derive(clap::Args)]
pub struct Args {
    /// The TOML configuration.
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Print a JSON line for each check.
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, tokio: &Handle) -> anyhow::Result<()> {
    let config = Config::load(&args.config)?;
    let mut failures = 0;
    let mut show = |findings: Vec<Finding>| {
        for finding in findings {
            failures += usize::from(finding.level == Level::Fail);
            let Finding { level, subject, check, message } = &finding;
            match args.json {
                true => println!("{}", serde_json::json!(finding)),
                false => println!(
                    "{}  {subject} {check}: {}",
                    ["ok  ", "warn", "FAIL"][*level as usize],
                    message.replace(char::is_control, " ")
                ),
            }
        }
    };
    let secrets = Secrets::check_environment(&config).map(|()| "usable").map_err(|error| format!("{error:#}"));
    show(vec![Finding::of("secrets", "secrets", secrets), check_data_dir(&config)]);
    show(
        tokio
            .block_on(join_all(config.chains.iter().map(|chain| check_chain(chain, &config))))
            .into_iter()
            .flatten()
            .collect(),
    );
    if let Some((kafka, scylla)) = &config.cluster {
        let inspected = KafkaLog::connect(kafka, SchemaIds::default()).and_then(|log| log.inspect(&config.topics()));
        show(inspected.map_or_else(|fault| vec![Level::Fail.of("kafka", "brokers", fault)], Vec::from));
        show(
            tokio
                .block_on(scylla::inspect(scylla))
                .map_or_else(|fault| vec![Level::Fail.of("scylla", "store", fault)], Vec::from),
        );
    }
    ensure!(failures == 0, "{failures} checks failed");
    Ok(())
}

fn check_data_dir(config: &Config) -> Finding {
    let nearest = config.data_dir.ancestors().find(|path| path.exists()).unwrap_or(".".as_ref());
    let written = tempfile::tempfile_in(nearest).map(|_| "can be written");
    Finding::of(
        "data_dir",
        "data_dir",
        written.map_err(|error| format!("cannot write in {}: {error}; choose another data_dir", nearest.display())),
    )
}

async fn check_chain(settings: &ChainConfig, config: &Config) -> Vec<Finding> {
    let (chain, subject) = (&settings.chain, format!("chains.{}", settings.chain.name));
    let nodes = match chains::connect(chain, &settings.nodes) {
        Ok(Some(nodes)) => nodes,
        Ok(None) => return vec![Level::Fail.of(subject, "nodes", "it has no node; give at least one URL in rpc")],
        Err(fault) => return vec![Level::Fail.of(subject, "nodes", fault)],
    };
    let count = match nodes.all().len() {
        1 if chain.env == Env::Live => {
            Level::Warn.of(subject, "nodes", "payments stop with its one node; add another provider to rpc")
        }
        count => Level::Ok.of(subject, "nodes", count),
    };
    let checks = join_all(nodes.all().iter().map(|node| check_node(chain, &**node, config.timing.clock_skew))).await;
    [count].into_iter().chain(checks.into_iter().flatten()).collect()
}

async fn check_node(chain: &Chain, node: &dyn Node, skew: Duration) -> Vec<Finding> {
    let label = node.label();
    let advise = |cure: &'static str| {
        move |fault: Fault| format!("{}; {cure}", fault.to_string().trim_start_matches(&format!("{label}: ")))
    };
    let head = async { node.check_network().await.and(node.header(BlockRef::Latest).await) };
    let head = match head.await.and_then(|head| head.ok_or(Fault::Retry("it has no head".into()))) {
        Ok(head) => head,
        Err(fault) => return vec![Level::Fail.of(label, "chain_id", advise("mend this entry of rpc")(fault))],
    };
    let mut findings = vec![
        Level::Ok.of(label, "chain_id", &chain.id),
        check_clock(label, &head, skew),
        check_finality(chain, node, &head).await,
    ];
    for token in &chain.tokens {
        let name = &token.name;
        let found = match node.decimals(token.contract).await {
            Ok(decimals) if decimals == token.decimals => Ok(format!("{name} has {decimals}")),
            Ok(decimals) => Err(format!(
                "{name} has {decimals}, not {}; set tokens.{name}.decimals, or check its contract",
                token.decimals
            )),
            Err(fault) => Err(format!("tokens.{name}: {}", advise("check its contract")(fault))),
        };
        findings.push(Finding::of(label, "decimals", found));
    }
    let read = node.blocks(Span::of(head.number, head.number)).try_collect::<Vec<_>>().await;
    let read = read
        .map(|_| format!("read block {}", head.number))
        .map_err(advise("use a node or plan that serves whole blocks"));
    findings.push(Finding::of(label, "blocks", read));
    findings.extend(node.log_limits(head.number).await.map(|limits| check_log_limits(label, limits)));
    findings
}

fn check_clock(label: &str, head: &BlockHeader, skew: Duration) -> Finding {
    let (age, lead) = (wall_clock().since(head.time), head.time.since(wall_clock()));
    let old = format!(
        "its head is {} s old: the node lags, or this clock is fast; sync the one or set the other",
        age.as_secs()
    );
    match () {
        () if lead > skew => {
            let message =
                format!("its head is {} s in the future; set this clock, or raise orders.clock_skew", lead.as_secs());
            Level::Fail.of(label, "clock", message)
        }
        () if age > STALE_HEAD => Level::Fail.of(label, "clock", old),
        () if age > SLOW_HEAD => Level::Warn.of(label, "clock", old),
        () => Level::Ok.of(label, "clock", format_args!("its head is {} s old", age.as_secs())),
    }
}

async fn check_finality(chain: &Chain, node: &dyn Node, head: &BlockHeader) -> Finding {
    let of = |level: Level, message: String| level.of(node.label(), "finality", message);
    let mark = match node.header(BlockRef::Finalized).await {
        Ok(Some(mark)) => mark,
        other => {
            let cure = if chain.family == Family::Tron {
                "set solidity_url, as a node serves it on a port of its own"
            } else {
                "use another node"
            };
            let cause = other.err().map_or(String::new(), |fault| format!(" ({fault})"));
            return of(Level::Fail, format!("it gives no finalized block{cause}, so no order would finalize; {cure}"));
        }
    };
    let uses_safe = chain.tiers.iter().any(|tier| matches!(tier.threshold, Threshold::Safe));
    if head.time.since(mark.time) > STALE_MARK {
        of(
            Level::Fail,
            format!("its finalized block, {}, is over two hours old; use a node whose mark moves", mark.number),
        )
    } else if uses_safe && !matches!(node.header(BlockRef::Safe).await, Ok(Some(_))) {
        of(
            Level::Warn,
            "it gives no safe block, so large amounts are confirmed only when final; change `confirmed` or the node"
                .into(),
        )
    } else {
        of(Level::Ok, format!("the final mark is {} blocks below the head", (head.number - mark.number).max(0)))
    }
}

fn check_log_limits(label: &str, LogLimits { widest_range, has_block_receipts }: LogLimits) -> Finding {
    let (level, advice) = match (has_block_receipts, widest_range) {
        (false, 0) => (Level::Fail, "; it serves neither eth_getLogs nor eth_getBlockReceipts, so use another node"),
        (false, _) => {
            (Level::Warn, "; without eth_getBlockReceipts a short answer cannot be told, so use a node that has it")
        }
        (true, ..10) => {
            (Level::Warn, "; catching up will take two calls a block, which a plan with wider ranges would halve")
        }
        (true, _) => (Level::Ok, ""),
    };
    level.of(label, "log_limits", format_args!("eth_getLogs takes {widest_range} blocks{advice}"))
}
