//! Polls a chain's nodes and publishes it. A node's failure never ends the job: it waits, and asks the next.

mod fork;
mod halt;
mod owners;
mod poller;
mod roster;
mod start;
mod watcher;
mod witness;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::join_all;
use parking_lot::Mutex;
use stablepipe_schemas::{BlockHeader, Name, Timestamp, Topic};
use tokio::time::Instant;
use tokio::{sync::Notify, task::JoinSet};

use self::poller::Poller;
use super::{Directory, Job, Nodes, Supervisor, session::Session};
use crate::{
    Batch, Fault,
    chains::Chain,
    follower::Follower,
    ports::{BlockRef, Node, Partition, Ports, wall_clock},
    stage::Drain,
};

pub(super) const GROUP: &str = "producer";
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const GAUGES: [&str; 4] = [
    "stablepipe_chain_published_block",
    "stablepipe_chain_blocks_behind",
    "stablepipe_chain_lag_seconds",
    "stablepipe_chain_halted",
];
const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);

pub struct Source {
    pub chain: Chain,
    pub nodes: Nodes,
    /// Where a chain that was never read starts.
    pub start_block: Option<i64>,
    /// Without a `start_block`, it starts at the last block before this time.
    pub start_before: Timestamp,
    /// Asks about the managed addresses, in place of reading whole blocks.
    pub watches_addresses: bool,
}

#[derive(Clone)]
pub struct ChainStatus {
    pub published_block: i64,
    pub published_time: Timestamp,
    pub blocks_behind: i64,
    pub node: String,
}

/// The chains that this process produces.
pub type StatusBoard = Arc<Mutex<BTreeMap<Name, ChainStatus>>>;

pub fn start_producers(
    supervisor: &mut Supervisor,
    ports: &Ports,
    directory: Arc<Directory>,
    sources: Vec<Source>,
) -> StatusBoard {
    let topics: Vec<_> = sources.iter().map(|source| Topic::ChainRaw(source.chain.name.clone())).collect();
    let (ports, board) = (ports.clone(), StatusBoard::default());
    if !topics.is_empty() {
        let board = board.clone();
        supervisor.share(ports.log.clone(), GROUP, topics.clone(), async move |partition, job| {
            let index =
                topics.iter().position(|topic| *topic == partition.topic).expect("only these topics are shared");
            let result = run_producer(&sources[index], &ports, &directory, &board, job).await;
            let chain = &sources[index].chain.name;
            board.lock().remove(chain);
            GAUGES.iter().for_each(|name| metrics::gauge!(*name, "chain" => chain.to_string()).set(f64::NAN));
            result
        });
    }
    board
}

pub async fn run_producer(
    source: &Source,
    ports: &Ports,
    directory: &Directory,
    board: &StatusBoard,
    job: &Job,
) -> Result<(), Fault> {
    let Chain { name, poll_interval, .. } = &source.chain;
    let changelog = Partition::new(Topic::ChainState(name.clone()), 0);
    let mut session = Session::open(ports, GROUP, vec![changelog], |_| Ok(true), job)?;
    let mut rows = Vec::new();
    session.open_rows(|row| {
        rows.push(row.to_vec());
        Ok(())
    })?;
    directory.catch_up(std::time::Instant::now())?;
    let mut poller = Poller::new(source, Follower::restore(name.clone(), &rows)?, &*ports.log, directory, job)?;

    let (bell, mut subscriptions) = (Arc::new(Notify::new()), JoinSet::new());
    let (nodes, rung) = (source.nodes.clone(), bell.clone());
    subscriptions.spawn_on(async move { join_all(nodes.all().iter().map(|node| node.ring(&rung))).await }, job.tokio());

    let (mut failures, mut logged_at, mut started) = (0, Instant::now(), Instant::now());
    let mut progress = poller.progress();
    while let Some(polled) = job.unless_stopped(poller.poll()).await {
        // What was read before a failure is good.
        if let Some(follower) = &mut poller.follower {
            follower.flush(&mut poller.out);
            if !poller.out.is_empty() {
                let nothing_passing = session.is_checkpoint_due().then_some(|_: &mut Batch, _: Drain| Ok(()));
                session.commit(&mut poller.out, &[], nothing_passing)?;
            }
        }
        job.report(polled.as_ref().map(drop));
        if let Some(status) = poller.status() {
            if status.blocks_behind == 0 {
                logged_at = Instant::now();
            } else if logged_at.elapsed() > PROGRESS_INTERVAL {
                tracing::info!(chain = %name, at_block = status.published_block, blocks_left = status.blocks_behind, "catching up");
                logged_at = Instant::now();
            }
            show(name, status, board);
        }
        if std::mem::replace(&mut progress, poller.progress()) != progress {
            failures = 0;
        }
        match polled {
            Ok(has_more) => {
                failures = 0;
                let wait = if has_more { Duration::ZERO } else { poll_interval.saturating_sub(started.elapsed()) };
                job.unless_stopped(tokio::time::timeout(wait, bell.notified())).await;
            }
            Err(_) => {
                // Each node gets a turn before the pause grows.
                failures += 1;
                let rounds = (failures / source.nodes.all().len()).min(8);
                let pause = *poll_interval.min(&Duration::from_millis(100)) * (1 << rounds);
                job.unless_stopped(tokio::time::sleep(pause.min(LONGEST_PAUSE))).await;
            }
        }
        started = Instant::now();
    }
    Ok(())
}

fn show(chain: &Name, status: ChainStatus, board: &StatusBoard) {
    let lag = wall_clock().since(status.published_time).as_secs_f64();
    for (name, value) in GAUGES.into_iter().zip([status.published_block as f64, status.blocks_behind as f64, lag]) {
        metrics::gauge!(name, "chain" => chain.to_string()).set(value);
    }
    board.lock().insert(chain.clone(), status);
}

async fn header(node: &dyn Node, block: BlockRef) -> Result<BlockHeader, Fault> {
    node.header(block).await?.ok_or_else(|| Fault::Retry(format!("{} has no block for {block:?}", node.label())))
}
