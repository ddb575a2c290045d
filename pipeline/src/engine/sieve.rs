//! Nearly every address on a chain is a stranger's. One word, in a table that stays in the cache, tells most of them.

use stablepipe_schemas::Address;

/// With no more than this, fewer than one stranger in a hundred gets through.
const ADDRESSES_PER_WORD: usize = 4;

pub struct Sieve(Vec<u64>);

impl Default for Sieve {
    fn default() -> Self {
        Self(vec![0])
    }
}

impl Sieve {
    /// `all` includes the new address.
    pub fn insert<'a>(&mut self, new: &Address, all: impl ExactSizeIterator<Item = &'a Address>) {
        if all.len() > ADDRESSES_PER_WORD * self.0.len() {
            self.0 = vec![0; 2 * self.0.len()];
            all.for_each(|address| self.mark(address));
        }
        self.mark(new);
    }

    pub fn may_hold(&self, address: &Address) -> bool {
        let (word, bits) = self.place(address);
        self.0[word] & bits == bits
    }

    fn mark(&mut self, address: &Address) {
        let (word, bits) = self.place(address);
        self.0[word] |= bits;
    }

    /// An address is a digest or a key, so its last bytes are as good as a hash.
    fn place(&self, address: &Address) -> (usize, u64) {
        let [a, b, c, d, word @ ..]: [u8; 8] =
            *address.bytes().last_chunk().expect("an address has twenty bytes or more");
        let bits = [a, b, c, d].iter().fold(0, |bits, byte| bits | 1 << (byte % 64));
        (u32::from_be_bytes(word) as usize & (self.0.len() - 1), bits)
    }
}

#[cfg(test)]
mod tests {
    use stablepipe_schemas::digest;

    use super::*;

    #[test]
    fn it_loses_no_address_as_it_grows_and_stops_most_strangers() {
        let address =
            |number: u32| Address::Evm(std::array::from_fn(|at| digest("", &[&number.to_be_bytes()])[at % 16]));
        let (mut sieve, own) = (Sieve::default(), (0..4096).map(address).collect::<Vec<_>>());
        for count in 1..=own.len() {
            sieve.insert(&own[count - 1], own[..count].iter());
            assert!(own[..count].iter().step_by(count / 16 + 1).all(|address| sieve.may_hold(address)));
        }
        assert!(own.iter().all(|address| sieve.may_hold(address)));
        assert!((5000..15_000).filter(|number| sieve.may_hold(&address(*number))).count() < 100);
    }
}
