//! The webhook sink. It records each event in the store and moves on; a sender per endpoint works from there,
//! so that no endpoint can hold up a partition or another endpoint.

mod attempt;
mod history;
mod ledger;
mod sender;

use std::{sync::Arc, time::Instant};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use stablepipe_schemas::{Action, Event, EventType, Record, Replay, Request, Tenant, Topic};
use tokio::{
    sync::{Semaphore, watch},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;

pub use self::{
    history::{History, Wanted},
    ledger::{Ledger, Parcel},
};
use super::{
    Directory, Supervisor,
    labels::Label,
    projector::{Observer, Owner, Place, Projection, project},
};
use crate::{
    Batch, Fault,
    lane::Rules,
    ports::{Courier, Log, Store, StoreTable},
};

const GROUP: &str = "webhooks";
/// An endpoint's first request needs none of these, so endpoints that hang cannot stop the others.
const SHARED_REQUESTS: usize = 2048;

pub struct Sink {
    log: Arc<dyn Log>,
    store: Arc<dyn Store>,
    courier: Arc<dyn Courier>,
    directory: Arc<Directory>,
    rules: Rules,
    shared_requests: Arc<Semaphore>,
}

impl Sink {
    pub fn new(
        log: Arc<dyn Log>,
        store: Arc<dyn Store>,
        courier: Arc<dyn Courier>,
        directory: Arc<Directory>,
        rules: Rules,
    ) -> Self {
        Self { log, store, courier, directory, rules, shared_requests: Arc::new(Semaphore::new(SHARED_REQUESTS)) }
    }

    pub fn start(self, supervisor: &mut Supervisor) {
        let sink = Arc::new(self);
        supervisor.share(sink.log.clone(), GROUP, vec![Topic::Events], move |partition, job| {
            let bells = Arc::new(Bells { directory: sink.directory.clone(), by_owner: Mutex::default() });
            bells.before_writing()?;
            let stop = job.stop_token();
            let senders = job.tokio().spawn(sink.clone().run_senders(partition.index, bells.clone(), stop.clone()));
            let stop_senders = stop.drop_guard();
            let result = project(&PROJECTIONS, GROUP, partition.index, &*sink.log, &*sink.store, job, &*bells);
            drop(stop_senders);
            job.tokio().block_on(senders).ok();
            result
        });
    }

    async fn run_senders(self: Arc<Self>, shard: i32, bells: Arc<Bells>, stop: CancellationToken) {
        let mut additions = self.directory.watch_new_endpoints();
        let (mut started, mut senders) = (HashSet::default(), JoinSet::new());
        loop {
            for changes in self.directory.follow_endpoints() {
                let endpoint = changes.borrow().clone();
                if started.insert(endpoint.id) && endpoint.tenant().shard(self.log.shards()) == shard {
                    let owners = [Owner::Tenant(endpoint.tenant()), Owner::Endpoint(endpoint.id)];
                    let bells = owners.map(|owner| bells.by_owner.lock().entry(owner).or_default().subscribe());
                    senders.spawn(sender::send_all(self.clone(), changes, bells, stop.clone()));
                }
            }
            if stop.run_until_cancelled(additions.changed()).await.is_none() {
                break;
            }
        }
        senders.join_all().await;
    }

    async fn tell_engine(&self, tenant: &Tenant, actions: &[Action]) -> Result<(), Fault> {
        if actions.is_empty() {
            return Ok(());
        }
        let (log, mut batch) = (self.log.clone(), Batch::new(tenant.shard(self.log.shards())));
        for action in actions {
            batch.send(Topic::EngineRequests, "", &Request::unawaited(tenant, action.clone()));
        }
        tokio::task::spawn_blocking(move || log.append(&batch)).await.map_err(Fault::retry("telling the engine"))?
    }
}

const PROJECTIONS: [Projection; 2] = [
    Projection { topic: Topic::Events, table: StoreTable::Events, place: place_event },
    Projection { topic: Topic::Replays, table: StoreTable::Events, place: place_replay },
];

fn place_event(record: &[u8]) -> Result<Place, Fault> {
    let event = Event::decode(record)?;
    // An order's timeline leads to the events of its statuses.
    let keys = event.payment_order_id.filter(|_| event.change.is_none()).iter().map(ToString::to_string).collect();
    Ok(Place { owner: Owner::Tenant(event.tenant()), number: event.sequence, label: label_of(event.kind), keys })
}

fn place_replay(record: &[u8]) -> Result<Place, Fault> {
    let Replay { endpoint_id, number, subject, .. } = Replay::decode(record)?;
    let keys = subject.payment_order_id.iter().map(ToString::to_string).collect();
    Ok(Place { owner: Owner::Endpoint(endpoint_id), number, label: label_of(subject.kind), keys })
}

fn label_of(kind: EventType) -> Label {
    Label::MIN.saturating_add(kind as u8)
}

fn kind_of(label: u8) -> Option<EventType> {
    EventType::ALL.get(usize::from(label.checked_sub(1)?)).copied()
}

/// Tells senders how many events or replays are in the store.
struct Bells {
    directory: Arc<Directory>,
    by_owner: Mutex<HashMap<Owner, watch::Sender<i64>>>,
}

impl Observer for Bells {
    /// So that no sender sees an event before a change to its endpoint that came first.
    fn before_writing(&self) -> Result<(), Fault> {
        self.directory.catch_up(Instant::now())
    }

    fn written(&self, owner: &Owner, last: i64) {
        self.by_owner.lock().get(owner).inspect(|bell| bell.send_modify(|stored| *stored = last + 1));
    }
}
