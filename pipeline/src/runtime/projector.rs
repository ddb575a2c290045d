//! Copies topics into the store. Versions are offsets, so a replay or a stale process changes nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use futures_util::{StreamExt, TryStreamExt, stream};
use stablepipe_schemas::{
    EndpointId, Order, PaymentException, PaymentLink, Refund, Retention, Tenant, Topic, Transfer,
};

use super::{
    Job, Listed, Supervisor,
    labels::{self, Freshness, Label},
    listing::owner,
    supervisor::TICK,
};
use crate::{
    Batch, Fault,
    ports::{End, Log, Partition, Reader, Store, StoreRow, StoreTable},
};

const GROUP: &str = "projector";
const BATCH_RECORDS: usize = 4096;
const TENANTS_IN_FLIGHT: usize = 64;
/// A restart repeats at most this much work.
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Projection {
    pub topic: Topic,
    pub table: StoreTable,
    pub place: fn(&[u8]) -> Result<Place, Fault>,
}

#[derive(Clone, Eq, Hash, PartialEq)]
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

    /// The owner's rows can be read, up to `last`.
    fn written(&self, _owner: &Owner, _last: i64) {}
}

impl Observer for () {}

/// Where a record goes.
pub(super) struct Place {
    pub owner: Owner,
    pub number: i64,
    pub label: Label,
    /// What it can be looked up by.
    pub keys: Vec<String>,
}

pub fn start_projector(supervisor: &mut Supervisor, log: Arc<dyn Log>, store: Arc<dyn Store>) {
    fn listed<L: Listed>() -> Projection {
        let place = |record: &[u8]| {
            let row = L::decode(record)?;
            Ok(Place { owner: Owner::Tenant(row.owner()), number: row.number(), label: row.label(), keys: row.keys() })
        };
        Projection { topic: L::TOPIC, table: StoreTable::Records, place }
    }
    supervisor.share(log.clone(), GROUP, vec![Topic::Orders], move |partition, job| {
        let projections = [
            listed::<Order>(),
            listed::<Transfer>(),
            listed::<PaymentException>(),
            listed::<Refund>(),
            listed::<PaymentLink>(),
        ];
        project(&projections, GROUP, partition.index, &*log, &*store, job, &())
    });
}

/// Runs until the job stops.
pub(super) fn project(
    projections: &[Projection],
    group: &str,
    shard: i32,
    log: &dyn Log,
    store: &dyn Store,
    job: &Job,
    observer: &impl Observer,
) -> Result<(), Fault> {
    let mut writer = log.writer(group, job.name())?;
    let start = |projection: &Projection| {
        let partition = Partition::new(projection.topic.clone(), shard);
        let first_kept = log.offsets(&partition, End::Stable)?.start;
        // The group can be rewound, and the store can have lost its last writes. Go by whichever is behind.
        let stored = job.tokio().block_on(store.cursor(&partition.to_string()))?;
        let offset =
            stored.map(|stored| log.committed(group, &partition).map(|offset| stored.min(offset.unwrap_or(stored))));
        let offset = match (offset.transpose()?, projection.topic.retention()) {
            // Compaction moves the start past records that later ones replace. Retention loses records.
            (Some(offset), Retention::For(_)) if stored < Some(first_kept) => offset,
            (offset, _) => offset.unwrap_or(0).max(first_kept),
        };
        Ok((partition, offset))
    };
    let mut next = projections.iter().map(start).collect::<Result<Vec<_>, Fault>>()?;
    let mut reader = log.reader(&next)?;
    let (mut committed, mut committed_at) = (next.clone(), Instant::now());
    job.report(Ok(()));

    while !job.is_stopping() {
        let mut is_idle = true;
        for (input, projection) in projections.iter().enumerate() {
            let batch = read_batch(&mut *reader, input, projection, &mut next[input].1)?;
            if batch.is_empty() {
                continue;
            }
            is_idle = false;
            observer.before_writing()?;
            let writes = stream::iter(batch).map(async |(owner, changes)| {
                let last = *changes.rows.keys().next_back().expect("an owner is in a batch for its rows");
                changes
                    .write(store, projection.table, &owner.name(&projection.topic), || observer.written(&owner, last))
                    .await
            });
            let Some(result) = job.block_on(writes.buffer_unordered(TENANTS_IN_FLIGHT).try_collect::<()>()) else {
                return Ok(());
            };
            result?;
        }
        if next != committed && committed_at.elapsed() > COMMIT_INTERVAL {
            for (partition, offset) in &next {
                job.tokio().block_on(store.advance_cursor(&partition.to_string(), *offset))?;
            }
            writer.commit(&Batch::default(), &next)?;
            (committed, committed_at) = (next.clone(), Instant::now());
        }
        if is_idle {
            reader.wait(TICK)?;
        }
    }
    Ok(())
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
            store.write_all(StoreTable::Index, index).await?;
        }
        labels::write(store, owner, &self.labels, Freshness::Version(self.version)).await
    }
}

fn read_batch(
    reader: &mut dyn Reader,
    input: usize,
    projection: &Projection,
    next: &mut i64,
) -> Result<HashMap<Owner, Changes>, Fault> {
    let mut batch = HashMap::<Owner, Changes>::default();
    for _ in 0..BATCH_RECORDS {
        let Some(message) = reader.next(input)? else {
            *next = reader.position(input)?;
            break;
        };
        *next = message.offset + 1;
        let Place { owner, number, label, keys } = (projection.place)(&message.value)?;
        let changes = batch.entry(owner).or_default();
        changes.version = *next;
        changes.rows.insert(number, StoreRow { number, version: *next, body: message.value });
        keys.into_iter().for_each(|key| _ = changes.numbers_by_key.entry(key).or_default().insert(number));
        changes.labels.insert(number, label);
    }
    Ok(batch)
}
