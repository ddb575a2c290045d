//! Holds transfers by block, and advances or reverts them. Work per block follows what changes, not what is held.

use std::{collections::BTreeMap, time::Duration};

use stablepipe_schemas::{
    BlockHeader, BlockPoint, ChainProgress, Family, Name, Timestamp, Transfer, TransferId, TransferStatus,
};

use crate::{
    Batch, Fault,
    chains::{Chain, Threshold},
    stage::Flush,
    table::{PREFETCHED_ROWS, Table},
};

/// A chain from which no block has come for this long is left out of new orders that have another.
const STALLED_AFTER: Duration = Duration::from_mins(10);

/// It takes every move for announced. The caller must `edit` a transfer that closes, or whose move gives no event.
pub struct Confirmation {
    pub transfers: Table<Transfer>,
    tracks: Vec<Track>,
}

type ByBlock = BTreeMap<i64, Vec<TransferId>>;

struct Track {
    chain: Chain,
    progress: ChainProgress,
    changed: bool,
    /// One map per tier.
    unconfirmed: Vec<ByBlock>,
    unfinalized: ByBlock,
}

impl Confirmation {
    pub fn new(chains: &[Chain]) -> Self {
        Self { transfers: Table::default(), tracks: chains.iter().map(Track::new).collect() }
    }

    pub fn restore(&mut self, progress: ChainProgress) {
        if let Some(track) = self.tracks.iter_mut().find(|track| track.chain.name == progress.chain) {
            track.progress = progress;
        }
    }

    /// Transfers on a chain that is no longer configured wait, untouched, for its return.
    pub fn resume(&mut self) {
        let mut held: Vec<_> = self.transfers.held_rows().collect();
        held.sort_by_key(|transfer| (transfer.log_index, transfer.number, transfer.id));
        for transfer in held {
            if let Some(track) = self.tracks.iter_mut().find(|track| track.chain.name == *transfer.chain) {
                track.index(transfer);
            }
        }
    }

    pub fn transfer(&self, id: &TransferId) -> &Transfer {
        self.transfers.held(id).expect("transfers stay in memory until the flush after their last move")
    }

    pub fn hold(&mut self, transfer: Transfer) {
        self.track(&transfer.chain).index(&transfer);
        self.transfers.put_announced(transfer);
    }

    /// Adds a block, which must follow the head.
    pub fn extend(&mut self, chain: &Name, block: &BlockHeader, now: Timestamp) -> Result<(), Fault> {
        let track = self.track(chain);
        let head = track.progress.head.unwrap_or(block.number - 1);
        let skipped = block.number - head - 1;
        if skipped < 0 || (skipped > 0 && track.chain.family != Family::Solana) {
            return Err(Fault::Halt(format!("chain.raw.{chain} goes from block {head} to block {}", block.number)));
        }
        // A slot with no block has the time of the one before it.
        let times = &mut track.progress.recent_times;
        let filler = times.last().copied().into_iter().cycle();
        times.extend(filler.take((skipped as usize).min(Threshold::MOST_BLOCKS)));
        track.progress.first.get_or_insert(block.number);
        track.progress.head = Some(block.number);
        track.progress.heard_at = now;
        track.progress.recent_times.push(block.time);
        track.forget_old_times();
        Ok(())
    }

    /// Reverts every transfer above block `kept` that is not final.
    pub fn roll_back(&mut self, chain: &Name, kept: i64, overrules_final: bool) -> Result<Vec<TransferId>, Fault> {
        let track = self.track(chain);
        let progress = &mut track.progress;
        if let Some(BlockPoint { number, .. }) = progress.finalized.filter(|finalized| finalized.number > kept) {
            if !overrules_final {
                return Err(Fault::Halt(format!("chain.raw.{chain} takes back block {number}, which is final")));
            }
            progress.finalized = Some(BlockPoint { number: kept, time: Timestamp::default() });
        }
        let lost_blocks = progress.head.map_or(0, |head| (head - kept).max(0) as usize);
        progress.recent_times.truncate(progress.recent_times.len().saturating_sub(lost_blocks));
        progress.head = progress.head.map(|head| head.min(kept));
        progress.safe = progress.safe.filter(|safe| safe.number <= kept);
        track.unconfirmed.iter_mut().for_each(|tier| drop(tier.split_off(&(kept + 1))));
        let lost = track.unfinalized.split_off(&(kept + 1));
        Ok(self.set_status(lost.into_values().flatten().collect(), TransferStatus::Reverted))
    }

    pub fn mark(
        &mut self,
        chain: &Name,
        safe: Option<&BlockHeader>,
        finalized: Option<&BlockHeader>,
    ) -> Result<(), Fault> {
        let progress = &mut self.track(chain).progress;
        for (mark, block) in [(&mut progress.safe, safe), (&mut progress.finalized, finalized)] {
            let Some(block) = block else { continue };
            if progress.head.is_some_and(|head| block.number > head) {
                return Err(Fault::Halt(format!("chain.raw.{chain} marks block {} before giving it", block.number)));
            }
            *mark = (*mark).max(Some(BlockPoint { number: block.number, time: block.time }));
        }
        Ok(())
    }

