use std::{collections::VecDeque, hash::BuildHasher};

use branches::prefetch_read_data;
use foldhash::fast::RandomState;
use hashbrown::{HashTable, hash_table::Entry};
use stablepipe_schemas::Row;

use crate::{
    Batch, Fault, Keep,
    stage::{Archive, Drain, Flush},
};

/// As many as stay in the cache until their turn.
pub const PREFETCHED_ROWS: usize = 32;
const CACHE_LINE: usize = 64;
const PREFETCHED_BYTES: usize = 512;

/// The rows of one kind: the open ones in memory, the closed ones fetched on demand and dropped at the next flush.
pub struct Table<R: Row> {
    slots: Slots<R>,
    /// Rows that the next flush must write or drop.
    due: VecDeque<R::Id>,
    /// Rows that can wait for a full flush. Some may be gone by then.
    announced: VecDeque<R::Id>,
    /// Such rows from before the last call of `age`.
    aged: VecDeque<R::Id>,
}

/// A row holds its own id, so the table is just pointers, and a third the size of a map.
struct Slots<R> {
    table: HashTable<Box<Slot<R>>>,
    hasher: RandomState,
}

impl<R: Row> Slots<R> {
    fn get(&self, id: &R::Id) -> Option<&Slot<R>> {
        self.table.find(self.hasher.hash_one(id), |slot| slot.row.id() == *id).map(|slot| &**slot)
    }

    fn get_mut(&mut self, id: &R::Id) -> Option<&mut Slot<R>> {
        self.table.find_mut(self.hasher.hash_one(id), |slot| slot.row.id() == *id).map(|slot| &mut **slot)
    }

    fn entry(&mut self, id: &R::Id) -> Entry<'_, Box<Slot<R>>> {
        let hash = |id: &R::Id| self.hasher.hash_one(id);
        self.table.entry(hash(id), |slot| slot.row.id() == *id, |slot| hash(&slot.row.id()))
    }
}

struct Slot<R> {
    row: R,
    is_due: bool,
    is_announced: bool,
    changelog: Kept,
    checkpoint: Kept,
}

/// Which state of a row is kept elsewhere.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum Kept {
    None,
    Older,
    Current,
}

impl<R: Row> Slot<R> {
    fn new(row: R, changelog: Kept, checkpoint: Kept) -> Box<Self> {
        Box::new(Self { row, is_due: false, is_announced: false, changelog, checkpoint })
    }

    /// Unless the changelog is up to date. Returns what it had.
    fn write(&mut self, encoded: Option<&[u8]>, out: &mut Batch) -> Kept {
        let before = std::mem::replace(&mut self.changelog, Kept::Current);
        if before != Kept::Current {
            self.checkpoint = self.checkpoint.min(Kept::Older);
            let closed = if self.checkpoint == Kept::None { Keep::Passed } else { Keep::Closed };
            out.put_as(&self.row, if self.row.is_open() { Keep::Passing } else { closed }, encoded);
        }
        before
    }
}

impl<R: Row> Default for Table<R> {
    fn default() -> Self {
        let slots = Slots { table: HashTable::new(), hasher: RandomState::default() };
        Self { slots, due: VecDeque::new(), announced: VecDeque::new(), aged: VecDeque::new() }
    }
}

impl<R: Row> Table<R> {
    pub fn restore(&mut self, row: R) {
        self.slots.entry(&row.id()).insert(Slot::new(row, Kept::Current, Kept::Current));
    }

    /// A row that is open, or that was fetched or written since the last flush.
    pub fn held(&self, id: &R::Id) -> Option<&R> {
        self.slots.get(id).map(|slot| &slot.row)
    }

    pub fn held_rows(&self) -> impl ExactSizeIterator<Item = &R> {
        self.slots.table.iter().map(|slot| &slot.row)
    }

    /// Rows lie far apart, and this way the waits for memory overlap. It reads no id, so now and then a row is another.
    pub fn prefetch<'a>(&'a self, ids: impl IntoIterator<Item = &'a R::Id>) -> Vec<&'a R> {
        let slots = ids.into_iter().filter_map(|id| self.slots.table.find(self.slots.hasher.hash_one(id), |_| true));
        slots.inspect(|slot| prefetch(&***slot)).map(|slot| &slot.row).collect()
    }

    /// A closed row, which is not kept in memory.
    pub fn archived(id: &R::Id, archive: &dyn Archive) -> Result<Option<R>, Fault> {
        let mut key = Vec::with_capacity(64);
        R::write_key(id, &mut key);
        Ok(archive.closed_row(&R::TOPIC, &key)?.as_deref().map(R::decode).transpose()?)
    }

