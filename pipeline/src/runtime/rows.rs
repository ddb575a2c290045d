//! A job's rows on this machine: the recent changes in memory, and all before them in a checkpoint on disk.

use std::{ops::Range, sync::Arc, thread::JoinHandle};

use foldhash::HashMap;
use stablepipe_schemas::{Topic, digest};

use crate::{
    Fault, Keep,
    ports::{Checkpoint, Disk, Reads},
    stage::Archive,
};

/// Sorts after every row's key.
const MANIFEST_KEY: [u8; 21] = [0xff; 21];

pub struct Rows {
    saved: Saved,
    /// Each changelog, and the number that stands for it in keys.
    topics: Vec<(Topic, u32)>,
    recent: Changes,
    /// Changes that wait for their commit, or that `saving` is writing.
    sealed: Option<Arc<Changes>>,
    /// A thread, so that the stage need not wait for the disk.
    saving: Option<JoinHandle<Result<(), Fault>>>,
    /// Empty, and kept for its memory: fresh pages cost more than filling them does.
    spare: Changes,
}

/// A topic's number and a digest of the row's key: short, and quick to sort.
type RowKey = (u32, [u64; 2]);

#[derive(Default)]
struct Changes {
    by_key: HashMap<RowKey, (Keep, Range<u32>)>,
    values: Vec<u8>,
}

#[derive(Clone)]
struct Saved {
    closed: Arc<dyn Checkpoint>,
    /// Also holds the manifest.
    open: Arc<dyn Checkpoint>,
}

impl Rows {
    /// Starts empty, unless `accept` makes something of the manifest that the last `save_sealed` was given.
    pub fn open<M>(
        disk: &dyn Disk,
        name: &str,
        topics: impl Iterator<Item = Topic>,
        accept: impl FnOnce(&[u8]) -> Option<M>,
    ) -> Result<(Self, Option<M>), Fault> {
        let (open, closed) = (format!("{name}.open"), format!("{name}.closed"));
        let manifest = disk.checkpoint(&open, Reads::ByScan)?.get(&MANIFEST_KEY)?.and_then(|saved| accept(&saved));
        if manifest.is_none() {
            disk.discard(&open)?;
            disk.discard(&closed)?;
        }
        let saved =
            Saved { closed: disk.checkpoint(&closed, Reads::ByKey)?, open: disk.checkpoint(&open, Reads::ByScan)? };
        let topics =
            topics.map(|topic| (topic.clone(), u128::from_be_bytes(digest(topic.stem(), &[])) as u32)).collect();
        Ok((
            Self { saved, topics, recent: Changes::default(), sealed: None, saving: None, spare: Changes::default() },
            manifest,
        ))
    }

    pub fn note(&mut self, topic: &Topic, key: &[u8], keep: Keep, value: &[u8]) {
        if keep == Keep::Passing {
            return;
        }
        let (key, Changes { by_key, values }) = (self.row_key(topic, key), &mut self.recent);
        let place = values.len() as u32..(values.len() + value.len()) as u32;
        values.extend_from_slice(value);
        let entry = by_key.entry(key).or_insert((keep, 0..0));
        // A row that closed, opened and closed again still has to leave the open rows.
        *entry = (if keep == Keep::Passed && entry.0 != Keep::Passed { Keep::Closed } else { keep }, place);
    }

    pub fn unsaved_bytes(&self) -> usize {
        self.recent.values.len() + 64 * self.recent.by_key.len()
    }

    /// Sets the recent changes aside for `save_sealed`.
    pub fn seal(&mut self) -> Result<(), Fault> {
        self.finish_saving()?;
        let changes = std::mem::replace(&mut self.recent, std::mem::take(&mut self.spare));
        assert!(self.sealed.replace(Arc::new(changes)).is_none(), "what was sealed before is saved first");
        Ok(())
    }

    /// Starts to write the changes that were set aside, if there are any, and then the manifest.
    pub fn save_sealed(&mut self, manifest: impl FnOnce() -> Vec<u8>) -> Result<(), Fault> {
        if let (Some(changes), None) = (self.sealed.clone(), &self.saving) {
            let (saved, manifest) = (self.saved.clone(), manifest());
            let thread = std::thread::Builder::new().name("checkpoint".into());
            let thread = thread.spawn(move || changes.write(&saved, &manifest));
            self.saving = Some(thread.map_err(Fault::retry("starting a checkpoint"))?);
        }
        Ok(())
    }

