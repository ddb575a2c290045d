//! The rows that have no peer. Each sets a large or hard input beside a small or easy one.

use std::time::Duration;

use crate::{
    Args, chains,
    contestant::Contestant,
    history, http,
    lifecycle::{self, Shape},
    operations, reorg, stores, whole_path,
};

pub fn run(args: &Args, payments: usize) -> anyhow::Result<()> {
    for (name, contestant) in [("embedded", Contestant::Embedded), ("cluster", Contestant::OnKafka)] {
        let back_end = BackEnd { args, name, contestant, payments };
        back_end.stored_data()?;
        back_end.traffic()?;
    }
    engine(args, payments)?;
    sink(args, payments)
}

struct BackEnd<'a> {
    args: &'a Args,
    name: &'static str,
    contestant: Contestant,
    payments: usize,
}

impl BackEnd<'_> {
    fn names(&self, row: &str) -> bool {
        self.args.names(&format!("{row}_{}", self.name))
    }

    fn print(&self, row: &str, part: &str, unit: &'static str, ours: f64, peer: f64) {
        self.args.print(&format!("{row}_{}.{part}", self.name), unit, ours, peer);
    }

    fn stored_data(&self) -> anyhow::Result<()> {
        let Self { args, contestant, payments, .. } = self;
        if self.names("sizes") {
            let small = operations::run(args, contestant.clone(), (payments / 10).max(100))?;
            for ((call, large), (_, small)) in
                operations::run(args, contestant.clone(), *payments)?.into_iter().zip(small)
            {
                self.print("sizes", call, "ms, against a tenth of the data", large, small);
            }
        }
        if self.names("history") {
            let run = |payments| history::run(args, contestant.clone(), payments);
            let (short, long) = (run(payments / 10)?, run(*payments)?);
            self.print("history", "memory", "MB, against a tenth of the history", long[0], short[0]);
            self.print("history", "restart", "ms, against a tenth of the history", long[1], short[1]);
        }
        Ok(())
    }

    fn traffic(&self) -> anyhow::Result<()> {
        let Self { args, contestant, payments, .. } = self;
        if self.names("whole_path") {
            let flat_out = whole_path::run(args, contestant.clone(), payments / 10, None)?;
            let paced = whole_path::run(args, contestant.clone(), payments / 50, Some(1000))?;
            self.print("whole_path", "rate", "flat out, against 1,000 payments/s", flat_out[0], paced[0]);
            self.print("whole_path", "median", "ms flat out, against 1,000 a second", flat_out[1], paced[1]);
            self.print("whole_path", "99th", "ms flat out, against 1,000 a second", flat_out[2], paced[2]);
        }
        if self.names("catch_up") {
            let day = Duration::from_secs(args.scaled(86_400) as u64);
            for network in &chains::NETWORKS[..3] {
                let run = |outage| chains::catch_up(args, contestant.clone(), *network, outage);
                self.print(
                    "catch_up",
                    network.0,
                    "after a day, against a tenth of one, blocks/s",
                    run(day)?,
                    run(day / 10)?,
                );
            }
        }
        if self.names("idle") {
            let run = |count| chains::idle(args, contestant.clone(), &chains::NETWORKS[..count]);
            let (all, one) = (run(8)?, run(1)?);
            self.print("idle", "cpu", "% of a core with eight chains, against one", all[0], one[0]);
            // A cluster's records lie with its brokers.
            if let Contestant::Embedded = contestant {
                self.print("idle", "disk", "MB a day with eight chains, against one", all[1], one[1]);
            }
        }
        Ok(())
    }
}

fn engine(args: &Args, payments: usize) -> anyhow::Result<()> {
    let usual = Shape::usual(payments / 3);
    // With more blocks, the orders would expire.
    let shared = |open| Shape { payments: args.scaled(100_000), open, orgs: 1, shares_one_address: true };
    for (name, unit, hard, easy) in [
        ("orgs", "10,000 orgs, against one, payments/s", Shape { orgs: args.scaled(10_000), ..usual }, usual),
        ("shared_address", "10,000 open amounts, against 1,000, payments/s", shared(10_000), shared(1_000)),
        (
            "open_orders",
            "a million open, against a tenth, payments/s",
            Shape { open: payments, ..Shape::usual(payments) },
            Shape::usual(payments),
        ),
    ] {
        if args.names(name) {
            let run = |shape| lifecycle::run(args, Contestant::OnKafka, shape).map(|outcome| outcome.per_second);
            args.print(name, unit, run(hard)?, run(easy)?);
        }
    }
    if args.names("reorg") {
        let run = |payments| reorg::run(args, payments);
        args.print("reorg", "ms for 10,000 payments, against 1,000", run(payments / 100)?, run(payments / 1000)?);
    }
    if args.names("restart") {
        // Enough work that a debug build is still busy when it is killed.
        let run = |contestant| lifecycle::with_crashes(args, contestant, payments.max(15_000));
        args.print("restart", "s on Kafka, against embedded", run(Contestant::OnKafka)?, run(Contestant::Embedded)?);
    }
    if args.names("local_store") {
        args.print("local_store", "payments/s", stores::fjall(payments)?, stores::redb(payments)?);
    }
    if args.names("closed_rows") {
        let (many, few) = (stores::fjall(10 * payments)?, stores::fjall(payments)?);
        args.print("closed_rows", "ten million, against one, payments/s", many, few);
    }
    Ok(())
}

fn sink(args: &Args, payments: usize) -> anyhow::Result<()> {
    if args.names("isolation") {
        let bench = http::Bench::start(args)?;
        let (crowded, calm) = (bench.isolation(payments, 100)?, bench.isolation(1, 1)?);
        args.print("isolation.latency", "ms, against one hanging endpoint", crowded[0], calm[0]);
        args.print("isolation.memory", "MB, against one hanging endpoint", crowded[1], calm[1]);
    }
    if args.names("replay") {
        let bench = http::Bench::start(args)?;
        let (many, few) = (bench.replay(payments / 10)?, bench.replay(payments / 100)?);
        args.print("replay", "against a tenth as many, dead letters/s", many, few);
    }
    Ok(())
}
