//! One directory on this machine. It holds checkpoints and, without a cluster, the log and the store too.

mod backup;
mod checkpoint;
mod closed_rows;
mod known_keys;
mod log;
mod store;

use std::{fmt::Display, path::Path, sync::Arc};

pub use backup::read_backup;
use fjall::{
    CompressionType, Database, Keyspace, KeyspaceCreateOptions, KvSeparationOptions, OwnedWriteBatch, PersistMode,
};
pub use log::LocalLog;
use stablepipe_pipeline::Fault;
pub use store::LocalStore;

#[derive(Clone)]
pub struct LocalDisk {
    database: Database,
    directory: Arc<Path>,
}

/// What cannot be made again from anything else.
#[derive(Clone, Copy)]
enum Durable {
    Log,
    Groups,
    Store,
}

impl LocalDisk {
    pub fn open(directory: &Path) -> Result<Self, Fault> {
        Self::open_with_cache(directory, 8 << 20)
    }

    /// Checkpoints alone are seldom read.
    pub fn open_for_checkpoints(directory: &Path) -> Result<Self, Fault> {
        Self::open_with_cache(directory, 2 << 20)
    }

    fn open_with_cache(directory: &Path, cache_bytes: u64) -> Result<Self, Fault> {
        let builder = Database::builder(directory).cache_size(cache_bytes).journal_compression(CompressionType::None);
        // fjall's first worker spins while a merge waits and every other worker is busy, so have some to spare.
        let builder = builder.worker_threads(4);
        // A restart replays the journal, so keep it short.
        match builder.max_journaling_size(128 << 20).open() {
            Ok(database) => Ok(Self { database, directory: directory.into() }),
            Err(fjall::Error::Locked) => {
                Err(Fault::Halt(format!("another process is using {}; give each its own", directory.display())))
            }
            Err(error) => Err(Fault::Halt(format!("cannot open {}: {error}", directory.display()))),
        }
    }

    fn keyspace(&self, name: &str, options: KeyspaceCreateOptions) -> Result<Keyspace, Fault> {
        self.database.keyspace(name, || options.max_memtable_size(16 << 20)).map_err(fault)
    }

    fn durable(&self, which: Durable) -> Result<Keyspace, Fault> {
        let options = KeyspaceCreateOptions::default();
        // Chunks are kept apart from their keys, so that fjall's own compaction does not copy them.
        let apart = KvSeparationOptions::default().compression(CompressionType::None);
        match which {
            Durable::Log => self.keyspace("log", options.with_kv_separation(Some(apart))),
            Durable::Groups => self.keyspace("groups", options),
            Durable::Store => self.keyspace("store", options),
        }
    }

    /// Atomic, and on the disk itself when its commit returns.
    fn durable_batch(&self) -> OwnedWriteBatch {
        self.database.batch().durability(Some(PersistMode::SyncData))
    }
}

fn fault(error: impl Display) -> Fault {
    // After one failed write, fjall takes no other.
    Fault::Retry(format!("the data directory failed: {error}. If its disk is full, free space and restart"))
}

/// Sorts by name, then by number.
fn numbered_key(name: &str, number: i64) -> Vec<u8> {
    [name.as_bytes(), &[0], &number.to_be_bytes()].concat()
}

fn trailing_number(bytes: &[u8]) -> i64 {
    i64::from_be_bytes(*bytes.last_chunk().expect("it was written with a number at its end"))
}
