//! The second opinion: a block is final only when another node has it too, with the same transfers.

use futures_util::TryStreamExt;
use stablepipe_schemas::BlockHeader;

use super::header;
use crate::{
    Batch, Fault,
    follower::Follower,
    ports::{BlockRef, Node, Span},
    runtime::Nodes,
};

const BLOCKS_PER_STEP: usize = 256;

/// Another node that serves the chain, and the lower of the two final marks.
pub async fn summon<'a>(nodes: &'a Nodes, mark: &BlockHeader) -> Result<(&'a dyn Node, BlockHeader), Fault> {
    let (mut problems, mut best) = (Vec::new(), None::<(&dyn Node, BlockHeader)>);
    for node in nodes.others() {
        let asked = async { node.check_network().await.and(header(node, BlockRef::Finalized).await) };
        match asked.await {
            Ok(theirs) if theirs.number >= mark.number => return Ok((node, mark.clone())),
            Ok(theirs) if best.as_ref().is_none_or(|(_, best)| best.number < theirs.number) => {
                best = Some((node, theirs))
            }
            Ok(_) => {}
            Err(fault) => problems.push(fault.to_string()),
        }
    }
    best.ok_or_else(|| Fault::Retry(format!("no second opinion, so nothing becomes final: {}", problems.join("; "))))
}

pub fn disagreement(nodes: &Nodes, witness: &dyn Node, number: i64) -> Fault {
    Fault::Retry(format!(
        "{} and {} disagree on block {number}, so it is not final",
        nodes.current().label(),
        witness.label()
    ))
}

/// Marks as final what both nodes agree on, up to `mark`. True if there may be more.
/// Our blocks from `own_from` on came from the node in use. Any before may have come from the witness itself.
pub async fn finalize(
    follower: &mut Follower,
    nodes: &Nodes,
    mark: Option<BlockHeader>,
    own_from: i64,
    out: &mut Batch,
) -> Result<bool, Fault> {
    let Some(mark) = follower.reached(mark) else { return Ok(false) };
    let first = follower.unfinalized().next().expect("the mark is among them").header.number;
    let (witness, mark) = summon(nodes, &mark).await?;
    if mark.number < first {
        return Ok(false);
    }
    if follower.hash_at(mark.number) != Some(&mark.hash) {
        return Err(disagreement(nodes, witness, mark.number));
    }
    let span = Span { most_blocks: BLOCKS_PER_STEP, ..Span::of(first, mark.number) };
    let (mut blocks, mut count) = (witness.blocks(span), 0);
    while let Some(theirs) = blocks.try_next().await? {
        let ours = follower.unfinalized().next().expect("the span ends at a published block");
        let number = ours.header.number;
        if ours.header.hash != theirs.header.hash {
            return Err(disagreement(nodes, witness, number));
        }
        let differs = ours.digest != theirs.contents.digest();
        // Our copy gives way only when two nodes agree on another. Until then the chain holds here.
        if differs || number < own_from {
            let again = nodes.current().blocks(Span::of(number, number)).try_next().await?;
            if again.is_none_or(|again| again.gist() != theirs.gist()) {
                return Err(disagreement(nodes, witness, number));
            }
        }
        if differs {
            let kept = follower.held(..number).next_back().map_or(number - 1, |it| it.header.number);
            follower.roll_back(kept, out);
            return Ok(true);
        }
        follower.mark_checked(ours.header.clone(), out);
        count += 1;
    }
    Ok(count == BLOCKS_PER_STEP)
}
