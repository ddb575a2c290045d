//! Lists, newest first, with filters and totals. A list picks from the labels and the index, then reads only its page.

use std::marker::PhantomData;

use futures_util::{StreamExt, TryStreamExt, stream};
use stablepipe_schemas::{Tenant, Topic};

use super::{Listed, labels};
use crate::{
    Fault,
    ports::{Store, StoreRow, StoreTable},
};

const READS_IN_FLIGHT: usize = 64;

pub struct Page<T> {
    pub items: Vec<T>,
    pub total: usize,
}

/// One tenant's rows of one kind, as they stood when it was opened.
pub struct Shelf<'a, L> {
    store: &'a dyn Store,
    owner: String,
    /// By number.
    labels: Vec<u8>,
    kind: PhantomData<fn() -> L>,
}

impl<'a, L: Listed> Shelf<'a, L> {
    pub async fn open(store: &'a dyn Store, tenant: &Tenant) -> Result<Self, Fault> {
        let owner = owner(&L::TOPIC, tenant);
        Ok(Self {
            labels: labels::read_all(store, StoreTable::Records, &owner).await?,
            store,
            owner,
            kind: PhantomData,
        })
    }

    /// Whether every row below `count` has arrived.
    pub fn has_all(&self, count: i64) -> bool {
        self.labels.get(..count as usize).is_some_and(|labels| !labels.contains(&0))
    }

    /// The numbers of the rows that fit any of `filters` and have `key`, newest first.
    pub async fn select(&self, filters: &[L::Filter], key: Option<&str>) -> Result<Vec<i64>, Fault> {
        let all = 0..self.labels.len() as i64;
        let keyed = match key {
            Some(key) => Some(self.store.read(StoreTable::Index, &format!("{}/{key}", self.owner), all.clone()).await?),
            None => None,
        };
        let mut is_wanted = [false; 256];
        filters.iter().for_each(|filter| is_wanted[usize::from(L::code(*filter)) + 1] = true);
        let fits = |number: &i64| is_wanted[usize::from(self.labels[*number as usize])];
        Ok(match keyed {
            Some(rows) => rows.iter().rev().map(|row| row.number).filter(fits).collect(),
            None => all.rev().filter(fits).collect(),
        })
    }

    /// `numbers` descend.
    pub async fn read(&self, numbers: &[i64]) -> Result<Vec<L>, Fault> {
        let rows = read_rows(self.store, StoreTable::Records, &self.owner, numbers.iter().copied()).await?;
        rows.iter().rev().map(|row| Ok(L::decode(&row.body)?)).collect()
    }

    pub async fn page(
        &self,
        filters: &[L::Filter],
        key: Option<&str>,
        offset: usize,
        limit: usize,
    ) -> Result<Page<L>, Fault> {
        let numbers = self.select(filters, key).await?;
        let rest = numbers.get(offset..).unwrap_or_default();
        let mut items = self.read(&rest[..limit.min(rest.len())]).await?;
        // A row can be a moment ahead of its label, and can have lost the key.
        items.retain(|item| {
            filters.iter().any(|filter| L::code(*filter) == L::code(item.filter()))
                && key.is_none_or(|key| item.keys().iter().any(|own| own == key))
        });
        Ok(Page { items, total: numbers.len() })
    }
}

/// Those of the rows that exist, ascending. Neighbours are read together.
pub(super) async fn read_rows(
    store: &dyn Store,
    table: StoreTable,
    owner: &str,
    numbers: impl Iterator<Item = i64>,
) -> Result<Vec<StoreRow>, Fault> {
    let mut numbers: Vec<_> = numbers.collect();
    numbers.sort_unstable();
    let runs = numbers.chunk_by(|lower, higher| higher - lower <= 1).map(|run| run[0]..run[run.len() - 1] + 1);
    let reads: Vec<_> = runs.map(|run| store.read(table, owner, run)).collect();
    stream::iter(reads).buffered(READS_IN_FLIGHT).try_concat().await
}

pub(super) fn owner(topic: &Topic, tenant: &Tenant) -> String {
    format!("{topic}/{tenant}")
}
