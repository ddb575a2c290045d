//! Finds where a node's chain parts from ours.

use stablepipe_schemas::BlockHeader;

use super::header;
use crate::{
    Batch, Fault,
    follower::Follower,
    ports::{BlockRef, Node},
};

/// Why a poll ended early.
pub enum Trouble {
    Fault(Fault),
    /// The node has another block in place of our final one.
    BelowFinal,
}

impl From<Fault> for Trouble {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

pub async fn agrees(node: &dyn Node, ours: &BlockHeader) -> Result<bool, Fault> {
    Ok(header(node, BlockRef::Number(ours.number)).await?.hash == ours.hash)
}

/// Takes back the blocks that the node has replaced, of which there is one at or below `suspect`.
pub async fn roll_back(follower: &mut Follower, suspect: i64, node: &dyn Node, out: &mut Batch) -> Result<(), Trouble> {
    // A URL can come to lead to another network with no call failing.
    node.check_network().await?;
    let floor = follower.cursor().finalized.unwrap_or(i64::MIN);
    let held: Vec<_> = follower.held(floor.min(suspect)..=suspect).map(|block| &block.header).collect();
    let kept = common_block(&held, node).await?;
    if held.last().is_none_or(|last| last.number == kept) {
        return Err(Fault::Retry(format!("{} gave two different answers about block {suspect}", node.label())).into());
    }
    if kept < floor {
        return Err(Trouble::BelowFinal);
    }
    follower.roll_back(kept, out);
    Ok(())
}

/// The highest of `held` that the node has too, or else the number below them all. Most reorgs are shallow, so it
/// steps down in growing strides before it bisects.
pub async fn common_block(held: &[&BlockHeader], node: &dyn Node) -> Result<i64, Fault> {
    let (mut agreed, mut replaced_from, mut stride) = (0, held.len(), 1);
    while agreed < replaced_from {
        let probe = replaced_from.saturating_sub(stride).max(agreed.midpoint(replaced_from));
        if agrees(node, held[probe]).await? {
            agreed = probe + 1;
        } else {
            (replaced_from, stride) = (probe, 2 * stride);
        }
    }
    Ok(match agreed.checked_sub(1) {
        Some(last) => held[last].number,
        None => held.first().map_or(i64::MIN, |first| first.number - 1),
    })
}
