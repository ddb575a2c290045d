use futures_util::{StreamExt, TryStreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stablepipe_pipeline::{
    Fault,
    chains::Chain,
    normalizer::evm_movements,
    ports::{BlockRef, Node},
};
use stablepipe_schemas::{Action, BlockHeader, Movement, Refusal, Tenant};

use super::{
    Api, ApiError, Body, State,
    auth::Merchant,
    reply::{Found, reply},
};

const MOST_BLOCKS: u32 = 1000;
const BLOCKS_IN_FLIGHT: usize = 8;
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

    let reads: Vec<_> = (from_block..=to_block).map(|number| node.block(number)).collect();
    let (mut blocks, mut found) = (stream::iter(reads).buffered(BLOCKS_IN_FLIGHT), 0);
    check_agreement(node, finalized.number).await?;
    // In order, as of two transfers that fit one order the earlier pays.
    while let Some((block, logs)) = blocks.try_next().await.map_err(ApiError::node)? {
        found += submit(&api, &tenant, chain, &block, evm_movements(chain, &block, &logs, |_| true)).await?;
    }
    reply(Rescanned { from_block, to_block, found })
}

/// A node that has not finalized these blocks itself could still serve ones that were replaced.
async fn check_agreement(node: &dyn Node, finalized: i64) -> Result<(), ApiError> {
    let own = node.header(BlockRef::Finalized).await.map_err(ApiError::node)?;
    if own.is_none_or(|own| own.number < finalized) {
        return Err(ApiError::node(Fault::Retry("the node lags behind the final block; try again".into())));
    }
    Ok(())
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
