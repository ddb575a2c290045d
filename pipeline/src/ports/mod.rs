//! All that the runtime needs from outside. `connectors` implements each port, and tests each with one suite.

mod node;

use std::{cell::Cell, fmt, ops::Range, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use stablepipe_schemas::{Attempt, DeliveryId, Endpoint, Event, Timestamp, Topic};
use tokio::time::Instant;

pub use self::node::*;
use crate::{Batch, Fault};

#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Partition {
    pub topic: Topic,
    pub index: i32,
}

impl Partition {
    /// The partition of `topic` that serves `shard`.
    pub fn new(topic: Topic, shard: i32) -> Self {
        Self { index: if topic.is_sharded() { shard } else { 0 }, topic }
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}[{}]", self.topic, self.index)
    }
}

#[derive(Clone, Debug)]
pub struct Message {
    pub offset: i64,
    /// When the log took it, by the log's clock.
    pub at: Timestamp,
    pub key: Vec<u8>,
    /// Empty for a tombstone.
    pub value: Vec<u8>,
}

/// Which end of a partition is meant.
#[derive(Clone, Copy, Debug)]
pub enum End {
    /// Before the first transaction that is still open: all of it can be read now.
    Stable,
    /// After everything that was ever acknowledged. A reader gets there once open transactions end.
    Written,
}

/// Partitioned, ordered, durable topics. Every call may block.
pub trait Log: Send + Sync + 'static {
    /// Creates the topics that do not exist yet.
    fn create_topics(&self, topics: &[Topic]) -> Result<(), Fault>;

    /// The number of partitions of every sharded topic.
    fn shards(&self) -> i32;

    /// Writes outside any transaction, and returns when the records are durable.
    fn append(&self, batch: &Batch) -> Result<(), Fault>;

    /// `append`, for callers that must not block.
    fn append_soon(self: Arc<Self>, batch: Batch) -> BoxFuture<'static, Result<(), Fault>> {
        Box::pin(async {
            tokio::task::spawn_blocking(move || self.append(&batch)).await.map_err(Fault::retry("appending"))?
        })
    }

    /// The first offset that is still kept, and the end. Offsets between them have gaps.
    fn offsets(&self, partition: &Partition, end: End) -> Result<Range<i64>, Fault>;

    /// The end alone, which may take less time.
    fn end(&self, partition: &Partition, end: End) -> Result<i64, Fault> {
        Ok(self.offsets(partition, end)?.end)
    }

    /// Reads committed records from the given offsets.
    fn reader(&self, starts: &[(Partition, i64)]) -> Result<Box<dyn Reader>, Fault>;

    /// Fences the previous writer of this `group` and `slot`, and discards what it had not committed.
    fn writer(&self, group: &str, slot: &str) -> Result<Box<dyn Writer>, Fault>;

    fn committed(&self, group: &str, partition: &Partition) -> Result<Option<i64>, Fault>;

    /// Asks for a share of the partitions of `topics`.
    fn join(&self, group: &str, topics: &[Topic]) -> Result<Box<dyn Membership>, Fault>;

    /// The process is stopping: from now on, a call gives up soon on servers that do not answer.
    fn wind_down(&self) {}
}

/// Inputs are numbered in the order given to [`Log::reader`].
pub trait Reader: Send {
    /// A record that has already arrived, if there is one. Halts if the offset is no longer kept.
    fn next(&mut self, input: usize) -> Result<Option<Message>, Fault>;

    /// Everything below this offset has been returned, or is a gap.
    fn position(&mut self, input: usize) -> Result<i64, Fault>;

    /// Returns when more may have arrived on an input that `next` found empty.
    fn wait(&mut self, timeout: Duration) -> Result<(), Fault>;

    /// `wait`, between two rounds of a job. A simulated reader yields here.
    fn idle(&mut self, timeout: Duration) -> BoxFuture<'_, Result<(), Fault>> {
        Box::pin(std::future::ready(self.wait(timeout)))
    }
}

/// After an error the outcome is unknown: drop the writer, make a new one, and restore.
pub trait Writer: Send {
    /// Adds records to the open transaction.
    fn send(&mut self, batch: Batch) -> Result<(), Fault>;

    /// Adds the `last` records, and starts to make all of them and the group's next offsets visible together.
    /// The next transaction may be sent meanwhile, but not committed. It is lost if this one fails.
    fn begin_commit(&mut self, last: Batch, offsets: &[(Partition, i64)]) -> Result<(), Fault>;

    /// Whether the commit that was begun has succeeded. If it `waits`, the answer is never `false`.
    fn has_committed(&mut self, waits: bool) -> Result<bool, Fault>;

    fn commit(&mut self, last: Batch, offsets: &[(Partition, i64)]) -> Result<(), Fault> {
        self.begin_commit(last, offsets)?;
        self.has_committed(true).map(drop)
    }
}

/// Says who should work. Only a [`Writer`]'s fence says who may.
pub trait Membership: Send {
    /// The partitions held after waiting up to `timeout` for a change.
    fn poll(&mut self, timeout: Duration) -> Result<Vec<Partition>, Fault>;
}

/// This machine's disk, where each job keeps a checkpoint of its changelog.
pub trait Disk: Send + Sync {
    fn checkpoint(&self, name: &str) -> Result<Checkpoint, Fault>;

