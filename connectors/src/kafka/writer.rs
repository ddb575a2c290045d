use std::{
    sync::{
        Arc,
        mpsc::{SyncSender, sync_channel},
    },
    thread::JoinHandle,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use rdkafka::{
    consumer::{Consumer, ConsumerGroupMetadata},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
    producer::{BaseProducer, BaseRecord, Producer},
    types::RDKafkaRespErr,
};
use stablepipe_pipeline::{
    Batch, Fault,
    ports::{Partition, Writer},
};

use super::{
    CALL_TIMEOUT,
    clients::{Clients, Observer},
};

const QUEUED_PIECES: usize = 16;

/// No call is retried and nothing is aborted here. Without KIP-890, a commit whose outcome is unknown could close
/// the next transaction, so any error ends the producer, and its successor's `init_transactions` settles the rest.
pub struct KafkaWriter {
    outlet: Arc<Outlet>,
    /// Names the group but no generation: a rebalance elsewhere in the group must not abort our transaction.
    group: ConsumerGroupMetadata,
    /// While a transaction is sent in pieces, a thread hands them to librdkafka, and the stage goes on.
    feeder: Option<(SyncSender<Batch>, JoinHandle<KafkaResult<()>>)>,
}

struct Outlet {
    producer: BaseProducer<Observer>,
    clients: Clients,
}

impl KafkaWriter {
    pub fn new(clients: &Clients, group: &str, slot: &str) -> Result<Self, Fault> {
        let producer: BaseProducer<Observer> = clients.producer(&[
            ("transactional.id", &clients.name(&slot)),
            // A dead writer's open transaction blocks the readers of its partitions for this long at most.
            ("transaction.timeout.ms", "10000"),
            ("delivery.report.only.error", "true"),
        ])?;
        super::persist(|| producer.init_transactions(CALL_TIMEOUT))
            .map_err(Fault::retry("taking over from the previous writer"))?;
        let group = clients.consumer(&[("group.id", &clients.name(&group))])?.group_metadata();
        let group = group.expect("a consumer with a group id has its metadata");
        Ok(Self { outlet: Arc::new(Outlet { producer, clients: clients.clone() }), group, feeder: None })
    }

    fn feed(&mut self, batch: &Batch) -> KafkaResult<()> {
        let (pieces, _) = match &mut self.feeder {
            Some(feeder) => feeder,
            None => {
                self.outlet.producer.begin_transaction()?;
                let (outlet, (pieces, queue)) = (self.outlet.clone(), sync_channel(QUEUED_PIECES));
                self.feeder.insert((
                    pieces,
                    std::thread::spawn(move || queue.iter().try_for_each(|piece| outlet.produce(&piece))),
                ))
            }
        };
        // If the thread has failed, the commit will say why.
        pieces.send(batch.clone()).ok();
        Ok(())
    }

    fn finish(&mut self, last: &Batch, offsets: &[(Partition, i64)]) -> KafkaResult<()> {
        let Outlet { producer, clients } = &*self.outlet;
        match self.feeder.take() {
            None => producer.begin_transaction()?,
            Some((pieces, thread)) => {
                drop(pieces);
                thread.join().expect("producing does not panic")?;
            }
        }
        // Offsets go first. While the previous transaction settles they wait 1 ms at a time, where records wait 20.
        if !offsets.is_empty() {
            producer.send_offsets_to_transaction(&clients.offset_list(offsets), &self.group, CALL_TIMEOUT)?;
        }
        self.outlet.produce(last)?;
        self.outlet.flush()?;
        producer.commit_transaction(CALL_TIMEOUT)
    }
}

impl Outlet {
    fn produce(&self, batch: &Batch) -> KafkaResult<()> {
        let mut names = HashMap::default();
        for record in batch.iter() {
            let topic = &record.partition.topic;
            let name = names.entry(topic).or_insert_with(|| self.clients.name(topic));
            let message = BaseRecord::to(name).partition(record.partition.index).key(record.key);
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

impl Writer for KafkaWriter {
    fn send(&mut self, batch: &Batch) -> Result<(), Fault> {
        self.feed(batch).map_err(Fault::retry("writing to Kafka"))
    }

    fn commit(&mut self, last: &Batch, offsets: &[(Partition, i64)]) -> Result<(), Fault> {
        self.finish(last, offsets).map_err(Fault::retry("committing to Kafka"))
    }
}
