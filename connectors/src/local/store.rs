use std::{ops::Range, sync::Arc};

use async_trait::async_trait;
use fjall::Keyspace;
use parking_lot::Mutex;
use stablepipe_pipeline::{
    Fault,
    ports::{Store, StoreRow, StoreTable},
};

use super::{Durable, LocalDisk, fault, numbered_key, trailing_number};

/// A value is the row's body, then its version.
#[derive(Clone)]
pub struct LocalStore {
    disk: LocalDisk,
    rows: Keyspace,
    /// Makes comparing versions and writing one step.
    writing: Arc<Mutex<()>>,
}

impl LocalStore {
    pub fn open(disk: &LocalDisk) -> Result<Self, Fault> {
        let rows = disk.durable(Durable::Store)?;
        Ok(Self { disk: disk.clone(), rows, writing: Arc::default() })
    }

    fn write_now(&self, table: StoreTable, rows: Vec<(String, Vec<StoreRow>)>) -> fjall::Result<()> {
        let writing = self.writing.lock();
        let mut batch = self.disk.database.batch();
        for (owner, rows) in rows {
            let name = name(table, &owner);
            for StoreRow { number, version, mut body } in rows {
                let key = numbered_key(&name, number);
                if self.rows.get(&key)?.is_none_or(|stored| trailing_number(&stored) < version) {
                    body.extend(version.to_be_bytes());
                    batch.insert(&self.rows, key, body);
                }
            }
        }
        batch.commit()?;
        drop(writing);
        self.disk.database.persist(fjall::PersistMode::SyncData)
    }

    fn read_now(&self, name: &str, numbers: Range<i64>) -> fjall::Result<Vec<StoreRow>> {
        let entries = self.rows.range(numbered_key(name, numbers.start)..numbered_key(name, numbers.end));
        entries.map(|entry| entry.into_inner().map(|(key, value)| row(&key, &value))).collect()
    }

    /// Every row of a table, with its owner. It blocks.
    pub fn scan(&self, table: StoreTable) -> impl Iterator<Item = Result<(String, StoreRow), Fault>> {
        let prefix = name(table, "");
        self.rows.prefix(prefix.clone()).map(move |entry| {
            let (key, value) = entry.into_inner().map_err(fault)?;
            Ok((
                String::from_utf8_lossy(&key[prefix.len()..key.len() - 1 - size_of::<i64>()]).into(),
                row(&key, &value),
            ))
        })
    }

    async fn off_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> fjall::Result<T> + Send + 'static,
    ) -> Result<T, Fault> {
        let store = self.clone();
        tokio::task::spawn_blocking(move || work(&store)).await.map_err(Fault::retry("the local store"))?.map_err(fault)
    }
}

#[async_trait]
impl Store for LocalStore {
    async fn write_all(&self, table: StoreTable, rows: Vec<(String, Vec<StoreRow>)>) -> Result<(), Fault> {
        self.off_thread(move |store| store.write_now(table, rows)).await
    }

    async fn read(&self, table: StoreTable, owner: &str, numbers: Range<i64>) -> Result<Vec<StoreRow>, Fault> {
        let name = name(table, owner);
        self.off_thread(move |store| store.read_now(&name, numbers)).await
    }

    async fn delete(&self, table: StoreTable, owner: &str, numbers: Range<i64>) -> Result<(), Fault> {
        let name = name(table, owner);
        let keys = numbered_key(&name, numbers.start)..numbered_key(&name, numbers.end);
        self.off_thread(|store| store.rows.range(keys).try_for_each(|entry| store.rows.remove(entry.key()?))).await
    }

    async fn clear(&self, table: StoreTable) -> Result<(), Fault> {
        self.off_thread(move |store| {
            store.rows.prefix(name(table, "")).try_for_each(|entry| store.rows.remove(entry.key()?))?;
            store.disk.database.persist(fjall::PersistMode::SyncData)
        })
        .await
    }
}

fn row(key: &[u8], value: &[u8]) -> StoreRow {
    StoreRow {
        number: trailing_number(key),
        version: trailing_number(value),
        body: value[..value.len() - size_of::<i64>()].to_vec(),
    }
}

fn name(table: StoreTable, owner: &str) -> String {
    format!("{}/{owner}", table.name())
}