    /// Deletes a checkpoint that is not in use.
    fn discard(&self, name: &str) -> Result<(), Fault>;
}

#[derive(Clone)]
pub struct Checkpoint {
    pub open: Arc<dyn OpenRows>,
    pub closed: Arc<dyn ClosedRows>,
}

/// A sorted map, which is read whole at a restart.
pub trait OpenRows: Send + Sync {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Fault>;

    fn scan(&self, prefix: &[u8], visit: &mut dyn FnMut(&[u8]) -> Result<(), Fault>) -> Result<(), Fault>;

    /// Applies all changes or none. Keys ascend, and `None` deletes.
    fn write(&self, changes: &mut dyn Iterator<Item = (Vec<u8>, Option<&[u8]>)>) -> Result<(), Fault>;
}

/// A digest of a row's topic and key.
pub type RowDigest = [u8; 16];

/// A map that is asked often, and nearly always for keys that are absent.
pub trait ClosedRows: Send + Sync {
    fn get(&self, key: &RowDigest) -> Result<Option<Vec<u8>>, Fault>;

    /// `None` deletes. Changes can be read at once, but may be lost until `sync`.
    fn write(&self, changes: &mut dyn Iterator<Item = (RowDigest, Option<&[u8]>)>) -> Result<(), Fault>;

    fn sync(&self) -> Result<(), Fault>;
}

/// The delivery ledger and the query tables: numbered rows under an owner, such as a tenant or an endpoint.
#[async_trait]
pub trait Store: Send + Sync {
    /// Takes rows by owner. A row replaces only one of a lower version, so a replay or a stale process changes nothing.
    async fn write_all(&self, table: StoreTable, rows: Vec<(String, Vec<StoreRow>)>) -> Result<(), Fault>;

    async fn write(&self, table: StoreTable, owner: &str, rows: Vec<StoreRow>) -> Result<(), Fault> {
        if rows.is_empty() { Ok(()) } else { self.write_all(table, vec![(owner.into(), rows)]).await }
    }

    /// The rows that exist in the range, in order.
    async fn read(&self, table: StoreTable, owner: &str, numbers: Range<i64>) -> Result<Vec<StoreRow>, Fault>;

    /// The rows must never be written again.
    async fn delete(&self, table: StoreTable, owner: &str, numbers: Range<i64>) -> Result<(), Fault>;

    /// Removes every row, so that any version can be written again. Nothing else may be running.
    async fn clear(&self, table: StoreTable) -> Result<(), Fault>;

    async fn cursor(&self, name: &str) -> Result<Option<i64>, Fault> {
        Ok(self.read(StoreTable::Cursors, name, 0..1).await?.first().map(|row| row.version))
    }

    /// A cursor is its row's version, so it cannot move back.
    async fn advance_cursor(&self, name: &str, to: i64) -> Result<(), Fault> {
        self.write(StoreTable::Cursors, name, vec![StoreRow { number: 0, version: to, body: Vec::new() }]).await
    }
}

#[derive(Clone, Debug, Eq, PartialEq)]
pub struct StoreRow {
    pub number: i64,
    pub version: i64,
    pub body: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum StoreTable {
    /// Orders, transfers, exceptions, refunds and links.
    Records,
    /// Under each key, an empty row for each record that has it. Its numbers are sparse.
    Index,
    Events,
    /// The same for events and replays.
    EventIndex,
    Deliveries,
    /// How far each partition is projected, and per endpoint the first event that may still need sending.
    Cursors,
}

impl StoreTable {
    pub const ALL: [Self; 6] =
        [Self::Records, Self::Index, Self::Events, Self::EventIndex, Self::Deliveries, Self::Cursors];

    pub fn name(self) -> &'static str {
        match self {
            Self::Records => "records",
            Self::Index => "record_keys",
            Self::Events => "events",
            Self::EventIndex => "event_keys",
            Self::Deliveries => "webhook_deliveries",
            Self::Cursors => "cursors",
        }
    }
}

/// Signs an event and posts it to a merchant, once.
#[async_trait]
pub trait Courier: Send + Sync {
    /// A fault is ours, and uses up no attempt.
    async fn deliver(&self, endpoint: &Endpoint, id: DeliveryId, event: &Event<'_>) -> Result<Attempt, Fault>;
}

thread_local!(static ANCHOR: Cell<Option<(Timestamp, Instant)>> = const { Cell::new(None) });

/// The time of day. Only the runtime and the connectors read it.
pub fn wall_clock() -> Timestamp {
    match ANCHOR.get() {
        Some((time, since)) => time + since.elapsed(),
        None => Timestamp::default() + std::time::UNIX_EPOCH.elapsed().unwrap_or_default(),
    }
}

/// On this thread, the time of day runs on from `time` by tokio's clock, which a simulation can drive.
pub fn anchor_clock(time: Timestamp) {
    ANCHOR.set(Some((time, Instant::now())));
}

/// What a stateful job runs on.
#[derive(Clone)]
pub struct Ports {
    pub log: Arc<dyn Log>,
    pub disk: Arc<dyn Disk>,
    /// Tells this installation's checkpoints from another's in the same directory.
    pub deployment_id: String,
}
