//! A job's rows on this machine: the recent changes in memory, and all before them in a checkpoint on disk.

use std::{ops::Range, sync::Arc, thread::JoinHandle};

use foldhash::{HashMap, HashMapExt};
use stablepipe_schemas::{Topic, digest};

use crate::{
    Fault, Keep,
    pages::Pages,
    ports::{Checkpoint, Disk, Reads},
    stage::Archive,
};

/// Sorts after every row's key. Change it with the form of the keys: a checkpoint that lacks it is built anew.
const MANIFEST_KEY: [u8; 22] = [0xff; 22];
/// The range of keys is cut into parts, which take turns to go to disk. Each then has longer to fill, and a lookup
/// skips the files of the others.
const PARTS: usize = 4;

pub struct Rows {
    saved: Saved,
    /// Each changelog, and the number that stands for it in keys.
    topics: Vec<(Topic, u32)>,
    recent: [Changes; PARTS],
    /// Changes that wait for their commit, or that `saving` is writing.
    sealed: Option<Arc<[Changes; PARTS]>>,
    /// A thread, so that the stage need not wait for the disk.
    saving: Option<JoinHandle<Result<(), Fault>>>,
}

/// A digest of the row's topic and key, which is short and quick to sort, and the topic's number.
type RowKey = ([u64; 2], u32);

#[derive(Clone, Copy)]
pub enum Seal {
    All,
    /// The largest parts, until no more than so many bytes are left.
    DownTo(usize),
}

#[derive(Default)]
struct Changes {
    by_key: HashMap<RowKey, (Keep, Place)>,
    values: Pages,
}

/// A page, and bytes in it.
type Place = (u32, Range<u32>);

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
        Ok((Self { saved, topics, recent: Default::default(), sealed: None, saving: None }, manifest))
    }

    pub fn note(&mut self, topic: &Topic, key: &[u8], keep: Keep, value: &[u8]) {
        if keep == Keep::Passing {
            return;
        }
        let key = self.row_key(topic, key);
        let Changes { by_key, values } = &mut self.recent[part_of(&key)];
        let (page, bytes) = values.with_room();
        let place = (page, bytes.len() as u32..(bytes.len() + value.len()) as u32);
        bytes.extend_from_slice(value);
        let entry = by_key.entry(key).or_insert((keep, Place::default()));
        // A row that closed, opened and closed again still has to leave the open rows.
        *entry = (if keep == Keep::Passed && entry.0 != Keep::Passed { Keep::Closed } else { keep }, place);
    }

    pub fn unsaved_bytes(&self) -> usize {
        self.recent.iter().map(Changes::size_bytes).sum()
    }

    /// Sets recent changes aside for `save_sealed`. Only with all of them may the manifest move on.
    pub fn seal(&mut self, which: Seal) -> Result<(), Fault> {
        self.finish_saving()?;
        let mut changes = <[Changes; PARTS]>::default();
        match which {
            Seal::All => changes = self.recent.each_mut().map(Changes::take),
            Seal::DownTo(bytes) => {
                while self.unsaved_bytes() > bytes {
                    let largest = (0..PARTS).max_by_key(|part| self.recent[*part].size_bytes()).unwrap_or_default();
                    changes[largest] = self.recent[largest].take();
                }
            }
        }
        assert!(self.sealed.replace(Arc::new(changes)).is_none(), "what was sealed before is saved first");
        Ok(())
    }

    /// Starts to write the changes that were set aside, if there are any, and then the manifest.
    pub fn save_sealed(&mut self, manifest: impl FnOnce() -> Vec<u8>) -> Result<(), Fault> {
        if let (Some(changes), None) = (self.sealed.clone(), &self.saving) {
            let (saved, manifest) = (self.saved.clone(), manifest());
            let thread = std::thread::Builder::new().name("checkpoint".into());
            let thread = thread.spawn(move || saved.write(&*changes, &manifest));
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
        let digest = u128::from_be_bytes(digest("", &[&number.to_be_bytes(), key]));
        ([(digest >> 64) as u64, digest as u64], *number)
    }
}

