//! Follows Solana by asking about the managed addresses. It publishes the blocks that hold their transactions, and the
//! head, whose time lets orders expire: so no head is published before every address is known through it.

use std::{collections::BTreeMap, time::Duration};

use foldhash::HashMap;
use futures_util::{StreamExt, stream};
use stablepipe_schemas::{Address, BlockHeader, Contents, ManagedAddress, SplTransfer, Timestamp};
use tokio::time::Instant;

use super::{
    Source,
    fork::{Trouble, agrees, roll_back},
    header,
    owners::Owner,
    roster::Roster,
    witness,
};
use crate::{
    Batch, Fault,
    follower::Follower,
    ports::{Accounts, BlockRef, Log, Node},
    runtime::{Job, Nodes},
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
    roster: Roster<'a>,
    /// Each address's place in `owners`.
    places: HashMap<Address, usize>,
    owners: Vec<Owner>,
    has_loaded: bool,
    turn: usize,
    /// How many have succeeded.
    pub listings: usize,
    /// When the last poll ended, and the time of its head.
    last_poll: Option<(Instant, Timestamp)>,
    unpublished: BTreeMap<i64, Transactions>,
    /// Published and not final, for a second node to vouch for.
    unwitnessed: BTreeMap<i64, Transactions>,
    /// A slot that was taken back for want of that. It is not published again without it.
    disputed: Option<i64>,
}

/// By signature.
type Transactions = BTreeMap<String, Vec<SplTransfer>>;

impl<'a> Watcher<'a> {
    pub fn new(source: &'a Source, log: &'a dyn Log, job: &'a Job) -> Result<Self, Fault> {
        Ok(Self {
            source,
            roster: Roster::new(&source.chain.name, log, job)?,
            places: HashMap::default(),
            listings: 0,
            owners: Vec::new(),
            has_loaded: false,
            turn: 0,
            last_poll: None,
            unpublished: BTreeMap::new(),
            unwitnessed: BTreeMap::new(),
            disputed: None,
        })
    }

    /// Forgets what was seen. The engine passes over the transfers that it has.
    pub fn start_over(&mut self, follower: &Follower) {
        for owner in &mut self.owners {
            let accounts = owner.accounts.iter().map(|account| account.address).collect();
            *owner = Owner::new(owner.address, accounts, owner.floor.min(follower.cursor().swept.unwrap_or(i64::MAX)));
        }
        self.unpublished.clear();
        self.unwitnessed.retain(|slot, _| follower.hash_at(*slot).is_some());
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
        let accounts = accounts_of(node);
        let swept = follower.cursor().swept.unwrap_or(follower.cursor().next - 1);
        follower.set_swept(Some(swept));
        // After the head was read, so that every address that a payer could know by then is here.
        self.read_addresses(accounts, swept)?;

        let mut mark = header(node, BlockRef::Finalized).await?;
        if mark.number > head.number {
            (mark, _) = accounts.block_from(head.number, true, false).await?;
        }
        if let Some(number) = replaced_block(follower, head, &mark, nodes).await? {
            let rolled_back = roll_back(follower, number, node, out).await;
            self.start_over(follower);
            return rolled_back;
        }
        let listed = self.list(accounts, head, mark.number).await;
        self.last_poll.iter_mut().for_each(|(at, _)| *at = Instant::now());
        listed?;
        self.publish(follower, head, mark.number, nodes, out).await?;

        let mut judges = vec![node];
        if nodes.wants_second_opinion {
            let witness;
            (witness, mark) = witness::summon(nodes, &mark).await?;
            judges.push(witness);
        }
        let ripe: Vec<_> =
            follower.unfinalized().map(|it| it.header.clone()).filter(|it| it.number <= mark.number).collect();
        for (ours, judge) in ripe.iter().flat_map(|ours| judges.iter().map(move |judge| (ours, *judge))) {
            let (theirs, _) = accounts_of(judge).block_from(ours.number, true, false).await?;
            if theirs.hash != ours.hash && judge.label() != node.label() {
                return Err(witness::disagreement(nodes, judge, ours.number).into());
            } else if theirs.hash != ours.hash {
                follower.roll_back((ours.number - 1).max(follower.cursor().finalized.unwrap_or(0)), out);
                self.start_over(follower);
                return Ok(());
            }
        }
        if let [_, witness] = judges[..]
            && let Some(slot) = self.first_unvouched(follower, [node, witness], mark.number).await?
        {
            follower.roll_back(slot - 1, out);
            self.start_over(follower);
            self.disputed = Some(slot);
            return Err(witness::disagreement(nodes, witness, slot).into());
        }
        let floors = self.owners.iter().map(|owner| owner.floor);
        follower.set_swept(Some(floors.fold(mark.number - SLOTS_LISTED_AGAIN, i64::min).max(swept)));
        follower.mark_checked(mark, out);
        self.unwitnessed
            .retain(|slot, _| follower.hash_at(*slot).is_some() && Some(*slot) > follower.cursor().finalized);
        Ok(())
    }

