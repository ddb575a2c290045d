//! Checks the books against the chain: opening balance + inflows - outflows must equal `balanceOf` at a final block.

use alloy::primitives::U256;
use futures_util::{StreamExt, TryStreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stablepipe_pipeline::{chains::Chain, ports::Node};
use stablepipe_schemas::{Action, Address, AddressStatus, ManagedAddress, Outcome, Refusal, Tenant, json::Text};

use super::{
    Api, ApiError, Body, State,
    auth::Merchant,
    export::{base_units, final_transfers},
    reply::{Found, reply},
};

const MOST_ADDRESSES: usize = 1000;
const ADDRESSES_IN_FLIGHT: usize = 16;

#[derive(Deserialize, JsonSchema)]
pub struct Check {
    chain: String,
    /// The block of the opening balance. By default, the head when each address was imported.
    from_block: Option<u32>,
    /// Of the chain's addresses, newest first.
    offset: Option<u32>,
    limit: Option<usize>,
}

#[derive(JsonSchema, Serialize)]
pub struct Checked {
    chain: String,
    to_block: i64,
    /// An address that is younger than the final block is left out.
    checked: usize,
    total: usize,
    has_more: bool,
    balanced: bool,
    differences: Vec<Difference>,
}

/// In base units.
#[derive(JsonSchema, Serialize)]
struct Difference {
    address: Address,
    asset: String,
    from_block: i64,
    opening: Text<U256>,
    inflows: Text<U256>,
    outflows: Text<U256>,
    expected: String,
    actual: Text<U256>,
}

pub async fn check(api: State, Merchant(tenant): Merchant, Body(request): Body<Check>) -> Found<Checked> {
    let chain = api.chain(&tenant, &request.chain).map_err(|problem| ApiError::invalid("chain", problem))?;
    let (offset, limit) = (request.offset.unwrap_or(0) as usize, request.limit.unwrap_or(200));
    if !(1..=MOST_ADDRESSES).contains(&limit) {
        return Err(ApiError::invalid("limit", format_args!("it must be from 1 to {MOST_ADDRESSES}")));
    }
    let span =
        api.progress(&tenant, chain).await?.and_then(|progress| Some((progress.first?, progress.finalized?.number)));
    let (first, to_block) =
        span.ok_or_else(|| Refusal::wrong_status(format!("no block of {} is final yet", chain.name)))?;
    if request.from_block.is_some_and(|from| i64::from(from) > to_block) {
        return Err(ApiError::invalid("from_block", format_args!("it is after the final block, {to_block}")));
    }
    let list =
        Action::ListAddresses { chain: Some(chain.name.clone()), statuses: AddressStatus::ALL.to_vec(), offset, limit };
    let (addresses, total): (Vec<ManagedAddress>, usize) = api.ask(&tenant, list).await?;

    let audit = Audit { api: &api, tenant: &tenant, chain, node: api.node(chain).await?, to_block };
    let mut checks = Vec::new();
    for ManagedAddress { address, watched_after, .. } in addresses {
        let from_block = request.from_block.map(i64::from).or(watched_after).unwrap_or((first - 1).max(0));
        checks.extend((from_block <= to_block).then(|| audit.differences(address, from_block)));
    }
    let checked = checks.len();
    let differences: Vec<_> = stream::iter(checks).buffered(ADDRESSES_IN_FLIGHT).try_concat().await?;
    let (chain, has_more) = (request.chain, offset + limit < total);
    reply(Checked { chain, to_block, checked, total, has_more, balanced: differences.is_empty(), differences })
}

struct Audit<'a> {
    api: &'a Api,
    tenant: &'a Tenant,
    chain: &'a Chain,
    node: &'a dyn Node,
    to_block: i64,
}

impl Audit<'_> {
    async fn differences(&self, address: Address, from_block: i64) -> Result<Vec<Difference>, ApiError> {
        let Self { api, tenant, chain, node, to_block } = *self;
        let key = address.to_string();
        let transfers = final_transfers(api, tenant, Some(&key), |transfer| {
            transfer.chain == chain.name && (from_block + 1..=to_block).contains(&transfer.block_number)
        });
        let (transfers, mut differences) = (transfers.await?, Vec::new());
        for token in &chain.tokens {
            let opening = node.balance(token.contract, address, from_block).await.map_err(ApiError::node)?;
            let actual = node.balance(token.contract, address, to_block).await.map_err(ApiError::node)?;
            let [inflows, outflows] = [false, true].map(|is_outflow| {
                let side = transfers
                    .iter()
                    .filter(|it| it.contract == token.contract && (it.outcome == Outcome::Outflow) == is_outflow);
                side.map(base_units).fold(U256::ZERO, U256::saturating_add)
            });
            let had = opening.saturating_add(inflows);
            if had.checked_sub(outflows) != Some(actual) {
                let expected = format!("{}{}", if had < outflows { "-" } else { "" }, had.abs_diff(outflows));
                let [opening, inflows, outflows, actual] = [opening, inflows, outflows, actual].map(Text);
                differences.push(Difference {
                    address,
                    asset: token.name.to_string(),
                    from_block,
                    opening,
                    inflows,
                    outflows,
                    expected,
                    actual,
                });
            }
        }
        Ok(differences)
    }
}
