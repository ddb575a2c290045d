//! What the console shows first: whose key it is, how the chains are doing, and the last days in figures.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stablepipe_pipeline::{
    chains::explorer_url,
    ports::wall_clock,
    runtime::{Shelf, webhooks::History},
};
use stablepipe_schemas::{Amount, Env, Family, KeyId, Order, Status, Timestamp};

use super::{
    ApiError, State,
    auth::{Caller, Merchant},
    extract::Query,
    reply::{Found, reply},
};

const DAY_MS: i64 = 86_400_000;
const MOST_DAYS: usize = 90;
const MOST_ORDERS: usize = 100_000;

#[derive(JsonSchema, Serialize)]
pub struct Account {
    org: String,
    env: Env,
    read_only: bool,
    key_id: KeyId,
    is_simulated: bool,
    chains: Vec<ChainLag>,
}

#[derive(JsonSchema, Serialize)]
struct ChainLag {
    chain: String,
    family: Family,
    assets: Vec<String>,
    /// A transaction's URL, with `{}` in place of its hash.
    explorer: Option<String>,
    head: Option<i64>,
    finalized: Option<i64>,
    /// The age of the last block that was applied.
    lag_seconds: Option<u64>,
    is_halted: bool,
}

pub async fn account(api: State, Caller(key): Caller) -> Found<Account> {
    let mut chains = Vec::new();
    for chain in api.chains.iter().filter(|chain| chain.env == key.env) {
        let progress = api.progress(&key.tenant(), chain).await?;
        chains.push(ChainLag {
            chain: chain.name.to_string(),
            family: chain.family,
            assets: chain.tokens.iter().map(|token| token.name.to_string()).collect(),
            explorer: explorer_url(&chain.name, "{}").filter(|_| !api.is_simulated),
            head: progress.as_ref().and_then(|it| it.head),
            finalized: progress.as_ref().and_then(|it| Some(it.finalized?.number)),
            lag_seconds: progress.and_then(|it| Some(wall_clock().since(*it.recent_times.last()?).as_secs())),
            is_halted: api.directory.halts(&chain.name).iter().any(|halt| halt.ended_at.is_none()),
        });
    }
    let (org, is_simulated) = (key.org.to_string(), api.is_simulated);
    reply(Account { org, env: key.env, read_only: key.read_only, key_id: key.id, is_simulated, chains })
}

#[derive(Deserialize, JsonSchema)]
pub struct Span {
    #[schemars(range(min = 1, max = MOST_DAYS))]
    days: Option<usize>,
}

#[derive(JsonSchema, Serialize)]
pub struct Overview {
    /// Only the newest 100,000 orders were looked at.
    is_partial: bool,
    open_exceptions: i64,
    /// Those that were not replayed.
    dead_letters: usize,
    /// In UTC, oldest first.
    days: Vec<Day>,
}

/// The orders that were created on one day.
#[derive(Clone, Default, JsonSchema, Serialize)]
struct Day {
    date: String,
    orders: usize,
    finalized: usize,
    /// The amounts of the finalized ones.
    volume: Amount,
    /// From the last detection.
    median_seconds_to_final: Option<u64>,
    #[serde(skip)]
    waits: Vec<Duration>,
}

impl Day {
    fn count(&mut self, order: &Order) {
        self.orders += 1;
        let last = |status| order.timeline.iter().rfind(|step| step.status == status).map(|step| step.at);
        if let Some((finalized, detected)) = last(Status::Finalized).zip(last(Status::Detected)) {
            (self.finalized, self.volume) = (self.finalized + 1, self.volume.saturating_add(order.amount));
            self.waits.push(finalized.since(detected));
        }
    }
}

pub async fn overview(api: State, Merchant(tenant): Merchant, Query(span): Query<Span>) -> Found<Overview> {
    let count = span.days.unwrap_or(14);
    if !(1..=MOST_DAYS).contains(&count) {
        return Err(ApiError::invalid("days", format_args!("it must be from 1 to {MOST_DAYS}")));
    }
    let (first_day, mut days) = (wall_clock().0 / DAY_MS + 1 - count as i64, vec![Day::default(); count]);
    let shelf = Shelf::<Order>::open(&*api.store, &tenant).await?;
    let numbers = shelf.select(Status::ALL, None).await?;
    let mut is_partial = numbers.len() > MOST_ORDERS;
    for numbers in numbers[..numbers.len().min(MOST_ORDERS)].chunks(2048) {
        let orders = shelf.read(numbers).await?;
        let place = |order: &Order| usize::try_from(order.created_at.0 / DAY_MS - first_day).ok();
        orders.iter().for_each(|order| place(order).into_iter().for_each(|day| days[day.min(count - 1)].count(order)));
        if orders.last().is_some_and(|oldest| place(oldest).is_none()) {
            is_partial = false;
            break;
        }
    }
    for (day, number) in days.iter_mut().zip(first_day..) {
        day.date = Timestamp(number * DAY_MS).to_string()[..10].into();
        day.waits.sort_unstable();
        day.median_seconds_to_final = day.waits.get(day.waits.len() / 2).map(Duration::as_secs);
    }
    let (history, endpoints) = (History::open(api.store.clone(), &tenant).await?, api.endpoints(&tenant).await?);
    let mut dead_letters = 0;
    for endpoint in endpoints.iter().filter(|endpoint| !endpoint.is_deleted()) {
        dead_letters += super::replays::unreplayed(&history, endpoint).await?.0.len();
    }
    reply(Overview { is_partial, open_exceptions: api.counters(&tenant).await?.open_exceptions, dead_letters, days })
}
