use fjall::{Keyspace, KeyspaceCreateOptions, config::PinningPolicy};
use stablepipe_pipeline::{
    Fault,
    ports::{Checkpoint, Disk},
};

use super::{LocalDisk, fault};

impl Disk for LocalDisk {
    fn checkpoint(&self, name: &str) -> Result<Box<dyn Checkpoint>, Fault> {
        Ok(Box::new(LocalCheckpoint { rows: open(self, &format!("checkpoint.{name}"))?, disk: self.clone() }))
    }
}

fn open(disk: &LocalDisk, name: &str) -> Result<Keyspace, Fault> {
    // Nearly every lookup is for a new id, and the filters answer those.
    disk.keyspace(
        name,
        KeyspaceCreateOptions::default().filter_block_pinning_policy(PinningPolicy::new([true, true, false])),
    )
}

struct LocalCheckpoint {
    rows: Keyspace,
    disk: LocalDisk,
}

impl Checkpoint for LocalCheckpoint {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Fault> {
        Ok(self.rows.get(key).map_err(fault)?.map(|value| value.to_vec()))
    }

    fn scan(&self, prefix: &[u8], visit: &mut dyn FnMut(&[u8]) -> Result<(), Fault>) -> Result<(), Fault> {
        self.rows.prefix(prefix).try_for_each(|entry| visit(&entry.value().map_err(fault)?))
    }

    /// Writes a sorted file directly, which skips the journal and the memtable.
    fn write(&mut self, changes: &mut dyn Iterator<Item = (Vec<u8>, Option<&[u8]>)>) -> Result<(), Fault> {
        let mut file = self.rows.start_ingestion().map_err(fault)?;
        for (key, value) in changes {
            match value {
                Some(value) => file.write(key, value),
                None => file.write_tombstone(key),
            }
            .map_err(fault)?;
        }
        file.finish().map_err(fault)
    }

    /// Not fjall's own `clear`: a restart replays that from the journal, over the files that were written since.
    fn clear(&mut self) -> Result<(), Fault> {
        self.disk.database.delete_keyspace(self.rows.clone()).map_err(fault)?;
        self.rows = open(&self.disk, self.rows.name())?;
        Ok(())
    }
}
