//! Lists, newest first, with filters and totals. Beside each row the store keeps one byte, its label, packed in
//! sheets. A list counts and picks from the sheets and the index, then reads only the rows of its page.

use std::{collections::BTreeMap, marker::PhantomData, num::NonZeroU8, ops::Range};

use futures_util::{StreamExt, TryStreamExt, future::try_join_all, stream};
use stablepipe_schemas::{Tenant, Topic};

use super::Listed;
use crate::{
    Fault,
    ports::{Store, StoreRow, StoreTable},
};

const SHEET_ROWS: i64 = 1024;
const SHEETS_PER_READ: i64 = 1024;
const READS_IN_FLIGHT: usize = 64;

/// Zero marks a row that has not arrived yet.
pub type Label = NonZeroU8;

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
        let (owner, mut labels) = (owner(&L::TOPIC, tenant), Vec::new());
        for first in (0..).step_by(SHEETS_PER_READ as usize) {
            for sheet in store.read(StoreTable::Records, &sheet_owner(&owner), first..first + SHEETS_PER_READ).await? {
                labels.resize((sheet.number * SHEET_ROWS) as usize, 0);
                labels.extend(sheet.body);
            }
            if (labels.len() as i64) < (first + SHEETS_PER_READ - 1) * SHEET_ROWS {
                break;
            }
        }
        Ok(Self { store, owner, labels, kind: PhantomData })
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
        let reads: Vec<_> =
            runs(numbers).into_iter().map(|run| self.store.read(StoreTable::Records, &self.owner, run)).collect();
        let runs: Vec<_> = stream::iter(reads).buffered(READS_IN_FLIGHT).try_collect().await?;
        runs.iter().flat_map(|run| run.iter().rev()).map(|row| Ok(L::decode(&row.body)?)).collect()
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

fn runs(descending: &[i64]) -> Vec<Range<i64>> {
    descending.chunk_by(|newer, older| newer - 1 == *older).map(|run| run[run.len() - 1]..run[0] + 1).collect()
}

/// Safe beside a stale process: what it reads holds all earlier batches, and a lower `version` loses.
pub(super) async fn write_labels(
    store: &dyn Store,
    owner: &str,
    labels: BTreeMap<i64, Label>,
    version: i64,
) -> Result<(), Fault> {
    let owner = sheet_owner(owner);
    let labels: Vec<_> = labels.into_iter().collect();
    let rewrite = async |labels: &[(i64, Label)]| {
        let number = labels[0].0 / SHEET_ROWS;
        let stored = store.read(StoreTable::Records, &owner, number..number + 1).await?.pop();
        let mut body = stored.map_or_else(Vec::new, |sheet| sheet.body);
        for (row, label) in labels {
            let at = (row % SHEET_ROWS) as usize;
            body.resize(body.len().max(at + 1), 0);
            body[at] = label.get();
        }
        Ok::<_, Fault>(StoreRow { number, version, body })
    };
    let sheets =
        try_join_all(labels.chunk_by(|left, right| left.0 / SHEET_ROWS == right.0 / SHEET_ROWS).map(rewrite)).await?;
    store.write(StoreTable::Records, &owner, sheets).await
}

pub(super) fn owner(topic: &Topic, tenant: &Tenant) -> String {
    format!("{topic}/{tenant}")
}

fn sheet_owner(owner: &str) -> String {
    format!("{owner}/labels")
}
