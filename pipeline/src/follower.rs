//! Turns what a node says into one ordered stream per chain: blocks that link up, marks, and rollbacks.

use std::{collections::BTreeMap, ops::RangeBounds};

use stablepipe_schemas::{BlockHeader, ChainCursor, ChainRecord, Contents, Name, PublishedBlock, Record, Topic};

use crate::{Batch, Fault};

/// Far below the broker's limit, which would refuse a record on every replay.
const CHUNK_BYTES: usize = 512 << 10;
const SPL_TRANSFER_BYTES: usize = 320;

/// After an outage, one mark for all the backlog could make a transaction that outlasts its timeout.
const FINAL_BLOCKS_PER_STEP: usize = 512;

/// Below the final mark, these blocks are kept to find how deep a reorg went: the last ones, then one in each stretch.
const RECENT_FINAL_BLOCKS: i64 = 256;
const STRETCH: i64 = 64;
const STRETCHES: i64 = 2048;

pub struct Follower {
    chain: Name,
    cursor: ChainCursor,
    blocks: BTreeMap<i64, PublishedBlock>,
    /// The last record, held back so that marks can ride with it.
    unsent: ChainRecord,
    /// A final mark that the node gave before we could publish it.
    awaited_final: Option<BlockHeader>,
    /// One that we have published, and that the final blocks have not come up to.
    reached_final: Option<BlockHeader>,
}

impl Follower {
    pub fn starting_at(chain: Name, next: i64) -> Self {
        let cursor = ChainCursor { next, safe: None, finalized: None, swept: None };
        Self {
            chain,
            cursor,
            blocks: BTreeMap::new(),
            unsent: ChainRecord::default(),
            awaited_final: None,
            reached_final: None,
        }
    }

    /// `None` if the chain was never read.
    pub fn restore(chain: Name, rows: &[Vec<u8>]) -> Result<Option<Self>, Fault> {
        let mut follower = Self::starting_at(chain, 0);
        for row in rows {
            if ChainCursor::is(row) {
                follower.cursor = ChainCursor::decode(row)?;
            } else {
                let block = PublishedBlock::decode(row)?;
                follower.blocks.insert(block.header.number, block);
            }
        }
        Ok((!rows.is_empty()).then_some(follower))
    }

    pub fn cursor(&self) -> ChainCursor {
        self.cursor
    }

    pub fn set_swept(&mut self, slot: Option<i64>) {
        self.cursor.swept = slot;
    }

    /// The published blocks that it remembers.
    pub fn held(&self, numbers: impl RangeBounds<i64>) -> impl DoubleEndedIterator<Item = &PublishedBlock> {
        self.blocks.range(numbers).map(|(_, block)| block)
    }

    pub fn unfinalized(&self) -> impl DoubleEndedIterator<Item = &PublishedBlock> {
        self.held(self.cursor.finalized.map_or(i64::MIN, |number| number + 1)..)
    }

    /// Only another hash at a known height shows a reorg. A lower head is lag.
    pub fn contradicts(&self, header: &BlockHeader) -> bool {
        self.hash_at(header.number).is_some_and(|ours| ours != header.hash)
    }

    /// Whether this is the child of the last block.
    pub fn links(&self, header: &BlockHeader) -> bool {
        // After a deep rollback, the last block may be one that was thinned out.
        header.number >= self.cursor.next
            && self
                .held(self.cursor.finalized.unwrap_or(i64::MIN)..)
                .next_back()
                .is_none_or(|last| last.header.hash == header.parent_hash)
    }

    pub fn hash_at(&self, number: i64) -> Option<&str> {
        self.blocks.get(&number).map(|block| block.header.hash.as_str())
    }

    /// Publishes the next block.
    pub fn extend(&mut self, header: BlockHeader, contents: Contents, out: &mut Batch) {
        assert!(self.links(&header), "blocks link up");
        self.remember(&header, &contents, out);
        self.publish(header, contents, out);
    }

    /// Publishes a block that need not follow the last, or even lie above it. One with no transfer only tells the time.
    pub fn insert(&mut self, header: BlockHeader, contents: Contents, out: &mut Batch) {
        assert!(!self.contradicts(&header), "a replaced block is rolled back first");
        if !contents.is_empty() && Some(header.number) > self.cursor.finalized {
            self.remember(&header, &contents, out);
        }
        self.publish(header, contents, out);
    }

    fn publish(&mut self, header: BlockHeader, contents: Contents, out: &mut Batch) {
        self.send(out);
        let mut chunk_bytes = 0;
        let mut make_room = |follower: &mut Self, bytes| {
            if chunk_bytes > CHUNK_BYTES {
                follower.send(out);
                chunk_bytes = 0;
            }
            chunk_bytes += bytes;
        };
        for log in contents.logs {
            make_room(self, 80 + 32 * log.topics.len() + log.data.len());
            self.unsent.logs.push(log);
        }
        for transfer in contents.spl_transfers {
            make_room(self, SPL_TRANSFER_BYTES);
            self.unsent.spl_transfers.push(transfer);
        }
        self.unsent.is_late_find = header.number < self.cursor.next;
        self.cursor.next = self.cursor.next.max(header.number + 1);
        self.unsent.block = Some(header);
    }

