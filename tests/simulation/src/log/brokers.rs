//! What Kafka keeps: partitions with gaps, open transactions, fences and group offsets.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    time::Duration,
};

use stablepipe_pipeline::{
    Batch,
    ports::{End, Message, Partition, wall_clock},
};
use stablepipe_schemas::{Retention, Timestamp};

pub const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Brokers {
    partitions: BTreeMap<Partition, Records>,
    /// By the writer's name.
    epochs: BTreeMap<String, u64>,
    open: BTreeMap<String, Transaction>,
    pub group_offsets: BTreeMap<(String, Partition), i64>,
}

#[derive(Default)]
struct Records {
    messages: Vec<Message>,
    end: i64,
}

#[derive(Default)]
pub struct Transaction {
    written: BTreeMap<Partition, Vec<i64>>,
    began_at: Timestamp,
    pub group_offsets: Vec<((String, Partition), i64)>,
    /// The coordinator has decided, and only its markers are missing.
    pub is_decided: bool,
}

impl Brokers {
    pub fn append(&mut self, batch: &Batch) -> Vec<(Partition, i64)> {
        let append = |record: stablepipe_pipeline::Outgoing| {
            let records = self.partitions.entry(record.partition.clone()).or_default();
            let (key, value) = (record.key.into(), record.value.unwrap_or_default().into());
            records.messages.push(Message { offset: records.end, at: wall_clock(), key, value });
            records.end += 1;
            (record.partition.clone(), records.end - 1)
        };
        batch.iter().map(append).collect()
    }

    /// Returns the new epoch.
    pub fn fence(&mut self, writer: &str) -> u64 {
        self.finish(writer);
        let epoch = self.epochs.entry(writer.into()).or_default();
        *epoch += 1;
        *epoch
    }

    /// `None` if the writer is fenced.
    pub fn send(&mut self, writer: &str, epoch: u64, batch: &Batch) -> Option<&mut Transaction> {
        let places = (self.epochs[writer] == epoch).then(|| self.append(batch))?;
        let begin = || Transaction { began_at: wall_clock(), ..Transaction::default() };
        let transaction = self.open.entry(writer.into()).or_insert_with(begin);
        places
            .into_iter()
            .for_each(|(partition, offset)| transaction.written.entry(partition).or_default().push(offset));
        Some(transaction)
    }

    pub fn finish(&mut self, writer: &str) {
        let Some(transaction) = self.open.remove(writer) else { return };
        for (partition, offsets) in transaction.written {
            let records = self.partitions.entry(partition).or_default();
            // The marker takes an offset.
            records.end += 1;
            if !transaction.is_decided {
                records.messages.retain(|message| !offsets.contains(&message.offset));
            }
        }
        if transaction.is_decided {
            self.group_offsets.extend(transaction.group_offsets);
        }
    }

    pub fn end_transactions_older_than(&mut self, age: Duration) {
        let old = self.open.iter().filter(|(_, transaction)| wall_clock().since(transaction.began_at) >= age);
        for writer in old.map(|(writer, _)| writer.clone()).collect::<Vec<_>>() {
            self.fence(&writer);
        }
    }

    pub fn end(&self, partition: &Partition, end: End) -> i64 {
        let open = self.open.values().filter_map(|transaction| Some(transaction.written.get(partition)?[0]));
        let first_open = open.min().filter(|_| matches!(end, End::Stable));
        first_open.unwrap_or_else(|| self.partitions.get(partition).map_or(0, |records| records.end))
    }

    pub fn read(&self, partition: &Partition, offsets: Range<i64>) -> &[Message] {
        let messages = self.partitions.get(partition).map_or(&[][..], |records| &records.messages);
        let place = |offset| messages.partition_point(|message| message.offset < offset);
        &messages[place(offsets.start)..place(offsets.end.max(offsets.start))]
    }

    pub fn committed(&self, partition: &Partition) -> &[Message] {
        self.read(partition, 0..self.end(partition, End::Stable))
    }

    pub fn compact(&mut self) {
        let compacted = self.partitions.keys().filter(|partition| partition.topic.retention() == Retention::Compacted);
        for partition in compacted.cloned().collect::<Vec<_>>() {
            let mut keys = BTreeSet::new();
            let replaced = self.committed(&partition).iter().rev().filter(|message| !keys.insert(&message.key));
            let replaced: BTreeSet<_> = replaced.map(|message| message.offset).collect();
            self.partitions
                .entry(partition)
                .or_default()
                .messages
                .retain(|message| !replaced.contains(&message.offset));
        }
    }
}
