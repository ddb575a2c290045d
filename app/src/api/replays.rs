//! Sends events again. Each replay is a new delivery of the same body.

use std::{collections::HashSet, sync::Arc, time::Instant};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stablepipe_pipeline::runtime::webhooks::{History, Wanted};
use stablepipe_schemas::{
    Action, DeliveryId, DeliveryStatus, Endpoint, EventId, EventPlace, EventType, Order, Refusal, ReplaySubject, Slot,
    Stream, Tenant, Timestamp,
};

use super::{
    Api, ApiError, Body, State,
    auth::Merchant,
    deliveries, endpoints,
    extract::{Id, parse_time},
    reply::{Found, reply},
    wait_for_projector,
};

const MOST_REPLAYS: usize = 100_000;
const REPLAYS_PER_REQUEST: usize = 5000;

#[derive(JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Queued {
    delivery_id: DeliveryId,
}

#[derive(Default, JsonSchema, Serialize)]
pub struct Replayed {
    replayed: usize,
    items: Vec<Pair>,
    has_more: bool,
}

#[derive(JsonSchema, Serialize)]
struct Pair {
    /// Null if the endpoint was not owed the event.
    original_id: Option<DeliveryId>,
    delivery_id: DeliveryId,
}

/// `None` if the endpoint has had other replays since `after`.
async fn queue(
    api: &Api,
    endpoint: &Endpoint,
    subjects: &[ReplaySubject],
    after: Option<i64>,
) -> Result<Option<Vec<Pair>>, ApiError> {
    let action = Action::Replay { endpoint: endpoint.id, subjects: subjects.to_vec(), after };
    let first: Option<i64> = api.ask(&endpoint.tenant(), action).await?;
    let pair = |(subject, number): (&ReplaySubject, i64)| Pair {
        original_id: subject.original_id,
        delivery_id: DeliveryId::new(endpoint.id, Stream::Replays.at(number)),
    };
    Ok(first.map(|first| subjects.iter().zip(first..).map(pair).collect()))
}

async fn queue_one(api: &Api, endpoint: &Endpoint, subject: ReplaySubject) -> Found<Queued> {
    let pairs = queue(api, endpoint, &[subject], None).await?.expect("nothing was expected of it");
    reply(Queued { delivery_id: pairs[0].delivery_id })
}

pub async fn ping(api: State, Merchant(tenant): Merchant, Id(id): Id) -> Found<Queued> {
    let ping = ReplaySubject { sequence: None, kind: EventType::Ping, payment_order_id: None, original_id: None };
    queue_one(&api, &*endpoints::find(&api, &tenant, &id).await?, ping).await
}

pub async fn delivery(api: State, Merchant(tenant): Merchant, Id(id): Id) -> Found<Queued> {
    let (endpoint, parcel) = deliveries::find(&api, &tenant, &id).await?;
    if endpoint.is_deleted() {
        return Err(Refusal::wrong_status("its endpoint was deleted; replay the event to another endpoint").into());
    }
    queue_one(&api, &endpoint, parcel.again(&endpoint)).await
}

#[derive(Deserialize, JsonSchema)]
pub struct OneEvent {
    event_id: String,
}

pub async fn event(api: State, Merchant(tenant): Merchant, Id(id): Id, Body(one): Body<OneEvent>) -> Found<Queued> {
    let (endpoint, unknown) = (endpoints::find(&api, &tenant, &id).await?, || Refusal::not_found("event"));
    let event: EventId = one.event_id.parse().map_err(|_| unknown())?;
    let sequences = match event.place() {
        EventPlace::Sequence(sequence) => vec![sequence],
        EventPlace::Order(number) => timeline(&api, &tenant, number).await?,
    };
    let parcels = whole_history(&api, &tenant).await?.ledger(&endpoint).read(Stream::Events, &sequences).await?;
    let parcel = parcels.iter().find(|parcel| parcel.event.id == event).ok_or_else(unknown)?;
    queue_one(&api, &endpoint, parcel.again(&endpoint)).await
}

/// The sequences of the status events of the order with this number.
async fn timeline(api: &Api, tenant: &Tenant, number: i64) -> Result<Vec<i64>, ApiError> {
    let count = api.counters(tenant).await?.orders.min(number + 1);
    let listed = api.whole_shelf::<Order>(tenant, count).await?.read(&[number]).await?;
    let Some(listed) = listed.first() else { return Ok(Vec::new()) };
    let order: Order = api.ask(tenant, Action::GetOrder(listed.id.to_string())).await?;
    Ok(order.timeline.iter().map(|step| step.sequence).collect())
}

#[derive(Deserialize, JsonSchema)]
pub struct TimeRange {
    #[schemars(extend("format" = "date-time"))]
    from: String,
    /// The first time that is left out.
    #[schemars(extend("format" = "date-time"))]
    to: Option<String>,
}

