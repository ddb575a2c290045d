//! Where a chain that was never read starts.

use stablepipe_schemas::BlockHeader;

use super::{Source, header};
use crate::{
    Fault,
    ports::{BlockRef, Node},
};

/// Early enough to cover every instruction that was given while the node was out of reach.
pub async fn first_block(source: &Source, node: &dyn Node, head: &BlockHeader) -> Result<i64, Fault> {
    if let Some(number) = source.start_block {
        return Ok(number);
    }
    let is_early = async |number| {
        let found = header(node, BlockRef::Number(number)).await;
        Ok::<_, Fault>(
            found.map_err(Fault::retry("finding the first block (start_block would name it)"))?.time
                < source.start_before,
        )
    };
    if head.time < source.start_before {
        return Ok(head.number);
    }
    // Steps back in growing strides, so that a pruned node is asked for no more history than is needed.
    let (mut late, mut early, mut stride) = (head.number, head.number, 1);
    while early > 0 {
        (late, early, stride) = (early, (early - stride).max(0), 2 * stride);
        if is_early(early).await? {
            break;
        }
    }
    while late - early > 1 {
        let middle = early.midpoint(late);
        *if is_early(middle).await? { &mut early } else { &mut late } = middle;
    }
    Ok(early)
}
