//! The embedded log: one shard, one process, and a sync to disk for every commit.

mod chunk;
mod cleaner;

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use fjall::Keyspace;
use foldhash::HashMap;
use parking_lot::{Condvar, Mutex};
use stablepipe_pipeline::{
    Batch, Fault,
    ports::{End, Log, Membership, Message, Partition, Reader, Writer, wall_clock},
};
use stablepipe_schemas::{Timestamp, Topic};

use self::chunk::{Chunk, Packed, unpack};
use super::{Durable, LocalDisk, fault, numbered_key, trailing_number};
use crate::writer::{Piece, WriterThread};

/// A partition's start is kept as the offset of this group.
const START: &str = "";

#[derive(Clone)]
pub struct LocalLog(Arc<Shared>);

struct Shared {
    disk: LocalDisk,
    chunks: Keyspace,
    group_offsets: Keyspace,
    /// Held for a whole commit.
    writing: Mutex<Writing>,
    /// Moves only after the sync, so that nothing is read that a crash could take back.
    ends: Mutex<HashMap<Partition, i64>>,
    /// Where retention has moved a partition's start.
    starts: Mutex<HashMap<Partition, i64>>,
    grown: Condvar,
}

#[derive(Default)]
struct Writing {
    epochs: HashMap<String, u64>,
    last_time: Timestamp,
}

impl LocalLog {
    pub fn open(disk: &LocalDisk) -> Result<Self, Fault> {
        Ok(Self(Arc::new(Shared {
            chunks: disk.durable(Durable::Log)?,
            group_offsets: disk.durable(Durable::Groups)?,
            disk: disk.clone(),
            writing: Mutex::default(),
            ends: Mutex::default(),
            starts: Mutex::default(),
            grown: Condvar::new(),
        })))
    }
}

impl Shared {
    fn end(&self, partition: &Partition) -> Result<i64, Fault> {
        self.ends.lock().get(partition).copied().ok_or_else(|| Fault::Halt(format!("{partition} was never created")))
    }

    fn start(&self, partition: &Partition) -> i64 {
        self.starts.lock().get(partition).copied().unwrap_or(0)
    }

    /// The chunks that hold `offset` and all after it.
    fn chunks_from(&self, partition: &Partition, offset: i64) -> fjall::Iter {
        let name = partition.to_string();
        self.chunks.range(numbered_key(&name, offset + 1)..numbered_key(&name, i64::MAX))
    }

    fn commit(&self, writing: &mut Writing, unwritten: Unwritten, offsets: &[(String, i64)]) -> Result<(), Fault> {
        writing.last_time = writing.last_time.max(wall_clock());
        let mut batch = self.disk.durable_batch();
        let mut ends = Vec::new();
        for (partition, (full, last)) in unwritten.0 {
            let (name, mut end) = (partition.to_string(), self.end(&partition)?);
            for chunk in full.into_iter().chain([last.pack()]) {
                let first = end;
                end += chunk.offsets;
                batch.insert(&self.chunks, numbered_key(&name, end), chunk.seal(writing.last_time, first));
            }
            ends.push((partition, end));
        }
        for (key, offset) in offsets {
            batch.insert(&self.group_offsets, key.as_bytes(), offset.to_be_bytes());
        }
        batch.commit().map_err(fault)?;
        self.ends.lock().extend(ends);
        self.grown.notify_all();
        Ok(())
    }
}

impl Log for LocalLog {
    fn create_topics(&self, topics: &[Topic]) -> Result<(), Fault> {
        for partition in only_partitions(topics) {
            let last_key = self.0.chunks_from(&partition, 0).next_back().map(fjall::Guard::key);
            let end = last_key.transpose().map_err(fault)?.map_or(0, |key| trailing_number(&key));
            let start = self.0.group_offsets.get(offset_key(START, &partition)).map_err(fault)?;
            self.0.starts.lock().extend(start.map(|start| (partition.clone(), trailing_number(&start))));
            self.0.ends.lock().entry(partition).or_insert(end);
        }
        Ok(())
    }

    fn shards(&self) -> i32 {
        1
    }

    fn append(&self, batch: &Batch) -> Result<(), Fault> {
        let mut unwritten = Unwritten::default();
        unwritten.add(batch);
        self.0.commit(&mut self.0.writing.lock(), unwritten, &[])
    }

    fn offsets(&self, partition: &Partition, _: End) -> Result<Range<i64>, Fault> {
        Ok(self.0.start(partition)..self.0.end(partition)?)
    }

    fn reader(&self, starts: &[(Partition, i64)]) -> Result<Box<dyn Reader>, Fault> {
        let cursor = |(partition, next): &(Partition, i64)| Cursor {
            partition: partition.clone(),
            next: *next,
            unpacked: VecDeque::new(),
        };
        Ok(Box::new(LocalReader { log: self.0.clone(), cursors: starts.iter().map(cursor).collect() }))
    }

