//! Retention and compaction, as a broker would do them. A partition's last chunk always stays, as it marks the end.

use foldhash::HashMap;
use stablepipe_pipeline::{Fault, ports::Partition};
use stablepipe_schemas::{Retention, Timestamp, Topic, digest};

use super::{
    LocalLog, START,
    chunk::{Chunk, time_of, unpack},
    offset_key,
};
use crate::local::{fault, numbered_key, trailing_number};

/// Bounds the memory of one compaction. The next goes on from there.
const MOST_KEYS: usize = 2 << 20;
const MOST_CHUNKS_PER_WRITE: usize = 10_000;
/// Up to where a partition was compacted is kept as the offset of this group.
const CLEAN: &str = "/clean";

impl LocalLog {
    /// Stops early, with nothing lost, when `goes_on` turns false.
    pub fn clean(&self, now: Timestamp, goes_on: impl Fn() -> bool) -> Result<(), Fault> {
        let ends: Vec<_> = self.0.ends.lock().clone().into_iter().collect();
        ends.iter().try_for_each(|(partition, end)| match partition.topic.retention() {
            Retention::For(span) => self.trim(partition, *end, now - span, &goes_on),
            Retention::Compacted => self.compact(partition, *end, now - Topic::TOMBSTONE_LIFE, &goes_on),
        })
    }

    /// The chunks after `offset` that end before `end`, each with the offset after it.
    fn sealed(
        &self,
        partition: &Partition,
        offset: i64,
        end: i64,
    ) -> impl Iterator<Item = Result<(i64, fjall::Slice), Fault>> {
        let name = partition.to_string();
        let chunks = self.0.chunks.range(numbered_key(&name, offset + 1)..numbered_key(&name, end.max(offset + 1)));
        chunks.map(|chunk| chunk.into_inner().map(|(key, chunk)| (trailing_number(&key), chunk)).map_err(fault))
    }

    fn trim(
        &self,
        partition: &Partition,
        end: i64,
        cutoff: Timestamp,
        goes_on: &impl Fn() -> bool,
    ) -> Result<(), Fault> {
        while goes_on() {
            let (mut batch, mut start) = (self.0.disk.durable_batch(), None);
            for chunk in self.sealed(partition, self.0.start(partition), end).take(MOST_CHUNKS_PER_WRITE) {
                let (after, chunk) = chunk?;
                if time_of(&chunk) >= cutoff {
                    break;
                }
                batch.remove(&self.0.chunks, numbered_key(&partition.to_string(), after));
                start = Some(after);
            }
            let Some(start) = start else { break };
            self.0.starts.lock().insert(partition.clone(), start);
            batch.insert(&self.0.group_offsets, offset_key(START, partition), start.to_be_bytes());
            batch.commit().map_err(fault)?;
        }
        Ok(())
    }

    fn compact(
        &self,
        partition: &Partition,
        end: i64,
        tombstones_before: Timestamp,
        goes_on: &impl Fn() -> bool,
    ) -> Result<(), Fault> {
        let marks = self.0.group_offsets.get(offset_key(CLEAN, partition)).map_err(fault)?;
        let (clean, survivors) = marks.map_or((0, 0), |marks| (trailing_number(&marks[..8]), trailing_number(&marks)));
        // Each record is then copied a few times at most, however long the log lives.
        if end - clean <= survivors.min(MOST_KEYS as i64) {
            return Ok(());
        }
        let (mut latest, mut through) = (HashMap::default(), clean);
        for chunk in self.sealed(partition, clean, end) {
            let (after, chunk) = chunk?;
            latest.extend(unpack(&chunk).iter().map(|message| (digest("", &[&message.key]), message.offset)));
            through = after;
            if latest.len() >= MOST_KEYS || !goes_on() {
                break;
            }
        }

        let (name, mut first, mut survivors) = (partition.to_string(), 0, 0_i64);
        let (mut merged, mut replaced, mut merged_since) = (Chunk::default(), Vec::new(), None);
        let mut chunks = self.sealed(partition, 0, through + 1).peekable();
        while let Some(chunk) = chunks.next().filter(|_| goes_on()) {
            let (after, chunk) = chunk?;
            for message in unpack(&chunk) {
                let is_replaced =
                    latest.get(&digest("", &[&message.key])).is_some_and(|offset| *offset > message.offset);
                if !is_replaced && (!message.value.is_empty() || message.at >= tombstones_before) {
                    merged.skip_to(message.offset - first);
                    merged.push(&message.key, &message.value);
                    survivors += 1;
                }
            }
            replaced.push(after);
            let since = *merged_since.get_or_insert(time_of(&chunk));
            // A merged chunk has the time of its last part, which must not keep old tombstones young for ever.
            let next_time = chunks.peek().and_then(|next| next.as_ref().ok()).map(|(_, next)| time_of(next));
            let is_last = next_time.is_none_or(|next| next.since(since) > Topic::TOMBSTONE_LIFE);
            if is_last || merged.is_full() || replaced.len() >= MOST_CHUNKS_PER_WRITE {
                let mut batch = self.0.disk.database.batch();
                replaced
                    .drain(..)
                    .filter(|key| *key != after)
                    .for_each(|key| batch.remove(&self.0.chunks, numbered_key(&name, key)));
                batch.insert(
                    &self.0.chunks,
                    numbered_key(&name, after),
                    std::mem::take(&mut merged).pack().seal(time_of(&chunk), first),
                );
                if after == through {
                    batch.insert(
                        &self.0.group_offsets,
                        offset_key(CLEAN, partition),
                        [through, survivors].map(i64::to_be_bytes).concat(),
                    );
                }
                batch.commit().map_err(fault)?;
                (first, merged_since) = (after, None);
            }
        }
        Ok(())
    }
}
