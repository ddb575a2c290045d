//! The choice of local store: a checkpoint's closed rows, on fjall, against redb on the same work.
//!
//! A payment looks up two new ids and leaves a row under each. Rows are saved in batches.

use std::time::Instant;

use rand::{Rng, SeedableRng, rngs::StdRng};
use redb::ReadableDatabase;
use stablepipe_connectors::local::LocalDisk;
use stablepipe_pipeline::ports::Disk;

const PAYMENTS_PER_BATCH: usize = 6_500;
const ROW: [u8; 380] = [7; 380];

type Key = [u8; 16];

/// In payments per second.
pub fn fjall(payments: usize) -> anyhow::Result<f64> {
    let directory = tempfile::tempdir()?;
    let fjall = LocalDisk::open(directory.path())?.checkpoint("bench")?.closed;
    time(payments, |new_ids, rows| {
        new_ids.iter().try_for_each(|id| fjall.get(id).map(drop))?;
        Ok(fjall.write(&mut rows.iter().map(|key| (*key, Some(&ROW[..]))))?)
    })
}

pub fn redb(payments: usize) -> anyhow::Result<f64> {
    let directory = tempfile::tempdir()?;
    const TABLE: redb::TableDefinition<&[u8], &[u8]> = redb::TableDefinition::new("rows");
    let redb = redb::Database::builder().set_cache_size(32 << 20).create(directory.path().join("redb"))?;
    time(payments, |new_ids, rows| {
        if let Ok(table) = redb.begin_read()?.open_table(TABLE) {
            new_ids.iter().try_for_each(|id| redb::ReadableTable::get(&table, &id[..]).map(drop))?;
        }
        let transaction = redb.begin_write()?;
        let mut table = transaction.open_table(TABLE)?;
        rows.iter().try_for_each(|key| table.insert(&key[..], &ROW[..]).map(drop))?;
        drop(table);
        Ok(transaction.commit()?)
    })
}

fn time(payments: usize, mut save: impl FnMut(&[Key], &[Key]) -> anyhow::Result<()>) -> anyhow::Result<f64> {
    let (mut random, started) = (StdRng::seed_from_u64(1), Instant::now());
    for done in (0..payments).step_by(PAYMENTS_PER_BATCH) {
        let batch = PAYMENTS_PER_BATCH.min(payments - done);
        let new_ids: Vec<Key> = (0..2 * batch).map(|_| random.random()).collect();
        let mut rows = new_ids.clone();
        rows.sort_unstable();
        save(&new_ids, &rows)?;
    }
    Ok(payments as f64 / started.elapsed().as_secs_f64())
}
