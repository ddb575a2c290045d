//! One job's hold on its state. The changelog is the truth; the local checkpoint only shortens the replay.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use stablepipe_schemas::{Timestamp, Topic};

use super::{Job, supervisor::TICK};
use crate::{
    Batch, Fault, Keep,
    ports::{Checkpoint, End, Message, Partition, Ports, Writer, wall_clock},
    stage::Archive,
};

/// Changed rows wait in memory, where one overwrites another, until there are this many bytes or this much time passed.
const CHECKPOINT_BYTES: usize = 32 << 20;
const CHECKPOINT_INTERVAL: Duration = Duration::from_mins(1);

// A checkpoint's keys start with one of these.
const CLOSED: u8 = b'c';
const MANIFEST: u8 = b'm';
const OPEN: u8 = b'o';

pub struct Session {
    ports: Ports,
    writer: Box<dyn Writer>,
    changelogs: Vec<Partition>,
    checkpoint: Box<dyn Checkpoint>,
    /// Rows that changed since the checkpoint, by topic and key.
    recent: HashMap<Vec<u8>, (Keep, Vec<u8>)>,
    recent_bytes: usize,
    saved_at: Instant,
}

#[derive(Deserialize, Serialize)]
struct Manifest {
    deployment_id: String,
    saved_at: Timestamp,
    /// The checkpoint holds at least everything before these offsets.
    offsets: BTreeMap<String, i64>,
}

impl Session {
    /// Fences the previous owner, then catches up with all that it committed.
    pub fn open(
        ports: &Ports,
        group: &str,
        changelogs: Vec<Partition>,
        is_open: fn(&[u8]) -> Result<bool, Fault>,
        job: &Job,
    ) -> Result<Self, Fault> {
        let mut session = Self {
            writer: ports.log.writer(group, job.name())?,
            checkpoint: ports.disk.checkpoint(job.name())?,
            ports: ports.clone(),
            changelogs,
            recent: HashMap::default(),
            recent_bytes: 0,
            saved_at: Instant::now(),
        };
        session.replay(is_open, job)?;
        Ok(session)
    }

    fn replay(&mut self, is_open: fn(&[u8]) -> Result<bool, Fault>, job: &Job) -> Result<(), Fault> {
        let manifest = self.usable_manifest()?;
        // Until the replay ends, the checkpoint is no fresher than it was.
        let (saved_at, mut offsets) =
            manifest.map_or_else(|| (wall_clock(), BTreeMap::new()), |it| (it.saved_at, it.offsets));
        let log = self.ports.log.clone();
        for partition in self.changelogs.clone() {
            let name = partition.topic.to_string();
            let kept = log.offsets(&partition, End::Written)?;
            let start = offsets.get(&name).map_or(kept.start, |offset| kept.start.max(*offset));
            if start > kept.end {
                return Err(Fault::Halt(format!(
                    "{partition} ends at offset {}, but this machine has seen it up to {start}: the log lost data",
                    kept.end
                )));
            }
            if start == kept.end {
                continue;
            }
            let mut reader = log.reader(&[(partition.clone(), start)])?;
            loop {
                if job.is_stopping() {
                    return Err(Fault::Retry("stopped while restoring".into()));
                }
                match reader.next(0)? {
                    Some(Message { offset, key, value, .. }) => {
                        let keep = match value.is_empty() {
                            true => Keep::Deleted,
                            false if is_open(&value)? => Keep::Open,
                            false => Keep::Closed,
                        };
                        self.note(&partition.topic, &key, keep, &value);
                        if self.recent_bytes > CHECKPOINT_BYTES {
                            offsets.insert(name.clone(), offset + 1);
                            self.save(saved_at, offsets.clone())?;
                        }
                    }
                    None if reader.position(0)? >= kept.end => break,
                    None => reader.wait(TICK)?,
                }
            }
            offsets.insert(name, kept.end);
        }
        self.save(wall_clock(), offsets)
    }

    /// Wipes a checkpoint that belongs to other topics, or is so old that compaction may have dropped a delete.
    fn usable_manifest(&mut self) -> Result<Option<Manifest>, Fault> {
        let Some(saved) = self.checkpoint.get(&[MANIFEST])? else { return Ok(None) };
        let manifest = serde_json::from_slice::<Manifest>(&saved).ok().filter(|manifest| {
            manifest.deployment_id == self.ports.deployment_id
                && wall_clock().since(manifest.saved_at) < Topic::TOMBSTONE_LIFE / 2
        });
        if manifest.is_none() {
            self.checkpoint.clear()?;
        }
        Ok(manifest)
    }

