//! The log as one process sees it: records arrive late, and a failed commit may or may not have happened.

mod brokers;

use std::{ops::Range, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use parking_lot::{Mutex, MutexGuard};
use stablepipe_pipeline::{
    Batch, Fault,
    ports::{End, Log, Membership, Message, Partition, Reader, Writer},
};
use stablepipe_schemas::{Record, Topic};
use tokio::sync::Notify;

use self::brokers::{Brokers, TRANSACTION_TIMEOUT};
use crate::{fate::Fate, process::Life};

/// Longer than a job asks for, as a wake-up that finds nothing tests nothing.
const LONGEST_IDLE: Duration = Duration::from_secs(5);

pub struct Cluster {
    pub shards: i32,
    brokers: Mutex<Brokers>,
    changed: Notify,
}

impl Cluster {
    pub fn new(shards: i32) -> Arc<Self> {
        Arc::new(Self { shards, brokers: Mutex::default(), changed: Notify::new() })
    }

    /// Readers look again when the caller next waits.
    pub fn edit(&self) -> MutexGuard<'_, Brokers> {
        self.changed.notify_waiters();
        self.brokers.lock()
    }

    /// Of every shard in turn, each with its message.
    pub fn records<R: Record>(&self, topic: Topic) -> Vec<(Message, R)> {
        let brokers = self.brokers.lock();
        let messages = (0..self.shards).flat_map(|shard| brokers.committed(&Partition::new(topic.clone(), shard)));
        messages.map(|it| (it.clone(), R::decode(&it.value).expect("a topic holds its own records"))).collect()
    }

    /// Waits for the first committed record with this key.
    pub async fn find<R: Record>(&self, partition: &Partition, key: &str) -> R {
        loop {
            if let Some(found) = self.brokers.lock().committed(partition).iter().rfind(|it| it.key == key.as_bytes()) {
                return R::decode(&found.value).expect("a topic holds its own records");
            }
            self.changed.notified().await;
        }
    }

    /// What brokers and operators do unasked.
    pub async fn tend(self: Arc<Self>, fate: Arc<Fate>) -> anyhow::Error {
        loop {
            fate.sleep("brokers", TRANSACTION_TIMEOUT).await;
            let mut brokers = self.edit();
            brokers.end_transactions_older_than(TRANSACTION_TIMEOUT);
            if fate.strikes("compactions", 0.2) {
                brokers.compact();
            }
            if fate.strikes("group rewinds", 0.1) {
                brokers.group_offsets.values_mut().for_each(|offset| *offset = 0);
            }
        }
    }
}

#[derive(Clone)]
pub struct Connection {
    pub cluster: Arc<Cluster>,
    pub life: Arc<Life>,
}

impl Connection {
    fn call(&self, what: &'static str) -> Result<MutexGuard<'_, Brokers>, Fault> {
        self.life.call(what, "failed log calls", 0.001).map(|()| self.cluster.brokers.lock())
    }
}

impl Log for Connection {
    fn create_topics(&self, _: &[Topic]) -> Result<(), Fault> {
        Ok(())
    }

    fn shards(&self) -> i32 {
        self.cluster.shards
    }

    fn append(&self, batch: &Batch) -> Result<(), Fault> {
        self.life.call("append", "failed appends", 0.05)?;
        self.cluster.edit().append(batch);
        self.life.call("appended", "unknown appends", 0.05)
    }

    fn append_soon(self: Arc<Self>, batch: Batch) -> BoxFuture<'static, Result<(), Fault>> {
        Box::pin(async move {
            self.life.wait(batch.iter().map(|record| record.value).collect::<Vec<_>>(), Duration::ZERO).await;
            self.append(&batch)
        })
    }

    fn offsets(&self, partition: &Partition, end: End) -> Result<Range<i64>, Fault> {
        Ok(0..self.call("offsets")?.end(partition, end))
    }

    fn reader(&self, starts: &[(Partition, i64)]) -> Result<Box<dyn Reader>, Fault> {
        let inputs = starts.iter().map(|(partition, offset)| (partition.clone(), *offset..*offset)).collect();
        self.call("reader").map(|_| Box::new(Consumer { link: self.clone(), inputs }) as _)
    }

    fn writer(&self, group: &str, slot: &str) -> Result<Box<dyn Writer>, Fault> {
        drop(self.call("writer")?);
        let epoch = self.cluster.edit().fence(slot);
        Ok(Box::new(Producer { link: self.clone(), group: group.into(), name: slot.into(), epoch, unsent: Vec::new() }))
    }

