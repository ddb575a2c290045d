//! Lists, newest first, with filters and totals. Beside each row the store keeps one byte, its label, packed in
//! sheets. A list counts and picks from the sheets, then reads only the rows of its page.

use std::{collections::BTreeMap, num::NonZeroU8, ops::Range};

use futures_util::future::try_join_all;
use stablepipe_schemas::{Order, PaymentException, Row, Tenant};

use crate::{
    Fault,
    ports::{Store, StoreRow, StoreTable},
};

const SHEET_ROWS: i64 = 1024;
const SHEETS_PER_READ: i64 = 1024;

/// Zero marks a row that has not arrived yet.
pub type Label = NonZeroU8;

/// A row that its tenant can list.
pub trait Listed: Row {
    const TABLE: StoreTable;

    /// What lists filter by.
    type Filter: Copy + Sync;

    fn owner(&self) -> Tenant;

    fn number(&self) -> i64;

    fn filter(&self) -> Self::Filter;

    /// Below 255. It is stored, so an enum behind it may only grow at its end.
    fn code(filter: Self::Filter) -> u8;

    fn label(&self) -> Label {
        Label::MIN.saturating_add(Self::code(self.filter()))
    }
}

impl Listed for Order {
    const TABLE: StoreTable = StoreTable::Orders;
    type Filter = stablepipe_schemas::Status;

    fn owner(&self) -> Tenant {
        self.tenant()
    }

    fn number(&self) -> i64 {
        self.number
    }

    fn filter(&self) -> Self::Filter {
        self.status
    }

    fn code(status: Self::Filter) -> u8 {
        status as u8
    }
}

impl Listed for PaymentException {
    const TABLE: StoreTable = StoreTable::Exceptions;
    type Filter = (stablepipe_schemas::ExceptionStatus, stablepipe_schemas::ExceptionKind);

    fn owner(&self) -> Tenant {
        self.transfer.tenant()
    }

    fn number(&self) -> i64 {
        self.number
    }

    fn filter(&self) -> Self::Filter {
        (self.status, self.kind)
    }

    fn code((status, kind): Self::Filter) -> u8 {
        16 * status as u8 + kind as u8
    }
}

pub struct Page<T> {
    pub items: Vec<T>,
    pub total: usize,
}

/// The rows that fit any of `filters`.
pub async fn list<L: Listed>(
    store: &dyn Store,
    tenant: &Tenant,
    filters: &[L::Filter],
    offset: usize,
    limit: usize,
) -> Result<Page<L>, Fault> {
    let mut is_wanted = [false; 256];
    filters.iter().for_each(|filter| is_wanted[usize::from(L::code(*filter)) + 1] = true);
    let sheets = read_sheets(store, &sheet_owner(L::TABLE, tenant)).await?;
    let (runs, total) = pick(&sheets, &is_wanted, offset, limit);
    let owner = tenant.to_string();
    let runs = try_join_all(runs.into_iter().map(|run| store.read(L::TABLE, &owner, run))).await?;
    let rows = runs.iter().flat_map(|run| run.iter().rev()).map(|row| L::decode(&row.body));
    let mut items = rows.collect::<Result<Vec<_>, _>>()?;
    // A row can be a moment ahead of its label.
    items.retain(|item| is_wanted[usize::from(item.label().get())]);
    Ok(Page { items, total })
}

/// The numbers on the page, as runs from the newest down, and the total.
fn pick(sheets: &[StoreRow], is_wanted: &[bool; 256], offset: usize, limit: usize) -> (Vec<Range<i64>>, usize) {
    let labels = sheets.iter().flat_map(|sheet| {
        sheet.body.iter().enumerate().map(|(at, label)| (sheet.number * SHEET_ROWS + at as i64, *label))
    });
    let wanted = labels.filter(|(_, label)| is_wanted[usize::from(*label)]).map(|(number, _)| number);
    let numbers: Vec<_> = wanted.clone().rev().skip(offset).take(limit).collect();
    let runs = numbers.chunk_by(|newer, older| newer - 1 == *older);
    (runs.map(|run| run[run.len() - 1]..run[0] + 1).collect(), wanted.count())
}

async fn read_sheets(store: &dyn Store, owner: &str) -> Result<Vec<StoreRow>, Fault> {
    let mut sheets = Vec::new();
    for first in (0..).step_by(SHEETS_PER_READ as usize) {
        sheets.extend(store.read(StoreTable::Labels, owner, first..first + SHEETS_PER_READ).await?);
        if sheets.last().is_none_or(|sheet| sheet.number < first + SHEETS_PER_READ - 1) {
            break;
        }
    }
    Ok(sheets)
}

/// Safe beside a stale process: what it reads holds all earlier batches, and a lower `version` loses.
pub(super) async fn write_labels(
    store: &dyn Store,
    table: StoreTable,
    tenant: &Tenant,
    labels: BTreeMap<i64, Label>,
    version: i64,
) -> Result<(), Fault> {
    let owner = sheet_owner(table, tenant);
    let labels: Vec<_> = labels.into_iter().collect();
    let rewrite = async |labels: &[(i64, Label)]| {
        let number = labels[0].0 / SHEET_ROWS;
        let stored = store.read(StoreTable::Labels, &owner, number..number + 1).await?.pop();
        let mut body = stored.map_or_else(Vec::new, |sheet| sheet.body);
        for (row, label) in labels {
            let at = (row % SHEET_ROWS) as usize;
            body.resize(body.len().max(at + 1), 0);
            body[at] = label.get();
        }
        store.write(StoreTable::Labels, &owner, vec![StoreRow { number, version, body }]).await
    };
    try_join_all(labels.chunk_by(|left, right| left.0 / SHEET_ROWS == right.0 / SHEET_ROWS).map(rewrite)).await?;
    Ok(())
}

fn sheet_owner(table: StoreTable, tenant: &Tenant) -> String {
    format!("{}/{tenant}", table.name())
}
