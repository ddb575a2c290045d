//! Follows Solana by asking about the managed addresses. It publishes the blocks that hold their transactions, and the
//! head, whose time lets orders expire: so no head is published before every address is known through it.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use foldhash::HashSet;
use futures_util::{StreamExt, stream};
use stablepipe_schemas::{Address, BlockHeader, ManagedAddress, Record, SplTransfer, Timestamp, Topic};

use super::{
    Source,
    fork::{Trouble, agrees, roll_back},
    header,
    owners::Owner,
    witness,
};
use crate::{
    Batch, Fault,
    follower::Follower,
    ports::{Accounts, BlockRef, End, Log, Partition, Reader},
    runtime::{Job, Nodes, supervisor::TICK},
};

const OWNERS_IN_FLIGHT: usize = 8;
/// Tokens that come and go between two polls change no balance. So after a gap every address is listed, and
/// otherwise each has its turn this often.
const GAP: Duration = Duration::from_secs(30);
const ROTATION: Duration = Duration::from_hours(1);
/// A transaction can be mined again in an earlier slot, but not this much earlier.
const SLOTS_LISTED_AGAIN: i64 = 1000;

pub struct Watcher<'a> {
    source: &'a Source,
    log: &'a dyn Log,
    job: &'a Job,
    partitions: Vec<Partition>,
    reader: Box<dyn Reader>,
    managed: HashSet<Address>,
    owners: Vec<Owner>,
    has_loaded: bool,
    turn: usize,
    /// When the last poll ended, and the time of its head.
    last_poll: Option<(Instant, Timestamp)>,
    /// By slot and signature.
    unpublished: BTreeMap<i64, BTreeMap<String, Vec<SplTransfer>>>,
}

impl<'a> Watcher<'a> {
    pub fn new(source: &'a Source, log: &'a dyn Log, job: &'a Job) -> Result<Self, Fault> {
        let partitions: Vec<_> = (0..log.shards()).map(|shard| Partition::new(Topic::Addresses, shard)).collect();
        let start = |partition: &Partition| Ok((partition.clone(), log.offsets(partition, End::Stable)?.start));
        Ok(Self {
            reader: log.reader(&partitions.iter().map(start).collect::<Result<Vec<_>, Fault>>()?)?,
            source,
            log,
            job,
            partitions,
            managed: HashSet::default(),
            owners: Vec::new(),
            has_loaded: false,
            turn: 0,
            last_poll: None,
            unpublished: BTreeMap::new(),
        })
    }

    /// Forgets what was seen. The engine passes over the transfers that it has.
    pub fn start_over(&mut self, follower: &Follower) {
        for owner in &mut self.owners {
            let accounts = owner.accounts.iter().map(|account| account.address).collect();
            *owner = Owner::new(owner.address, accounts, owner.floor.min(follower.cursor().swept.unwrap_or(i64::MAX)));
        }
        self.unpublished.clear();
    }

    pub async fn poll(
        &mut self,
        follower: &mut Follower,
        head: &BlockHeader,
        nodes: &Nodes,
        out: &mut Batch,
    ) -> Result<(), Trouble> {
        if head.number < follower.cursor().next - 1 {
            return Ok(());
        }
        let node = nodes.current();
        let accounts = node.accounts().expect("only Solana is watched");
        let swept = follower.cursor().swept.unwrap_or(follower.cursor().next - 1);
        follower.set_swept(Some(swept));
        // After the head was read, so that every address that a payer could know by then is here.
        self.read_addresses(accounts, swept)?;

        let mut mark = header(node, BlockRef::Finalized).await?;
        if let Some(number) = replaced_block(follower, head, &mark, nodes).await? {
            let rolled_back = roll_back(follower, number, node, out).await;
            self.start_over(follower);
            return rolled_back;
        }
        let listed = self.list(accounts, head, mark.number).await;
        self.last_poll.iter_mut().for_each(|(at, _)| *at = Instant::now());
        listed?;
        self.publish(follower, head, mark.number, accounts, out).await?;

        let mut judges = vec![node];
        if self.source.wants_second_opinion {
            let witness;
            (witness, mark) = witness::summon(nodes, &mark).await?;
            judges.push(witness);
        }
        let ripe: Vec<_> =
            follower.unfinalized().map(|it| it.header.clone()).filter(|it| it.number <= mark.number).collect();
        for (ours, judge) in ripe.iter().flat_map(|ours| judges.iter().map(move |judge| (ours, *judge))) {
            let (theirs, _) =
                judge.accounts().expect("it is of the same chain").block_from(ours.number, true, false).await?;
            if theirs.hash != ours.hash && judge.label() != node.label() {
                return Err(witness::disagreement(nodes, judge, ours.number).into());
            } else if theirs.hash != ours.hash {
                follower.roll_back((ours.number - 1).max(follower.cursor().finalized.unwrap_or(0)), out);
                self.start_over(follower);
                return Ok(());
            }
        }
        let floors = self.owners.iter().map(|owner| owner.floor);
        follower.set_swept(Some(floors.fold(mark.number - SLOTS_LISTED_AGAIN, i64::min).max(swept)));
        follower.mark_between(mark, out);
        Ok(())
    }

