//! Deletes stored events, replays and ledger rows once they are old and nothing waits for them.
//!
//! Rows are hidden in one round and deleted in the next, so that no replay can be asked of an event that is just going.

use std::{sync::Arc, time::Duration};

use stablepipe_schemas::{Event, Record, Replay, Stream, Tenant, Timestamp, Topic};
use tokio_util::sync::CancellationToken;

use super::{Bells, Ledger, Sink};
use crate::{
    Fault,
    ports::{Store, StoreTable, wall_clock},
    runtime::projector::Owner,
};

pub async fn keep_trimming(sink: Arc<Sink>, shard: i32, bells: Arc<Bells>, stop: CancellationToken) {
    let interval = (sink.retention / 10).clamp(Duration::from_secs(1), Duration::from_hours(1));
    let rounds = async {
        loop {
            tokio::time::sleep(interval).await;
            let owners: Vec<_> = bells.by_owner.lock().keys().cloned().collect();
            for owner in owners {
                if let Owner::Tenant(tenant) = owner
                    && tenant.shard(sink.log.shards()) == shard
                    && let Err(fault) = trim(&sink, &tenant).await
                {
                    tracing::warn!("old webhooks of {tenant} stay for now: {fault}");
                }
            }
        }
    };
    stop.run_until_cancelled(rounds).await;
}

pub fn first_kept_cursor(source: &str) -> String {
    format!("{source}/first")
}

async fn trim(sink: &Sink, tenant: &Tenant) -> Result<(), Fault> {
    let (store, cutoff) = (&*sink.store, wall_clock() - sink.retention);
    let (mut floor, mut has_replays_waiting, mut ledgers) = (i64::MAX, false, Vec::new());
    for endpoint in sink.directory.endpoints(tenant) {
        let ledger = Ledger::new(sink.store.clone(), &endpoint);
        let [events, replays] = ledger.standing(&endpoint).await?.floors;
        floor = if endpoint.deleted_before.is_some_and(|end| events >= end) { floor } else { floor.min(events) };
        has_replays_waiting |= replays < endpoint.replays;
        let time = |row: &[u8]| Ok(Replay::decode(row)?.at);
        advance(store, &ledger.source(Stream::Replays), &[ledger.owner(Stream::Replays)], replays, cutoff, time)
            .await?;
        ledgers.push(ledger.owner(Stream::Events));
    }
    if has_replays_waiting {
        return Ok(());
    }
    let source = Owner::Tenant(tenant.clone()).name(&Topic::Events);
    advance(store, &source, &ledgers, floor, cutoff, |row| Ok(Event::decode(row)?.at)).await
}

/// Deletes what the last round hid, and hides the rows below `floor` that are older than `cutoff`.
async fn advance(
    store: &dyn Store,
    source: &str,
    ledgers: &[String],
    floor: i64,
    cutoff: Timestamp,
    time: fn(&[u8]) -> Result<Timestamp, Fault>,
) -> Result<(), Fault> {
    let (hidden_cursor, deleted_cursor) = (first_kept_cursor(source), format!("{source}/deleted"));
    let (deleted, hidden) =
        (store.cursor(&deleted_cursor).await?.unwrap_or(0), store.cursor(&hidden_cursor).await?.unwrap_or(0));
    if deleted < hidden {
        for ledger in ledgers {
            store.delete(StoreTable::Deliveries, ledger, deleted..hidden).await?;
        }
        store.delete(StoreTable::Events, source, deleted..hidden).await?;
        store.advance_cursor(&deleted_cursor, hidden).await?;
    }
    // Times ascend, near enough. The stride grows while rows are old, and then shrinks.
    let (mut first, mut stride, mut is_growing) = (hidden, 1, true);
    while stride > 0 {
        let row = store.read(StoreTable::Events, source, first + stride - 1..first + stride).await?.pop();
        let is_old =
            first + stride <= floor && row.map(|row| time(&row.body)).transpose()?.is_some_and(|at| at < cutoff);
        (first, is_growing) = (first + stride * i64::from(is_old), is_growing && is_old);
        stride = if is_growing { 2 * stride } else { stride / 2 };
    }
    if first > hidden { store.advance_cursor(&hidden_cursor, first).await } else { Ok(()) }
}