    /// Confirms the transfers that have passed their thresholds.
    pub fn confirm(&mut self, chain: &Name) -> Vec<TransferId> {
        let frontiers = self.frontiers(chain);
        let tiers = self.track(chain).unconfirmed.iter_mut().zip(frontiers);
        let passed = tiers.flat_map(|(tier, frontier)| take_through(tier, frontier)).collect();
        self.set_status(passed, TransferStatus::Confirmed)
    }

    /// Call after `confirm`: every frontier is at or above the final mark, so no status is skipped.
    pub fn finalize(&mut self, chain: &Name) -> Vec<TransferId> {
        let track = self.track(chain);
        let passed = take_through(&mut track.unfinalized, track.progress.finalized);
        self.set_status(passed, TransferStatus::Finalized)
    }

    /// Per tier, the highest block that counts as confirmed.
    pub fn frontiers(&self, chain: &Name) -> Vec<Option<BlockPoint>> {
        let Some(track) = self.find(chain) else { return Vec::new() };
        track.chain.tiers.iter().map(|tier| track.frontier(tier.threshold)).collect()
    }

    /// The depth of a transfer's block, which counts itself.
    pub fn depth(&self, transfer: &Transfer) -> i64 {
        let head = self.find(&transfer.chain).and_then(|track| track.progress.head);
        match transfer.status {
            TransferStatus::Reverted => 0,
            _ => head.map_or(1, |head| head - transfer.block_number + 1),
        }
    }

    pub fn progress(&self, chain: &str) -> Option<&ChainProgress> {
        self.find(chain).map(|track| &track.progress)
    }

    pub fn is_stalled(&self, chain: &str, now: Timestamp) -> bool {
        self.find(chain).is_some_and(|track| now.since(track.progress.heard_at) > STALLED_AFTER)
    }

    /// A chain that was never read counts as heard when the shard first runs with it.
    pub fn start_clocks(&mut self, now: Timestamp) {
        for track in self.tracks.iter_mut().filter(|track| track.progress.heard_at == Timestamp::default()) {
            (track.progress.heard_at, track.changed) = (now, true);
        }
    }

    pub fn flush(&mut self, out: &mut Batch, flush: Flush) {
        self.transfers.flush(out, flush);
        for track in &mut self.tracks {
            if std::mem::take(&mut track.changed) {
                out.put(&track.progress);
            }
        }
    }

    fn set_status(&mut self, ids: Vec<TransferId>, status: TransferStatus) -> Vec<TransferId> {
        for chunk in ids.chunks(PREFETCHED_ROWS) {
            self.transfers.prefetch(chunk);
            chunk.iter().for_each(|id| self.transfers.edit_announced(id).status = status);
        }
        ids
    }

    fn find(&self, chain: &str) -> Option<&Track> {
        self.tracks.iter().find(|track| track.chain.name == chain)
    }

    fn track(&mut self, chain: &Name) -> &mut Track {
        let track = self.tracks.iter_mut().find(|track| track.chain.name == chain).expect("the chain is configured");
        track.changed = true;
        track
    }
}

impl Track {
    fn new(chain: &Chain) -> Self {
        let progress = ChainProgress {
            chain: chain.name.clone(),
            head: None,
            safe: None,
            finalized: None,
            recent_times: Vec::new(),
            heard_at: Timestamp::default(),
            first: None,
        };
        let unconfirmed = vec![ByBlock::new(); chain.tiers.len()];
        Self { chain: chain.clone(), progress, changed: false, unconfirmed, unfinalized: ByBlock::new() }
    }

    fn index(&mut self, transfer: &Transfer) {
        if transfer.status == TransferStatus::Detected {
            let tier = &mut self.unconfirmed[self.chain.tier_of(transfer.amount)];
            tier.entry(transfer.block_number).or_default().push(transfer.id);
        }
        self.unfinalized.entry(transfer.block_number).or_default().push(transfer.id);
    }

    fn frontier(&self, threshold: Threshold) -> Option<BlockPoint> {
        let progress = &self.progress;
        let own = match threshold {
            Threshold::Safe => progress.safe,
            Threshold::Finalized => None,
            Threshold::Blocks(_) | Threshold::Age(_) => self.passed_recently(threshold).and_then(|index| {
                let number = progress.head? - (progress.recent_times.len() - 1 - index) as i64;
                Some(BlockPoint { number, time: progress.recent_times[index] })
            }),
        };
        own.max(progress.finalized)
    }

    /// The index in `recent_times` of the newest block that has passed `threshold`.
    fn passed_recently(&self, threshold: Threshold) -> Option<usize> {
        let times = &self.progress.recent_times;
        match threshold {
            Threshold::Blocks(depth) => times.len().checked_sub(depth),
            Threshold::Age(age) => times.iter().rposition(|time| times[times.len() - 1].since(*time) >= age),
            Threshold::Safe | Threshold::Finalized => times.len().checked_sub(1),
        }
    }

    fn forget_old_times(&mut self) {
        let needed_from = self.chain.tiers.iter().map(|tier| self.passed_recently(tier.threshold).unwrap_or(0)).min();
        self.progress.recent_times.drain(..needed_from.unwrap_or(0));
    }
}

fn take_through(held: &mut ByBlock, last: Option<BlockPoint>) -> Vec<TransferId> {
    let Some(last) = last else { return Vec::new() };
    held.extract_if(..=last.number, |_, _| true).flat_map(|(_, ids)| ids).collect()
}