    fn writer(&self, group: &str, slot: &str) -> Result<Box<dyn Writer>, Fault> {
        let epoch = *self.0.writing.lock().epochs.entry(slot.into()).and_modify(|epoch| *epoch += 1).or_default();
        let (group, slot) = (group.into(), slot.into());
        let mut writer = LocalWriter { log: self.0.clone(), group, slot, epoch, unwritten: Unwritten::default() };
        // A slow disk is waited for: a new writer would only queue behind this one.
        Ok(Box::new(WriterThread::start(move |piece| writer.write(piece), |_| false)?))
    }

    fn committed(&self, group: &str, partition: &Partition) -> Result<Option<i64>, Fault> {
        Ok(self.0.group_offsets.get(offset_key(group, partition)).map_err(fault)?.map(|value| trailing_number(&value)))
    }

    fn join(&self, _: &str, topics: &[Topic]) -> Result<Box<dyn Membership>, Fault> {
        Ok(Box::new(SoleMember { partitions: only_partitions(topics).collect(), is_new: true }))
    }
}

fn only_partitions(topics: &[Topic]) -> impl Iterator<Item = Partition> {
    topics.iter().map(|topic| Partition::new(topic.clone(), 0))
}

fn offset_key(group: &str, partition: &Partition) -> String {
    format!("{group}/{partition}")
}

#[derive(Default)]
struct Unwritten(BTreeMap<Partition, (Vec<Packed>, Chunk)>);

impl Unwritten {
    fn add(&mut self, batch: &Batch) {
        for record in batch.iter() {
            let (full, last) = self.0.entry(record.partition.clone()).or_default();
            if last.is_full() {
                full.push(std::mem::replace(last, Chunk::large()).pack());
            }
            last.push(record.key, record.value.unwrap_or_default());
        }
    }
}

struct LocalWriter {
    log: Arc<Shared>,
    group: String,
    slot: String,
    epoch: u64,
    unwritten: Unwritten,
}

impl LocalWriter {
    fn write(&mut self, (batch, offsets): &Piece) -> Result<(), Fault> {
        self.unwritten.add(batch);
        let Some(offsets) = offsets else { return Ok(()) };
        let offsets: Vec<_> =
            offsets.iter().map(|(partition, next)| (offset_key(&self.group, partition), *next)).collect();
        let mut writing = self.log.writing.lock();
        if writing.epochs[&self.slot] != self.epoch {
            return Err(Fault::Retry(format!("a newer writer has taken over {}", self.slot)));
        }
        self.log.commit(&mut writing, std::mem::take(&mut self.unwritten), &offsets)
    }
}

struct LocalReader {
    log: Arc<Shared>,
    cursors: Vec<Cursor>,
}

struct Cursor {
    partition: Partition,
    next: i64,
    unpacked: VecDeque<Message>,
}

impl Reader for LocalReader {
    fn next(&mut self, input: usize) -> Result<Option<Message>, Fault> {
        let Cursor { partition, next, unpacked } = &mut self.cursors[input];
        while unpacked.is_empty() {
            let end = self.log.end(partition)?;
            if *next > end {
                return Err(Fault::Halt(format!("{partition} ends at offset {end}, before {next}: the log lost data")));
            }
            let Some(chunk) = (*next < end).then(|| self.log.chunks_from(partition, *next).next()).flatten() else {
                break;
            };
            let (key, chunk) = chunk.into_inner().map_err(fault)?;
            // Asked after the read, as the start moves before chunks go.
            if *next < self.log.start(partition) {
                return Err(Fault::lost_input(partition, *next));
            }
            unpacked.extend(unpack(&chunk).into_iter().filter(|message| message.offset >= *next));
            if unpacked.is_empty() {
                *next = trailing_number(&key);
            }
        }
        Ok(unpacked.pop_front().inspect(|message| *next = message.offset + 1))
    }

    fn position(&mut self, input: usize) -> Result<i64, Fault> {
        Ok(self.cursors[input].next)
    }

    fn wait(&mut self, timeout: Duration) -> Result<(), Fault> {
        let is_dry = |ends: &mut HashMap<Partition, i64>| {
            self.cursors.iter().all(|cursor| ends.get(&cursor.partition).is_none_or(|end| *end <= cursor.next))
        };
        self.log.grown.wait_while_for(&mut self.log.ends.lock(), is_dry, timeout);
        Ok(())
    }
}

/// The directory's lock keeps other processes out.
struct SoleMember {
    partitions: Vec<Partition>,
    is_new: bool,
}

impl Membership for SoleMember {
    fn poll(&mut self, timeout: Duration) -> Result<Vec<Partition>, Fault> {
        if !std::mem::take(&mut self.is_new) {
            std::thread::sleep(timeout);
        }
        Ok(self.partitions.clone())
    }
}
