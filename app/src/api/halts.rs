//! The state of each chain, and the operator's way past a reorg below the final mark.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stablepipe_schemas::{Amount, ChainHalt, Env, OrderId, Refusal, Tenant, Timestamp, TransferId, json::Text};

use super::{
    ApiError, Body, State,
    auth::Admin,
    extract::{Id, check_length},
    reply::{Found, reply},
};

#[derive(JsonSchema, Serialize)]
pub struct Chains {
    items: Vec<ChainView>,
}

#[derive(JsonSchema, Serialize)]
#[schemars(rename = "Chain")]
struct ChainView {
    chain: String,
    env: Env,
    head: Option<i64>,
    finalized: Option<i64>,
    is_halted: bool,
    /// Newest first.
    halts: Vec<HaltView>,
}

#[derive(JsonSchema, Serialize)]
#[schemars(rename = "Halt")]
pub struct HaltView {
    at: Text<Timestamp>,
    final_block: i64,
    common_block: i64,
    /// The first thousand.
    affected: Vec<Affected>,
    affected_count: i64,
    resumed_by: Option<String>,
    note: Option<String>,
    ended_at: Option<Text<Timestamp>>,
}

#[derive(JsonSchema, Serialize)]
struct Affected {
    org: String,
    env: Env,
    payment_order_id: Option<OrderId>,
    transfer_id: TransferId,
    tx_hash: Box<str>,
    block_number: i64,
    amount: Amount,
    asset: String,
}

fn view(halt: ChainHalt) -> HaltView {
    let ChainHalt { at, final_block, common_block, affected_count, resumed_by, note, ended_at, .. } = halt;
    let affected = halt.affected.into_iter().map(|it| Affected {
        org: it.org.to_string(),
        env: it.env,
        payment_order_id: it.payment_order_id,
        transfer_id: it.id,
        tx_hash: it.tx_hash,
        block_number: it.block_number,
        amount: it.amount,
        asset: it.asset.to_string(),
    });
    let (at, ended_at) = (Text(at), ended_at.map(Text));
    HaltView { at, final_block, common_block, affected: affected.collect(), affected_count, resumed_by, note, ended_at }
}

pub async fn list(api: State, _: Admin) -> Found<Chains> {
    api.refresh_directory().await?;
    let mut items = Vec::new();
    for chain in &api.chains {
        // Every shard follows every chain, so any tenant will do.
        let progress = api.progress(&Tenant { org: Default::default(), env: chain.env }, chain).await?;
        let halts = api.directory.halts(&chain.name);
        items.push(ChainView {
            chain: chain.name.to_string(),
            env: chain.env,
            head: progress.as_ref().and_then(|progress| progress.head),
            finalized: progress.and_then(|progress| Some(progress.finalized?.number)),
            is_halted: halts.iter().any(|halt| halt.ended_at.is_none()),
            halts: halts.into_iter().map(view).collect(),
        });
    }
    reply(Chains { items })
}

#[derive(Deserialize, JsonSchema)]
pub struct Decision {
    /// Who decided.
    by: String,
    /// Why.
    note: String,
}

pub async fn resume(
    api: State,
    _: Admin,
    Id(chain): Id,
    Body(Decision { by, note }): Body<Decision>,
) -> Found<HaltView> {
    api.chains.iter().find(|known| known.name == chain).ok_or(Refusal::not_found("chain"))?;
    for (field, text, most_bytes) in [("by", &by, 255), ("note", &note, 2000)] {
        check_length(field, Some(text), most_bytes)?;
        if text.trim().is_empty() {
            return Err(ApiError::invalid(field, "it goes on record, and must not be empty"));
        }
    }
    api.refresh_directory().await?;
    let open = api.directory.halts(&chain).into_iter().find(|halt| halt.ended_at.is_none());
    let mut halt = open.ok_or_else(|| Refusal::wrong_status(format!("{chain} is not halted")))?;
    // A retry changes nothing.
    if halt.resumed_by.is_none() {
        (halt.resumed_by, halt.note) = (Some(by), Some(note));
        api.put_in_directory(halt.clone()).await?;
    }
    reply(view(halt))
}
