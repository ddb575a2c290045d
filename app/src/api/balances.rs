//! Checks the books against the chain: opening balance + inflows - outflows must equal `balanceOf` at a final block.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use alloy::primitives::U256;
use futures_util::{StreamExt, TryStreamExt, stream};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stablepipe_pipeline::{
    Fault,
    chains::{Chain, Token},
    ports::Node,
};
use stablepipe_schemas::{
    Action, Address, AddressStatus, Family, ManagedAddress, Outcome, Refusal, Tenant, json::Text,
};

use super::{
    Api, ApiError, Body, State,
    auth::Merchant,
    export::{base_units, final_transfers},
    reply::{Found, reply},
};

const MOST_ADDRESSES: usize = 1000;
const ADDRESSES_IN_FLIGHT: usize = 16;
const MARK_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Deserialize, JsonSchema)]
pub struct Check {
    chain: String,
    /// The block of the opening balance. By default, the head when each address was imported.
    from_block: Option<u32>,
    /// Of the chain's addresses, newest first.
    offset: Option<u32>,
    limit: Option<usize>,
    /// On TRON and Solana, whose nodes keep no history: the opening balances that are not zero.
    #[serde(default)]
    opening: Vec<Opening>,
}

#[derive(Deserialize, JsonSchema)]
struct Opening {
    address: Address,
    asset: String,
    amount_minor: String,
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

pub async fn check(api: State, Merchant(tenant): Merchant, Body(request): Body<Check, 1024>) -> Found<Checked> {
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

    let openings = openings(chain, &request.opening)?;
    let audit = Audit { api: &api, tenant: &tenant, chain, node: api.node(chain).await?, to_block, openings };
    let mut reads = Vec::new();
    for ManagedAddress { address, watched_after, .. } in addresses {
        let from_block = request.from_block.map(i64::from).or(watched_after).unwrap_or((first - 1).max(0));
        reads.extend((from_block <= to_block).then(|| audit.read(address, from_block)));
    }
    let readings: Vec<_> = stream::iter(reads).buffered(ADDRESSES_IN_FLIGHT).try_collect().await?;
    let to_block = readings.iter().flatten().map(|reading| reading.to_block).fold(to_block, i64::max);
    audit.wait_until_final(to_block).await?;
    let checks: Vec<_> = readings.iter().map(|readings| audit.differences(readings)).collect();
    let differences: Vec<_> = stream::iter(checks).buffered(ADDRESSES_IN_FLIGHT).try_concat().await?;
    let (chain, checked, has_more) = (request.chain, readings.len(), offset + limit < total);
    reply(Checked { chain, to_block, checked, total, has_more, balanced: differences.is_empty(), differences })
}

/// By holder and token.
fn openings(chain: &Chain, given: &[Opening]) -> Result<HashMap<(Address, Address), U256>, ApiError> {
    let parse = |(index, opening): (usize, &Opening)| {
        let invalid = |field, problem| ApiError::invalid(format_args!("opening[{index}]{field}"), problem);
        if chain.family == Family::Evm {
            return Err(invalid("", "this chain's opening balances are read from its node"));
        }
        let token = chain.token(&opening.asset).ok_or_else(|| invalid(".asset", "this chain has no such token"))?;
        let units = opening
            .amount_minor
            .parse::<u128>()
            .map_err(|_| invalid(".amount_minor", "it must be whole base units"))?;
        Ok(((opening.address, token.contract), U256::from(units)))
    };
    given.iter().enumerate().map(parse).collect()
}

struct Audit<'a> {
    api: &'a Api,
    tenant: &'a Tenant,
    chain: &'a Chain,
    node: &'a dyn Node,
    to_block: i64,
    openings: HashMap<(Address, Address), U256>,
}

/// What the chain says of one token at one address.
struct Reading<'a> {
    address: Address,
    token: &'a Token,
    from_block: i64,
    opening: U256,
    to_block: i64,
    actual: U256,
}

impl<'a> Audit<'a> {
    async fn read(&self, address: Address, from_block: i64) -> Result<Vec<Reading<'a>>, ApiError> {
        let (mut readings, blame) = (Vec::new(), self.api.blame(self.chain));
        for token in &self.chain.tokens {
            let opening = match self.chain.family {
                Family::Evm => self.node.balance(token.contract, address, from_block).await.map_err(&blame)?.0,
                Family::Tron | Family::Solana => {
                    self.openings.get(&(address, token.contract)).copied().unwrap_or_default()
                }
            };
            let (actual, to_block) = self.node.balance(token.contract, address, self.to_block).await.map_err(&blame)?;
            readings.push(Reading { address, token, from_block, opening, to_block, actual });
        }
        Ok(readings)
    }

    /// A node with no history answers for its own final block, which may be ahead of our books.
    async fn wait_until_final(&self, block: i64) -> Result<(), ApiError> {
        let started = Instant::now();
        while self
            .api
            .progress(self.tenant, self.chain)
            .await?
            .and_then(|it| it.finalized)
            .is_none_or(|it| it.number < block)
        {
            if started.elapsed() > MARK_PATIENCE {
                return Err(ApiError::node(Fault::Retry(format!("block {block} is not final here yet; try again"))));
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    async fn differences(&self, readings: &[Reading<'_>]) -> Result<Vec<Difference>, ApiError> {
        let key = readings.first().map(|reading| reading.address.to_string());
        let transfers =
            final_transfers(self.api, self.tenant, key.as_deref(), |it| *it.chain == self.chain.name).await?;
        let difference = |&Reading { address, token, from_block, opening, to_block, actual }: &Reading| {
            let own = || {
                transfers.iter().filter(|it| {
                    *it.contract == token.contract && (from_block + 1..=to_block).contains(&it.block_number)
                })
            };
            let [inflows, outflows] = [false, true].map(|is_outflow| {
                own()
                    .filter(|it| (it.outcome == Outcome::Outflow) == is_outflow)
                    .map(base_units)
                    .fold(U256::ZERO, U256::saturating_add)
            });
            let had = opening.saturating_add(inflows);
            (had.checked_sub(outflows) != Some(actual)).then(|| {
                let expected = format!("{}{}", if had < outflows { "-" } else { "" }, had.abs_diff(outflows));
                let [opening, inflows, outflows, actual] = [opening, inflows, outflows, actual].map(Text);
                Difference {
                    address,
                    asset: token.name.to_string(),
                    from_block,
                    opening,
                    inflows,
                    outflows,
                    expected,
                    actual,
                }
            })
        };
        Ok(readings.iter().filter_map(difference).collect())
    }
}