    /// Takes back the blocks above `kept`. Only an operator's decision may take back a final one.
    pub fn roll_back(&mut self, kept: i64, out: &mut Batch) {
        if kept + 1 < self.cursor.next {
            let overrules_final = self.cursor.finalized > Some(kept);
            self.rewind(kept, out);
            self.unsent.overrules_final = overrules_final;
        }
    }

    /// Publishes an operator's rollback, even if no block lies above `kept`. A shard may have a higher final mark than we do.
    pub fn rewind(&mut self, kept: i64, out: &mut Batch) {
        self.send(out);
        self.forget(self.blocks.range(kept + 1..).map(|(number, _)| *number).collect(), out);
        self.unsent.rollback_to = Some(kept);
        self.unsent.overrules_final = true;
        let ChainCursor { safe, finalized, swept, .. } = self.cursor;
        let lower = |number: Option<i64>| number.map(|number| number.min(kept));
        self.cursor = ChainCursor {
            next: kept + 1,
            safe: safe.filter(|safe| *safe <= kept),
            finalized: lower(finalized),
            swept: lower(swept),
        };
    }

    /// Publishes a safe mark that has moved up to a block that we published, by hash.
    pub fn mark_safe(&mut self, mark: Option<BlockHeader>) {
        if let Some(mark) = mark.filter(|mark| self.advances(self.cursor.safe, mark)) {
            self.cursor.safe = Some(mark.number);
            self.unsent.safe = Some(mark);
        }
    }

    /// The highest final mark given so far that we have published, by hash. Only such a mark vouches for the blocks that
    /// we hold below it: a mark on a slot that we skipped, or ahead of us, may lie on another branch.
    pub fn reached(&mut self, mark: Option<BlockHeader>) -> Option<BlockHeader> {
        for mark in [self.reached_final.take(), self.awaited_final.take(), mark].into_iter().flatten() {
            if mark.number >= self.cursor.next {
                // Keep the oldest. On a fast chain, the newest could stay ahead of us for ever.
                self.awaited_final.get_or_insert(mark);
            } else if self.advances(self.cursor.finalized, &mark) {
                self.reached_final = self.reached_final.take().into_iter().chain([mark]).max_by_key(|mark| mark.number);
            }
        }
        self.reached_final.clone()
    }

    pub fn mark_final(&mut self, mark: Option<BlockHeader>, out: &mut Batch) {
        let Some(mark) = self.reached(mark) else { return };
        let step = self.unfinalized().nth(FINAL_BLOCKS_PER_STEP - 1).map(|step| step.header.clone());
        self.finalize(step.filter(|step| step.number < mark.number).unwrap_or(mark), out);
    }

    /// The mark need not be among the held blocks. The caller has checked each of those below it.
    pub fn mark_checked(&mut self, mark: BlockHeader, out: &mut Batch) {
        if mark.number < self.cursor.next && Some(mark.number) > self.cursor.finalized && !self.contradicts(&mark) {
            if self.hash_at(mark.number).is_none() {
                self.remember(&mark, &Contents::default(), out);
            }
            self.finalize(mark, out);
        }
    }

    fn finalize(&mut self, mark: BlockHeader, out: &mut Batch) {
        let (old, new) = (self.cursor.finalized.replace(mark.number), mark.number - RECENT_FINAL_BLOCKS);
        let thinned_to = old.map_or(i64::MIN, |old| old - RECENT_FINAL_BLOCKS);
        let mut stretch = self.held(..thinned_to).next_back().map(|block| block.header.number / STRETCH);
        let numbers = |block: &PublishedBlock| block.header.number;
        let surplus =
            self.held(thinned_to..new).map(numbers).filter(|it| stretch.replace(it / STRETCH) == Some(it / STRETCH));
        self.forget(self.held(..new - STRETCH * STRETCHES).map(numbers).chain(surplus).collect(), out);
        self.unsent.finalized = Some(mark);
    }

    /// Whether another call to `mark_final` would finalize more.
    pub fn has_final_blocks_left(&self) -> bool {
        self.reached_final.as_ref().is_some_and(|mark| Some(mark.number) > self.cursor.finalized)
    }

    fn advances(&self, current: Option<i64>, mark: &BlockHeader) -> bool {
        current < Some(mark.number) && self.hash_at(mark.number) == Some(&mark.hash)
    }

    pub fn flush(&mut self, out: &mut Batch) {
        self.send(out);
        if !out.is_empty() {
            out.set(Topic::ChainState(self.chain.clone()), "cursor", Some(&self.cursor));
        }
    }

    fn send(&mut self, out: &mut Batch) {
        let record = std::mem::take(&mut self.unsent);
        if record != ChainRecord::default() {
            out.send(Topic::ChainRaw(self.chain.clone()), &self.chain, &record);
        }
    }

    fn remember(&mut self, header: &BlockHeader, contents: &Contents, out: &mut Batch) {
        let block = PublishedBlock { header: header.clone(), digest: contents.digest() };
        out.set(Topic::ChainState(self.chain.clone()), &format!("block/{}", header.number), Some(&block));
        self.blocks.insert(header.number, block);
    }

    fn forget(&mut self, numbers: Vec<i64>, out: &mut Batch) {
        for number in numbers.into_iter().filter(|number| self.blocks.remove(number).is_some()) {
            out.set(Topic::ChainState(self.chain.clone()), &format!("block/{number}"), None::<&PublishedBlock>);
        }
    }
}
