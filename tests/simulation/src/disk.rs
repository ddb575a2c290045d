//! A machine's disk, which may lose its last writes when the machine dies.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use stablepipe_pipeline::{
    Fault,
    ports::{Checkpoint, ClosedRows, Disk, OpenRows, RowDigest},
};

type Map = BTreeMap<Vec<u8>, Vec<u8>>;

#[derive(Clone, Default)]
pub struct Drive(Arc<Mutex<Platter>>);

#[derive(Default)]
struct Platter {
    maps: BTreeMap<String, Map>,
    /// For each write, oldest first: the map as it was before.
    undo: Vec<(String, Map)>,
}

struct File(Drive, String);

/// It loses what was not synced, even when the machine lives on.
struct Buffered(File, Mutex<BTreeMap<RowDigest, Option<Vec<u8>>>>);

impl Drive {
    pub const UNSYNCED_WRITES: usize = 3;

    pub fn lose_writes(&self, count: usize) {
        let platter = &mut *self.0.lock();
        platter.maps.extend(platter.undo.drain(..).rev().take(count));
    }

    fn change(&self, name: &str, change: impl FnOnce(&mut Map)) {
        let Platter { maps, undo } = &mut *self.0.lock();
        let map = maps.entry(name.into()).or_default();
        undo.drain(..undo.len().saturating_sub(Self::UNSYNCED_WRITES));
        undo.push((name.into(), map.clone()));
        change(map);
    }

    fn files(&self, name: &str) -> [File; 2] {
        ["open", "closed"].map(|part| {
            let name = format!("{name}.{part}");
            self.0.lock().maps.entry(name.clone()).or_default();
            File(self.clone(), name)
        })
    }
}

impl Disk for Drive {
    fn checkpoint(&self, name: &str) -> Result<Checkpoint, Fault> {
        let [open, closed] = self.files(name);
        Ok(Checkpoint { open: Arc::new(open), closed: Arc::new(Buffered(closed, Mutex::default())) })
    }

    fn discard(&self, name: &str) -> Result<(), Fault> {
        self.files(name).iter().for_each(|File(_, name)| self.change(name, Map::clear));
        Ok(())
    }
}

impl ClosedRows for Buffered {
    fn get(&self, key: &RowDigest) -> Result<Option<Vec<u8>>, Fault> {
        self.1.lock().get(key).cloned().map_or_else(|| self.0.get(key), Ok)
    }

    fn write(&self, changes: &mut dyn Iterator<Item = (RowDigest, Option<&[u8]>)>) -> Result<(), Fault> {
        self.1.lock().extend(changes.map(|(key, value)| (key, value.map(Vec::from))));
        Ok(())
    }

    fn sync(&self) -> Result<(), Fault> {
        let changes = std::mem::take(&mut *self.1.lock());
        self.0.write(&mut changes.iter().map(|(key, value)| (key.to_vec(), value.as_deref())))
    }
}

impl OpenRows for File {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Fault> {
        Ok(self.0.0.lock().maps[&self.1].get(key).cloned())
    }

    fn scan(&self, prefix: &[u8], visit: &mut dyn FnMut(&[u8]) -> Result<(), Fault>) -> Result<(), Fault> {
        let map = self.0.0.lock().maps[&self.1].clone();
        map.iter().filter(|(key, _)| key.starts_with(prefix)).try_for_each(|(_, value)| visit(value))
    }

    fn write(&self, changes: &mut dyn Iterator<Item = (Vec<u8>, Option<&[u8]>)>) -> Result<(), Fault> {
        self.0.change(&self.1, |map| {
            for (key, value) in changes {
                match value {
                    Some(value) => map.insert(key, value.into()),
                    None => map.remove(&key),
                };
            }
        });
        Ok(())
    }
}
