use std::collections::hash_map::Entry;

use foldhash::HashMap;
use stablepipe_schemas::Row;

use crate::{Batch, Fault, stage::Archive};

/// The rows of one kind: the open ones in memory, the closed ones fetched on demand and dropped at the next flush.
pub struct Table<R: Row> {
    slots: HashMap<R::Id, Box<Slot<R>>>,
    /// Rows that the next flush must write or drop.
    touched: Vec<R::Id>,
}

struct Slot<R> {
    row: R,
    touched: bool,
    changed: bool,
}

impl<R: Row> Default for Table<R> {
    fn default() -> Self {
        Self { slots: HashMap::default(), touched: Vec::new() }
    }
}

impl<R: Row> Table<R> {
    pub fn restore(&mut self, row: R) {
        self.slots.insert(row.id(), Box::new(Slot { row, touched: false, changed: false }));
    }

    /// A row that is open, or that was fetched or written since the last flush.
    pub fn held(&self, id: &R::Id) -> Option<&R> {
        self.slots.get(id).map(|slot| &slot.row)
    }

    pub fn held_rows(&self) -> impl Iterator<Item = &R> {
        self.slots.values().map(|slot| &slot.row)
    }

    pub fn fetch(&mut self, id: &R::Id, archive: &dyn Archive) -> Result<Option<&R>, Fault> {
        let slot = match self.slots.entry(id.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let mut key = Vec::with_capacity(64);
                R::write_key(id, &mut key);
                let Some(row) = archive.closed_row(&R::TOPIC, &key)? else { return Ok(None) };
                let row = R::decode(&row)?;
                self.touched.push(id.clone());
                entry.insert(Box::new(Slot { row, touched: true, changed: false }))
            }
        };
        Ok(Some(&slot.row))
    }

    /// # Panics
    /// If the row is not [`held`](Self::held).
    pub fn edit(&mut self, id: &R::Id) -> &mut R {
        let slot = self.slots.get_mut(id).expect("only held rows are edited");
        slot.changed = true;
        if !std::mem::replace(&mut slot.touched, true) {
            self.touched.push(id.clone());
        }
        &mut slot.row
    }

    pub fn put(&mut self, row: R) {
        let id = row.id();
        let replaced = self.slots.insert(id.clone(), Box::new(Slot { row, touched: true, changed: true }));
        if !replaced.is_some_and(|slot| slot.touched) {
            self.touched.push(id);
        }
    }

    pub fn flush(&mut self, out: &mut Batch) {
        for id in self.touched.drain(..) {
            let Entry::Occupied(mut entry) = self.slots.entry(id) else { unreachable!("touched rows are held") };
            let slot = entry.get_mut();
            slot.touched = false;
            if std::mem::take(&mut slot.changed) {
                out.put(&slot.row);
            }
            if !slot.row.is_open() {
                entry.remove();
            }
        }
    }
}
