//! A backup is the log and the store at one moment: a header, each entry as keyspace, key and value, then a checksum.

use std::io::{self, ErrorKind, Read, Write};

use fjall::{PersistMode, Readable};
use sha2::{Digest, Sha256};
use stablepipe_pipeline::Fault;

use super::{Durable, LocalDisk, fault};

const HEADER: &[u8] = b"stablepipe backup 1\n";
const KEYSPACES: [Durable; 3] = [Durable::Log, Durable::Groups, Durable::Store];
const END: u8 = u8::MAX;
const BATCH_BYTES: usize = 4 << 20;

impl LocalDisk {
    pub fn write_backup(&self, out: &mut impl Write) -> Result<(), Fault> {
        let (snapshot, mut checksum) = (self.database.snapshot(), Sha256::new());
        let mut write = |bytes: &[u8]| {
            checksum.update(bytes);
            out.write_all(bytes).map_err(Fault::retry("writing the backup"))
        };
        write(HEADER)?;
        for (index, which) in (0..).zip(KEYSPACES) {
            for entry in snapshot.iter(&self.durable(which)?) {
                let (key, value) = entry.into_inner().map_err(fault)?;
                write(&[index])?;
                [key, value]
                    .iter()
                    .try_for_each(|part| write(&(part.len() as u32).to_be_bytes()).and_then(|()| write(part)))?;
            }
        }
        write(&[END])?;
        out.write_all(&checksum.finalize()).and_then(|()| out.flush()).map_err(Fault::retry("writing the backup"))
    }

    /// Check it with [`read_backup`] first.
    pub fn restore_backup(&self, backup: impl Read) -> io::Result<()> {
        let keyspaces = KEYSPACES
            .map(|which| self.durable(which))
            .into_iter()
            .collect::<Result<Vec<_>, _>>()
            .map_err(io::Error::other)?;
        let (mut batch, mut bytes) = (self.database.batch(), 0);
        read_backup(backup, |index, key, value| {
            bytes += key.len() + value.len();
            batch.insert(&keyspaces[index], key, value);
            if bytes > BATCH_BYTES {
                bytes = 0;
                std::mem::replace(&mut batch, self.database.batch()).commit().map_err(io::Error::other)?;
            }
            Ok(())
        })?;
        batch.commit().and_then(|()| self.database.persist(PersistMode::SyncAll)).map_err(io::Error::other)
    }
}

/// Visits each entry, and fails at the end if the backup is not whole.
pub fn read_backup(
    mut backup: impl Read,
    mut visit: impl FnMut(usize, Vec<u8>, Vec<u8>) -> io::Result<()>,
) -> io::Result<()> {
    let damaged = || io::Error::new(ErrorKind::InvalidData, "the backup is cut short or altered");
    let mut checksum = Sha256::new();
    let mut read = |length: usize| {
        let mut bytes = Vec::new();
        (&mut backup).take(length as u64).read_to_end(&mut bytes)?;
        checksum.update(&bytes);
        if bytes.len() == length { Ok(bytes) } else { Err(damaged()) }
    };
    if read(HEADER.len()).ok().as_deref() != Some(HEADER) {
        return Err(io::Error::new(
            ErrorKind::InvalidData,
            "it is not a backup that this release of stablepipe can read",
        ));
    }
    while let Some(index) = Some(read(1)?[0]).filter(|index| *index != END) {
        let mut part = || {
            read(4)
                .and_then(|length| read(u32::from_be_bytes(length.try_into().expect("these are four bytes")) as usize))
        };
        let (key, value) = (part()?, part()?);
        visit(Some(usize::from(index)).filter(|index| *index < KEYSPACES.len()).ok_or_else(damaged)?, key, value)?;
    }
    let mut rest = Vec::new();
    backup.take(64).read_to_end(&mut rest)?;
    if rest == checksum.finalize()[..] { Ok(()) } else { Err(damaged()) }
}
