use std::collections::BTreeMap;

use parking_lot::Mutex;

const REMEMBERED_BLOCKS: usize = 1024;

/// Counts the reads of each block that looked wrong. What a node says every time must not stall the chain for good.
#[derive(Default)]
pub struct Doubts(Mutex<BTreeMap<i64, usize>>);

impl Doubts {
    /// Whether to fail this read too.
    pub fn insist(&self, block: i64, times: usize) -> bool {
        let mut counts = self.0.lock();
        if counts.len() > REMEMBERED_BLOCKS {
            counts.pop_first();
        }
        let count = counts.entry(block).or_default();
        *count += 1;
        *count <= times
    }
}
