//! Polls a node and publishes its chain. A node's failure never ends the job: it waits and asks again.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, future::join, stream};
use stablepipe_schemas::{BlockHeader, Name, Timestamp, Topic};

use super::{Job, Supervisor, session::Session};
use crate::{
    Batch, Fault,
    follower::Follower,
    ports::{BlockRef, Node, Partition, Ports},
};

const GROUP: &str = "producer";
const BLOCKS_PER_COMMIT: i64 = 128;
const BLOCKS_IN_FLIGHT: usize = 16;
/// Marks are read with each new head, and this often while the head stands still.
const IDLE_MARK_INTERVAL: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub struct Source {
    pub chain: Name,
    pub node: Arc<dyn Node>,
    pub poll_interval: Duration,
    /// Where a chain that was never read starts.
    pub start_block: Option<i64>,
    /// Without a `start_block`, it starts at the last block before this time.
    pub start_before: Timestamp,
}

pub fn start_producers(supervisor: &mut Supervisor, ports: &Ports, sources: Vec<Source>) {
    let topics: Vec<_> = sources.iter().map(|source| Topic::ChainRaw(source.chain.clone())).collect();
    if topics.is_empty() {
        return;
    }
    let ports = ports.clone();
    supervisor.share(ports.log.clone(), GROUP, topics.clone(), move |partition, job| {
        let index = topics.iter().position(|topic| *topic == partition.topic).expect("only these topics are shared");
        produce(&sources[index], &ports, job)
    });
}

fn produce(source: &Source, ports: &Ports, job: &Job) -> Result<(), Fault> {
    let changelog = Partition::new(Topic::ChainState(source.chain.clone()), 0);
    let mut session = Session::open(ports, GROUP, vec![changelog], |_| Ok(true), job)?;
    let mut rows = Vec::new();
    session.open_rows(|row| {
        rows.push(row.to_vec());
        Ok(())
    })?;
    let follower = Follower::restore(source.chain.clone(), &rows)?;
    let mut poller =
        Poller { source, follower, out: Batch::new(0), is_checked: false, marked_at: None, blocks_in_flight: 1 };
    let gauge = |name| metrics::gauge!(name, "chain" => source.chain.to_string());
    let (published, behind) = (gauge("stablepipe_chain_published_block"), gauge("stablepipe_chain_blocks_behind"));

    let mut failures = 0;
    while let Some(polled) = job.block_on(poller.poll()) {
        // What was read before a failure is good.
        if let Some(follower) = &mut poller.follower {
            follower.flush(&mut poller.out);
            if !poller.out.is_empty() {
                let nothing_passing = session.is_checkpoint_due().then_some(|_: &mut Batch| {});
                session.commit(&mut poller.out, &[], nothing_passing)?;
            }
            published.set((follower.cursor().next - 1) as f64);
        }
        job.report(polled.as_ref().map(drop));
        match polled {
            Ok(blocks_left) => {
                failures = 0;
                behind.set(blocks_left as f64);
                if blocks_left == 0 {
                    job.sleep(source.poll_interval);
                }
            }
            Err(_) => {
                // The URL may now reach another node, or the node may be telling us to slow down.
                (poller.is_checked, poller.blocks_in_flight) = (false, 1);
                failures = (failures + 1).min(8);
                job.sleep((source.poll_interval * (1 << failures)).min(LONGEST_PAUSE));
            }
        }
    }
    Ok(())
}

struct Poller<'a> {
    source: &'a Source,
    follower: Option<Follower>,
    out: Batch,
    is_checked: bool,
    marked_at: Option<Instant>,
    blocks_in_flight: usize,
}

