use std::collections::BTreeMap;

use rdkafka::{
    consumer::{Consumer, ConsumerGroupMetadata},
    error::KafkaResult,
    producer::{BaseProducer, Producer},
};
use stablepipe_pipeline::{Batch, Fault, ports::Partition};

use super::{
    CALL_TIMEOUT, TRY_TIMEOUT,
    clients::{Clients, Observer},
    producer::{flush, produce},
};
use crate::writer::Piece;

/// No call is retried and nothing is aborted here. Without KIP-890, a commit whose outcome is unknown could close
/// the next transaction, so any error ends the producer, and its successor's `init_transactions` settles the rest.
pub struct KafkaWriter {
    /// They take turns, so that a transaction need not wait for the markers of the one before.
    producers: [BaseProducer<Observer>; 2],
    clients: Clients,
    /// Names the group but no generation: a rebalance elsewhere in the group must not abort our transaction.
    group: ConsumerGroupMetadata,
    is_in_transaction: bool,
    has_records: bool,
    committed_offsets: Vec<(Partition, i64)>,
}

impl KafkaWriter {
    pub fn new(clients: &Clients, group: &str, slot: &str) -> Result<Self, Fault> {
        let producer = |turn| {
            clients.producer::<BaseProducer<Observer>>(&[
                ("transactional.id", &clients.name(&format_args!("{slot}{turn}"))),
                // A dead writer's open transaction blocks the readers of its partitions for this long at most.
                ("transaction.timeout.ms", "10000"),
                ("delivery.report.only.error", "true"),
                // A commit does not wait for it. With less, librdkafka spins for a good part of each wait.
                ("linger.ms", "100"),
                ("compression.type", "lz4"),
                // About 3 MB. The limit in bytes cannot be so low, as it must hold the largest record.
                ("queue.buffering.max.messages", "8192"),
                // Several batches fit that queue, so a full one seldom waits out the linger.
                ("batch.num.messages", "1024"),
                ("batch.size", "262144"),
            ])
        };
        let producers = [producer("")?, producer("+")?];
        // The id that is taken first also commits first. So if two writers race and end up with one id each, only
        // one of them can ever commit.
        for producer in &producers {
            // A call that has timed out is resumed by the next.
            let taken = clients.patience.persist(|| producer.init_transactions(TRY_TIMEOUT));
            taken.map_err(Fault::retry("taking over from the previous writer"))?;
        }
        let group = clients.consumer(&[("group.id", &clients.name(&group))])?.group_metadata();
        Ok(Self {
            producers,
            clients: clients.clone(),
            group: group.expect("a consumer with a group id has its metadata"),
            is_in_transaction: false,
            has_records: false,
            committed_offsets: Vec::new(),
        })
    }

    pub fn write(&mut self, (batch, offsets): &Piece) -> KafkaResult<()> {
        let producer = &self.producers[0];
        if !std::mem::replace(&mut self.is_in_transaction, offsets.is_none()) {
            producer.begin_transaction()?;
            self.has_records = false;
        }
        self.has_records |= !batch.is_empty();
        let Some(offsets) = offsets else { return self.produce(batch) };
        // Unchanged offsets are left out to save two calls, but not from an empty transaction, which would miss a fence.
        let has_offsets = !offsets.is_empty() && (*offsets != self.committed_offsets || !self.has_records);
        // They go first. If the broker is still busy with the id, they wait 1 ms at a time, where records wait 20.
        if has_offsets {
            producer.send_offsets_to_transaction(&self.clients.offset_list(offsets), &self.group, CALL_TIMEOUT)?;
            self.committed_offsets = offsets.clone();
        }
        self.produce(batch)?;
        flush(producer)?;
        producer.commit_transaction(CALL_TIMEOUT)?;
        // A commit of nothing never reaches the broker, and so proves no claim to the first id.
        if self.has_records || has_offsets {
            self.producers.swap(0, 1);
        }
        Ok(())
    }

    fn produce(&self, batch: &Batch) -> KafkaResult<()> {
        let mut by_partition = BTreeMap::<_, Vec<_>>::new();
        for record in batch.iter() {
            let value = record.value.map(|value| self.clients.schema_ids.to_wire(value));
            by_partition.entry(record.partition).or_default().push((record.key, value));
        }
        by_partition.iter().try_for_each(|(Partition { topic, index }, records)| {
            let records = records.iter().map(|(key, value)| (*key, value.as_deref()));
            produce(&self.producers[0], &self.clients.name(topic), *index, records)
        })
    }
}
