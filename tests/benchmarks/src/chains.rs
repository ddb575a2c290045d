//! Producers that catch up after an outage, and producers with nothing to pay.

use std::time::{Duration, Instant};

use anyhow::ensure;
use stablepipe_pipeline::ports::{End, Partition, wall_clock};
use stablepipe_schemas::{ChainRecord, Record, Topic};
use tokio::net::TcpListener;

use crate::{
    Args,
    contestant::{Arena, Contestant, settle_disk},
    http::Bench,
    node::Node,
};

const TRANSFERS_PER_SECOND: f64 = 30.0;

/// Each network's name, and the milliseconds between its blocks.
pub type Network = (&'static str, u64);

/// The first three are one of each family.
pub const NETWORKS: [Network; 8] = [
    ("ethereum", 12_000),
    ("tron", 3_000),
    ("solana", 400),
    ("base", 2_000),
    ("optimism", 2_000),
    ("polygon", 2_000),
    ("bsc", 450),
    ("arbitrum", 250),
];

fn transfers_in(block_time: Duration) -> usize {
    (block_time.as_secs_f64() * TRANSFERS_PER_SECOND) as usize
}

fn serve(bench: &Bench, arena: &mut Arena, name: &str, node: Node) -> anyhow::Result<()> {
    let listener = bench.tokio.block_on(TcpListener::bind("127.0.0.1:0"))?;
    arena.settings += &format!("chains.{name}.rpc = ['http://{}']\n", listener.local_addr()?);
    bench.tokio.spawn(axum::serve(listener, node.routes()).into_future());
    Ok(())
}

/// Blocks a second, from the start until the engine has taken the last.
pub fn catch_up(args: &Args, contestant: Contestant, (name, millis): Network, outage: Duration) -> anyhow::Result<f64> {
    let (bench, mut arena, node) = (Bench::start(args)?, Arena::new(args, contestant)?, Node::new(name));
    let block_time = Duration::from_millis(millis);
    let (blocks, first_at) = (outage.div_duration_f64(block_time) as u32 + 1, wall_clock() - outage - block_time);
    (0..=blocks).for_each(|number| node.mine(first_at + block_time * number, &[], transfers_in(block_time)));
    arena.settings.clear();
    serve(&bench, &mut arena, name, node)?;
    arena.settings += &format!("chains.{name}.start_block = 1\n");
    if name == "solana" {
        arena.settings += "chains.solana.mode = 'blocks'\n";
    }
    arena.log()?;
    settle_disk()?;
    let started = Instant::now();
    arena.start("producer,engine")?;
    arena.wait_until(|arena| {
        let published = arena.metric(&format!("stablepipe_chain_published_block{{chain=\"{name}\"}}"));
        Ok(published == Some(blocks.into()) && arena.inputs_done() >= Some(blocks.into()))
    })?;
    let rate = f64::from(blocks) / started.elapsed().as_secs_f64();
    arena.stop_cleanly()?;

    let (log, raw, mut transfers) = (arena.log()?, Partition::new(Topic::ChainRaw(name.into()), 0), 0);
    log.create_topics(&Topic::of_chain(&name.into()))?;
    let (mut reader, end) = (log.reader(&[(raw.clone(), 0)])?, log.end(&raw, End::Stable)?);
    while reader.position(0)? < end {
        match reader.next(0)?.map(|message| ChainRecord::decode(&message.value)).transpose()? {
            Some(record) => transfers += record.logs.len() + record.spl_transfers.len(),
            None => reader.wait(Duration::from_millis(100))?,
        }
    }
    ensure!(transfers == blocks as usize * transfers_in(block_time), "{transfers} transfers came in {blocks} blocks");
    Ok(rate)
}

/// With every role and no order: the percent of one core, and the megabytes a day by which the data directory grows.
pub fn idle(args: &Args, contestant: Contestant, networks: &[Network]) -> anyhow::Result<[f64; 2]> {
    let (bench, mut arena) = (Bench::start(args)?, Arena::new(args, contestant)?);
    for &(name, millis) in networks {
        let (node, block_time) = (Node::new(name), Duration::from_millis(millis));
        (0..10).for_each(|_| node.mine(wall_clock() - Duration::from_mins(5), &[], 0));
        serve(&bench, &mut arena, name, node.clone())?;
        bench.tokio.spawn(async move {
            loop {
                node.mine(wall_clock(), &[], transfers_in(block_time));
                tokio::time::sleep(block_time).await;
            }
        });
    }
    arena.log()?;
    bench.open_shop(&mut arena, "api,producer,engine,webhooks,projector")?;
    let is_caught_up = |arena: &Arena| {
        let behind = |name| arena.metric(&format!("stablepipe_chain_blocks_behind{{chain=\"{name}\"}}"));
        networks.iter().all(|(name, _)| behind(name) == Some(0))
    };
    arena.wait_until(|arena| Ok(is_caught_up(arena)))?;
    let period = Duration::from_millis(args.scaled(120_000) as u64);
    let usage = || anyhow::Ok([arena.cpu_seconds()?, arena.disk_megabytes()?]);
    std::thread::sleep(period / 10);
    let before = usage()?;
    std::thread::sleep(period);
    let after = usage()?;
    let [cpu, disk] = [0, 1].map(|index| (after[index] - before[index]) / period.as_secs_f64());
    arena.wait_until(|arena| Ok(is_caught_up(arena)))?;
    Ok([100.0 * cpu, 86_400.0 * disk])
}
