//! How often each label occurs in each sheet. From these a list has its total, and knows which sheets hold its page.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;

use crate::{
    Fault,
    ports::{Store, StoreRow, StoreTable},
};

const SHEETS_PER_ROW: i64 = 64;
const ROWS_PER_READ: i64 = 4096;

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub struct Tally {
    pub sheet: i64,
    pub label: u8,
    pub count: u16,
}

impl Tally {
    fn to_bytes(self) -> [u8; 4] {
        let [high, low] = self.count.to_be_bytes();
        [(self.sheet % SHEETS_PER_ROW) as u8, self.label, high, low]
    }

    fn all_in(row: &StoreRow) -> impl Iterator<Item = Self> {
        row.body.as_chunks().0.iter().map(|&[sheet, label, high, low]| Self {
            sheet: row.number * SHEETS_PER_ROW + i64::from(sheet),
            label,
            count: u16::from_be_bytes([high, low]),
        })
    }

    fn all_of(sheet: &StoreRow) -> impl Iterator<Item = Self> {
        let mut counts = BTreeMap::<u8, u16>::new();
        sheet.body.iter().filter(|label| **label != 0).for_each(|label| *counts.entry(*label).or_default() += 1);
        counts.into_iter().map(|(label, count)| Self { sheet: sheet.number, label, count })
    }
}

/// By ascending sheet.
pub async fn read_all(store: &dyn Store, owner: &str) -> Result<Vec<Tally>, Fault> {
    let (owner, mut tallies) = (tally_owner(owner), Vec::new());
    for first in (0..).step_by(ROWS_PER_READ as usize) {
        let rows = store.read(StoreTable::Records, &owner, first..first + ROWS_PER_READ).await?;
        tallies.extend(rows.iter().flat_map(Tally::all_in));
        if (rows.len() as i64) < ROWS_PER_READ {
            break;
        }
    }
    Ok(tallies)
}

/// Counts `sheets`, which ascend and have just been written at one version.
pub async fn write(store: &dyn Store, owner: &str, sheets: &[StoreRow]) -> Result<(), Fault> {
    let owner = tally_owner(owner);
    let rewrite = async |sheets: &[StoreRow]| {
        let number = sheets[0].number / SHEETS_PER_ROW;
        let stored = store.read(StoreTable::Records, &owner, number..number + 1).await?;
        let kept =
            stored.iter().flat_map(Tally::all_in).filter(|it| sheets.iter().all(|sheet| sheet.number != it.sheet));
        let mut tallies: Vec<_> = kept.chain(sheets.iter().flat_map(Tally::all_of)).collect();
        tallies.sort_unstable();
        let body = tallies.into_iter().flat_map(Tally::to_bytes).collect();
        Ok::<_, Fault>(StoreRow { number, version: sheets[0].version, body })
    };
    let rows: Vec<_> = sheets
        .chunk_by(|left, right| left.number / SHEETS_PER_ROW == right.number / SHEETS_PER_ROW)
        .map(rewrite)
        .collect();
    store.write(StoreTable::Records, &owner, try_join_all(rows).await?).await
}

fn tally_owner(owner: &str) -> String {
    format!("{owner}/tallies")
}