impl Archive for Rows {
    fn closed_row(&self, topic: &Topic, key: &[u8]) -> Result<Option<Vec<u8>>, Fault> {
        let key = self.row_key(topic, key);
        let part = part_of(&key);
        match self.recent[part].get(&key).or_else(|| self.sealed.as_ref()?[part].get(&key)) {
            Some((keep, value)) => Ok(keep.is_closed().then(|| value.to_vec())),
            None => self.saved.closed.get(&closed_key(&key)),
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
    /// Leaves room for as many again.
    fn take(&mut self) -> Self {
        let next = Self { by_key: HashMap::with_capacity(self.by_key.len()), values: self.values.successor() };
        std::mem::replace(self, next)
    }

    fn size_bytes(&self) -> usize {
        self.values.size_bytes() + 64 * self.by_key.len()
    }

    fn get(&self, key: &RowKey) -> Option<(Keep, &[u8])> {
        self.by_key.get(key).map(|(keep, place)| (*keep, self.value(place)))
    }

    fn value(&self, (page, bytes): &Place) -> &[u8] {
        &self.values.page(*page)[bytes.start as usize..bytes.end as usize]
    }

    fn iter(&self) -> impl Iterator<Item = (RowKey, Keep, &[u8])> {
        self.by_key.iter().map(|(key, (keep, place))| (*key, *keep, self.value(place)))
    }
}

impl Saved {
    fn write(&self, parts: &[Changes], manifest: &[u8]) -> Result<(), Fault> {
        let mut rows: Vec<_> = parts.iter().flat_map(Changes::iter).collect();
        rows.sort_unstable_by_key(|(key, ..)| *key);
        // A row that reopens leaves its closed copy behind. That is harmless, as the stage looks in memory first.
        let closed = rows.iter().filter(|(_, keep, _)| keep.is_closed() || *keep == Keep::Dropped);
        let mut closed = closed.map(|(key, keep, value)| (closed_key(key).into(), keep.is_closed().then_some(*value)));
        self.closed.write(&mut closed)?;
        // Second, so that a crash in between leaves the old manifest, and the replay writes both again.
        rows.retain(|(_, keep, _)| *keep != Keep::Passed);
        rows.sort_by_key(|((_, topic), ..)| *topic);
        let open = rows.iter().map(|(key, keep, value)| (open_key(key), (*keep == Keep::Open).then_some(*value)));
        self.open.write(&mut open.chain([(MANIFEST_KEY.to_vec(), Some(manifest))]))
    }
}

fn part_of(([high, _], _): &RowKey) -> usize {
    ((u128::from(*high) * PARTS as u128) >> 64) as usize
}

fn closed_key(([high, low], _): &RowKey) -> [u8; 16] {
    (u128::from(*high) << 64 | u128::from(*low)).to_be_bytes()
}

/// Open rows are read topic by topic.
fn open_key(key @ (_, topic): &RowKey) -> Vec<u8> {
    [&topic.to_be_bytes()[..], &closed_key(key)].concat()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use parking_lot::Mutex;
    use rand::{Rng, SeedableRng, rngs::StdRng};

    use super::*;

    type Map = Mutex<BTreeMap<Vec<u8>, Vec<u8>>>;

    impl Disk for Mutex<BTreeMap<String, Arc<Map>>> {
        fn checkpoint(&self, name: &str, _: Reads) -> Result<Arc<dyn Checkpoint>, Fault> {
            Ok(self.lock().entry(name.into()).or_default().clone())
        }

        fn discard(&self, name: &str) -> Result<(), Fault> {
            self.lock().remove(name);
            Ok(())
        }
    }

    impl Checkpoint for Map {
        fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Fault> {
            Ok(self.lock().get(key).cloned())
        }

        fn scan(&self, prefix: &[u8], visit: &mut dyn FnMut(&[u8]) -> Result<(), Fault>) -> Result<(), Fault> {
            self.lock().iter().filter(|(key, _)| key.starts_with(prefix)).try_for_each(|(_, value)| visit(value))
        }

        fn write(&self, changes: &mut dyn Iterator<Item = (Vec<u8>, Option<&[u8]>)>) -> Result<(), Fault> {
            let changes: Vec<_> = changes.collect();
            assert!(changes.is_sorted_by(|(earlier, _), (later, _)| earlier < later));
            for (key, value) in changes {
                match value {
                    Some(value) => self.lock().insert(key, value.into()),
                    None => self.lock().remove(&key),
                };
            }
            Ok(())
        }
    }

    #[test]
    fn no_row_is_lost_or_outdated_as_parts_go_to_disk_in_turn() {
        const TOPICS: [Topic; 2] = [Topic::Orders, Topic::Transfers];
        let disk = Mutex::<BTreeMap<String, Arc<Map>>>::default();
        let open = || Rows::open(&disk, "job", TOPICS.into_iter(), |_| Some(())).unwrap().0;
        let (mut random, mut rows, mut model) = (StdRng::seed_from_u64(1), open(), BTreeMap::new());
        let mut any_key = || (random.random_range(0..2), [random.random::<u8>()]);
        for step in 0..5000_usize {
            let (id @ (topic, key), value) = (any_key(), step.to_be_bytes().repeat(200));
            let keep = [Keep::Open, Keep::Closed, Keep::Dropped][step % 3];
            rows.note(&TOPICS[topic], &key, keep, &value);
            model.insert(id, (keep, value));
            if step % 50 == 0 {
                let before = rows.unsaved_bytes();
                rows.seal(Seal::DownTo(before * (1 + step % 3) / 4)).and_then(|()| rows.save_sealed(Vec::new)).unwrap();
                assert!(rows.unsaved_bytes() <= before * (1 + step % 3) / 4);
            }
            let id @ (topic, key) = any_key();
            if let Some((keep, value)) = model.get(&id).filter(|(keep, _)| *keep != Keep::Open) {
                assert_eq!(rows.closed_row(&TOPICS[topic], &key).unwrap().as_ref(), keep.is_closed().then_some(value));
            }
        }
        rows.seal(Seal::All).and_then(|()| rows.save_sealed(Vec::new)).unwrap();
        drop(rows);

        let mut restored = Vec::new();
        let visit = |row: &[u8]| {
            restored.push(row.to_vec());
            Ok(())
        };
        open().open_rows(visit).unwrap();
        let mut wanted: Vec<_> = model.into_values().filter(|(keep, _)| *keep == Keep::Open).map(|it| it.1).collect();
        restored.sort();
        wanted.sort();
        assert!(restored == wanted);
    }
}