    async fn first_unvouched(
        &self,
        follower: &Follower,
        judges: [&dyn Node; 2],
        last: i64,
    ) -> Result<Option<i64>, Fault> {
        let with_transfers = follower.unfinalized().filter(|block| block.digest != Contents::default().digest());
        for slot in with_transfers.map(|block| block.header.number).take_while(|slot| *slot <= last) {
            match self.unwitnessed.get(&slot) {
                Some(ours) if both_vouch(judges, slot, ours).await? => {}
                _ => return Ok(Some(slot)),
            }
        }
        Ok(None)
    }

    fn read_addresses(&mut self, node: &dyn Accounts, swept: i64) -> Result<(), Fault> {
        for ManagedAddress { address, watched_after, .. } in self.roster.catch_up()? {
            self.places.entry(address).or_insert_with(|| {
                let floor = watched_after.filter(|slot| self.has_loaded || *slot > swept).unwrap_or(swept);
                self.owners.push(Owner::new(address, node.usual_accounts(address), floor));
                self.owners.len() - 1
            });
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

        // This head may expire their orders, so no balance is trusted to tell all.
        for place in self.roster.take_ending(head.time).filter_map(|address| self.places.get(&address)) {
            self.owners[*place].is_due = true;
        }

        let started = Instant::now();
        let due = self.owners.iter_mut().filter(|owner| owner.needs_listing());
        let mut listings =
            stream::iter(due).map(|owner| owner.list(node, head.number, finalized)).buffer_unordered(OWNERS_IN_FLIGHT);
        let mut result = Ok(());
        while let Some(listed) = listings.next().await {
            let Ok(found) = listed.map_err(|fault| result = Err(fault)) else { continue };
            self.listings += 1;
            for (signature, effects) in found.into_iter().filter(|(_, effects)| !effects.transfers.is_empty()) {
                self.unpublished.entry(effects.slot).or_default().insert(signature, effects.transfers);
            }
        }
        // The time that a long listing takes is no gap, or it would cause the next.
        self.last_poll.iter_mut().for_each(|(_, time)| *time = *time + started.elapsed());
        result
    }

    async fn publish(
        &mut self,
        follower: &mut Follower,
        head: &BlockHeader,
        finalized: i64,
        nodes: &Nodes,
        out: &mut Batch,
    ) -> Result<(), Fault> {
        let node = accounts_of(nodes.current());
        let finalized = finalized.max(follower.cursor().finalized.unwrap_or(0));
        while let Some(entry) = self.unpublished.first_entry().filter(|entry| *entry.key() <= head.number) {
            let slot = *entry.key();
            let (header, signatures) = node.block_from(slot, slot <= finalized, true).await?;
            // What lies below the final mark is final as soon as it is published.
            if (Some(slot) <= follower.cursor().finalized || self.disputed == Some(slot))
                && let Some(witness) = nodes.witness(nodes.current(), slot).await?
                && !both_vouch([nodes.current(), witness], slot, entry.get()).await?
            {
                self.start_over(follower);
                return Err(witness::disagreement(nodes, witness, slot));
            }
            let found = entry.remove();
            let mut transactions = found.clone();
            let transfers: Vec<_> = signatures.iter().filter_map(|it| transactions.remove(it)).flatten().collect();
            if header.number != slot || !transactions.is_empty() || follower.contradicts(&header) {
                if follower.contradicts(&header) && Some(slot) > follower.cursor().finalized {
                    follower.roll_back(slot - 1, out);
                }
                self.start_over(follower);
                return Err(Fault::Retry(format!("the answers about slot {slot} do not fit together")));
            }
            let contents = Contents::from(transfers);
            if nodes.wants_second_opinion {
                let held = follower.unfinalized().find(|block| block.header.number == slot);
                // An earlier run published something else here, and nobody could vouch for that.
                if held.is_some_and(|held| held.digest != contents.digest()) && !self.unwitnessed.contains_key(&slot) {
                    follower.roll_back(slot - 1, out);
                }
                self.unwitnessed.entry(slot).or_default().extend(found);
            }
            follower.insert(header, contents, out);
        }
        if head.number >= follower.cursor().next {
            follower.insert(head.clone(), Default::default(), out);
        }
        Ok(())
    }
}

/// The node in use is asked too: before a failover, the transactions may have come from the witness.
async fn both_vouch([node, witness]: [&dyn Node; 2], slot: i64, transactions: &Transactions) -> Result<bool, Fault> {
    Ok(vouches(witness, slot, transactions).await? && vouches(node, slot, transactions).await?)
}

async fn vouches(witness: &dyn Node, slot: i64, transactions: &Transactions) -> Result<bool, Fault> {
    let (_, signatures) = accounts_of(witness).block_from(slot, true, true).await?;
    if !transactions.keys().all(|signature| signatures.contains(signature)) {
        return Ok(false);
    }
    for (signature, ours) in transactions {
        let theirs = accounts_of(witness).effects(signature).await?;
        if (theirs.slot, &theirs.transfers) != (slot, ours) {
            return Ok(false);
        }
    }
    Ok(true)
}

fn accounts_of(node: &dyn Node) -> &dyn Accounts {
    node.accounts().expect("only Solana is watched")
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
