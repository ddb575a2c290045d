use std::{io::ErrorKind, path::PathBuf, sync::Arc};

use fjall::{
    Keyspace, KeyspaceCreateOptions,
    compaction::Leveled,
    config::{BlockSizePolicy, BloomConstructionPolicy, FilterPolicy, FilterPolicyEntry, PartitioningPolicy},
};
use stablepipe_pipeline::{
    Fault,
    ports::{Checkpoint, Disk, OpenRows},
};

use super::{LocalDisk, closed_rows::LocalClosedRows, fault};

const OPEN: &str = "open";
const CLOSED: &str = "closed";

impl Disk for LocalDisk {
    fn checkpoint(&self, name: &str) -> Result<Checkpoint, Fault> {
        // The rest is of no use without that file.
        if !self.closed_values(name).try_exists().map_err(fault)? {
            self.discard(name)?;
        }
        let closed = LocalClosedRows::open(self.closed_index(name)?, self.closed_values(name))?;
        Ok(Checkpoint { open: Arc::new(self.open_rows(name)?), closed: Arc::new(closed) })
    }

    /// Not with fjall's `clear`: a restart replays that from the journal, over the files that were written since.
    fn discard(&self, name: &str) -> Result<(), Fault> {
        // The open rows go first. They hold the manifest, without which the rest is never used.
        for part in [OPEN, CLOSED].map(|part| full_name(name, part)) {
            if self.database.keyspace_exists(&part) {
                self.database
                    .delete_keyspace(self.keyspace(&part, KeyspaceCreateOptions::default())?)
                    .map_err(fault)?;
            }
        }
        match std::fs::remove_file(self.closed_values(name)) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(fault(error)),
            _ => Ok(()),
        }
    }
}

impl LocalDisk {
    fn open_rows(&self, name: &str) -> Result<SortedMap, Fault> {
        let options =
            merging(24).filter_policy(FilterPolicy::disabled()).data_block_size_policy(BlockSizePolicy::all(64 << 10));
        Ok(SortedMap { keyspace: self.keyspace(&full_name(name, OPEN), options)?, _disk: self.clone() })
    }

    pub(super) fn closed_index(&self, name: &str) -> Result<SortedMap, Fault> {
        // fjall pins no filter of an ingested file, and a whole one can be too large for a shard of its cache. Each
        // lookup would then read it again.
        let options = merging(16)
            .filter_policy(FilterPolicy::all(FilterPolicyEntry::Bloom(BloomConstructionPolicy::BitsPerKey(10.0))))
            .filter_block_partitioning_policy(PartitioningPolicy::all(true))
            .index_block_partitioning_policy(PartitioningPolicy::all(true));
        Ok(SortedMap { keyspace: self.keyspace(&full_name(name, CLOSED), options)?, _disk: self.clone() })
    }

    fn closed_values(&self, name: &str) -> PathBuf {
        self.directory.join(full_name(name, "rows"))
    }
}

fn full_name(name: &str, part: &str) -> String {
    format!("checkpoint.{name}.{part}")
}

/// Keys are random, so every merge rewrites a whole level. It waits for so many files.
fn merging(files: u8) -> KeyspaceCreateOptions {
    let strategy = Leveled::default().with_l0_threshold(files).with_table_target_size(8 << 20);
    KeyspaceCreateOptions::default().compaction_strategy(Arc::new(strategy))
}

pub struct SortedMap {
    pub keyspace: Keyspace,
    /// Keeps compaction running.
    _disk: LocalDisk,
}

impl SortedMap {
    /// Writes a sorted file directly, which skips the journal and the memtable.
    pub fn ingest(
        &self,
        changes: impl Iterator<Item = (impl AsRef<[u8]>, Option<impl AsRef<[u8]>>)>,
    ) -> Result<(), Fault> {
        let mut file = self.keyspace.start_ingestion().map_err(fault)?;
        for (key, value) in changes {
            match value {
                Some(value) => file.write(key.as_ref(), value.as_ref()),
                None => file.write_tombstone(key.as_ref()),
            }
            .map_err(fault)?;
        }
        file.finish().map_err(fault)
    }
}

impl OpenRows for SortedMap {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Fault> {
        Ok(self.keyspace.get(key).map_err(fault)?.map(|value| value.to_vec()))
    }

    fn scan(&self, prefix: &[u8], visit: &mut dyn FnMut(&[u8]) -> Result<(), Fault>) -> Result<(), Fault> {
        self.keyspace.prefix(prefix).try_for_each(|entry| visit(&entry.value().map_err(fault)?))
    }

    fn write(&self, changes: &mut dyn Iterator<Item = (Vec<u8>, Option<&[u8]>)>) -> Result<(), Fault> {
        self.ingest(changes)
    }
}
