//! A job's rows on this machine: the recent changes in memory, and all before them in a checkpoint on disk.

use std::{ops::Range, sync::Arc, thread::JoinHandle};

use foldhash::{HashMap, HashMapExt};
use stablepipe_schemas::{Topic, digest};

use crate::{
    Fault, Keep,
    pages::Pages,
    ports::{Checkpoint, Disk, RowDigest},
    stage::Archive,
};

/// Sorts after every row's key. Change it with the form of a checkpoint: one that lacks it is built anew.
const MANIFEST_KEY: [u8; 23] = [0xff; 23];

pub struct Rows {
    saved: Checkpoint,
    /// Each changelog, and the number that stands for it in keys.
    topics: Vec<(Topic, u32)>,
    recent: Changes,
    /// Changes that wait for their commit, or that `saving` is writing.
    sealed: Option<Arc<Changes>>,
    /// A thread, so that the stage need not wait for the disk.
    saving: Option<JoinHandle<Result<(), Fault>>>,
}

/// The topic's number comes first, as open rows are read topic by topic.
type RowKey = (u32, RowDigest);

#[derive(Default)]
struct Changes {
    by_key: HashMap<RowKey, (Keep, Place)>,
    values: Pages,
}

/// A page, and bytes in it.
type Place = (u32, Range<u32>);

impl Rows {
    /// Starts empty, unless `accept` makes something of the last manifest that `save_sealed` was given.
    pub fn open<M>(
        disk: &dyn Disk,
        name: &str,
        topics: impl Iterator<Item = Topic>,
        accept: impl FnOnce(&[u8]) -> Option<M>,
    ) -> Result<(Self, Option<M>), Fault> {
        let manifest = disk.checkpoint(name)?.open.get(&MANIFEST_KEY)?.and_then(|saved| accept(&saved));
        if manifest.is_none() {
            disk.discard(name)?;
        }
        let saved = disk.checkpoint(name)?;
        let topics =
            topics.map(|topic| (topic.clone(), u128::from_be_bytes(digest(topic.stem(), &[])) as u32)).collect();
        Ok((Self { saved, topics, recent: Changes::default(), sealed: None, saving: None }, manifest))
    }

    pub fn note(&mut self, topic: &Topic, key: &[u8], keep: Keep, value: &[u8]) {
        if keep == Keep::Passing {
            return;
        }
        let key = self.row_key(topic, key);
        let (page, bytes) = self.recent.values.with_room();
        let place = (page, bytes.len() as u32..(bytes.len() + value.len()) as u32);
        bytes.extend_from_slice(value);
        let entry = self.recent.by_key.entry(key).or_insert((keep, Place::default()));
        // A row that closed, opened and closed again still has to leave the open rows.
        *entry = (if keep == Keep::Passed && entry.0 != Keep::Passed { Keep::Closed } else { keep }, place);
    }

    pub fn unsaved_bytes(&self) -> usize {
        self.recent.values.size_bytes() + 64 * self.recent.by_key.len()
    }

    /// Sets the recent changes aside for `save_sealed`.
    pub fn seal(&mut self) -> Result<(), Fault> {
        self.finish_saving()?;
        let Changes { by_key, values } = &self.recent;
        let next = Changes { by_key: HashMap::with_capacity(by_key.len()), values: values.successor() };
        let changes = Arc::new(std::mem::replace(&mut self.recent, next));
        assert!(self.sealed.replace(changes).is_none(), "what was sealed before is saved first");
        Ok(())
    }

