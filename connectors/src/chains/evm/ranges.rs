//! Catching up by ranges of blocks, which saves a call for each block that a range's answer can vouch for.

use std::{collections::BTreeMap, ops::Range};

use serde_json::json;
use stablepipe_pipeline::{
    Fault,
    decode::evm::{Block, Gathered, Log},
};
use stablepipe_schemas::EvmLog;

use super::{EvmNode, hex};
use crate::chains::transport::{CallError, Kind};

pub const WIDEST_RANGE: i64 = 128;
/// Nearer the head than this, blocks are read singly.
const SHORTEST_CATCH_UP: i64 = 16;
const NARROWEST_RANGE: i64 = 4;
const SUCCESSES_TO_WIDEN: usize = 8;

/// What a range's answer said of one block.
pub enum Hint {
    Unasked,
    /// At or past an end of the answer, where it may have been cut.
    Edge {
        has_logs: bool,
    },
    Within(Vec<Log>),
}

/// How many blocks the node takes in a range, as far as we know.
pub struct Width {
    blocks: i64,
    successes: usize,
}

impl Default for Width {
    fn default() -> Self {
        Self { blocks: WIDEST_RANGE, successes: 0 }
    }
}

impl Width {
    fn note_success(&mut self) {
        self.successes += 1;
        if self.successes >= SUCCESSES_TO_WIDEN {
            *self = Self { blocks: (2 * self.blocks).min(WIDEST_RANGE), successes: 0 };
        }
    }
}

impl EvmNode {
    pub(super) async fn range_logs(&self, numbers: Range<i64>) -> Result<Vec<Log>, CallError> {
        self.logs(json!({ "fromBlock": hex(numbers.start), "toBlock": hex(numbers.end - 1) })).await
    }

    pub(super) async fn hints(&self, mut numbers: Range<i64>) -> Result<Vec<(i64, Hint)>, Fault> {
        let (mut hints, is_catching_up) = (Vec::new(), numbers.end - numbers.start >= SHORTEST_CATCH_UP);
        let widest = || self.width.lock().blocks;
        while let width @ NARROWEST_RANGE.. = widest().min(numbers.end - numbers.start)
            && is_catching_up
        {
            let range = numbers.start..numbers.start + width;
            match self.range_logs(range.clone()).await {
                Ok(logs) => {
                    numbers.start = range.end;
                    hints.extend(hints_in(range, logs));
                    self.width.lock().note_success();
                }
                Err(error @ CallError { kind: Kind::Throttled, .. }) => return Err(error.into()),
                Err(CallError { kind: Kind::Lagging, .. }) => break,
                Err(CallError { kind, .. }) => {
                    *self.width.lock() = Width { blocks: width / 2, successes: 0 };
                    if kind == Kind::Silent {
                        break;
                    }
                }
            }
        }
        if is_catching_up && hints.is_empty() {
            // So that ranges are tried again some time.
            self.width.lock().note_success();
        }
        hints.extend(numbers.map(|number| (number, Hint::Unasked)));
        Ok(hints)
    }

    /// `None` if the block must be read by itself. That a block is absent from an answer counts only beside its header:
    /// the node may lag, or be on another fork.
    pub(super) fn vouched_logs(&self, block: &Block, hint: Hint) -> Option<Vec<EvmLog>> {
        let is_excluded = block.may_have_transfers(&self.contracts) == Some(false);
        let is_empty = match hint {
            Hint::Within(logs) if !logs.is_empty() => {
                let mut gathered = Gathered::new(block, &self.contracts);
                return gathered.add_logs(logs).then(|| gathered.finish());
            }
            Hint::Within(_) => is_excluded || (block.bloom().is_none() && block.transactions().len() == 0),
            Hint::Edge { has_logs } => is_excluded && !has_logs,
            Hint::Unasked => false,
        };
        (is_empty && !self.may_hide_logs(block)).then(Vec::new)
    }
}

fn hints_in(range: Range<i64>, logs: Vec<Log>) -> impl Iterator<Item = (i64, Hint)> {
    let (mut by_block, mut is_sound) = (BTreeMap::<i64, Vec<Log>>::new(), true);
    for log in logs {
        match log.block_number.map(|number| number.to()).filter(|number| range.contains(number)) {
            Some(number) => by_block.entry(number).or_default().push(log),
            None => is_sound = false,
        }
    }
    let ends = by_block.keys().next().copied().zip(by_block.keys().next_back().copied());
    range.map(move |number| {
        let logs = by_block.remove(&number).unwrap_or_default();
        let hint = match ends {
            _ if !is_sound => Hint::Unasked,
            Some((first, last)) if first < number && number < last => Hint::Within(logs),
            _ => Hint::Edge { has_logs: !logs.is_empty() },
        };
        (number, hint)
    })
}
