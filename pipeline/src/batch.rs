use std::ops::Range;

use stablepipe_schemas::{Record, Row, Topic};

use crate::{pages::Pages, ports::Partition};

/// Encoded records on their way to the log.
#[derive(Clone, Default)]
pub struct Batch {
    shard: i32,
    pages: Pages,
    entries: Vec<Entry>,
}

#[derive(Clone)]
struct Entry {
    partition: Partition,
    page: u32,
    key: Range<usize>,
    /// The value runs from the key's end to here. An empty one is a tombstone.
    end: usize,
    keep: Option<Keep>,
}

pub struct Outgoing<'a> {
    pub partition: &'a Partition,
    pub key: &'a [u8],
    pub value: Option<&'a [u8]>,
    /// Set if the record is also the stage's state.
    pub keep: Option<Keep>,
}

/// What a row means for the local checkpoint.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Keep {
    Open,
    /// Open, and likely to change again soon. The stage hands it over if it is still open at the next checkpoint.
    Passing,
    Closed,
    /// Closed, and no checkpoint has it as open.
    Passed,
    /// Deleted while it was open.
    Deleted,
    /// Deleted, whether it was open or closed.
    Dropped,
}

impl Keep {
    pub fn is_closed(self) -> bool {
        matches!(self, Self::Closed | Self::Passed)
    }
}

impl Batch {
    pub fn new(shard: i32) -> Self {
        Self { shard, ..Self::default() }
    }

    pub fn shard(&self) -> i32 {
        self.shard
    }

    /// Adds a record for this batch's own shard.
    pub fn send(&mut self, topic: Topic, key: &str, record: &impl Record) {
        self.send_to(Partition::new(topic, self.shard), key, record);
    }

    pub fn send_to(&mut self, partition: Partition, key: &str, record: &impl Record) {
        self.push(partition, None, |out| out.extend_from_slice(key.as_bytes()), |out| record.encode_into(out));
    }

    /// See [`Record::encode_around`].
    pub fn send_around(&mut self, topic: Topic, key: &str, record: &impl Record, part: &[u8]) {
        let partition = Partition::new(topic, self.shard);
        self.push(partition, None, |out| out.extend_from_slice(key.as_bytes()), |out| record.encode_around(part, out));
    }

    pub fn forward(&mut self, partition: Partition, key: &[u8], value: &[u8]) {
        self.push(partition, None, |out| out.extend_from_slice(key), |out| out.extend_from_slice(value));
    }

    pub fn put<R: Row>(&mut self, row: &R) {
        self.put_as(row, if row.is_open() { Keep::Open } else { Keep::Closed }, None);
    }

    /// `encoded` spares it the encoding of the row.
    pub fn put_as<R: Row>(&mut self, row: &R, keep: Keep, encoded: Option<&[u8]>) {
        debug_assert!(encoded.is_none_or(|encoded| encoded == row.encode()));
        let write_value = |out: &mut Vec<u8>| match encoded {
            Some(encoded) => out.extend_from_slice(encoded),
            None => row.encode_into(out),
        };
        self.push(Partition::new(R::TOPIC, self.shard), Some(keep), |out| R::write_key(&row.id(), out), write_value);
    }

    pub fn delete<R: Row>(&mut self, id: &R::Id) {
        self.push(Partition::new(R::TOPIC, self.shard), Some(Keep::Deleted), |out| R::write_key(id, out), |_| {});
    }

    pub fn drop_closed<R: Row>(&mut self, id: &R::Id) {
        self.push(Partition::new(R::TOPIC, self.shard), Some(Keep::Dropped), |out| R::write_key(id, out), |_| {});
    }

    /// Sets or deletes an open row whose topic its type does not fix.
    pub fn set(&mut self, topic: Topic, key: &str, row: Option<&impl Record>) {
        self.push(
            Partition::new(topic, self.shard),
            Some(if row.is_some() { Keep::Open } else { Keep::Deleted }),
            |out| out.extend_from_slice(key.as_bytes()),
            |out| row.into_iter().for_each(|row| row.encode_into(out)),
        );
    }

    fn push(
        &mut self,
        partition: Partition,
        keep: Option<Keep>,
        write_key: impl FnOnce(&mut Vec<u8>),
        write_value: impl FnOnce(&mut Vec<u8>),
    ) {
        let (page, bytes) = self.pages.with_room();
        let start = bytes.len();
        write_key(bytes);
        let key = start..bytes.len();
        write_value(bytes);
        self.entries.push(Entry { partition, page, key, end: bytes.len(), keep });
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Outgoing<'_>> {
        self.entries.iter().map(|entry| {
            let page = self.pages.page(entry.page);
            Outgoing {
                partition: &entry.partition,
                key: &page[entry.key.clone()],
                value: Some(&page[entry.key.end..entry.end]).filter(|value| !value.is_empty()),
                keep: entry.keep,
            }
        })
    }

    pub fn size_bytes(&self) -> usize {
        self.pages.size_bytes()
    }

    /// Time to send it, so that the log works while the stage does.
    pub fn is_full(&self) -> bool {
        self.pages.has_full_page()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Leaves it empty, with room for about as much again.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self { pages: self.pages.successor(), ..Self::new(self.shard) })
    }
}