    /// Starts to write the changes that were set aside, if there are any. They may be lost until a `manifest` follows.
    pub fn save_sealed(&mut self, manifest: Option<Vec<u8>>) -> Result<(), Fault> {
        if let (Some(changes), None) = (self.sealed.clone(), &self.saving) {
            let (saved, thread) = (self.saved.clone(), std::thread::Builder::new().name("checkpoint".into()));
            let thread = thread.spawn(move || changes.write(&saved, manifest.as_deref()));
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
        self.sealed = None;
        Ok(())
    }

    /// Visits the open rows that were saved, topic by topic.
    pub fn open_rows(&mut self, mut visit: impl FnMut(&[u8]) -> Result<(), Fault>) -> Result<(), Fault> {
        self.finish_saving()?;
        self.topics.iter().try_for_each(|(_, number)| self.saved.open.scan(&number.to_be_bytes(), &mut visit))
    }

    fn row_key(&self, topic: &Topic, key: &[u8]) -> RowKey {
        let (_, number) = self.topics.iter().find(|(own, _)| own == topic).expect("rows go to the stage's changelogs");
        (*number, digest("", &[&number.to_be_bytes(), key]))
    }
}

impl Archive for Rows {
    fn closed_row(&self, topic: &Topic, key: &[u8]) -> Result<Option<Vec<u8>>, Fault> {
        let key = self.row_key(topic, key);
        match self.recent.get(&key).or_else(|| self.sealed.as_ref()?.get(&key)) {
            Some((keep, value)) => Ok(keep.is_closed().then(|| value.to_vec())),
            None => self.saved.closed.get(&key.1),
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
    fn get(&self, key: &RowKey) -> Option<(Keep, &[u8])> {
        self.by_key.get(key).map(|(keep, place)| (*keep, self.value(place)))
    }

    fn value(&self, (page, bytes): &Place) -> &[u8] {
        &self.values.page(*page)[bytes.start as usize..bytes.end as usize]
    }

    /// What is written past the last manifest does no harm, whether it lasts or not: the replay writes it again.
    fn write(&self, Checkpoint { open, closed }: &Checkpoint, manifest: Option<&[u8]>) -> Result<(), Fault> {
        let rows = || self.by_key.iter().map(|(key, (keep, place))| (*key, *keep, self.value(place)));
        // A row that reopens leaves its closed copy behind. That is harmless, as the stage looks in memory first.
        let closing = rows().filter(|(_, keep, _)| keep.is_closed() || *keep == Keep::Dropped);
        closed.write(&mut closing.map(|((_, digest), keep, value)| (digest, keep.is_closed().then_some(value))))?;
        if manifest.is_some() {
            closed.sync()?;
        }
        let mut rows: Vec<_> = rows().filter(|(_, keep, _)| *keep != Keep::Passed).collect();
        rows.sort_unstable_by_key(|((topic, digest), ..)| (*topic, u128::from_be_bytes(*digest)));
        let rows = rows.into_iter().map(|((topic, digest), keep, value)| {
            ([&topic.to_be_bytes()[..], &digest].concat(), (keep == Keep::Open).then_some(value))
        });
        open.write(&mut rows.chain(manifest.map(|manifest| (MANIFEST_KEY.to_vec(), Some(manifest)))))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use parking_lot::Mutex;
    use rand::{Rng, SeedableRng, rngs::StdRng};

    use super::*;
    use crate::ports::{ClosedRows, OpenRows};

    type Map = Mutex<BTreeMap<Vec<u8>, Option<Vec<u8>>>>;

    #[derive(Default)]
    struct Memory {
        open: Map,
        closed: Map,
        unsynced: Map,
    }

    impl Disk for Arc<Memory> {
        fn checkpoint(&self, _: &str) -> Result<Checkpoint, Fault> {
            self.unsynced.lock().clear();
            Ok(Checkpoint { open: self.clone(), closed: self.clone() })
        }

        fn discard(&self, _: &str) -> Result<(), Fault> {
            Ok(())
        }
    }

    impl OpenRows for Memory {
        fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Fault> {
            Ok(self.open.lock().get(key).cloned().flatten())
        }

        fn scan(&self, prefix: &[u8], visit: &mut dyn FnMut(&[u8]) -> Result<(), Fault>) -> Result<(), Fault> {
            let open = self.open.lock();
            open.iter().filter(|(key, _)| key.starts_with(prefix)).filter_map(|it| it.1.as_deref()).try_for_each(visit)
        }

        fn write(&self, changes: &mut dyn Iterator<Item = (Vec<u8>, Option<&[u8]>)>) -> Result<(), Fault> {
            let changes: Vec<_> = changes.map(|(key, value)| (key, value.map(Vec::from))).collect();
            assert!(changes.is_sorted_by(|(earlier, _), (later, _)| earlier < later));
            self.open.lock().extend(changes);
            Ok(())
        }
    }

    impl ClosedRows for Memory {
        fn get(&self, key: &RowDigest) -> Result<Option<Vec<u8>>, Fault> {
            Ok([&self.unsynced, &self.closed].iter().find_map(|map| map.lock().get(&key[..]).cloned()).flatten())
        }

        fn write(&self, changes: &mut dyn Iterator<Item = (RowDigest, Option<&[u8]>)>) -> Result<(), Fault> {
            self.unsynced.lock().extend(changes.map(|(key, value)| (key.to_vec(), value.map(Vec::from))));
            Ok(())
        }

        fn sync(&self) -> Result<(), Fault> {
            self.closed.lock().append(&mut self.unsynced.lock());
            Ok(())
        }
    }

    #[test]
    fn no_row_is_lost_or_outdated_as_changes_go_to_disk_and_a_manifest_follows() {
        const TOPICS: [Topic; 2] = [Topic::Orders, Topic::Transfers];
        let disk = Arc::<Memory>::default();
        let open = || Rows::open(&disk, "job", TOPICS.into_iter(), |_| Some(())).unwrap();
        let (mut random, mut rows, mut model) = (StdRng::seed_from_u64(1), open().0, BTreeMap::new());
        let mut any_key = || (random.random_range(0..2), [random.random::<u8>()]);
        for step in 1..=5000_usize {
            let (id @ (topic, key), value) = (any_key(), step.to_be_bytes().repeat(200));
            let keep = [Keep::Open, Keep::Closed, Keep::Dropped][step % 3];
            rows.note(&TOPICS[topic], &key, keep, &value);
            model.insert(id, (keep, value));
            if step % 200 == 0 {
                rows.seal().and_then(|()| rows.save_sealed((step % 1000 == 0).then(Vec::new))).unwrap();
            }
            if step % 1000 == 0 {
                drop(rows);
                rows = open().0;
            }
            let id @ (topic, key) = any_key();
            if let Some((keep, value)) = model.get(&id).filter(|(keep, _)| *keep != Keep::Open) {
                assert_eq!(rows.closed_row(&TOPICS[topic], &key).unwrap().as_ref(), keep.is_closed().then_some(value));
            }
        }

        let mut restored = Vec::new();
        let visit = |row: &[u8]| {
            restored.push(row.to_vec());
            Ok(())
        };
        rows.open_rows(visit).unwrap();
        let mut wanted: Vec<_> = model.into_values().filter(|(keep, _)| *keep == Keep::Open).map(|it| it.1).collect();
        restored.sort();
        wanted.sort();
        assert!(restored == wanted);
    }
}
