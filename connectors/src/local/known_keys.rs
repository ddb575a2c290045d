//! Spares nearly every lookup of a new key the disk. It lives in memory alone, and is made anew from the index, by a
//! thread of its own: at a start, and whenever the keys have doubled.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::JoinHandle,
};

use fjall::Keyspace;
use parking_lot::{Mutex, RwLock};
use stablepipe_pipeline::{Fault, ports::RowDigest, sieve::Sieve};

/// In a new sieve.
const KEYS_PER_WORD: usize = 3;
const FEWEST_WORDS: usize = if cfg!(test) { 1 << 12 } else { 1 << 18 };
/// 64 MiB. From 50 million keys on, ever more lookups get through to fjall's own filters.
const MOST_WORDS: usize = 1 << 23;
/// A sieve would let most of them through.
const TOO_MANY_KEYS: usize = 32 * MOST_WORDS;

pub struct KnownKeys {
    index: Keyspace,
    shared: Arc<Shared>,
    maker: Mutex<Option<JoinHandle<()>>>,
}

#[derive(Default)]
struct Shared {
    state: RwLock<State>,
    is_closing: AtomicBool,
}

#[derive(Default)]
struct State {
    sieve: Option<Sieve>,
    /// While the next sieve is being made, the keys that it may miss.
    latecomers: Option<Vec<RowDigest>>,
}

impl KnownKeys {
    pub fn of(index: Keyspace) -> Result<Self, Fault> {
        let known = Self { index, shared: Arc::default(), maker: Mutex::default() };
        known.renew_if_due().map(|()| known)
    }

    pub fn may_hold(&self, key: &RowDigest) -> bool {
        self.shared.state.read().sieve.as_ref().is_none_or(|sieve| sieve.may_hold(key))
    }

    pub fn insert(&self, keys: impl Iterator<Item = RowDigest>) {
        let State { sieve, latecomers } = &mut *self.shared.state.write();
        for key in keys {
            sieve.iter_mut().for_each(|sieve| sieve.insert(&key));
            latecomers.iter_mut().for_each(|latecomers| latecomers.push(key));
        }
    }

    /// The index must have every key so far.
    pub fn renew_if_due(&self) -> Result<(), Fault> {
        let (mut state, keys) = (self.shared.state.write(), self.index.approximate_len());
        let is_full = |sieve: &Sieve| sieve.keys_per_word() >= 2 * KEYS_PER_WORD && sieve.words() < MOST_WORDS;
        if state.latecomers.is_some() || keys > TOO_MANY_KEYS || !state.sieve.as_ref().is_none_or(is_full) {
            return Ok(());
        }
        let (index, shared) = (self.index.clone(), self.shared.clone());
        let make = move || {
            let mut sieve = Sieve::new((keys / KEYS_PER_WORD).clamp(FEWEST_WORDS, MOST_WORDS));
            // If the disk fails, the last sieve stays, and a lookup will say why.
            let is_whole = index
                .iter()
                .all(|entry| !shared.is_closing.load(Relaxed) && entry.key().map(|key| sieve.insert(&key)).is_ok());
            let mut state = shared.state.write();
            state.latecomers.take().iter().flatten().for_each(|key| sieve.insert(key));
            if is_whole {
                state.sieve = Some(sieve);
            }
        };
        let thread = std::thread::Builder::new().name("sieve".into()).spawn(make);
        *self.maker.lock() = Some(thread.map_err(Fault::retry("starting a thread"))?);
        state.latecomers = Some(Vec::new());
        Ok(())
    }
}

/// The thread would keep the directory open.
impl Drop for KnownKeys {
    fn drop(&mut self) {
        self.shared.is_closing.store(true, Relaxed);
        self.maker.get_mut().take().map(JoinHandle::join);
    }
}

#[cfg(test)]
mod tests {
    use stablepipe_schemas::digest;

    use super::{super::LocalDisk, *};

    #[test]
    fn no_key_is_missed_as_the_sieve_is_made_anew_or_after_a_restart() {
        let directory = tempfile::tempdir().unwrap();
        let keys = |numbers: std::ops::Range<usize>| numbers.map(|number| digest("", &[&number.to_be_bytes()]));
        let open = || LocalDisk::open(directory.path()).unwrap().closed_index("job").unwrap();
        let finish = |known: &KnownKeys, count| {
            known.maker.lock().take().unwrap().join().unwrap();
            assert!(keys(0..count).all(|key| known.may_hold(&key)));
            assert!(keys(count..count + 1000).filter(|key| known.may_hold(key)).count() < 50);
        };
        let (index, many) = (open(), 2 * KEYS_PER_WORD * FEWEST_WORDS);
        let known = KnownKeys::of(index.keyspace.clone()).unwrap();
        finish(&known, 0);

        let mut sorted: Vec<_> = keys(0..many).collect();
        sorted.sort_unstable();
        known.insert(sorted.iter().copied());
        index.ingest(sorted.iter().map(|key| (key, Some([1])))).unwrap();
        known.renew_if_due().unwrap();
        known.insert(keys(many..many + 100));
        finish(&known, many + 100);
        assert_eq!(known.shared.state.read().sieve.as_ref().unwrap().words(), 2 * FEWEST_WORDS);

        drop((known, index));
        let index = open();
        finish(&KnownKeys::of(index.keyspace.clone()).unwrap(), many);
    }
}
