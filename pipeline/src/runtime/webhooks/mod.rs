//! The webhook sink. It records each event in the store and moves on; a sender per endpoint works from there,
//! so that no endpoint can hold up a partition or another endpoint.

mod attempt;
mod history;
mod ledger;
mod retention;
mod sender;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use foldhash::HashSet;
use parking_lot::Mutex;
use stablepipe_schemas::{Action, DeliveryStatus, Event, EventType, Record, Replay, Request, Tenant, Topic};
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
    Directory, Job, Supervisor,
    labels::Label,
    projector::{Observer, Owner, Place, Projection, Projector},
};
use crate::{
    Batch, Fault,
    lane::Rules,
    ports::{Courier, Log, Store, StoreTable},
};

pub(super) const GROUP: &str = "webhooks";
/// Beyond each endpoint's first few.
const SHARED_REQUESTS: usize = 2048;

pub struct Sink {
    log: Arc<dyn Log>,
    store: Arc<dyn Store>,
    courier: Arc<dyn Courier>,
    directory: Arc<Directory>,
    rules: Rules,
    retention: Duration,
    shared_requests: Arc<Semaphore>,
}

impl Sink {
    pub fn new(
        log: Arc<dyn Log>,
        store: Arc<dyn Store>,
        courier: Arc<dyn Courier>,
        directory: Arc<Directory>,
        rules: Rules,
        retention: Duration,
    ) -> Self {
        Self {
            log,
            store,
            courier,
            directory,
            rules,
            retention,
            shared_requests: Arc::new(Semaphore::new(SHARED_REQUESTS)),
        }
    }

    pub fn start(self, supervisor: &mut Supervisor) {
        // Prometheus sees no increase in a counter that first appears at 1.
        metrics::counter!("stablepipe_webhook_gaps_total").increment(0);
        metrics::counter!("stablepipe_webhook_unsent_total").increment(0);
        for status in &DeliveryStatus::ALL[1..] {
            metrics::counter!("stablepipe_webhook_attempts_total", "status" => status.as_str()).increment(0);
        }
        let sink = Arc::new(self);
        supervisor.share(sink.log.clone(), GROUP, vec![Topic::Events], async move |partition, job| {
            sink.clone().run(partition.index, job).await
        });
    }

    pub async fn run(self: Arc<Self>, shard: i32, job: &Job) -> Result<(), Fault> {
        // Before any sender reads: what the former owner stores from now on, we will store and announce again.
        let projector = Projector::open(&PROJECTIONS, GROUP, shard, &*self.log, &*self.store, job).await?;
        let bells = Arc::new(Bells {
            directory: self.directory.clone(),
            by_owner: Mutex::default(),
            has_senders: false.into(),
        });
        bells.before_writing()?;
        let (stop, mut tasks) = (job.stop_token(), JoinSet::new());
        tasks.spawn(self.clone().run_senders(shard, bells.clone(), stop.clone()));
        tasks.spawn(retention::keep_trimming(self.clone(), shard, bells.clone(), stop.clone()));
        let result = projector.run(&*bells, job).await;
        stop.cancel();
        tasks.join_all().await;
        result
    }

    async fn run_senders(self: Arc<Self>, shard: i32, bells: Arc<Bells>, stop: CancellationToken) {
        let mut additions = self.directory.watch_new_endpoints();
        let (mut started, mut senders) = (HashSet::default(), JoinSet::new());
        loop {
            for changes in self.directory.follow_endpoints() {
                let endpoint = changes.borrow().clone();
                if started.insert(endpoint.id) && endpoint.tenant().shard(self.log.shards()) == shard {
                    bells.has_senders.store(true, Relaxed);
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
        let mut batch = Batch::new(tenant.shard(self.log.shards()));
        for action in actions {
            batch.send(Topic::EngineRequests, "", &Request::unawaited(tenant, action.clone()));
        }
        self.log.clone().append_soon(batch).await
    }
}

pub(super) static PROJECTIONS: [Projection; 2] = [
    Projection { topic: Topic::Events, table: StoreTable::Events, place: place_event },
    Projection { topic: Topic::Replays, table: StoreTable::Events, place: place_replay },
];

fn place_event(record: &[u8]) -> Result<Place, Fault> {
    let event = Event::decode(record)?;
    metrics::counter!("stablepipe_events_total", "type" => event.kind.as_str()).increment(1);
    let order = event.payment_order_id.map(tracing::field::display);
    tracing::debug!(target: "stablepipe::events", org = %event.org, env = %event.env, event = %event.id, order, "{}", event.kind);
    // An order's timeline leads to the events of its statuses.
    let keys = event.payment_order_id.filter(|_| event.change.is_none()).iter().map(ToString::to_string).collect();
    Ok(Place { owner: Owner::Tenant(event.tenant()), number: event.sequence, label: label_of(event.kind), keys })
}

fn place_replay(record: &[u8]) -> Result<Place, Fault> {
    let Replay { endpoint_id, number, subject, .. } = Replay::decode(record)?;
    let keys = subject.payment_order_id.iter().map(ToString::to_string).collect();
    Ok(Place { owner: Owner::Endpoint(endpoint_id), number, label: label_of(subject.kind), keys })
}

pub(super) fn label_of(kind: EventType) -> Label {
    Label::MIN.saturating_add(kind as u8)
}

fn kind_of(label: u8) -> Option<EventType> {
    EventType::ALL.get(usize::from(label.checked_sub(1)?)).copied()
}

/// Tells senders how many events or replays are in the store.
struct Bells {
    directory: Arc<Directory>,
    by_owner: Mutex<BTreeMap<Owner, watch::Sender<i64>>>,
    has_senders: AtomicBool,
}

impl Observer for Bells {
    /// So that no sender sees an event before a change to its endpoint that came first.
    fn before_writing(&self) -> Result<(), Fault> {
        self.directory.catch_up(Instant::now())
    }

    fn is_in_a_hurry(&self) -> bool {
        self.has_senders.load(Relaxed)
    }

    fn written(&self, owner: &Owner, last: i64) {
        self.by_owner.lock().entry(owner.clone()).or_default().send_replace(last + 1);
    }
}
