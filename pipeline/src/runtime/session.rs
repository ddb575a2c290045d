//! One job's hold on its state. The changelog is the truth; the local checkpoint only shortens the replay.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use stablepipe_schemas::{Positions, Timestamp, Topic};
use tokio::time::Instant;

use super::{Job, inputs::read_through, rows::Rows};
use crate::{
    Batch, Fault, Keep,
    ports::{End, Log, Message, Partition, Ports, Writer, wall_clock},
    stage::{Archive, Drain},
};

/// Beyond this, the changed rows go to disk.
const SPILL_BYTES: usize = 4 << 20;
/// A replay that is cut short repeats at most so many of those.
const SPILLS_PER_MANIFEST: usize = 8;
/// A restart replays what was committed since the last full checkpoint: at most this much, or this long.
const CHECKPOINT_BYTES: usize = 2 << 30;
const CHECKPOINT_INTERVAL: Duration = Duration::from_mins(1);

type IsOpen = fn(&[u8]) -> Result<bool, Fault>;

pub struct Session {
    log: Arc<dyn Log>,
    writer: Box<dyn Writer>,
    has_begun: bool,
    changelogs: Vec<Partition>,
    rows: Rows,
    manifest: Manifest,
    bytes_to_replay: usize,
    complete_at: Instant,
}

#[derive(Deserialize, Serialize)]
struct Manifest {
    deployment_id: String,
    /// When the checkpoint last held the whole changelog.
    complete_at: Timestamp,
    /// It holds at least everything before these offsets.
    offsets: BTreeMap<String, i64>,
}

impl Session {
    /// Fences the previous owner, then catches up with all that it committed.
    pub fn open(
        ports: &Ports,
        group: &str,
        changelogs: Vec<Partition>,
        is_open: IsOpen,
        job: &Job,
    ) -> Result<Self, Fault> {
        let writer = ports.log.writer(group, job.name())?;
        // A checkpoint may belong to other topics, or be so old that compaction has dropped a delete.
        let usable = |saved: &[u8]| {
            serde_json::from_slice::<Manifest>(saved).ok().filter(|manifest| {
                manifest.deployment_id == ports.deployment_id
                    && wall_clock().since(manifest.complete_at) < Topic::TOMBSTONE_LIFE / 2
            })
        };
        let topics = changelogs.iter().map(|partition| partition.topic.clone());
        let (rows, manifest) = Rows::open(&*ports.disk, job.name(), topics, usable)?;
        let manifest = manifest.unwrap_or_else(|| Manifest {
            deployment_id: ports.deployment_id.clone(),
            complete_at: wall_clock(),
            offsets: BTreeMap::new(),
        });
        let log = ports.log.clone();
        let mut session = Self {
            log,
            writer,
            has_begun: false,
            changelogs,
            rows,
            manifest,
            bytes_to_replay: 0,
            complete_at: Instant::now(),
        };
        let ends = session.ends(End::Written)?;
        session.changelogs.clone().iter().try_for_each(|partition| session.replay(partition, is_open, job))?;
        session.complete(ends)?;
        session.check_unchanged()?;
        Ok(session)
    }

    /// During a restore: what is read from before and after another owner's commit would not fit together.
    pub fn check_unchanged(&self) -> Result<(), Fault> {
        match self.ends(End::Written)? == self.manifest.offsets {
            true => Ok(()),
            false => Err(Fault::Retry("another process took over during the restore".into())),
        }
    }

    fn replay(&mut self, partition: &Partition, is_open: IsOpen, job: &Job) -> Result<(), Fault> {
        let (name, kept) = (partition.topic.to_string(), self.log.offsets(partition, End::Written)?);
        let start = self.manifest.offsets.get(&name).map_or(kept.start, |offset| kept.start.max(*offset));
        if start > kept.end {
            let end = kept.end;
            return Err(Fault::Halt(format!(
                "{partition} ends at offset {end}, but this machine has seen {start}: the log lost data"
            )));
        }
        let mut spills = 0;
        read_through(&*self.log.clone(), partition, start..kept.end, job, |Message { offset, key, value, .. }| {
            let keep = match value.is_empty() {
                true => Keep::Dropped,
                false if is_open(&value)? => Keep::Open,
                false => Keep::Closed,
            };
            self.rows.note(&partition.topic, &key, keep, &value);
            if self.is_heavy() {
                spills += 1;
                self.manifest.offsets.insert(name.clone(), offset + 1);
                self.spill(spills % SPILLS_PER_MANIFEST == 0)?;
            }
            Ok(())
        })
    }

    /// Visits the open rows, in the order of the changelogs. Call it before anything is sent.
    pub fn open_rows(&mut self, visit: impl FnMut(&[u8]) -> Result<(), Fault>) -> Result<(), Fault> {
        self.rows.open_rows(visit)
    }

