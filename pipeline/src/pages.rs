//! Bytes that only grow. A single buffer would be copied each time that it did, and would need fresh memory.

const PAGE_BYTES: usize = 256 << 10;
/// It leaves room for the record that fills it.
const FULL_BYTES: usize = PAGE_BYTES - (8 << 10);

#[derive(Clone, Default)]
pub struct Pages {
    full: Vec<Vec<u8>>,
    last: Vec<u8>,
}

impl Pages {
    /// The page to which the next record is added, and its number.
    pub fn with_room(&mut self) -> (u32, &mut Vec<u8>) {
        if self.last.len() > FULL_BYTES {
            self.full.push(std::mem::replace(&mut self.last, Vec::with_capacity(PAGE_BYTES)));
        }
        (self.full.len() as u32, &mut self.last)
    }

    pub fn page(&self, number: u32) -> &[u8] {
        self.full.get(number as usize).unwrap_or(&self.last)
    }

    pub fn size_bytes(&self) -> usize {
        self.full.iter().chain([&self.last]).map(Vec::len).sum()
    }

    pub fn has_full_page(&self) -> bool {
        self.last.len() > FULL_BYTES || !self.full.is_empty()
    }

    /// With room for as much as these have, up to a page.
    pub fn successor(&self) -> Self {
        let room = if self.has_full_page() { PAGE_BYTES } else { self.last.len() };
        Self { full: Vec::new(), last: Vec::with_capacity(room) }
    }
}
