//! Transfers to managed addresses, which the StableOps contract calls events.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stablepipe_pipeline::runtime::{
    Shelf,
    webhooks::{History, Wanted},
};
use stablepipe_schemas::{
    Action, Address, Name, Order, OrderId, Outcome, Tenant, Timestamp, Transfer, TransferId, TransferStatus,
    json::{DeliveryView, OrderView, Text},
};

use super::{
    Api, ApiError, State,
    auth::Merchant,
    extract::{Id, Query, check_length},
    page::Paging,
    reply::{Found, reply},
};

const INFLOWS: [Outcome; 4] = [Outcome::Payment, Outcome::Exception, Outcome::Dust, Outcome::Internal];
/// A filter by chain or asset alone has no index, so it looks at this many of the newest transfers.
const MOST_SCANNED: usize = 100_000;
const MOST_DELIVERIES: usize = 1000;

#[derive(JsonSchema, Serialize)]
pub struct ChainEvent {
    id: TransferId,
    chain: String,
    asset: String,
    from_address: Address,
    to_address: Address,
    /// In base units.
    amount: String,
    tx_hash: Box<str>,
    log_index: i64,
    block_number: Text<i64>,
    payment_order_id: Option<OrderId>,
    confirmations: i64,
    detected_at: Text<Timestamp>,
    status: TransferStatus,
    outcome: Outcome,
}

/// The head of each chain, from which confirmations are counted.
pub struct Heads(BTreeMap<Name, i64>);

impl Heads {
    pub async fn of(api: &Api, tenant: &Tenant, transfers: &[Transfer]) -> Result<Self, ApiError> {
        let mut heads = BTreeMap::new();
        for chain in &api.chains {
            if transfers.iter().any(|transfer| *transfer.chain == chain.name) {
                heads.extend(
                    api.progress(tenant, chain).await?.and_then(|progress| Some((progress.chain, progress.head?))),
                );
            }
        }
        Ok(Self(heads))
    }

    pub fn view(&self, transfer: &Transfer) -> ChainEvent {
        let head = self.0.get(&*transfer.chain).filter(|_| transfer.status != TransferStatus::Reverted);
        ChainEvent {
            id: transfer.id,
            chain: transfer.chain.to_string(),
            asset: transfer.asset.to_string(),
            from_address: transfer.from_address,
            to_address: transfer.address,
            amount: transfer.amount_minor.to_string(),
            tx_hash: transfer.tx_hash.clone(),
            log_index: transfer.log_index,
            block_number: Text(transfer.block_number),
            payment_order_id: transfer.payment_order_id,
            confirmations: head.map_or(0, |head| (head - transfer.block_number + 1).max(0)),
            detected_at: Text(transfer.detected_at),
            status: transfer.status,
            outcome: transfer.outcome,
        }
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct EventFilter {
    chain: Option<String>,
    asset: Option<String>,
    tx_hash: Option<String>,
    to_address: Option<String>,
    payment_order_id: Option<String>,
}

impl EventFilter {
    fn fits(&self, transfer: &Transfer) -> bool {
        let is = |wanted: &Option<String>, actual: &str| {
            wanted.as_ref().is_none_or(|wanted| wanted.eq_ignore_ascii_case(actual))
        };
        is(&self.chain, &transfer.chain)
            && is(&self.asset, &transfer.asset)
            && is(&self.tx_hash, &transfer.tx_hash)
            && transfer.address.with_text(|address| is(&self.to_address, address))
            && is(&self.payment_order_id, &transfer.payment_order_id.map(|id| id.to_string()).unwrap_or_default())
    }
}

#[derive(JsonSchema, Serialize)]
pub struct ChainEvents {
    items: Vec<ChainEvent>,
}

pub async fn list(
    api: State,
    Merchant(tenant): Merchant,
    paging: Paging,
    Query(filter): Query<EventFilter>,
) -> Found<ChainEvents> {
    let key = filter
        .tx_hash
        .as_ref()
        .or(filter.payment_order_id.as_ref())
        .or(filter.to_address.as_ref())
        // Base58 is case-sensitive, and hex is not.
        .map(|key| if const_hex::check(key).is_ok() { key.to_ascii_lowercase() } else { key.clone() });
    check_length("query", key.as_deref(), 255)?;
    let shelf = Shelf::<Transfer>::open(&*api.store, &tenant).await?;
    let (mut numbers, mut found) = (shelf.select(&INFLOWS, key.as_deref()).await?, Vec::new());
    numbers.truncate(MOST_SCANNED);
    for numbers in numbers.chunks(256) {
        let mut transfers = shelf.read(numbers).await?;
        transfers.retain(|transfer| filter.fits(transfer));
        found.append(&mut transfers);
        if found.len() >= paging.offset.saturating_add(paging.limit) {
            break;
        }
    }
    let heads = Heads::of(&api, &tenant, &found).await?;
    reply(ChainEvents {
        items: found.iter().skip(paging.offset).take(paging.limit).map(|transfer| heads.view(transfer)).collect(),
    })
}

#[derive(JsonSchema, Serialize)]
pub struct ChainEventDetail<'a> {
    #[serde(flatten)]
    event: ChainEvent,
    raw_chain_event: RawChainEvent,
    payment_order: Option<OrderView<'a>>,
    deliveries: Vec<DeliveryView>,
}

#[derive(JsonSchema, Serialize)]
struct RawChainEvent {
    id: TransferId,
    source: &'static str,
    block_hash: String,
    received_at: Text<Timestamp>,
    /// The transfer as its topic has it.
    payload: serde_json::Value,
}

pub async fn get(api: State, Merchant(tenant): Merchant, Id(id): Id) -> Found<ChainEventDetail<'static>> {
    let transfer: Transfer = api.ask(&tenant, Action::GetTransfer(id)).await?;
    let order: Option<Order> = match transfer.payment_order_id {
        Some(id) => Some(api.ask(&tenant, Action::GetOrder(id.to_string())).await?),
        None => None,
    };
    let event = Heads::of(&api, &tenant, std::slice::from_ref(&transfer)).await?.view(&transfer);
    let deliveries = match &order {
        Some(order) => deliveries(&api, order, transfer.id).await?,
        None => Vec::new(),
    };
    let (block_hash, payload) = (transfer.block_hash.to_string(), serde_json::json!(transfer));
    let raw_chain_event =
        RawChainEvent { id: transfer.id, source: "rpc", block_hash, received_at: Text(transfer.detected_at), payload };
    reply(ChainEventDetail { event, raw_chain_event, payment_order: order.as_ref().map(OrderView::new), deliveries })
}

/// The webhooks that told of this transfer, oldest first.
async fn deliveries(api: &Api, order: &Order, transfer: TransferId) -> Result<Vec<DeliveryView>, ApiError> {
    let (history, wanted) = (
        History::open(api.store.clone(), &order.tenant()).await?,
        Wanted { status: None, order: Some(order), has_extra_events: false },
    );
    let page = history.page(&api.endpoints(&order.tenant()).await?, wanted, 0, MOST_DELIVERIES).await?;
    let telling =
        page.items.iter().rev().filter(|parcel| parcel.event.transfer.as_ref().is_some_and(|it| it.id == transfer));
    Ok(telling.map(|parcel| DeliveryView::new(&parcel.report())).collect())
}