    fn committed(&self, group: &str, partition: &Partition) -> Result<Option<i64>, Fault> {
        Ok(self.call("committed")?.group_offsets.get(&(group.into(), partition.clone())).copied())
    }

    fn join(&self, _: &str, _: &[Topic]) -> Result<Box<dyn Membership>, Fault> {
        unreachable!("the simulator says who works")
    }
}

struct Consumer {
    link: Connection,
    /// With the offsets that have arrived and were not returned yet.
    inputs: Vec<(Partition, Range<i64>)>,
}

impl Consumer {
    fn is_behind(&self) -> bool {
        let brokers = self.link.cluster.brokers.lock();
        self.inputs.iter().any(|(partition, arrived)| arrived.start < brokers.end(partition, End::Stable))
    }

    fn fetch(&mut self, may_lag: bool) {
        let (brokers, fate) = (self.link.cluster.brokers.lock(), &self.link.life.fate);
        for (partition, arrived) in &mut self.inputs {
            let end = brokers.end(partition, End::Stable).max(arrived.end);
            let lags = may_lag && arrived.end < end && fate.strikes("late fetches", 0.15);
            arrived.end = if lags { fate.roll(arrived.end..end) } else { end };
        }
    }
}

impl Reader for Consumer {
    fn next(&mut self, input: usize) -> Result<Option<Message>, Fault> {
        let (partition, arrived) = &mut self.inputs[input];
        let message = self.link.cluster.brokers.lock().read(partition, arrived.clone()).first().cloned();
        if message.is_some() {
            self.link.life.call("next", "failed reads", 0.0002)?;
        }
        arrived.start = message.as_ref().map_or(arrived.end, |message| message.offset + 1);
        Ok(message)
    }

    fn position(&mut self, input: usize) -> Result<i64, Fault> {
        Ok(self.inputs[input].1.start)
    }

    /// No time can pass in here, so what the caller would wait out happens at once.
    fn wait(&mut self, timeout: Duration) -> Result<(), Fault> {
        if !timeout.is_zero() && !self.is_behind() {
            self.link.cluster.edit().end_transactions_older_than(Duration::ZERO);
        }
        self.fetch(false);
        Ok(())
    }

    fn idle(&mut self, _: Duration) -> BoxFuture<'_, Result<(), Fault>> {
        Box::pin(async {
            let arrival = async {
                while !self.is_behind() {
                    self.link.cluster.changed.notified().await;
                }
            };
            tokio::time::timeout(LONGEST_IDLE, arrival).await.ok();
            self.link.life.wait("idle", Duration::ZERO).await;
            self.fetch(true);
            Ok(())
        })
    }
}

type Offsets = Vec<(Partition, i64)>;

struct Producer {
    /// A commit that was begun, and what was sent behind it.
    unsent: Vec<(Batch, Option<Offsets>)>,
    link: Connection,
    group: String,
    name: String,
    epoch: u64,
}

impl Producer {
    fn write(&self, batch: &Batch, decision: Option<&[(Partition, i64)]>) -> Result<(), Fault> {
        let mut brokers = self.link.cluster.edit();
        let Some(transaction) = brokers.send(&self.name, self.epoch, batch) else {
            self.link.life.fate.count("fenced writes");
            return Err(Fault::Retry("fenced".into()));
        };
        let Some(offsets) = decision else { return Ok(()) };
        self.link.life.call("commit", "failed commits", 0.005)?;
        let offsets = offsets.iter().map(|(partition, offset)| ((self.group.clone(), partition.clone()), *offset));
        (transaction.group_offsets, transaction.is_decided) = (offsets.collect(), true);
        self.link.life.call("markers", "unknown commits", 0.003)?;
        brokers.finish(&self.name);
        self.link.life.call("committed", "unknown commits", 0.003)
    }
}

impl Writer for Producer {
    fn send(&mut self, batch: Batch) -> Result<(), Fault> {
        self.unsent.push((batch, None));
        self.has_committed(false).map(drop)
    }

    fn begin_commit(&mut self, last: Batch, offsets: &[(Partition, i64)]) -> Result<(), Fault> {
        self.unsent.push((last, Some(offsets.into())));
        Ok(())
    }

    fn has_committed(&mut self, waits: bool) -> Result<bool, Fault> {
        if waits || self.link.life.fate.chance(0.5) {
            for (batch, offsets) in std::mem::take(&mut self.unsent) {
                drop(self.link.call("send")?);
                self.write(&batch, offsets.as_deref())?;
            }
        }
        Ok(self.unsent.is_empty())
    }
}
