//! Tells most absent keys by one word of a small table. It never misses a key that it was given.

/// At four keys to a word, one absent key in 200 gets through, and at six, one in 70.
pub struct Sieve {
    words: Vec<u64>,
    keys: usize,
}

impl Default for Sieve {
    fn default() -> Self {
        Self::new(1)
    }
}

impl Sieve {
    pub fn new(words: usize) -> Self {
        Self { words: vec![0; words.max(1)], keys: 0 }
    }

    pub fn words(&self) -> usize {
        self.words.len()
    }

    pub fn keys_per_word(&self) -> usize {
        self.keys / self.words.len()
    }

    pub fn insert(&mut self, key: &[u8]) {
        let (word, bits) = self.place(key);
        self.words[word] |= bits;
        self.keys += 1;
    }

    pub fn may_hold(&self, key: &[u8]) -> bool {
        let (word, bits) = self.place(key);
        self.words[word] & bits == bits
    }

    /// A key is a digest or an address, so its last bytes are as good as a hash.
    fn place(&self, key: &[u8]) -> (usize, u64) {
        let [a, b, c, d, word @ ..]: [u8; 8] = *key.last_chunk().expect("a key has eight bytes or more");
        let bits = [a, b, c, d].iter().fold(0, |bits, byte| bits | 1 << (byte % 64));
        (((u64::from(u32::from_le_bytes(word)) * self.words.len() as u64) >> 32) as usize, bits)
    }
}

#[cfg(test)]
mod tests {
    use stablepipe_schemas::digest;

    use super::*;

    #[test]
    fn it_loses_no_key_and_stops_most_others() {
        let key = |number: usize| digest("", &[&number.to_be_bytes()]);
        for (keys, most_through) in [(4000, 140), (6000, 360)] {
            let mut sieve = Sieve::new(1000);
            (0..keys).for_each(|number| sieve.insert(&key(number)));
            assert!((0..keys).all(|number| sieve.may_hold(&key(number))));
            assert!((10_000..30_000).filter(|number| sieve.may_hold(&key(*number))).count() < most_through);
        }
    }
}
