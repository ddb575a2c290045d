//! Lists, newest first, with filters and totals. A list picks from the tallies, labels and index, then reads only its page.

use std::{marker::PhantomData, ops::Range};

use futures_util::{StreamExt, TryStreamExt, stream};
use stablepipe_schemas::{Tenant, Topic};

use super::{
    Listed,
    labels::{self, SHEET_ROWS},
    tallies::{self, Tally},
};
use crate::{
    Fault,
    ports::{Store, StoreRow, StoreTable},
};

const READS_IN_FLIGHT: usize = 64;

pub struct Page<T> {
    pub items: Vec<T>,
    pub total: usize,
}

/// One tenant's rows of one kind.
pub struct Shelf<'a, L> {
    store: &'a dyn Store,
    owner: String,
    /// As they stood when it was opened. The sheets may be ahead of them.
    tallies: Vec<Tally>,
    kind: PhantomData<fn() -> L>,
}

impl<'a, L: Listed> Shelf<'a, L> {
    pub async fn open(store: &'a dyn Store, tenant: &Tenant) -> Result<Self, Fault> {
        let owner = owner(&L::TOPIC, tenant);
        Ok(Self { tallies: tallies::read_all(store, &owner).await?, store, owner, kind: PhantomData })
    }

    /// Whether every row below `count` has arrived.
    pub async fn has_all(&self, count: i64) -> Result<bool, Fault> {
        let last = count / SHEET_ROWS;
        let before: i64 = self.tallies.iter().filter(|it| it.sheet < last).map(|it| i64::from(it.count)).sum();
        let rows = labels::read_sheets(self.store, &self.owner, vec![last]).await?;
        Ok(before + rows.filter(|&(number, label)| number < count && label != 0).count() as i64 == count)
    }

    /// The numbers of the rows that fit any of `filters` and have `key`, newest first.
    pub async fn select(&self, filters: &[L::Filter], key: Option<&str>) -> Result<Vec<i64>, Fault> {
        // One more, which `has_all` may have seen.
        let sheet_count = self.tallies.last().map_or(0, |last| last.sheet + 1) + 1;
        let Some(key) = key else { return self.select_all(sheet_count, filters).await };
        let index = format!("{}/{key}", self.owner);
        let keyed = self.store.read(StoreTable::Index, &index, 0..sheet_count * SHEET_ROWS).await?;
        let mut sheets: Vec<_> = keyed.iter().map(|row| row.number / SHEET_ROWS).collect();
        sheets.dedup();
        let mut numbers = self.select_in(sheets, filters).await?;
        numbers.retain(|number| keyed.binary_search_by_key(number, |row| row.number).is_ok());
        Ok(numbers)
    }

    /// Fails rather than leave out rows that were counted, as after the store has lost a write.
    async fn select_all(&self, sheet_count: i64, filters: &[L::Filter]) -> Result<Vec<i64>, Fault> {
        let (fits, mut found) = (Self::test_for(filters), vec![0; sheet_count as usize]);
        let rows = labels::read_sheets(self.store, &self.owner, (0..sheet_count).collect()).await?;
        let rows = rows.inspect(|(number, label)| found[(number / SHEET_ROWS) as usize] += i32::from(*label != 0));
        let numbers = rows.filter(|(_, label)| fits(*label)).map(|(number, _)| number).collect();
        self.tallies.iter().for_each(|tally| found[tally.sheet as usize] -= i32::from(tally.count));
        match found.iter().all(|surplus| *surplus >= 0) {
            true => Ok(numbers),
            false => {
                Err(Fault::Retry("the store lacks rows that it had; if this lasts, run `stablepipe rebuild`".into()))
            }
        }
    }

    async fn select_in(&self, sheets: Vec<i64>, filters: &[L::Filter]) -> Result<Vec<i64>, Fault> {
        let (fits, rows) = (Self::test_for(filters), labels::read_sheets(self.store, &self.owner, sheets).await?);
        Ok(rows.filter(|(_, label)| fits(*label)).map(|(number, _)| number).collect())
    }

    /// The stretch of the selection that holds `places`, and how many rows lie before and after it.
    async fn select_around(
        &self,
        filters: &[L::Filter],
        places: Range<usize>,
    ) -> Result<(usize, Vec<i64>, usize), Fault> {
        let (fits, mut sheets) = (Self::test_for(filters), Vec::new());
        let (mut before, mut within, mut after) = (0, 0, 0);
        for tallies in self.tallies.chunk_by(|left, right| left.sheet == right.sheet).rev() {
            let count: usize = tallies.iter().filter(|it| fits(it.label)).map(|it| usize::from(it.count)).sum();
            if before + within + count <= places.start {
                before += count;
            } else if before + within >= places.end {
                after += count;
            } else if count > 0 {
                within += count;
                sheets.push(tallies[0].sheet);
            }
        }
        Ok((before, self.select_in(sheets, filters).await?, after))
    }

    fn test_for(filters: &[L::Filter]) -> impl Fn(u8) -> bool + use<L> {
        let mut is_wanted = [false; 256];
        filters.iter().for_each(|filter| is_wanted[usize::from(L::code(*filter)) + 1] = true);
        move |label| is_wanted[usize::from(label)]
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
        let (before, numbers, after) = match key {
            Some(_) => (0, self.select(filters, key).await?, 0),
            None => self.select_around(filters, offset..offset.saturating_add(limit)).await?,
        };
        let rest = numbers.get(offset - before..).unwrap_or_default();
        let mut items = self.read(&rest[..limit.min(rest.len())]).await?;
        // A row can be a moment ahead of its label, and can have lost the key.
        items.retain(|item| {
            filters.iter().any(|filter| L::code(*filter) == L::code(item.filter()))
                && key.is_none_or(|key| item.keys().iter().any(|own| own == key))
        });
        Ok(Page { items, total: before + numbers.len() + after })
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
