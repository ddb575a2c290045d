//! Runs the `stablepipe` binary beside Kafka Streams, on the same input. `tests/bench` builds and starts it.

mod chains;
mod contestant;
mod history;
mod http;
mod latency;
mod lifecycle;
mod node;
mod operations;
mod reorg;
mod stores;
mod whole_path;
mod wide;
mod workload;

use std::path::PathBuf;

use clap::Parser;
use serde::Serialize;

use crate::{contestant::Contestant, latency::Pace, lifecycle::Shape};

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

#[derive(Parser)]
pub struct Args {
    /// Rows to measure, by the start of their names [default: those that have a peer].
    rows: Vec<String>,
    /// A third of the work.
    #[arg(long)]
    quick: bool,
    /// Just enough work to show that every row runs. The figures mean nothing.
    #[arg(long)]
    smoke: bool,
    /// Skip Kafka Streams in the lifecycle rows, such as for a profile.
    #[arg(long)]
    alone: bool,
    /// One JSON object per row.
    #[arg(long)]
    json: bool,
    #[arg(long, default_value = "127.0.0.1:19092")]
    brokers: String,
    #[arg(long, default_value = "127.0.0.1:19042")]
    cql_node: String,
    /// A further Kafka Streams setting, as NAME=VALUE.
    #[arg(long)]
    peer_setting: Vec<String>,
    #[arg(long)]
    binary: PathBuf,
    #[arg(long)]
    peer_classpath: String,
}

#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    unit: &'static str,
    ours: f64,
    peer: f64,
    /// Above 1 means that we are better.
    ratio: f64,
}

impl Args {
    fn wants(&self, names: &[&str]) -> bool {
        self.rows.is_empty() || names.iter().any(|name| self.rows.iter().any(|row| name.starts_with(row)))
    }

    /// For a row that takes long and has no peer.
    fn names(&self, name: &str) -> bool {
        self.wants(&[name]) && (self.smoke || !self.rows.is_empty())
    }

    fn scaled(&self, full: usize) -> usize {
        full / if self.smoke {
            200
        } else if self.quick {
            3
        } else {
            1
        }
    }

    fn print(&self, name: &str, unit: &'static str, ours: f64, peer: f64) {
        let ratio = if unit.ends_with("/s") { ours / peer } else { peer / ours };
        if !self.wants(&[name]) {
        } else if self.json {
            println!("{}", serde_json::json!(Row { name, unit, ours, peer, ratio }));
        } else {
            println!("{name:<32} {ours:>12.1} {peer:>12.1} {ratio:>7.2}  {unit}");
        }
    }
}

fn main() -> anyhow::Result<()> {
    let args = &Args::parse();
    if !args.json {
        println!("{:<32} {:>12} {:>12} {:>7}", "name", "ours", "peer", "ratio");
    }
    let payments = args.scaled(1_000_000);
    let lifecycle = |contestant, rows| {
        args.wants(rows).then(|| lifecycle::run(args, contestant, Shape::usual(payments))).transpose()
    };
    if !args.smoke && !args.alone && args.wants(&["lifecycle_disk", "memory"]) {
        // The broker is a JVM too, and whoever went first would pay for its warming up.
        lifecycle::run(args, Contestant::OnKafka, Shape::usual(payments / 2))?;
    }
    let ours = lifecycle(Contestant::OnKafka, &["lifecycle_disk", "memory"])?;
    let in_memory = lifecycle(Contestant::streams("memory", &[]), &["lifecycle", "embedded"])?;
    if let (Some(ours), Some(peer)) = (&ours, &in_memory) {
        args.print("lifecycle", "payments/s", ours.per_second, peer.per_second);
    }
    if let (Some(ours), Some(peer)) =
        (&ours, lifecycle(Contestant::streams("rocksdb", &[]), &["lifecycle_disk", "memory"])?)
    {
        args.print("lifecycle_disk", "payments/s", ours.per_second, peer.per_second);
        args.print("memory", "MB", ours.peak_megabytes, peer.peak_megabytes);
    }
    if let (Some(ours), Some(peer)) = (lifecycle(Contestant::Embedded, &["embedded"])?, &in_memory) {
        args.print("embedded", "payments/s", ours.per_second, peer.per_second);
    }

    if args.wants(&["latency_default"]) {
        let median = |contestant| latency::run(args, contestant, Pace::QUIET, 50);
        args.print("latency_default", "ms", median(Contestant::OnKafka)?, median(Contestant::streams("rocksdb", &[]))?);
    }
    if args.wants(&["latency_tuned"]) {
        let tail = |contestant| latency::run(args, contestant, Pace::BUSY, 99);
        let tuned = |interval| {
            tail(Contestant::streams(
                "memory",
                &[interval, "poll.ms=10", "producer.linger.ms=0", "producer.retry.backoff.ms=1"],
            ))
        };
        args.print(
            "latency_tuned",
            "ms",
            tail(Contestant::OnKafka)?,
            tuned("commit.interval.ms=25")?.min(tuned("commit.interval.ms=10")?),
        );
    }
    if args.wants(&["create", "webhooks_fanout"]) {
        let bench = http::Bench::start(args)?;
        let bare = bench.bare_loop(args.scaled(400_000))?;
        if args.wants(&["create"]) {
            // On fresh servers, the JVMs' compilers take a good part of the machine for over a minute.
            bench.create(args.scaled(800_000))?;
            args.print("create", "orders/s", bench.create(args.scaled(200_000))?, bare);
        }
        for (name, endpoints) in [("webhooks", 1), ("webhooks_fanout", 10)] {
            if args.wants(&[name]) {
                args.print(name, "deliveries/s", bench.webhooks(args.scaled(300_000), endpoints)?, bare);
            }
        }
    }
    wide::run(args, payments)
}
