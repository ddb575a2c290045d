//! The store, whose failed writes may have happened in part.

use std::{collections::BTreeMap, ops::Range, sync::Arc, time::Duration};

use async_trait::async_trait;
use parking_lot::Mutex;
use stablepipe_pipeline::{
    Fault,
    ports::{Store, StoreRow, StoreTable, wall_clock},
};
use stablepipe_schemas::{Delivery, EndpointId, Record, Timestamp};

use crate::process::Life;

#[derive(Default)]
pub struct Tables(Mutex<BTreeMap<(&'static str, String), Rows>>);

type Rows = BTreeMap<i64, Written>;

#[derive(Clone)]
pub struct Written {
    row: StoreRow,
    pub at: Timestamp,
    pub by: Arc<Life>,
}

impl Tables {
    /// The ledger's row on an event's first delivery.
    pub fn delivery(&self, endpoint: EndpointId, sequence: i64) -> Option<(Delivery, Written)> {
        let key = (StoreTable::Deliveries.name(), format!("{endpoint}/events"));
        let written = self.0.lock().get(&key)?.get(&sequence)?.clone();
        Some((Delivery::decode(&written.row.body).expect("the ledger holds deliveries"), written))
    }
}

pub struct Session {
    pub tables: Arc<Tables>,
    pub life: Arc<Life>,
    /// Two senders can ask for the same rows at once. They wake in no fixed order, so they must fare alike.
    pub last_read: Mutex<Option<(Timestamp, Result<(), Fault>)>>,
}

#[async_trait]
impl Store for Session {
    async fn write_all(&self, table: StoreTable, mut rows: Vec<(String, Vec<StoreRow>)>) -> Result<(), Fault> {
        rows.sort_by(|left, right| left.0.cmp(&right.0));
        let first = rows.first().map(|(owner, rows)| (owner, rows.first().map(|row| (row.number, row.version))));
        self.life.wait((table, first), Duration::ZERO).await;
        let mut tables = self.tables.0.lock();
        for (owner, rows) in rows {
            let kept = tables.entry((table.name(), owner)).or_default();
            for row in rows {
                self.life.call("write", "failed store writes", 0.002)?;
                if kept.get(&row.number).is_none_or(|known| known.row.version < row.version) {
                    kept.insert(row.number, Written { row, at: wall_clock(), by: self.life.clone() });
                }
            }
        }
        self.life.call("written", "unknown store writes", 0.002)
    }

    async fn read(&self, table: StoreTable, owner: &str, numbers: Range<i64>) -> Result<Vec<StoreRow>, Fault> {
        self.life.wait((table, owner, &numbers), Duration::ZERO).await;
        let mut last = self.last_read.lock();
        let is_twin = |(at, _): &(Timestamp, _)| *at == wall_clock();
        let outcome =
            last.take().filter(is_twin).map_or_else(|| self.life.call("read", "failed store reads", 0.003), |it| it.1);
        last.insert((wall_clock(), outcome)).1.clone()?;
        let tables = self.tables.0.lock();
        let rows = tables.get(&(table.name(), owner.into())).into_iter().flat_map(|rows| rows.range(numbers.clone()));
        Ok(rows.map(|(_, written)| written.row.clone()).collect())
    }

    async fn delete(&self, table: StoreTable, owner: &str, numbers: Range<i64>) -> Result<(), Fault> {
        self.life.wait((table, owner, &numbers), Duration::ZERO).await;
        self.life.call("delete", "failed store writes", 0.002)?;
        self.tables
            .0
            .lock()
            .entry((table.name(), owner.into()))
            .or_default()
            .retain(|number, _| !numbers.contains(number));
        Ok(())
    }

    async fn clear(&self, table: StoreTable) -> Result<(), Fault> {
        self.tables.0.lock().retain(|(name, _), _| *name != table.name());
        Ok(())
    }
}
