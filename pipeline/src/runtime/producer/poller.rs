//! One look at a chain, of any family: which node to ask, what is new, and what has become final.

use std::time::Duration;

use futures_util::{
    TryStreamExt,
    future::{join, join_all},
};
use stablepipe_schemas::BlockHeader;
use tokio::time::Instant;

use super::{
    ChainStatus, Source,
    fork::{Trouble, roll_back},
    halt::Halts,
    header,
    start::first_block,
    watcher::Watcher,
    witness,
};
use crate::{
    Batch, Fault,
    chains::Threshold,
    follower::Follower,
    ports::{BlockRef, Log, Node, Span},
    runtime::{Directory, Job, Nodes},
};

const FIRST_IN_FLIGHT: usize = 4;
const MOST_IN_FLIGHT: usize = 32;
const BLOCKS_PER_FLIGHT: usize = 16;
/// Marks are read with each new head, and this often while the head stands still.
const IDLE_MARK_INTERVAL: Duration = Duration::from_secs(3);
/// The other nodes are asked how far they are: this often if ours has had nothing new, and this often in any case.
const IDLE_SURVEY_INTERVAL: Duration = Duration::from_secs(5);
const SURVEY_INTERVAL: Duration = Duration::from_mins(1);
/// A node that hangs must not hold up the one that works.
const SURVEY_PATIENCE: Duration = Duration::from_secs(2);
/// One stale answer must not halt a chain.
const DISSENTS_PER_NODE: usize = 3;

pub struct Poller<'a> {
    pub follower: Option<Follower>,
    pub out: Batch,
    source: &'a Source,
    nodes: Nodes,
    halts: Halts<'a>,
    watcher: Option<Watcher<'a>>,
    /// The node that gave the latest blocks, and the first that it gave.
    reading: (String, i64),
    is_checked: bool,
    in_flight: usize,
    dissents: usize,
    head: Option<BlockHeader>,
    marked_at: Option<Instant>,
    moved_at: Instant,
    surveyed_at: Instant,
}

impl<'a> Poller<'a> {
    pub fn new(
        source: &'a Source,
        follower: Option<Follower>,
        log: &'a dyn Log,
        directory: &'a Directory,
        job: &'a Job,
    ) -> Result<Self, Fault> {
        Ok(Self {
            follower,
            out: Batch::new(0),
            source,
            nodes: source.nodes.clone(),
            halts: Halts { chain: &source.chain.name, log, directory, job },
            watcher: source.watches_addresses.then(|| Watcher::new(source, log, job)).transpose()?,
            reading: Default::default(),
            is_checked: false,
            in_flight: FIRST_IN_FLIGHT,
            dissents: 0,
            head: None,
            marked_at: None,
            moved_at: Instant::now(),
            surveyed_at: Instant::now(),
        })
    }

    pub fn status(&self) -> Option<ChainStatus> {
        let follower = self.follower.as_ref()?;
        let published_block = follower.cursor().next - 1;
        let last = self.head.as_ref().filter(|head| head.number == published_block);
        let last = last.or(follower.held(..).next_back().map(|block| &block.header));
        Some(ChainStatus {
            published_block,
            published_time: last.map_or(self.source.start_before, |last| last.time),
            blocks_behind: self.head.as_ref().map_or(0, |head| (head.number - published_block).max(0)),
            node: self.nodes.current().label().into(),
        })
    }

    /// It changes whenever a poll gets anywhere, even one that then fails.
    pub fn progress(&self) -> (Option<i64>, Option<usize>) {
        (self.follower.as_ref().map(|it| it.cursor().next), self.watcher.as_ref().map(|it| it.listings))
    }

    /// Reads up to one commit's worth, and says whether there is more.
    pub async fn poll(&mut self) -> Result<bool, Fault> {
        let before = self.follower.as_ref().map(|follower| follower.cursor().next);
        let fault = match self.look().await {
            Ok(has_more) => {
                if before != self.follower.as_ref().map(|follower| follower.cursor().next) {
                    (self.moved_at, self.dissents) = (Instant::now(), 0);
                    self.in_flight = (2 * self.in_flight).min(MOST_IN_FLIGHT);
                }
                return Ok(has_more || self.survey().await);
            }
            Err(Trouble::Fault(fault)) => fault,
            Err(Trouble::BelowFinal) => self.dissent().await.unwrap_or_else(|fault| fault),
        };
        // The URL may now reach another network, or the node may be telling us to slow down.
        self.nodes.pass_over();
        (self.is_checked, self.in_flight) = (false, self.in_flight.div_ceil(2));
        Err(fault)
    }