    /// Visits the open rows, in the order of the changelogs. Call it before anything is sent.
    pub fn open_rows(&self, mut visit: impl FnMut(&[u8]) -> Result<(), Fault>) -> Result<(), Fault> {
        let prefix = |partition: &Partition| with_class(OPEN, &row_key(&partition.topic, b""));
        self.changelogs.iter().try_for_each(|partition| self.checkpoint.scan(&prefix(partition), &mut visit))
    }

    /// Moves the batch into the open transaction.
    pub fn send(&mut self, batch: &mut Batch) -> Result<(), Fault> {
        self.writer.send(batch)?;
        self.absorb(batch);
        Ok(())
    }

    fn absorb(&mut self, batch: &mut Batch) {
        for record in batch.iter() {
            if let Some(keep) = record.keep {
                self.note(&record.partition.topic, record.key, keep, record.value.unwrap_or_default());
            }
        }
        batch.clear();
    }

    /// After an error the session holds rows that may not be committed, and must be dropped.
    pub fn commit(&mut self, batch: &mut Batch, offsets: &[(Partition, i64)]) -> Result<(), Fault> {
        let is_due =
            self.recent_bytes + batch.size_bytes() > CHECKPOINT_BYTES || self.saved_at.elapsed() > CHECKPOINT_INTERVAL;
        // Asked before the commit: its success proves that no successor had written below these ends.
        let ends = is_due.then(|| self.changelog_ends()).transpose()?;
        self.writer.commit(batch, offsets)?;
        self.absorb(batch);
        ends.map_or(Ok(()), |ends| self.save(wall_clock(), ends))
    }

    fn changelog_ends(&self) -> Result<BTreeMap<String, i64>, Fault> {
        let end = |partition: &Partition| {
            Ok((partition.topic.to_string(), self.ports.log.offsets(partition, End::Stable)?.end))
        };
        self.changelogs.iter().map(end).collect()
    }

    fn note(&mut self, topic: &Topic, key: &[u8], keep: Keep, value: &[u8]) {
        let key = row_key(topic, key);
        let key_bytes = key.len() + 64;
        self.recent_bytes += key_bytes + value.len();
        if let Some((_, replaced)) = self.recent.insert(key, (keep, value.to_vec())) {
            self.recent_bytes -= key_bytes + replaced.len();
        }
    }

    fn save(&mut self, saved_at: Timestamp, offsets: BTreeMap<String, i64>) -> Result<(), Fault> {
        let manifest = Manifest { deployment_id: self.ports.deployment_id.clone(), saved_at, offsets };
        let manifest = serde_json::to_vec(&manifest).expect("a manifest has only string keys");
        let mut rows: Vec<_> = self.recent.drain().collect();
        rows.sort_unstable_by(|(left, _), (right, _)| left.cmp(right));
        // A row that reopens leaves its closed copy behind. That is harmless, as memory is asked first.
        let closed = rows.iter().filter(|(_, (keep, _))| *keep == Keep::Closed);
        let closed = closed.map(|(key, (_, value))| (with_class(CLOSED, key), Some(&value[..])));
        let open = rows
            .iter()
            .map(|(key, (keep, value))| (with_class(OPEN, key), (*keep == Keep::Open).then_some(&value[..])));
        self.checkpoint.write(&mut closed.chain([(vec![MANIFEST], Some(&manifest[..]))]).chain(open))?;
        (self.recent_bytes, self.saved_at) = (0, Instant::now());
        Ok(())
    }
}

impl Archive for Session {
    fn closed_row(&self, topic: &Topic, key: &[u8]) -> Result<Option<Vec<u8>>, Fault> {
        let key = row_key(topic, key);
        match self.recent.get(&key) {
            Some((keep, value)) => Ok((*keep == Keep::Closed).then(|| value.clone())),
            None => self.checkpoint.get(&with_class(CLOSED, &key)),
        }
    }
}

fn row_key(topic: &Topic, key: &[u8]) -> Vec<u8> {
    [topic.stem().as_bytes(), b"/", key].concat()
}

fn with_class(class: u8, key: &[u8]) -> Vec<u8> {
    [&[class], key].concat()
}
