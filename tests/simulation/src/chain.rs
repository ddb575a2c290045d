//! The truth about one network: every block that it ever had, and which of them count.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use stablepipe_pipeline::{chains::Chain, ports::wall_clock};
use stablepipe_schemas::{Address, Amount, BlockHeader, Family, Timestamp};

use crate::fate::Fate;

/// In seconds, and within what the engine allows for.
const MOST_CLOCK_SKEW: i64 = 25;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Sent {
    /// Several may share one.
    pub transaction: u64,
    pub contract: Address,
    pub from: Address,
    pub to: Address,
    pub amount: Amount,
}

pub struct Block {
    pub header: BlockHeader,
    parent: Option<usize>,
    pub transfers: Vec<Sent>,
    /// By our clock.
    pub mined_at: Timestamp,
    pub final_at: Option<Timestamp>,
}

/// Places in `blocks`.
#[derive(Clone, Copy, Default)]
pub struct View {
    pub head: usize,
    pub safe: usize,
    pub finalized: usize,
}

pub struct Network {
    pub chain: Chain,
    pub history: Mutex<History>,
}

#[derive(Default)]
pub struct History {
    pub blocks: Vec<Block>,
    /// The last is the present.
    pub views: Vec<View>,
    /// Whole transactions.
    pub waiting: Vec<Vec<Sent>>,
}

impl History {
    pub fn view(&self) -> View {
        self.views.last().copied().unwrap_or_default()
    }

    /// Starting with the block itself.
    pub fn ancestors(&self, block: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(block), |block| self.blocks[*block].parent)
    }

    /// The blocks from `head` down to the final one, which is left out. `None` if they do not lead there.
    fn branch(&self, head: usize) -> Option<Vec<usize>> {
        let finalized = self.view().finalized;
        let branch: Vec<_> = self.ancestors(head).take_while(|block| *block > finalized).collect();
        (branch.last().map_or(Some(head), |last| self.blocks[*last].parent) == Some(finalized)).then_some(branch)
    }

    fn transactions(&self, branch: &[usize]) -> Vec<Vec<Sent>> {
        let transfers = branch.iter().map(|block| &self.blocks[*block].transfers);
        transfers
            .flat_map(|it| it.chunk_by(|left, right| left.transaction == right.transaction))
            .map(Vec::from)
            .collect()
    }

    /// Some of what the old branch held will be mined again.
    fn switch_to(&mut self, head: usize, fate: &Fate) {
        let view = self.view();
        let Some((old, new)) = self.branch(view.head).zip(self.branch(head)) else { return };
        let (lost, kept) = (self.transactions(&old), self.transactions(&new));
        self.waiting.extend(lost.into_iter().filter(|_| fate.chance(0.7)));
        self.waiting.retain(|transaction| !kept.contains(transaction));
        self.views.push(View { head, safe: if new.contains(&view.safe) { view.safe } else { view.finalized }, ..view });
    }

    fn mine(&mut self, family: Family, time: Timestamp, finality: usize, fate: &Fate) {
        let (mut view, place) = (self.view(), self.blocks.len());
        let parent = self.blocks.get(view.head).map(|block| &block.header);
        let step = if family == Family::Solana { *fate.pick(&[1, 1, 1, 2, 4]) } else { 1 };
        let header = BlockHeader {
            number: parent.map_or(0, |parent| parent.number + step),
            hash: format!("0x{:064x}", place + 1),
            parent_hash: parent.map_or_else(|| format!("0x{:064x}", 0), |parent| parent.hash.clone()),
            time: parent.map_or(time, |parent| time.max(parent.time)),
        };
        let transfers = self.waiting.extract_if(.., |_| fate.chance(0.8)).flatten().collect();
        self.blocks.push(Block {
            header,
            parent: parent.map(|_| view.head),
            transfers,
            mined_at: wall_clock(),
            final_at: None,
        });
        let branch = self.branch(place).expect("it is built on the head");
        view.head = place;
        view.safe = branch.get(finality / 2).map_or(view.safe, |block| view.safe.max(*block));
        if branch.len() > finality && !fate.strikes("late final marks", 0.2) {
            view.finalized = branch[finality];
        }
        for block in
            self.ancestors(view.finalized).take_while(|it| self.blocks[*it].final_at.is_none()).collect::<Vec<_>>()
        {
            self.blocks[block].final_at = Some(wall_clock());
        }
        self.views.push(view);
    }
}

impl Network {
    pub async fn run(self: Arc<Self>, fate: Arc<Fate>) -> anyhow::Error {
        let (skew, finality) = (fate.roll(-MOST_CLOCK_SKEW..=MOST_CLOCK_SKEW), fate.roll(2..10));
        loop {
            {
                let mut history = self.history.lock();
                let (view, count) = (history.view(), history.blocks.len());
                if count > 0 && fate.strikes("reorgs", 0.06) {
                    // Also to a branch that was given up before.
                    history.switch_to(fate.roll(view.finalized..count), &fate);
                }
                history.mine(
                    self.chain.family,
                    Timestamp::from_seconds(wall_clock().seconds() + skew),
                    finality,
                    &fate,
                );
            }
            let stall = if fate.strikes("chain stalls", 0.005) { 90 } else { 5 };
            fate.sleep(&self.chain.name, Duration::from_secs(1) + fate.span(stall)).await;
        }
    }
}