impl Poller<'_> {
    /// Reads up to one commit's worth of blocks, and says how many are left.
    async fn poll(&mut self) -> Result<i64, Fault> {
        let Source { chain, node, .. } = self.source;
        if !self.is_checked {
            node.check_network().await?;
            self.is_checked = true;
        }
        let head = header(&**node, BlockRef::Latest).await?;
        let follower = match &mut self.follower {
            Some(follower) => follower,
            None => self.follower.insert(Follower::starting_at(chain.clone(), first_block(self.source, &head).await?)),
        };

        let is_idle = head.number < follower.cursor().next;
        let wants_marks = !is_idle || self.marked_at.is_none_or(|at| at.elapsed() > IDLE_MARK_INTERVAL);
        let mark = async |block| if wants_marks { node.header(block).await } else { Ok(None) };
        let marks = join(mark(BlockRef::Safe), mark(BlockRef::Finalized));
        let (followed, (safe, finalized)) =
            join(follow(follower, &head, &**node, self.blocks_in_flight, &mut self.out), marks).await;
        followed?;
        // Not every network has a safe mark, and the final one stands in for it.
        follower.mark(safe.ok().flatten(), finalized?, &mut self.out);
        if wants_marks {
            self.marked_at = Some(Instant::now());
        }
        self.blocks_in_flight = (2 * self.blocks_in_flight).min(BLOCKS_IN_FLIGHT);
        Ok((head.number + 1 - follower.cursor().next).max(follower.has_final_blocks_left().into()))
    }
}

async fn follow(
    follower: &mut Follower,
    head: &BlockHeader,
    node: &dyn Node,
    in_flight: usize,
    out: &mut Batch,
) -> Result<(), Fault> {
    if follower.contradicts(head) {
        roll_back(follower, head.number, node, out).await?;
    }
    let next = follower.cursor().next;
    let mut blocks = stream::iter(next..=head.number.min(next + BLOCKS_PER_COMMIT - 1))
        .map(|number| node.block(number))
        .buffered(in_flight);
    while let Some((header, logs)) = blocks.next().await.transpose()? {
        if follower.contradicts(&header) {
            return roll_back(follower, header.number, node, out).await;
        }
        follower.extend(header, logs, out);
    }
    Ok(())
}

/// Walks down from `suspect` to the highest block on which the node and we agree.
async fn roll_back(follower: &mut Follower, suspect: i64, node: &dyn Node, out: &mut Batch) -> Result<(), Fault> {
    let highest = suspect.min(follower.cursor().next - 1);
    let mut kept = highest;
    while let Some(ours) = follower.hash_at(kept)
        && header(node, BlockRef::Number(kept)).await?.hash != ours
    {
        kept -= 1;
    }
    if kept == highest {
        return Err(Fault::Retry(format!("the node gave two different answers about block {highest}")));
    }
    follower.roll_back(kept, out)
}

/// Early enough to cover every instruction that was given while the node was out of reach.
async fn first_block(source: &Source, head: &BlockHeader) -> Result<i64, Fault> {
    if let Some(number) = source.start_block {
        return Ok(number);
    }
    let is_early = async |number| {
        let found = header(&*source.node, BlockRef::Number(number)).await;
        Ok::<_, Fault>(
            found.map_err(Fault::retry("finding the first block (start_block would name it)"))?.time
                < source.start_before,
        )
    };
    if head.time < source.start_before {
        return Ok(head.number);
    }
    // Steps back in growing strides, so that a pruned node is asked for no more history than is needed.
    let (mut late, mut early, mut stride) = (head.number, head.number, 1);
    while early > 0 {
        (late, early, stride) = (early, (early - stride).max(0), 2 * stride);
        if is_early(early).await? {
            break;
        }
    }
    while late - early > 1 {
        let middle = early.midpoint(late);
        *if is_early(middle).await? { &mut early } else { &mut late } = middle;
    }
    Ok(early)
}

async fn header(node: &dyn Node, block: BlockRef) -> Result<BlockHeader, Fault> {
    node.header(block).await?.ok_or_else(|| Fault::Retry(format!("the node has no block for {block:?}")))
}