    pub fn archive(&self) -> &dyn Archive {
        &self.rows
    }

    /// Opens a transaction ahead of its records, by repeating the `positions` of the one before, with which it is
    /// lost if that fails. Opening takes Kafka's client a millisecond, in which the stage can work. A commit must follow.
    pub fn begin(&mut self, positions: &Positions) -> Result<(), Fault> {
        if std::mem::replace(&mut self.has_begun, true) {
            return Ok(());
        }
        let mut batch = Batch::new(self.changelogs[0].index);
        self.write_positions(positions, &mut batch);
        self.writer.send(batch)
    }

    pub fn has_begun(&self) -> bool {
        self.has_begun
    }

    pub fn write_positions(&self, positions: &Positions, batch: &mut Batch) {
        let last = self.changelogs.last().expect("a stage has a changelog");
        batch.set(last.topic.clone(), Positions::KEY, Some(positions));
    }

    /// Moves the batch into the open transaction.
    pub fn send(&mut self, batch: &mut Batch) -> Result<(), Fault> {
        if !batch.is_empty() {
            self.absorb(batch);
            self.writer.send(batch.take())?;
        }
        self.settle(false).map(drop)
    }

    /// Returns before the outcome is known, so that the stage can start on the next transaction.
    pub fn begin_commit(&mut self, batch: &mut Batch, offsets: &[(Partition, i64)]) -> Result<(), Fault> {
        self.settle(true)?;
        self.absorb(batch);
        self.has_begun = false;
        self.writer.begin_commit(batch.take(), offsets)?;
        if self.is_heavy() { self.rows.seal() } else { Ok(()) }
    }

    /// Whether the last commit has succeeded, and its rows could go to disk.
    pub fn settle(&mut self, waits: bool) -> Result<bool, Fault> {
        let has_committed = self.writer.has_committed(waits)?;
        if has_committed {
            self.rows.save_sealed(None)?;
        }
        self.rows.tidy().map(|()| has_committed)
    }

    pub fn is_checkpoint_due(&self) -> bool {
        self.bytes_to_replay > CHECKPOINT_BYTES || self.complete_at.elapsed() > CHECKPOINT_INTERVAL
    }

    /// After an error the session holds rows that may not be committed, and must be dropped.
    /// With `save`, which is [`Stage::save`](crate::stage::Stage::save), a checkpoint follows.
    pub fn commit(
        &mut self,
        batch: &mut Batch,
        offsets: &[(Partition, i64)],
        save: Option<impl FnOnce(&mut Batch, Drain) -> Result<(), Fault>>,
    ) -> Result<(), Fault> {
        self.settle(true)?;
        // Asked before the commit: its success proves that no successor had written below these ends.
        let ends = save.is_some().then(|| self.ends(End::Stable)).transpose()?;
        self.absorb(batch);
        self.has_begun = false;
        self.writer.commit(batch.take(), offsets)?;
        match ends.zip(save) {
            Some((ends, save)) => {
                save(batch, &mut |batch| {
                    self.absorb(&batch.take());
                    self.spill_if_large()
                })?;
                self.absorb(&batch.take());
                self.complete(ends)
            }
            None => self.spill_if_large(),
        }
    }

    /// Whether the open transaction should end, as its rows cannot go to disk before it does.
    pub fn is_heavy(&self) -> bool {
        self.rows.unsaved_bytes() > SPILL_BYTES
    }

    fn spill_if_large(&mut self) -> Result<(), Fault> {
        if self.is_heavy() { self.spill(false) } else { self.rows.tidy() }
    }

    fn ends(&self, end: End) -> Result<BTreeMap<String, i64>, Fault> {
        self.changelogs
            .iter()
            .map(|partition| Ok((partition.topic.to_string(), self.log.end(partition, end)?)))
            .collect()
    }

    fn absorb(&mut self, batch: &Batch) {
        for record in batch.iter() {
            if let Some(keep) = record.keep {
                let value = record.value.unwrap_or_default();
                self.bytes_to_replay += record.key.len() + value.len();
                self.rows.note(&record.partition.topic, record.key, keep, value);
            }
        }
    }

    fn complete(&mut self, ends: BTreeMap<String, i64>) -> Result<(), Fault> {
        (self.manifest.offsets, self.manifest.complete_at) = (ends, wall_clock());
        (self.bytes_to_replay, self.complete_at) = (0, Instant::now());
        self.spill(true)
    }

    fn spill(&mut self, with_manifest: bool) -> Result<(), Fault> {
        self.rows.seal()?;
        let manifest = || serde_json::to_vec(&self.manifest).expect("a manifest has only string keys");
        self.rows.save_sealed(with_manifest.then(manifest))
    }
}
