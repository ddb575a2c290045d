use std::sync::Arc;

use fjall::{
    CompressionType, Keyspace, KeyspaceCreateOptions, KvSeparationOptions,
    compaction::Leveled,
    config::{
        BlockSizePolicy, BloomConstructionPolicy, FilterPolicy, FilterPolicyEntry, PartitioningPolicy, PinningPolicy,
    },
};
use stablepipe_pipeline::{
    Fault,
    ports::{Checkpoint, Disk, Reads},
};

use super::{LocalDisk, fault};

impl Disk for LocalDisk {
    fn checkpoint(&self, name: &str, reads: Reads) -> Result<Arc<dyn Checkpoint>, Fault> {
        Ok(Arc::new(LocalCheckpoint { rows: open(self, name, reads)?, _disk: self.clone() }))
    }

    /// Not with fjall's `clear`: a restart replays that from the journal, over the files that were written since.
    fn discard(&self, name: &str) -> Result<(), Fault> {
        self.database.delete_keyspace(open(self, name, Reads::ByScan)?).map_err(fault)
    }
}

fn open(disk: &LocalDisk, name: &str, reads: Reads) -> Result<Keyspace, Fault> {
    // Keys are random, so every merge rewrites a whole level. Merge many files at a time, and leave values in place.
    let merging = |files| {
        let strategy = Leveled::default().with_l0_threshold(files).with_table_target_size(8 << 20);
        KeyspaceCreateOptions::default().compaction_strategy(Arc::new(strategy))
    };
    // Nearly every lookup is of a new id, and asks the filter of each young file.
    let filters = [14.0, 14.0, 10.0].map(|bits| FilterPolicyEntry::Bloom(BloomConstructionPolicy::BitsPerKey(bits)));
    // The filters of older files outgrow the cache, and a lookup must not read one whole.
    let in_parts = PartitioningPolicy::new([false, false, true]);
    let options = match reads {
        Reads::ByKey => merging(32)
            .with_kv_separation(Some(
                KvSeparationOptions::default().separation_threshold(128).compression(CompressionType::None),
            ))
            .filter_policy(FilterPolicy::new(filters))
            .filter_block_pinning_policy(PinningPolicy::new([true, true, false]))
            .filter_block_partitioning_policy(in_parts.clone())
            .index_block_partitioning_policy(in_parts),
        Reads::ByScan => {
            merging(24).filter_policy(FilterPolicy::disabled()).data_block_size_policy(BlockSizePolicy::all(64 << 10))
        }
    };
    disk.keyspace(&format!("checkpoint.{name}"), options)
}

struct LocalCheckpoint {
    rows: Keyspace,
    /// Keeps compaction running.
    _disk: LocalDisk,
}

impl Checkpoint for LocalCheckpoint {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Fault> {
        Ok(self.rows.get(key).map_err(fault)?.map(|value| value.to_vec()))
    }

    fn scan(&self, prefix: &[u8], visit: &mut dyn FnMut(&[u8]) -> Result<(), Fault>) -> Result<(), Fault> {
        self.rows.prefix(prefix).try_for_each(|entry| visit(&entry.value().map_err(fault)?))
    }

    /// Writes a sorted file directly, which skips the journal and the memtable.
    fn write(&self, changes: &mut dyn Iterator<Item = (Vec<u8>, Option<&[u8]>)>) -> Result<(), Fault> {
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
}
