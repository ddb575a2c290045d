//! The webhook sink. It records each event in the store and moves on; a sender per endpoint works from there,
//! so that no endpoint can hold up a partition or another endpoint.

use std::{sync::Arc, time::Duration};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use stablepipe_schemas::{Delivery, Endpoint, EndpointId, Event, Order, Record, Tenant, Topic, TransferId};
use tokio::{sync::watch, task::JoinSet};
use tokio_util::sync::CancellationToken;

use super::{
    Directory, Supervisor,
    listing::owner,
    projector::{Place, Projection, project},
    sender::send_all,
};
use crate::{
    Fault,
    ports::{Courier, Log, Store, StoreTable},
};

const GROUP: &str = "webhooks";

pub struct Sink {
    pub store: Arc<dyn Store>,
    pub courier: Arc<dyn Courier>,
    pub directory: Arc<Directory>,
    /// The wait after each failure.
    pub retry_schedule: Vec<Duration>,
}

/// Tells a tenant's senders how many of its events are in the store.
type Bells = Arc<Mutex<HashMap<Tenant, watch::Sender<i64>>>>;

pub fn start_sink(supervisor: &mut Supervisor, log: Arc<dyn Log>, sink: Sink) {
    let sink = Arc::new(sink);
    supervisor.share(log.clone(), GROUP, vec![Topic::Events], move |partition, job| {
        let (shard, shards, bells, stop) = (partition.index, log.shards(), Bells::default(), job.stop_token());
        let is_ours = move |tenant: &Tenant| tenant.shard(shards) == shard;
        let senders = job.tokio().spawn(run_senders(sink.clone(), is_ours, bells.clone(), stop.clone()));
        let stop_senders = stop.drop_guard();

        let place = |record: &[u8]| {
            let event = Event::decode(record)?;
            Ok(Place { tenant: event.tenant(), number: event.sequence, label: None, keys: Vec::new() })
        };
        let events = [Projection { topic: Topic::Events, table: StoreTable::Events, place }];
        let ring = |tenant: &Tenant, last: i64| {
            bells.lock().get(tenant).inspect(|bell| bell.send_modify(|stored| *stored = last + 1));
        };
        let result = project(&events, GROUP, shard, &*log, &*sink.store, job, ring);
        drop(stop_senders);
        job.tokio().block_on(senders).ok();
        result
    });
}

async fn run_senders(sink: Arc<Sink>, is_ours: impl Fn(&Tenant) -> bool, bells: Bells, stop: CancellationToken) {
    let mut changes = sink.directory.watch_endpoints();
    let (mut started, mut senders) = (HashSet::default(), JoinSet::new());
    loop {
        for endpoint in sink.directory.endpoints() {
            if is_ours(&endpoint.tenant()) && started.insert(endpoint.id) {
                let bell = bells.lock().entry(endpoint.tenant()).or_default().subscribe();
                senders.spawn(send_all(sink.clone(), endpoint, bell, stop.clone()));
            }
        }
        if stop.run_until_cancelled(changes.changed()).await.is_none() {
            break;
        }
    }
    senders.join_all().await;
}

/// Each of an order's events that told of a transfer, at each endpoint that is owed it, with the ledger's row if there is one.
pub async fn deliveries_of(
    store: &dyn Store,
    order: &Order,
    transfer: TransferId,
    endpoints: &[Arc<Endpoint>],
) -> Result<Vec<(EndpointId, Event<'static>, Option<Delivery>)>, Fault> {
    let (owner, mut found) = (owner(&Topic::Events, &order.tenant()), Vec::new());
    for step in &order.timeline {
        let only = step.sequence..step.sequence + 1;
        let Some(row) = store.read(StoreTable::Events, &owner, only.clone()).await?.pop() else { continue };
        let event = Event::decode(&row.body)?;
        for endpoint in endpoints {
            if event.transfer.as_ref().is_some_and(|told| told.id == transfer)
                && endpoint.wants(event.kind)
                && endpoint.first_sequence <= event.sequence
            {
                let recorded = store.read(StoreTable::Deliveries, &endpoint.id.to_string(), only.clone()).await?.pop();
                found.push((endpoint.id, event.clone(), recorded.map(|row| Delivery::decode(&row.body)).transpose()?));
            }
        }
    }
    Ok(found)
}