    /// Forgets the saved changes as soon as the disk has them.
    pub fn tidy(&mut self) -> Result<(), Fault> {
        if self.saving.as_ref().is_some_and(JoinHandle::is_finished) { self.finish_saving() } else { Ok(()) }
    }

    fn finish_saving(&mut self) -> Result<(), Fault> {
        let Some(thread) = self.saving.take() else { return Ok(()) };
        thread.join().map_err(|_| Fault::Halt("writing a checkpoint broke; the log has the details".into()))??;
        self.spare = self.sealed.take().and_then(Arc::into_inner).expect("the thread has ended");
        self.spare.clear();
        Ok(())
    }

    /// Visits the open rows that were saved, topic by topic.
    pub fn open_rows(&mut self, mut visit: impl FnMut(&[u8]) -> Result<(), Fault>) -> Result<(), Fault> {
        self.finish_saving()?;
        self.topics.iter().try_for_each(|(_, number)| self.saved.open.scan(&number.to_be_bytes(), &mut visit))
    }

    fn row_key(&self, topic: &Topic, key: &[u8]) -> RowKey {
        let (_, number) = self.topics.iter().find(|(own, _)| own == topic).expect("rows go to the stage's changelogs");
        let digest = u128::from_be_bytes(digest("", &[key]));
        (*number, [(digest >> 64) as u64, digest as u64])
    }
}

impl Archive for Rows {
    fn closed_row(&self, topic: &Topic, key: &[u8]) -> Result<Option<Vec<u8>>, Fault> {
        let key = self.row_key(topic, key);
        match self.recent.get(&key).or_else(|| self.sealed.as_ref()?.get(&key)) {
            Some((keep, value)) => Ok(keep.is_closed().then(|| value.to_vec())),
            None => self.saved.closed.get(&disk_key(&key)),
        }
    }
}

/// The job's next run must not open the checkpoint while this one still writes it.
impl Drop for Rows {
    fn drop(&mut self) {
        self.finish_saving().ok();
    }
}

impl Changes {
    /// Keeps room for about as much as it had.
    fn clear(&mut self) {
        let (rows, bytes) = (self.by_key.len(), self.values.len());
        self.by_key.clear();
        self.by_key.shrink_to(rows);
        self.values.clear();
        self.values.shrink_to(bytes + bytes / 8);
    }

    fn get(&self, key: &RowKey) -> Option<(Keep, &[u8])> {
        self.by_key.get(key).map(|(keep, place)| (*keep, self.value(place)))
    }

    fn value(&self, place: &Range<u32>) -> &[u8] {
        &self.values[place.start as usize..place.end as usize]
    }

    fn write(&self, saved: &Saved, manifest: &[u8]) -> Result<(), Fault> {
        let mut rows: Vec<_> =
            self.by_key.iter().map(|(key, (keep, place))| (*key, *keep, self.value(place))).collect();
        rows.sort_unstable_by_key(|(key, ..)| *key);
        // A row that reopens leaves its closed copy behind. That is harmless, as the stage looks in memory first.
        let closed = rows.iter().filter(|(_, keep, _)| keep.is_closed() || *keep == Keep::Dropped);
        saved
            .closed
            .write(&mut closed.map(|(key, keep, value)| (disk_key(key), keep.is_closed().then_some(*value))))?;
        // Second, so that a crash in between leaves the old manifest, and the replay writes both again.
        let open = rows
            .iter()
            .filter(|(_, keep, _)| *keep != Keep::Passed)
            .map(|(key, keep, value)| (disk_key(key), (*keep == Keep::Open).then_some(*value)));
        saved.open.write(&mut open.chain([(MANIFEST_KEY.to_vec(), Some(manifest))]))
    }
}

fn disk_key((topic, [high, low]): &RowKey) -> Vec<u8> {
    [&topic.to_be_bytes()[..], &high.to_be_bytes(), &low.to_be_bytes()].concat()
}
