//! Records are stored in chunks, keyed by partition and the offset after the chunk. A chunk holds each record as
//! key length, value length, key and value, all under LZ4, and ends with its time and its first offset.

use stablepipe_pipeline::ports::Message;
use stablepipe_schemas::Timestamp;

use crate::local::trailing_number;

const FULL_BYTES: usize = 256 << 10;
/// In place of a key's length. The value's length then counts the offsets that compaction removed.
const GAP: u32 = u32::MAX;

#[derive(Default)]
pub struct Chunk {
    bytes: Vec<u8>,
    /// How many it spans.
    offsets: i64,
}

impl Chunk {
    /// For one that is likely to fill.
    pub fn large() -> Self {
        Self { bytes: Vec::with_capacity(FULL_BYTES + FULL_BYTES / 8), offsets: 0 }
    }

    pub fn push(&mut self, key: &[u8], value: &[u8]) {
        [key, value].iter().for_each(|part| self.bytes.extend_from_slice(&(part.len() as u32).to_be_bytes()));
        [key, value].iter().for_each(|part| self.bytes.extend_from_slice(part));
        self.offsets += 1;
    }

    pub fn skip_to(&mut self, offsets: i64) {
        while self.offsets < offsets {
            let count = u32::try_from(offsets - self.offsets).unwrap_or(u32::MAX);
            self.bytes.extend([GAP, count].into_iter().flat_map(u32::to_be_bytes));
            self.offsets += i64::from(count);
        }
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() > FULL_BYTES
    }

    pub fn pack(self) -> Packed {
        Packed { bytes: lz4_flex::compress_prepend_size(&self.bytes), offsets: self.offsets }
    }
}

pub struct Packed {
    bytes: Vec<u8>,
    pub offsets: i64,
}

impl Packed {
    pub fn seal(mut self, at: Timestamp, first: i64) -> Vec<u8> {
        self.bytes.extend([at.0, first].into_iter().flat_map(i64::to_be_bytes));
        self.bytes
    }
}

pub fn time_of(chunk: &[u8]) -> Timestamp {
    Timestamp(trailing_number(&chunk[..chunk.len() - 8]))
}

pub fn unpack(chunk: &[u8]) -> Vec<Message> {
    let records = lz4_flex::decompress_size_prepended(&chunk[..chunk.len() - 16]).expect("fjall has checked its sum");
    let (mut records, at, mut offset) = (&records[..], time_of(chunk), trailing_number(chunk));
    let next = || {
        loop {
            let mut length = || Some(u32::from_be_bytes(records.split_off(..4)?.try_into().ok()?));
            let (key, value) = (length()?, length()?);
            offset += if key == GAP { value.into() } else { 1 };
            if key != GAP {
                let (key, value) =
                    (records.split_off(..key as usize)?.to_vec(), records.split_off(..value as usize)?.to_vec());
                return Some(Message { offset: offset - 1, at, key, value });
            }
        }
    };
    std::iter::from_fn(next).collect()
}