pub async fn range(
    api: State,
    Merchant(tenant): Merchant,
    Id(id): Id,
    Body(range): Body<TimeRange>,
) -> Found<Replayed> {
    let endpoint = endpoints::find(&api, &tenant, &id).await?;
    let period =
        parse_time("from", &range.from)?..range.to.map_or(Ok(Timestamp(i64::MAX)), |to| parse_time("to", &to))?;
    if period.start > period.end {
        return Err(ApiError::invalid("to", "it is before `from`"));
    }
    let history = whole_history(&api, &tenant).await?;
    let sequences = history.between(period, |kind| endpoint.subscription().wants(kind), MOST_REPLAYS).await?;
    if sequences.len() > MOST_REPLAYS {
        return Err(ApiError::invalid("from", format_args!("the range has over {MOST_REPLAYS} events; shorten it")));
    }
    let mut items = Vec::new();
    for sequences in sequences.chunks(REPLAYS_PER_REQUEST) {
        let parcels = history.ledger(&endpoint).read(Stream::Events, sequences).await?;
        let subjects: Vec<_> = parcels.iter().filter(|it| !it.is_own_failure()).map(|it| it.again(&endpoint)).collect();
        items.extend(queue(&api, &endpoint, &subjects, None).await?.into_iter().flatten());
    }
    reply(Replayed { replayed: items.len(), items, has_more: false })
}

async fn whole_history(api: &Api, tenant: &Tenant) -> Result<History, ApiError> {
    let (count, started) = (api.counters(tenant).await?.events, Instant::now());
    loop {
        match History::open(api.store.clone(), tenant).await? {
            history if history.event_count() >= count => return Ok(history),
            _ => wait_for_projector(started).await?,
        }
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct DeadLetters {
    endpoint_id: Option<String>,
    #[schemars(range(min = 1, max = MOST_REPLAYS))]
    limit: Option<usize>,
}

pub async fn dead_letters(api: State, Merchant(tenant): Merchant, Body(request): Body<DeadLetters>) -> Found<Replayed> {
    let limit = request.limit.unwrap_or(MOST_REPLAYS);
    if !(1..=MOST_REPLAYS).contains(&limit) {
        return Err(ApiError::invalid("limit", format_args!("it must be from 1 to {MOST_REPLAYS}")));
    }
    let endpoints = match request.endpoint_id {
        Some(id) => vec![endpoints::find(&api, &tenant, &id).await?],
        None => api.endpoints(&tenant).await?.into_iter().filter(|endpoint| !endpoint.is_deleted()).collect(),
    };
    let (history, mut answer) = (History::open(api.store.clone(), &tenant).await?, Replayed::default());
    for mut endpoint in endpoints {
        let started = Instant::now();
        while !revive(&api, &history, &endpoint, limit, &mut answer).await? {
            wait_for_projector(started).await?;
            endpoint = endpoints::find(&api, &tenant, &endpoint.id.to_string()).await?;
        }
    }
    reply(Replayed { replayed: answer.items.len(), ..answer })
}

/// Replays the dead letters that no replay names yet. False if it could not know all replays, and must be tried again.
async fn revive(
    api: &Api,
    history: &History,
    endpoint: &Arc<Endpoint>,
    limit: usize,
    answer: &mut Replayed,
) -> Result<bool, ApiError> {
    let (ledger, (dead, mut after)) = (history.ledger(endpoint), unreplayed(history, endpoint).await?);
    let room = limit - answer.items.len();
    answer.has_more |= dead.len() > room;

    let mut subjects = Vec::new();
    for slots in dead
        .chunk_by(|left, right| left.stream == right.stream)
        .flat_map(|run| run[..run.len().min(MOST_REPLAYS)].chunks(REPLAYS_PER_REQUEST))
    {
        let parcels = ledger.read(slots[0].stream, &slots.iter().map(|slot| slot.number).collect::<Vec<_>>()).await?;
        subjects.extend(parcels.iter().map(|parcel| parcel.again(endpoint)));
    }
    // An order's events must go in their own order, whichever stream they died in.
    subjects.sort_by_key(|subject| subject.sequence);
    subjects.truncate(room);
    for subjects in subjects.chunks(REPLAYS_PER_REQUEST) {
        let Some(pairs) = queue(api, endpoint, subjects, Some(after)).await? else { return Ok(false) };
        after += pairs.len() as i64;
        answer.items.extend(pairs);
    }
    Ok(true)
}

/// The dead letters that no replay names, and how many replays that took into account.
pub async fn unreplayed(history: &History, endpoint: &Arc<Endpoint>) -> Result<(Vec<Slot>, i64), ApiError> {
    let ledger = history.ledger(endpoint);
    let wanted = Wanted { status: Some(DeliveryStatus::DeadLetter), order: None, has_extra_events: true };
    let mut dead = Vec::new();
    for stream in Stream::ALL {
        dead.extend(history.select(endpoint, stream, wanted).await?.into_iter().map(|number| stream.at(number)));
    }
    if dead.is_empty() {
        return Ok((dead, 0));
    }
    let first = ledger.first_kept(Stream::Replays).await?;
    let replays = ledger.replays(&(first..endpoint.replays).collect::<Vec<_>>()).await?;
    let after = first + replays.len() as i64;
    let id = |slot| DeliveryId::new(endpoint.id, slot);
    let pings = replays.values().filter(|it| it.subject.sequence.is_none()).map(|it| id(Stream::Replays.at(it.number)));
    let passed: HashSet<_> = replays.values().filter_map(|replay| replay.subject.original_id).chain(pings).collect();
    dead.retain(|slot| !passed.contains(&id(*slot)));
    Ok((dead, after))
}
