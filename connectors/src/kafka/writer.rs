use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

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

/// By then the broker has written a transaction's markers, and takes the next at once.
const SETTLED_AFTER: Duration = Duration::from_millis(15);

/// No call is retried and nothing is aborted here. Without KIP-890, a commit whose outcome is unknown could close
/// the next transaction, so any error ends the producer, and its successor's `init_transactions` settles the rest.
pub struct KafkaWriter {
    producer: BaseProducer<Observer>,
    clients: Clients,
    /// Names the group but no generation: a rebalance elsewhere in the group must not abort our transaction.
    group: ConsumerGroupMetadata,
    is_in_transaction: bool,
    /// When the last commit ended, and its offsets.
    committed: (Instant, Vec<(Partition, i64)>),
}

impl KafkaWriter {
    pub fn new(clients: &Clients, group: &str, slot: &str) -> Result<Self, Fault> {
        let producer: BaseProducer<Observer> = clients.producer(&[
            ("transactional.id", &clients.name(&slot)),
            // A dead writer's open transaction blocks the readers of its partitions for this long at most.
            ("transaction.timeout.ms", "10000"),
            ("delivery.report.only.error", "true"),
            // A commit does not wait for it. With less, librdkafka spins for a good part of each wait.
            ("linger.ms", "100"),
            ("compression.type", "lz4"),
        ])?;
        // A call that has timed out is resumed by the next.
        clients
            .patience
            .persist(|| producer.init_transactions(TRY_TIMEOUT))
            .map_err(Fault::retry("taking over from the previous writer"))?;
        let group = clients.consumer(&[("group.id", &clients.name(&group))])?.group_metadata();
        let group = group.expect("a consumer with a group id has its metadata");
        Ok(Self {
            producer,
            clients: clients.clone(),
            group,
            is_in_transaction: false,
            committed: (Instant::now(), Vec::new()),
        })
    }

    pub fn write(&mut self, (batch, offsets): &Piece) -> KafkaResult<()> {
        if !std::mem::replace(&mut self.is_in_transaction, offsets.is_none()) {
            self.producer.begin_transaction()?;
        }
        // Offsets go first. While the previous transaction settles they wait 1 ms at a time, where records wait 20.
        // Unchanged ones are left out to save two calls, but not from an empty transaction, which would miss a fence.
        let (committed_at, committed) = &self.committed;
        let is_needed =
            |offsets: &&Vec<_>| *offsets != committed || committed_at.elapsed() < SETTLED_AFTER || batch.is_empty();
        if let Some(offsets) = offsets.as_ref().filter(|offsets| !offsets.is_empty()).filter(is_needed) {
            self.producer.send_offsets_to_transaction(&self.clients.offset_list(offsets), &self.group, CALL_TIMEOUT)?;
        }
        self.produce(batch)?;
        if let Some(offsets) = offsets {
            flush(&self.producer)?;
            self.producer.commit_transaction(CALL_TIMEOUT)?;
            self.committed = (Instant::now(), offsets.clone());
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
            produce(&self.producer, &self.clients.name(topic), *index, records)
        })
    }
}
