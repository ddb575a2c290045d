//! Closed rows are appended to a file, and fjall keeps only where each is. Entries of that index are so small that
//! very many can wait in memory, so fjall gets few files to merge.

use std::{
    fs::File,
    io::{self, BufWriter, ErrorKind, Write},
    num::NonZeroU64,
    os::unix::fs::FileExt,
    path::PathBuf,
};

use foldhash::HashMap;
use parking_lot::RwLock;
use stablepipe_pipeline::{
    Fault,
    ports::{ClosedRows, OpenRows, RowDigest},
};

use super::{checkpoint::SortedMap, fault, known_keys::KnownKeys};

/// Just below the count at which the map would double.
const MOST_YOUNG: usize = 112_000;
/// Before each row: its length and its checksum.
const HEADER_BYTES: u64 = 8;
/// Above any record of a log.
const MOST_ROW_BYTES: u32 = 64 << 20;

/// In the index, for the length of the file that it knows. No digest is as long.
const LENGTH_KEY: &[u8] = &[0xff; 17];

/// Where a row starts in the file, unless it is deleted.
type Place = Option<NonZeroU64>;

/// One thread at a time may write. A row that is replaced or deleted leaves its bytes in the file.
pub struct LocalClosedRows {
    file: File,
    path: PathBuf,
    known: KnownKeys,
    index: SortedMap,
    /// What `index` lacks.
    young: RwLock<HashMap<RowDigest, Place>>,
}

impl LocalClosedRows {
    pub fn open(index: SortedMap, path: PathBuf) -> Result<Self, Fault> {
        let file = File::options().read(true).append(true).create(true).open(&path).map_err(fault)?;
        // The index must not outlive the file's name.
        path.parent().map_or(Ok(()), |directory| File::open(directory)?.sync_all()).map_err(fault)?;
        // What a crash or a full disk left behind is about to be written again.
        let length = number_at(&index, LENGTH_KEY)?.unwrap_or(0);
        if file.metadata().map_err(fault)?.len() > length {
            file.set_len(length).map_err(fault)?;
        }
        Ok(Self { file, path, known: KnownKeys::of(index.keyspace.clone())?, index, young: RwLock::default() })
    }

    fn append<'a>(
        &self,
        changes: impl Iterator<Item = (RowDigest, Option<&'a [u8]>)>,
    ) -> io::Result<Vec<(RowDigest, Place)>> {
        let (mut end, mut places) = (self.file.metadata()?.len(), Vec::new());
        let mut out = BufWriter::with_capacity(64 << 10, &self.file);
        for (key, row) in changes {
            places.push((key, row.and(NonZeroU64::new(end + HEADER_BYTES))));
            if let Some(row) = row {
                out.write_all([row.len() as u32, checksum(&key, row)].map(u32::to_be_bytes).as_flattened())?;
                out.write_all(row)?;
                end += HEADER_BYTES + row.len() as u64;
            }
        }
        out.flush()?;
        // Now, so that `sync` has no long wait.
        self.file.sync_data().map(|()| places)
    }

    fn read(&self, key: &RowDigest, start: NonZeroU64) -> io::Result<Vec<u8>> {
        let mut header = [[0; 4]; 2];
        self.file.read_exact_at(header.as_flattened_mut(), start.get() - HEADER_BYTES)?;
        let [length, expected] = header.map(u32::from_be_bytes);
        let mut row = vec![0; length.min(MOST_ROW_BYTES) as usize];
        self.file.read_exact_at(&mut row, start.get())?;
        if checksum(key, &row) == expected { Ok(row) } else { Err(ErrorKind::InvalidData.into()) }
    }
}

impl ClosedRows for LocalClosedRows {
    fn get(&self, key: &RowDigest) -> Result<Option<Vec<u8>>, Fault> {
        if !self.known.may_hold(key) {
            return Ok(None);
        }
        let young = self.young.read().get(key).copied();
        let place = young.map_or_else(|| number_at(&self.index, key).map(|start| start.and_then(NonZeroU64::new)), Ok);
        place?.map(|start| self.read(key, start)).transpose().map_err(|error| match error.kind() {
            ErrorKind::InvalidData | ErrorKind::UnexpectedEof => Fault::Halt(format!(
                "{} is damaged: stop the process and delete that file, and it will be built anew",
                self.path.display()
            )),
            _ => fault(error),
        })
    }

    fn write(&self, changes: &mut dyn Iterator<Item = (RowDigest, Option<&[u8]>)>) -> Result<(), Fault> {
        // In pieces, so that no lookup waits long.
        for places in self.append(changes).map_err(fault)?.chunks(256) {
            if self.young.read().len() >= MOST_YOUNG {
                self.sync()?;
            }
            self.known.insert(places.iter().map(|(key, _)| *key));
            self.young.write().extend(places.iter().copied());
        }
        Ok(())
    }

    fn sync(&self) -> Result<(), Fault> {
        if self.young.read().is_empty() {
            return Ok(());
        }
        let mut entries: Vec<_> = self.young.read().iter().map(|(key, place)| (*key, *place)).collect();
        entries.sort_unstable_by_key(|(key, _)| u128::from_be_bytes(*key));
        let length = (LENGTH_KEY, Some(self.file.metadata().map_err(fault)?.len()));
        let entries = entries.iter().map(|(key, place)| (&key[..], place.map(NonZeroU64::get))).chain([length]);
        self.index.ingest(entries.map(|(key, number)| (key, number.map(u64::to_be_bytes))))?;
        self.young.write().clear();
        self.known.renew_if_due()
    }
}

fn number_at(index: &SortedMap, key: &[u8]) -> Result<Option<u64>, Fault> {
    Ok(index.get(key)?.map(|number| super::trailing_number(&number) as u64))
}

fn checksum(key: &RowDigest, row: &[u8]) -> u32 {
    xxhash_rust::xxh3::xxh3_64_with_seed(row, u128::from_be_bytes(*key) as u64) as u32
}
