use futures_util::TryStreamExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stablepipe_pipeline::{
    Fault,
    chains::Chain,
    normalizer::movements,
    ports::{Block, BlockRef, Node, Span},
};
use stablepipe_schemas::{Action, BlockHeader, Movement, Refusal, Tenant};

use super::{
    Api, ApiError, Body, State,
    auth::Merchant,
    reply::{Found, reply},
};

const MOST_BLOCKS: u32 = 1000;
const MOVEMENTS_PER_REQUEST: usize = 5000;

#[derive(Deserialize, JsonSchema)]
pub struct Rescan {
    chain: String,
    from_block: u32,
    to_block: u32,
}

#[derive(JsonSchema, Serialize)]
pub struct Rescanned {
    from_block: i64,
    /// Lower than was asked if the later blocks are not final.
    to_block: i64,
    /// Transfers that were not on record.
    found: usize,
}

/// Only final blocks, so that it cannot disagree with the stream. What is on record stays as it is.
pub async fn rescan(api: State, Merchant(tenant): Merchant, Body(request): Body<Rescan>) -> Found<Rescanned> {
    let chain = api.chain(&tenant, &request.chain).map_err(|problem| ApiError::invalid("chain", problem))?;
    if request.to_block.checked_sub(request.from_block).is_none_or(|span| span >= MOST_BLOCKS) {
        return Err(ApiError::invalid("to_block", format_args!("the range must have 1 to {MOST_BLOCKS} blocks")));
    }
    let from_block = i64::from(request.from_block);
    let finalized = api
        .progress(&tenant, chain)
        .await?
        .and_then(|progress| progress.finalized)
        .filter(|mark| mark.number >= from_block);
    let finalized =
        finalized.ok_or_else(|| Refusal::wrong_status(format!("from_block: block {from_block} is not final yet")))?;
    let (to_block, node) = (finalized.number.min(request.to_block.into()), api.node(chain).await?);

    let found = read_again(&api, &tenant, chain, node, Span::of(from_block, to_block)).await?;
    reply(Rescanned { from_block, to_block, found })
}

async fn read_again(api: &Api, tenant: &Tenant, chain: &Chain, node: &dyn Node, span: Span) -> Result<usize, ApiError> {
    let blame = api.blame(chain);
    let unsure = |problem| blame(Fault::Retry(format!("{} {problem}; try again", node.label())));
    // A node that has not finalized these blocks itself could still serve ones that were replaced.
    if node.header(BlockRef::Finalized).await.map_err(&blame)?.is_none_or(|own| own.number < span.last) {
        return Err(unsure("lags behind the final block"));
    }
    // Behind one URL there can be many nodes. So a block counts only once the next is seen to be its child.
    let after = node
        .header(BlockRef::Number(span.last))
        .await
        .map_err(&blame)?
        .ok_or_else(|| unsure("lacks the last block"))?;
    let witness = api.nodes[&chain.name].witness(node, span.last).await.map_err(&blame)?;
    let (mut blocks, mut held, mut found) = (node.blocks(span), None::<Block>, 0);
    loop {
        let next = blocks.try_next().await.map_err(&blame)?;
        let voucher = match &next {
            Some(next) => &next.header.parent_hash,
            None if after.number == span.last => &after.hash,
            None => &after.parent_hash,
        };
        if held.is_none() && next.is_none() && after.number == span.last {
            return Err(unsure("lists none of these blocks"));
        }
        if let Some(block) = held {
            if block.header.hash != *voucher {
                return Err(unsure("gave blocks that do not link up"));
            }
            if let Some(witness) = witness.filter(|_| !block.contents.is_empty()) {
                let theirs = witness.blocks(Span::of(block.header.number, block.header.number)).try_next().await;
                if theirs.map_err(&blame)?.is_none_or(|theirs| theirs.gist() != block.gist()) {
                    return Err(unsure("and the second opinion disagree"));
                }
            }
            let Block { header, contents } = block;
            // In order, as of two transfers that fit one order the earlier pays.
            found += submit(api, tenant, chain, &header, movements(chain, &header, &contents, |_| true)).await?;
        }
        held = next;
        if held.is_none() {
            return Ok(found);
        }
    }
}

async fn submit(
    api: &Api,
    tenant: &Tenant,
    chain: &Chain,
    block: &BlockHeader,
    movements: Vec<Movement>,
) -> Result<usize, ApiError> {
    let mut found = 0;
    for movements in movements.chunks(MOVEMENTS_PER_REQUEST) {
        let action = Action::Rescan { chain: chain.name.clone(), block: block.clone(), movements: movements.to_vec() };
        found += api.ask::<usize>(tenant, action).await?;
    }
    Ok(found)
}