    pub fn fetch(&mut self, id: &R::Id, archive: &dyn Archive) -> Result<Option<&R>, Fault> {
        let slot = match self.slots.entry(id) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let Some(row) = Self::archived(id, archive)? else { return Ok(None) };
                let slot = entry.insert(Slot::new(row, Kept::Current, Kept::None)).into_mut();
                slot.is_due = true;
                self.due.push_back(id.clone());
                slot
            }
        };
        Ok(Some(&slot.row))
    }

    /// # Panics
    /// If the row is not [`held`](Self::held).
    pub fn edit(&mut self, id: &R::Id) -> &mut R {
        self.change(id, false)
    }

    /// For a change that leaves the row open, and that an event of the same transaction tells in full.
    pub fn edit_announced(&mut self, id: &R::Id) -> &mut R {
        self.change(id, true)
    }

    fn change(&mut self, id: &R::Id, is_announced: bool) -> &mut R {
        let slot = self.slots.get_mut(id).expect("only held rows are edited");
        slot.changelog = slot.changelog.min(Kept::Older);
        let (is_listed, list) = if is_announced {
            (&mut slot.is_announced, &mut self.announced)
        } else {
            (&mut slot.is_due, &mut self.due)
        };
        if !std::mem::replace(is_listed, true) {
            list.push_back(id.clone());
        }
        &mut slot.row
    }

    /// For a row that is held if it exists.
    pub fn edit_or_put(&mut self, id: &R::Id, new: impl FnOnce() -> R) -> &mut R {
        if self.held(id).is_none() {
            self.place(new());
        }
        self.edit(id)
    }

    pub fn put(&mut self, row: R) {
        let id = self.place(row);
        self.edit(&id);
    }

    pub fn put_announced(&mut self, row: R) {
        let id = self.place(row);
        self.edit_announced(&id);
    }

    /// For a closed row. Until the batch is sent, `fetch` may still find it.
    pub fn remove(&mut self, id: &R::Id, out: &mut Batch) {
        if let Entry::Occupied(entry) = self.slots.entry(id) {
            entry.remove();
        }
        out.drop_closed::<R>(id);
    }

    fn place(&mut self, row: R) -> R::Id {
        let id = row.id();
        match self.slots.entry(&id) {
            Entry::Occupied(entry) => entry.into_mut().row = row,
            Entry::Vacant(entry) => drop(entry.insert(Slot::new(row, Kept::None, Kept::None))),
        }
        id
    }

    /// Makes due the rows that have waited since before the last call.
    pub fn age(&mut self) {
        for id in std::mem::replace(&mut self.aged, std::mem::take(&mut self.announced)) {
            if let Some(slot) = self.slots.get_mut(&id) {
                slot.is_announced = false;
                self.due.extend((!std::mem::replace(&mut slot.is_due, true)).then_some(id));
            }
        }
    }

    /// Ahead of the flush, which then only drops it.
    pub fn write_closed(&mut self, id: &R::Id, encoded: Option<&[u8]>, out: &mut Batch) {
        self.slots.get_mut(id).filter(|slot| !slot.row.is_open()).map(|slot| slot.write(encoded, out));
    }

    /// Stops early when `out` is full.
    pub fn flush(&mut self, out: &mut Batch, flush: Flush) {
        self.flush_with(out, flush, |_, _| {});
    }

    /// Also calls `introduce` for each row that is written for the first time.
    pub fn flush_with(&mut self, out: &mut Batch, flush: Flush, mut introduce: impl FnMut(&R, &mut Batch)) {
        if flush == Flush::All {
            self.announced.append(&mut self.aged);
        } else if self.announced.len() > 2 * self.slots.table.len() {
            self.announced.retain(|id| self.slots.get(id).is_some());
        }
        while !out.is_full()
            && let Some(id) = self.due.pop_front().or_else(|| self.announced.pop_front_if(|_| flush == Flush::All))
        {
            let Entry::Occupied(mut entry) = self.slots.entry(&id) else { continue };
            let slot = entry.get_mut();
            slot.is_due = false;
            slot.is_announced &= flush != Flush::All;
            if slot.write(None, out) == Kept::None {
                introduce(&slot.row, out);
            }
            if !slot.row.is_open() {
                entry.remove();
            }
        }
        // Rows mostly close in the order in which they came.
        for list in [&mut self.aged, &mut self.announced] {
            while list.pop_front_if(|id| self.slots.get(id).is_none()).is_some() {}
        }
        self.aged.shrink_to(2 * self.aged.len().next_power_of_two());
    }

    /// Hands over the open rows that the checkpoint lacks. Call it after a full flush.
    pub fn save(&mut self, out: &mut Batch, drain: Drain) -> Result<(), Fault> {
        for slot in self.slots.table.iter_mut().filter(|slot| slot.checkpoint != Kept::Current) {
            slot.checkpoint = Kept::Current;
            out.put(&slot.row);
            if out.is_full() {
                drain(out)?;
            }
        }
        Ok(())
    }
}

/// Starts to bring a value into the processor's cache.
pub fn prefetch<T: ?Sized>(value: &T) {
    let (start, size) = (std::ptr::from_ref(value).cast::<u8>(), size_of_val(value).min(PREFETCHED_BYTES));
    (0..size + CACHE_LINE - 1)
        .step_by(CACHE_LINE)
        .for_each(|at| prefetch_read_data::<_, 0>(start.wrapping_add(at.min(size))));
}
