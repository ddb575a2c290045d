//! Nearly every address on a chain is a stranger's. One bit, in a table that stays in the cache, tells most of them.

use stablepipe_schemas::Address;

/// Those that get through cost only a lookup: one in twenty with 100,000 addresses, and a third with a million.
const WORDS: usize = 1 << 15;

pub struct Sieve(Vec<u64>);

impl Default for Sieve {
    fn default() -> Self {
        Self(vec![0; WORDS])
    }
}

impl Sieve {
    pub fn insert(&mut self, address: &Address) {
        let (word, bit) = place(address);
        self.0[word] |= bit;
    }

    pub fn may_hold(&self, address: &Address) -> bool {
        let (word, bit) = place(address);
        self.0[word] & bit != 0
    }
}

/// An address is a digest or a key, so its last bytes are as good as a hash.
fn place(address: &Address) -> (usize, u64) {
    let tail = u32::from_le_bytes(*address.bytes().last_chunk().expect("an address has twenty bytes or more"));
    (tail as usize / 64 % WORDS, 1 << (tail % 64))
}
