//! Copies topics into the store. Versions are offsets, so a replay or a stale process changes nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;
use futures_util::{StreamExt, TryStreamExt, stream};
use stablepipe_schemas::{
    EndpointId, Order, PaymentException, PaymentLink, Refund, Retention, Tenant, Topic, Transfer,
};
use tokio::time::Instant;

use super::{
    Job, Listed, Supervisor,
    labels::{self, Freshness, Label},
    listing::owner,
    meters::Meters,
    supervisor::TICK,
    tallies,
};
use crate::{
    Batch, Fault,
    ports::{End, Log, Partition, Reader, Store, StoreRow, StoreTable, Writer},
};

const BATCH_RECORDS: u64 = 4096;
/// A batch costs the store five calls however small it is, and a list may trail by a moment.
const PACE: Duration = Duration::from_millis(50);
/// After fewer, the store has time to spare, and nothing need trail.
const BUSY_RECORDS: u64 = 16;
const TENANTS_IN_FLIGHT: usize = 64;
/// A restart repeats at most this much work.
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Projection {
    pub topic: Topic,
    pub table: StoreTable,
    pub place: fn(&[u8]) -> Result<Place, Fault>,
}

#[derive(Clone, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub(super) enum Owner {
    Tenant(Tenant),
    Endpoint(EndpointId),
}

impl Owner {
    pub fn name(&self, topic: &Topic) -> String {
        match self {
            Self::Tenant(tenant) => owner(topic, tenant),
            Self::Endpoint(endpoint) => format!("{topic}/{endpoint}"),
        }
    }
}

/// Hears of each batch.
pub(super) trait Observer: Sync {
    fn before_writing(&self) -> Result<(), Fault> {
        Ok(())
    }

    /// Whether anyone waits for the rows. If not, they go in fewer batches.
    fn is_in_a_hurry(&self) -> bool {
        false
    }

    /// The owner's rows can be read, up to `last`.
    fn written(&self, _owner: &Owner, _last: i64) {}
}

struct Lists;

impl Observer for Lists {}

/// Where a record goes.
pub(super) struct Place {
    pub owner: Owner,
    pub number: i64,
    pub label: Label,
    /// What it can be looked up by.
    pub keys: Vec<String>,
}

pub(super) const PROJECTOR_GROUP: &str = "projector";

const fn listed<L: Listed>() -> Projection {
    let place = |record: &[u8]| {
        let row = L::decode(record)?;
        Ok(Place { owner: Owner::Tenant(row.owner()), number: row.number(), label: row.label(), keys: row.keys() })
    };
    Projection { topic: L::TOPIC, table: StoreTable::Records, place }
}

pub(super) static LISTS: [Projection; 5] = [
    listed::<Order>(),
    listed::<Transfer>(),
    listed::<PaymentException>(),
    listed::<Refund>(),
    listed::<PaymentLink>(),
];

pub fn start_projector(supervisor: &mut Supervisor, log: Arc<dyn Log>, store: Arc<dyn Store>) {
    supervisor.share(log.clone(), PROJECTOR_GROUP, vec![Topic::Orders], async move |partition, job| {
        run_projector(partition.index, &*log, &*store, job).await
    });
}

pub async fn run_projector(shard: i32, log: &dyn Log, store: &dyn Store, job: &Job) -> Result<(), Fault> {
    Projector::open(&LISTS, PROJECTOR_GROUP, shard, log, store, job).await?.run(&Lists, job).await
}

pub(super) struct Projector<'a> {
    projections: &'a [Projection],
    store: &'a dyn Store,
    writer: Box<dyn Writer>,
    reader: Box<dyn Reader>,
    next: Vec<(Partition, i64)>,
}

impl<'a> Projector<'a> {
    /// Fences the previous owner.
    pub async fn open(
        projections: &'a [Projection],
        group: &str,
        shard: i32,
        log: &dyn Log,
        store: &'a dyn Store,
        job: &Job,
    ) -> Result<Self, Fault> {
        let (writer, mut next) = (log.writer(group, job.name())?, Vec::new());
        for Projection { topic, .. } in projections {
            let partition = Partition::new(topic.clone(), shard);
            let first_kept = log.offsets(&partition, End::Stable)?.start;
            // The group can be rewound, and the store can have lost its last writes. Go by whichever is behind.
            let stored = store.cursor(&partition.to_string()).await?;
            let offset = stored
                .map(|stored| log.committed(group, &partition).map(|offset| stored.min(offset.unwrap_or(stored))));
            let offset = match (offset.transpose()?, topic.retention()) {
                // Compaction moves the start past records that later ones replace. Retention loses records.
                (offset, Retention::For(_)) if stored.unwrap_or(0) < first_kept => offset.unwrap_or(0),
                (offset, _) => offset.unwrap_or(0).max(first_kept),
            };
            next.push((partition, offset));
        }
        Ok(Self { projections, store, writer, reader: log.reader(&next)?, next })
    }