    async fn look(&mut self) -> Result<bool, Trouble> {
        if !std::mem::replace(&mut self.is_checked, true) {
            self.nodes.pick().await?.check_tokens().await?;
        }
        let (source, node, out) = (self.source, self.nodes.current(), &mut self.out);
        if let Some(follower) = &mut self.follower
            && self.halts.check(follower, node, out).await?
        {
            self.watcher.iter_mut().for_each(|watcher| watcher.start_over(follower));
            return Ok(true);
        }
        let head = &*self.head.insert(header(node, BlockRef::Latest).await?);
        let follower = match &mut self.follower {
            Some(follower) => follower,
            None => self
                .follower
                .insert(Follower::starting_at(source.chain.name.clone(), first_block(source, node, head).await?)),
        };
        if let Some(watcher) = &mut self.watcher {
            return watcher.poll(follower, head, &self.nodes, out).await.map(|()| false);
        }

        // When addresses were watched, the last head was published and not remembered.
        let last_held = follower.held(..).next_back().map(|block| block.header.number);
        if let Some(number) = last_held.filter(|_| follower.cursor().swept.is_some()) {
            follower.roll_back(number, out);
        }
        follower.set_swept(None);
        let next = follower.cursor().next;
        if self.reading.0 != node.label() {
            self.reading = (node.label().into(), next);
        }
        let wants_marks = head.number >= next || self.marked_at.is_none_or(|at| at.elapsed() > IDLE_MARK_INTERVAL);
        let wants_safe = source.chain.tiers.iter().any(|tier| matches!(tier.threshold, Threshold::Safe));
        let mark = async |block, is_wanted| if is_wanted { node.header(block).await } else { Ok(None) };
        let marks = join(mark(BlockRef::Safe, wants_marks && wants_safe), mark(BlockRef::Finalized, wants_marks));
        let (followed, (safe, finalized)) = join(follow(follower, head, node, self.in_flight, out), marks).await;
        // Not every network has a safe mark, and the final one stands in for it.
        follower.mark_safe(safe.ok().flatten());
        let mut has_more = if source.nodes.wants_second_opinion {
            witness::finalize(follower, &self.nodes, finalized?, self.reading.1, out).await?
        } else {
            follower.mark_final(finalized?, out);
            follower.has_final_blocks_left()
        };
        followed?;
        self.marked_at =
            if wants_marks && !has_more { Some(Instant::now()) } else { self.marked_at.filter(|_| !has_more) };
        has_more |= follower.cursor().next != next && follower.cursor().next <= head.number;
        Ok(has_more)
    }

    async fn dissent(&mut self) -> Result<Fault, Fault> {
        let (follower, node) = (self.follower.as_ref().expect("it has a final block"), self.nodes.current());
        self.dissents += 1;
        if self.dissents >= DISSENTS_PER_NODE * self.nodes.all().len() {
            self.halts.begin(follower, node).await?;
            self.dissents = 0;
        }
        let number = follower.cursor().finalized.unwrap_or_default();
        Ok(Fault::Retry(format!("{} has replaced block {number}, which was final", node.label())))
    }

    /// A node that has stopped gives no error. True if another is ahead, and is now in use.
    async fn survey(&mut self) -> bool {
        let is_idle = self.moved_at.elapsed() > IDLE_SURVEY_INTERVAL.max(5 * self.source.chain.poll_interval);
        let is_behind =
            self.status().zip(self.head.as_ref()).is_some_and(|(ours, head)| head.number < ours.published_block);
        let interval = if is_idle || is_behind { IDLE_SURVEY_INTERVAL } else { SURVEY_INTERVAL };
        if self.nodes.all().len() < 2 || self.surveyed_at.elapsed() < interval {
            return false;
        }
        self.surveyed_at = Instant::now();
        let others = self.nodes.others();
        let theirs = join_all(others.iter().map(|node| heights(*node))).await;
        // Asked last, so that the chain's own growth does not count against it.
        let (head, finalized) = heights(self.nodes.current()).await.unwrap_or_default();
        let is_ahead = |theirs: &(i64, i64)| {
            (theirs.0 > head && theirs.1 >= finalized) || (theirs.1 > finalized && theirs.0 + 2 >= head)
        };
        let ahead = others.into_iter().zip(theirs).filter_map(|(node, theirs)| Some((theirs.filter(is_ahead)?, node)));
        let Some((_, node)) = ahead.max_by_key(|(theirs, _)| *theirs) else { return false };
        tracing::info!("{} lags, so changing to {}", self.nodes.current().label(), node.label());
        self.nodes.prefer(node);
        self.marked_at = None;
        true
    }
}

/// Its head and its final mark.
async fn heights(node: &dyn Node) -> Option<(i64, i64)> {
    let asked = async {
        node.check_network().await.ok()?;
        let (head, finalized) = join(node.header(BlockRef::Latest), node.header(BlockRef::Finalized)).await;
        Some((head.ok()??.number, finalized.ok()?.map_or(0, |mark| mark.number)))
    };
    tokio::time::timeout(SURVEY_PATIENCE, asked).await.ok()?
}

async fn follow(
    follower: &mut Follower,
    head: &BlockHeader,
    node: &dyn Node,
    in_flight: usize,
    out: &mut Batch,
) -> Result<(), Trouble> {
    if follower.contradicts(head) {
        roll_back(follower, head.number, node, out).await?;
    }
    let span = Span {
        first: follower.cursor().next,
        last: head.number,
        most_blocks: BLOCKS_PER_FLIGHT * in_flight,
        in_flight,
    };
    let mut blocks = node.blocks(span);
    while let Some(block) = blocks.try_next().await? {
        if !follower.links(&block.header) {
            return roll_back(follower, block.header.number - 1, node, out).await;
        }
        follower.extend(block.header, block.contents, out);
    }
    if span.first <= span.last && follower.cursor().next == span.first {
        return Err(Fault::Retry(format!(
            "{} lists no block from {} on; it lags, or has pruned them",
            node.label(),
            span.first
        ))
        .into());
    }
    Ok(())
}