    fn read_addresses(&mut self, node: &dyn Accounts, swept: i64) -> Result<(), Fault> {
        for (input, partition) in self.partitions.iter().enumerate() {
            let end = self.log.offsets(partition, End::Stable)?.end;
            while self.reader.position(input)? < end {
                let Some(message) = self.reader.next(input)? else {
                    self.job.check_running()?;
                    self.reader.wait(TICK / 10)?;
                    continue;
                };
                let ManagedAddress { chain, address, watched_after, .. } = ManagedAddress::decode(&message.value)?;
                if chain == self.source.chain.name && self.managed.insert(address) {
                    let floor = watched_after.filter(|slot| self.has_loaded || *slot > swept).unwrap_or(swept);
                    self.owners.push(Owner::new(address, node.usual_accounts(address), floor));
                }
            }
        }
        self.has_loaded = true;
        Ok(())
    }

    /// Each owner keeps its progress, so a node that often fails still gets through many.
    async fn list(&mut self, node: &dyn Accounts, head: &BlockHeader, finalized: i64) -> Result<(), Fault> {
        let addresses: Vec<_> = self.owners.iter().flat_map(|owner| &owner.accounts).map(|it| it.address).collect();
        let mut balances = node.balances(&addresses, head.number).await?.into_iter().flatten();
        self.owners.iter_mut().flat_map(|owner| &mut owner.accounts).for_each(|it| it.balance = balances.next());

        let (count, poll_interval) = (self.owners.len(), self.source.chain.poll_interval);
        let is_gap = |(at, time): (Instant, Timestamp)| at.elapsed().max(head.time.since(time)) > GAP + poll_interval;
        let turns = match self.last_poll.replace((Instant::now(), head.time)).is_none_or(is_gap) {
            true => count,
            false if self.owners.iter().any(|owner| owner.is_due) => 0,
            false => (count as f64 * poll_interval.div_duration_f64(ROTATION)).ceil() as usize,
        };
        for _ in 0..turns {
            self.turn = (self.turn + 1) % count;
            self.owners[self.turn].is_due = true;
        }

        let started = Instant::now();
        let due = self.owners.iter_mut().filter(|owner| owner.needs_listing());
        let mut listings =
            stream::iter(due).map(|owner| owner.list(node, head.number, finalized)).buffer_unordered(OWNERS_IN_FLIGHT);
        let result = loop {
            match listings.next().await {
                Some(Ok(found)) => {
                    found.into_iter().filter(|(_, it)| !it.transfers.is_empty()).for_each(|(signature, effects)| {
                        self.unpublished.entry(effects.slot).or_default().insert(signature, effects.transfers);
                    })
                }
                Some(Err(fault)) => break Err(fault),
                None => break Ok(()),
            }
        };
        // The time that a long listing takes is no gap, or it would cause the next.
        self.last_poll.iter_mut().for_each(|(_, time)| *time = *time + started.elapsed());
        result
    }

    async fn publish(
        &mut self,
        follower: &mut Follower,
        head: &BlockHeader,
        finalized: i64,
        node: &dyn Accounts,
        out: &mut Batch,
    ) -> Result<(), Fault> {
        let finalized = finalized.max(follower.cursor().finalized.unwrap_or(0));
        while let Some(entry) = self.unpublished.first_entry().filter(|entry| *entry.key() <= head.number) {
            let slot = *entry.key();
            let (header, signatures) = node.block_from(slot, slot <= finalized, true).await?;
            let mut transactions = entry.remove();
            let transfers: Vec<_> = signatures.iter().filter_map(|it| transactions.remove(it)).flatten().collect();
            if header.number != slot || !transactions.is_empty() || follower.contradicts(&header) {
                if follower.contradicts(&header) && Some(slot) > follower.cursor().finalized {
                    follower.roll_back(slot - 1, out);
                }
                self.start_over(follower);
                return Err(Fault::Retry(format!("the answers about slot {slot} do not fit together")));
            }
            follower.insert(header, transfers.into(), out);
        }
        if head.number >= follower.cursor().next {
            follower.insert(head.clone(), Default::default(), out);
        }
        Ok(())
    }
}

/// Asks about the newest block that we hold. Older ones are checked when they become final.
async fn replaced_block(
    follower: &Follower,
    head: &BlockHeader,
    mark: &BlockHeader,
    nodes: &Nodes,
) -> Result<Option<i64>, Fault> {
    let Some(newest) = follower.held(..=head.number).next_back().map(|block| &block.header) else { return Ok(None) };
    let is_there =
        [head, mark].iter().any(|known| known.hash == newest.hash) || agrees(nodes.current(), newest).await?;
    Ok((!is_there).then_some(newest.number))
}