    /// Runs until the job stops.
    pub async fn run(mut self, observer: &impl Observer, job: &Job) -> Result<(), Fault> {
        let (mut committed, mut committed_at, meters) = (self.next.clone(), Instant::now(), Meters::new(job));
        job.report(Ok(()));
        while !job.is_stopping() {
            let (mut largest, started) = (0, Instant::now());
            for input in 0..self.projections.len() {
                let Some(copied) = job.unless_stopped(self.copy_some(input, observer, &meters)).await else {
                    return Ok(());
                };
                largest = largest.max(copied?);
            }
            if self.next != committed && committed_at.elapsed() > COMMIT_INTERVAL {
                for (partition, offset) in &self.next {
                    self.store.advance_cursor(&partition.to_string(), *offset).await?;
                }
                self.writer.commit(Batch::default(), &self.next)?;
                (committed, committed_at) = (self.next.clone(), Instant::now());
            }
            if largest == 0 {
                meters.idle();
                self.reader.idle(TICK).await?;
            } else if (BUSY_RECORDS..BATCH_RECORDS).contains(&largest)
                && !observer.is_in_a_hurry()
                && started.elapsed() < PACE
            {
                tokio::time::sleep_until(started + PACE).await;
            }
        }
        Ok(())
    }

    /// Returns how many records it copied.
    async fn copy_some(&mut self, input: usize, observer: &impl Observer, meters: &Meters) -> Result<u64, Fault> {
        let (Projection { topic, table, place }, next) = (&self.projections[input], &mut self.next[input].1);
        let (mut batch, mut count, mut last_at) = (BTreeMap::<Owner, Changes>::new(), 0, None);
        while count < BATCH_RECORDS {
            let Some(message) = self.reader.next(input)? else {
                *next = self.reader.position(input)?;
                break;
            };
            (*next, count, last_at) = (message.offset + 1, count + 1, Some(message.at));
            let Place { owner, number, label, keys } = place(&message.value)?;
            let changes = batch.entry(owner).or_default();
            changes.version = *next;
            changes.rows.insert(number, StoreRow { number, version: *next, body: message.value });
            keys.into_iter().for_each(|key| _ = changes.numbers_by_key.entry(key).or_default().insert(number));
            changes.labels.insert(number, label);
        }
        if count == 0 {
            return Ok(0);
        }
        observer.before_writing()?;
        let (store, started) = (self.store, Instant::now());
        let writes = stream::iter(batch).map(async |(owner, changes)| {
            let last = *changes.rows.keys().next_back().expect("an owner is in a batch for its rows");
            changes.write(store, *table, &owner.name(topic), || observer.written(&owner, last)).await
        });
        writes.buffer_unordered(TENANTS_IN_FLIGHT).try_collect::<()>().await?;
        meters.committed(count, last_at, started);
        Ok(count)
    }
}

/// The last state of each of one owner's rows in a batch.
#[derive(Default)]
struct Changes {
    rows: BTreeMap<i64, StoreRow>,
    labels: BTreeMap<i64, Label>,
    numbers_by_key: HashMap<String, BTreeSet<i64>>,
    version: i64,
}

impl Changes {
    /// Rows go first, so that a list never counts a row that it cannot show.
    async fn write(
        self,
        store: &dyn Store,
        table: StoreTable,
        owner: &str,
        written: impl FnOnce(),
    ) -> Result<(), Fault> {
        store.write(table, owner, self.rows.into_values().collect()).await?;
        written();
        let entries = |numbers: BTreeSet<i64>| {
            numbers.into_iter().map(|number| StoreRow { number, version: 1, body: Vec::new() }).collect()
        };
        let index: Vec<_> = self
            .numbers_by_key
            .into_iter()
            .map(|(key, numbers)| (format!("{owner}/{key}"), entries(numbers)))
            .collect();
        if !index.is_empty() {
            store
                .write_all(if table == StoreTable::Events { StoreTable::EventIndex } else { StoreTable::Index }, index)
                .await?;
        }
        let sheets = labels::write(store, table, owner, &self.labels, Freshness::Version(self.version)).await?;
        if table == StoreTable::Records { tallies::write(store, owner, &sheets).await } else { Ok(()) }
    }
}
