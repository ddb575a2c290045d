//! Turns what a node says into one ordered stream per chain: blocks that link up, marks, and rollbacks.

use std::collections::BTreeMap;

use stablepipe_schemas::{BlockHeader, ChainCursor, ChainRecord, EvmLog, Name, Record, Topic};

use crate::{Batch, Fault};

/// Far below the broker's limit, which would refuse a record on every replay.
const CHUNK_BYTES: usize = 512 << 10;

/// After an outage, one mark for all the backlog could make a transaction that outlasts its timeout.
const FINAL_BLOCKS_PER_STEP: usize = 512;

pub struct Follower {
    chain: Name,
    cursor: ChainCursor,
    /// The published blocks from the final mark up.
    blocks: BTreeMap<i64, BlockHeader>,
    /// The last record, held back so that marks can ride with it.
    unsent: ChainRecord,
    /// A final mark that the node gave before we could publish it.
    awaited_final: Option<BlockHeader>,
}

impl Follower {
    pub fn starting_at(chain: Name, next: i64) -> Self {
        let cursor = ChainCursor { next, safe: None, finalized: None };
        Self { chain, cursor, blocks: BTreeMap::new(), unsent: ChainRecord::default(), awaited_final: None }
    }

    /// `None` if the chain was never read.
    pub fn restore(chain: Name, rows: &[Vec<u8>]) -> Result<Option<Self>, Fault> {
        let mut follower = Self::starting_at(chain, 0);
        for row in rows {
            if ChainCursor::is(row) {
                follower.cursor = ChainCursor::decode(row)?;
            } else {
                let header = BlockHeader::decode(row)?;
                follower.blocks.insert(header.number, header);
            }
        }
        Ok((!rows.is_empty()).then_some(follower))
    }

    pub fn cursor(&self) -> ChainCursor {
        self.cursor
    }

    /// Only another hash at a known height shows a reorg. A lower head is lag.
    pub fn contradicts(&self, header: &BlockHeader) -> bool {
        let differs = |number, hash: &str| self.blocks.get(&number).is_some_and(|ours| ours.hash != hash);
        differs(header.number, &header.hash) || differs(header.number - 1, &header.parent_hash)
    }

    pub fn hash_at(&self, number: i64) -> Option<&str> {
        self.blocks.get(&number).map(|header| header.hash.as_str())
    }

    /// Publishes the next block.
    pub fn extend(&mut self, header: BlockHeader, logs: Vec<EvmLog>, out: &mut Batch) {
        assert!(header.number == self.cursor.next && !self.contradicts(&header), "blocks link up");
        self.send(out);
        let mut chunk_bytes = 0;
        for log in logs {
            if chunk_bytes > CHUNK_BYTES {
                self.send(out);
                chunk_bytes = 0;
            }
            chunk_bytes += 80 + 32 * log.topics.len() + log.data.len();
            self.unsent.logs.push(log);
        }
        self.remember(header.number, Some(&header), out);
        self.unsent.block = Some(header.clone());
        self.blocks.insert(header.number, header);
        self.cursor.next += 1;
    }

    /// Takes back the blocks above `kept`, unless one of them is final.
    pub fn roll_back(&mut self, kept: i64, out: &mut Batch) -> Result<(), Fault> {
        if let Some(finalized) = self.cursor.finalized.filter(|finalized| *finalized > kept) {
            return Err(Fault::Retry(format!(
                "the node has replaced block {finalized}, which was final. Nothing more is read from this chain until \
                 a node agrees with that block again"
            )));
        }
        if kept + 1 < self.cursor.next {
            self.send(out);
            self.blocks.split_off(&(kept + 1)).into_keys().for_each(|number| self.remember(number, None, out));
            self.unsent.rollback_to = Some(kept);
            self.cursor.next = kept + 1;
            self.cursor.safe = self.cursor.safe.filter(|safe| *safe <= kept);
        }
        Ok(())
    }

    /// Publishes the marks that have moved up to a block that we published, by hash.
    pub fn mark(&mut self, safe: Option<BlockHeader>, finalized: Option<BlockHeader>, out: &mut Batch) {
        if let Some(safe) = safe.filter(|safe| self.advances(self.cursor.safe, safe)) {
            self.cursor.safe = Some(safe.number);
            self.unsent.safe = Some(safe);
        }
        for mark in [self.awaited_final.take(), finalized].into_iter().flatten() {
            if mark.number >= self.cursor.next {
                // Keep the oldest. On a fast chain, the newest could stay ahead of us for ever.
                self.awaited_final.get_or_insert(mark);
            } else if self.advances(self.cursor.finalized, &mark) {
                // The mark vouches for its ancestors, whose hashes link up to it.
                let step =
                    self.blocks.values().nth(FINAL_BLOCKS_PER_STEP).filter(|step| step.number < mark.number).cloned();
                let is_partial = step.is_some();
                let mark = step.map_or(mark.clone(), |step| {
                    self.awaited_final = Some(mark);
                    step
                });
                let kept = self.blocks.split_off(&mark.number);
                let settled = std::mem::replace(&mut self.blocks, kept);
                settled.into_keys().for_each(|number| self.remember(number, None, out));
                self.cursor.finalized = Some(mark.number);
                self.unsent.finalized = Some(mark);
                if is_partial {
                    return;
                }
            }
        }
    }

    /// Whether another call to `mark` would finalize more.
    pub fn has_final_blocks_left(&self) -> bool {
        self.awaited_final.as_ref().is_some_and(|mark| mark.number < self.cursor.next)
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

    fn remember(&self, number: i64, header: Option<&BlockHeader>, out: &mut Batch) {
        out.set(Topic::ChainState(self.chain.clone()), &format!("block/{number}"), header);
    }
}
