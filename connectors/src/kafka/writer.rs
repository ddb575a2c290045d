use std::time::{Duration, Instant};

use foldhash::HashMap;
use rdkafka::{
    consumer::{Consumer, ConsumerGroupMetadata},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
    producer::{BaseProducer, BaseRecord, Producer},
    types::RDKafkaRespErr,
};
use stablepipe_pipeline::{Batch, Fault, ports::wall_clock};

use super::{
    CALL_TIMEOUT, TRY_TIMEOUT,
    clients::{Clients, Observer},
};
use crate::writer::Piece;

/// No call is retried and nothing is aborted here. Without KIP-890, a commit whose outcome is unknown could close
/// the next transaction, so any error ends the producer, and its successor's `init_transactions` settles the rest.
pub struct KafkaWriter {
    producer: BaseProducer<Observer>,
    clients: Clients,
    /// Names the group but no generation: a rebalance elsewhere in the group must not abort our transaction.
    group: ConsumerGroupMetadata,
    is_in_transaction: bool,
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
        Ok(Self { producer, clients: clients.clone(), group, is_in_transaction: false })
    }

    pub fn write(&mut self, (batch, offsets): &Piece) -> KafkaResult<()> {
        if !std::mem::replace(&mut self.is_in_transaction, offsets.is_none()) {
            self.producer.begin_transaction()?;
        }
        // Offsets go first. While the previous transaction settles they wait 1 ms at a time, where records wait 20.
        if let Some(offsets) = offsets.as_ref().filter(|offsets| !offsets.is_empty()) {
            self.producer.send_offsets_to_transaction(&self.clients.offset_list(offsets), &self.group, CALL_TIMEOUT)?;
        }
        self.produce(batch)?;
        if offsets.is_some() {
            self.flush()?;
            self.producer.commit_transaction(CALL_TIMEOUT)?;
        }
        Ok(())
    }

    fn produce(&self, batch: &Batch) -> KafkaResult<()> {
        // The broker replaces the time, but librdkafka would read the clock for each record.
        let (mut names, now) = (HashMap::default(), wall_clock());
        for record in batch.iter() {
            let topic = &record.partition.topic;
            let name = names.entry(topic).or_insert_with(|| self.clients.name(topic));
            let message = BaseRecord::to(name).partition(record.partition.index).key(record.key).timestamp(now.0);
            let payload = record.value.map(|value| self.clients.schema_ids.to_wire(value));
            let mut message = BaseRecord { payload: payload.as_deref(), ..message };
            // A full queue drains, or its records time out and fail the transaction.
            while let Err((error, returned)) = self.producer.send(message) {
                if error.rdkafka_error_code() != Some(RDKafkaErrorCode::QueueFull) {
                    return Err(error);
                }
                self.producer.poll(Duration::from_millis(2));
                message = returned;
            }
        }
        Ok(())
    }

    /// The crate's own `flush` sleeps 100 ms whenever anything is in flight. librdkafka's returns at the last ack.
    #[expect(unsafe_code)]
    fn flush(&self) -> KafkaResult<()> {
        let deadline = Instant::now() + 2 * CALL_TIMEOUT;
        loop {
            // SAFETY: the handle lives as long as `self.producer`, and librdkafka's calls are thread-safe.
            let code = unsafe { rdkafka::bindings::rd_kafka_flush(self.producer.client().native_ptr(), 100) };
            // A failed record counts as in flight until its report is taken.
            self.producer.poll(Duration::ZERO);
            match code {
                RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR => return Ok(()),
                RDKafkaRespErr::RD_KAFKA_RESP_ERR__TIMED_OUT if Instant::now() < deadline => {}
                code => return Err(KafkaError::Flush(code.into())),
            }
        }
    }
}
