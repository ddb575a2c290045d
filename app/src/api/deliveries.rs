//! Reads deliveries, and the feed of events behind `stablepipe listen`.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use stablepipe_pipeline::runtime::webhooks::{History, Ledger, Parcel, Wanted};
use stablepipe_schemas::{
    Action, Attempt, DeliveryId, DeliveryStatus, Endpoint, Event, Order, Refusal, Slot, Stream, Tenant, Timestamp,
    json::{DeliveryView, Text, webhook_body},
};

use super::{
    Api, ApiError, State,
    auth::Merchant,
    extract::{Id, Query},
    page::{Page, Paging},
    reply::{Found, reply},
    wait_for_projector,
};

const FEED_ITEMS: i64 = 200;
const FEED_WAIT: Duration = Duration::from_secs(20);

#[derive(JsonSchema, Serialize)]
#[schemars(rename = "Delivery")]
pub struct WholeDelivery {
    #[serde(flatten)]
    summary: DeliveryView,
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    payload: Box<RawValue>,
    /// Only in a read by id.
    #[serde(skip_serializing_if = "Option::is_none")]
    attempt_log: Option<Vec<AttemptView>>,
}

#[derive(JsonSchema, Serialize)]
#[schemars(rename = "Attempt")]
struct AttemptView {
    at: Text<Timestamp>,
    duration_ms: i64,
    response_status: Option<i32>,
    /// The start of the response, or the error.
    detail: String,
    is_extra: bool,
}

fn body(event: &Event, endpoint: Option<&Endpoint>) -> Box<RawValue> {
    serde_json::from_slice(&webhook_body(event, endpoint)).expect("it was just written as JSON")
}

fn view(parcel: &Parcel, endpoints: &[Arc<Endpoint>]) -> WholeDelivery {
    let endpoint = endpoints.iter().find(|endpoint| endpoint.id == parcel.endpoint).map(Arc::as_ref);
    WholeDelivery {
        summary: DeliveryView::new(&parcel.report()),
        payload: body(&parcel.event, endpoint),
        attempt_log: None,
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct DeliveryFilter {
    status: Option<DeliveryStatus>,
    endpoint_id: Option<String>,
    payment_order_id: Option<String>,
    /// Also lists deliveries of our own event types, on which the SDK fails.
    extra_events: Option<bool>,
}

pub async fn list(
    api: State,
    Merchant(tenant): Merchant,
    paging: Paging,
    Query(filter): Query<DeliveryFilter>,
) -> Found<Page<WholeDelivery>> {
    let (mut endpoints, mut order) = (api.endpoints(&tenant).await?, None::<Order>);
    endpoints.retain(|endpoint| filter.endpoint_id.as_ref().is_none_or(|id| id.parse() == Ok(endpoint.id)));
    if let Some(id) = filter.payment_order_id {
        order = api.look_up(&tenant, Action::GetOrder(id)).await?;
        endpoints.retain(|_| order.is_some());
    }
    let has_extra_events = filter.extra_events.unwrap_or_default();
    let wanted = Wanted { status: filter.status, order: order.as_ref(), has_extra_events };
    let history = History::open(api.store.clone(), &tenant).await?;
    let page = history.page(&endpoints, wanted, paging.offset, paging.limit).await?;
    reply(paging.of(page.items.iter().map(|parcel| view(parcel, &endpoints)), page.total))
}

pub async fn get(api: State, Merchant(tenant): Merchant, Id(id): Id) -> Found<WholeDelivery> {
    let (endpoint, parcel) = find(&api, &tenant, &id).await?;
    let summary = view(&parcel, &[endpoint]);
    let log = parcel.recorded.unwrap_or_default().attempts.into_iter().map(|attempt| {
        let Attempt { at, duration_ms, response_status, detail, is_extra, .. } = attempt;
        AttemptView { at: Text(at), duration_ms, response_status, detail, is_extra }
    });
    reply(WholeDelivery { attempt_log: Some(log.collect()), ..summary })
}

pub async fn find(api: &Api, tenant: &Tenant, id: &str) -> Result<(Arc<Endpoint>, Parcel), ApiError> {
    let unknown = || Refusal::not_found("webhook delivery");
    let id: DeliveryId = id.parse().map_err(|_| unknown())?;
    let mut endpoints = api.endpoints(tenant).await?.into_iter();
    let (slot, endpoint) =
        endpoints.find_map(|endpoint| Some((id.slot_at(endpoint.id)?, endpoint))).ok_or_else(unknown)?;
    let parcel = read(api, &endpoint, slot).await?.filter(|parcel| parcel.is_owed(&endpoint));
    Ok((endpoint, parcel.ok_or_else(unknown)?))
}

/// Waits for one that the engine has made and the store still lacks.
pub async fn read(api: &Api, endpoint: &Endpoint, slot: Slot) -> Result<Option<Parcel>, ApiError> {
    let count = match slot.stream {
        Stream::Events => api.counters(&endpoint.tenant()).await?.events,
        Stream::Replays => endpoint.replays,
    };
    let (ledger, started) = (Ledger::new(api.store.clone(), endpoint), Instant::now());
    if slot.number < ledger.first_kept(slot.stream).await? {
        return Ok(None);
    }
    loop {
        match ledger.read(slot.stream, &[slot.number]).await?.pop() {
            None if slot.number < count => wait_for_projector(started).await?,
            found => return Ok(found),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct Cursor {
    /// The `next` of the last answer. Without it there are no items, and `next` is the present.
    after: Option<u64>,
}

#[derive(JsonSchema, Serialize)]
pub struct Feed {
    #[schemars(with = "Vec<serde_json::Map<String, serde_json::Value>>")]
    items: Vec<Box<RawValue>>,
    next: i64,
}

pub async fn feed(api: State, Merchant(tenant): Merchant, Query(Cursor { after }): Query<Cursor>) -> Found<Feed> {
    let count = api.counters(&tenant).await?.events;
    let Some(first) = after.filter(|after| *after <= count as u64).map(|after| after as i64) else {
        return reply(Feed { items: Vec::new(), next: count });
    };
    let (first, started) = (first.max(History::first_kept(&*api.store, &tenant).await?), Instant::now());
    loop {
        let events = History::events(&*api.store, &tenant, first..first + FEED_ITEMS).await?;
        let unbroken = events.iter().zip(first..).take_while(|(event, sequence)| event.sequence == *sequence);
        let items: Vec<_> = unbroken.map(|(event, _)| body(event, None)).collect();
        if !items.is_empty() || started.elapsed() > FEED_WAIT {
            return reply(Feed { next: first + items.len() as i64, items });
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
