//! The log on Kafka. A consumer group shares out the work; a transactional id per slot keeps a former owner out.

mod clients;
mod membership;
mod patience;
mod producer;
mod reader;
mod schema_ids;
mod topics;
mod writer;

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    time::Duration,
};

use rdkafka::{
    Offset, TopicPartitionList,
    consumer::Consumer,
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
    producer::{DeliveryFuture, FutureProducer, FutureRecord},
};
use serde::Deserialize;
use stablepipe_pipeline::{
    Batch, Fault,
    ports::{End, Log, Membership, Partition, Reader, Writer},
};
use stablepipe_schemas::Topic;

pub use self::schema_ids::{RegistryConfig, SchemaIds};
use self::{
    clients::{Clients, Observer, OwnedConsumer},
    membership::KafkaMembership,
    patience::{CALL_TIMEOUT, COMMIT_TIMEOUT, TRY_TIMEOUT},
    reader::KafkaReader,
    writer::KafkaWriter,
};
use crate::writer::WriterThread;

/// The `[kafka]` section.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KafkaConfig {
    pub brokers: String,
    #[serde(default = "default_prefix")]
    pub topic_prefix: String,
    pub partitions: Option<std::num::NonZeroU8>,
    pub replication_factor: Option<std::num::NonZeroU8>,
    /// Passed to every librdkafka client.
    #[serde(default)]
    pub properties: BTreeMap<String, String>,
    pub schema_registry: Option<RegistryConfig>,
}

fn default_prefix() -> String {
    "stablepipe".into()
}

pub struct KafkaLog {
    clients: Clients,
    shards: i32,
    replicas: i32,
    appender: FutureProducer<Observer>,
    /// A consumer reports ends by its own isolation level. These two fetch nothing, so no long poll delays them.
    stable_ends: OwnedConsumer,
    written_ends: OwnedConsumer,
}

impl KafkaLog {
    pub fn connect(config: &KafkaConfig, schema_ids: SchemaIds) -> Result<Self, Fault> {
        let clients = Clients::new(config, schema_ids)?;
        let stable_ends = clients.consumer(&[])?;
        let (shards, replicas) = topics::layout(config, &clients, &stable_ends)?;
        let written_ends = clients.consumer(&[("isolation.level", "read_uncommitted")])?;
        Ok(Self {
            appender: clients.producer(&[("linger.ms", "0")])?,
            clients,
            shards,
            replicas,
            stable_ends,
            written_ends,
        })
    }

    fn ask_leader<T>(
        &self,
        partition: &Partition,
        end: End,
        ask: impl Fn(&OwnedConsumer, &str) -> KafkaResult<T>,
    ) -> Result<T, Fault> {
        let consumer = match end {
            End::Stable => &self.stable_ends,
            End::Written => &self.written_ends,
        };
        let topic = self.clients.name(&partition.topic);
        let found = self.clients.patience.persist(|| {
            let found = ask(consumer, &topic);
            // Nothing else polls these clients, and their errors would pile up.
            while consumer.poll(Duration::ZERO).is_some() {}
            // These clients fetch nothing, so only this tells them of a new leader.
            found.inspect_err(|_| drop(consumer.fetch_metadata(Some(&topic), TRY_TIMEOUT)))
        });
        found.map_err(|error| Fault::Retry(format!("asking Kafka for the end of {partition}: {error}")))
    }
}

impl Log for KafkaLog {
    fn create_topics(&self, topics: &[Topic]) -> Result<(), Fault> {
        topics::create(self, topics)
    }

    fn shards(&self) -> i32 {
        self.shards
    }

    fn append(&self, batch: &Batch) -> Result<(), Fault> {
        let failed = |error| Fault::Retry(format!("writing to Kafka: {error}"));
        let wait_for = |delivery: DeliveryFuture| {
            let report = futures_executor::block_on(delivery).map_err(Fault::retry("writing to Kafka"))?;
            report.map(drop).map_err(|(error, _)| failed(error))
        };
        let mut deliveries = VecDeque::with_capacity(batch.iter().len());
        for record in batch.iter() {
            let topic = self.clients.name(&record.partition.topic);
            let message = FutureRecord::to(&topic).partition(record.partition.index).key(record.key);
            let payload = record.value.map(|value| self.clients.schema_ids.to_wire(value));
            let mut message = FutureRecord { payload: payload.as_deref(), ..message };
            loop {
                match self.appender.send_result(message) {
                    Ok(delivery) => break deliveries.push_back(delivery),
                    // A batch can be larger than the client's queue.
                    Err((error, returned)) => {
                        let is_full = error.rdkafka_error_code() == Some(RDKafkaErrorCode::QueueFull);
                        wait_for(deliveries.pop_front_if(|_| is_full).ok_or_else(|| failed(error))?)?;
                        message = returned;
                    }
                }
            }
        }
        // The last first: by then the others are done, and the thread sleeps once.
        deliveries.into_iter().rev().try_for_each(wait_for)
    }

    fn offsets(&self, partition: &Partition, end: End) -> Result<Range<i64>, Fault> {
        self.ask_leader(partition, end, |consumer, topic| {
            consumer.fetch_watermarks(topic, partition.index, TRY_TIMEOUT).map(|(first, end)| first..end)
        })
    }

    /// One request, where the watermarks take two.
    fn end(&self, partition: &Partition, end: End) -> Result<i64, Fault> {
        self.ask_leader(partition, end, |consumer, topic| {
            let mut list = TopicPartitionList::new();
            list.add_partition_offset(topic, partition.index, Offset::End)?;
            only_offset(&consumer.offsets_for_times(list, TRY_TIMEOUT)?)?
                .ok_or(KafkaError::MetadataFetch(RDKafkaErrorCode::OffsetNotAvailable))
        })
    }

    fn reader(&self, starts: &[(Partition, i64)]) -> Result<Box<dyn Reader>, Fault> {
        Ok(Box::new(KafkaReader::new(&self.clients, starts)?))
    }

    fn writer(&self, group: &str, slot: &str) -> Result<Box<dyn Writer>, Fault> {
        let mut writer = KafkaWriter::new(&self.clients, group, slot)?;
        let patience = self.clients.patience.clone();
        Ok(Box::new(WriterThread::start(
            move |piece| writer.write(piece).map_err(Fault::retry("committing to Kafka")),
            move |waited| patience.has_run_out(waited, COMMIT_TIMEOUT),
        )?))
    }

    fn committed(&self, group: &str, partition: &Partition) -> Result<Option<i64>, Fault> {
        let consumer = self.clients.consumer(&[("group.id", &self.clients.name(&group))])?;
        let mut list = TopicPartitionList::new();
        list.add_partition(&self.clients.name(&partition.topic), partition.index);
        let found =
            self.clients.patience.persist(|| only_offset(&consumer.committed_offsets(list.clone(), TRY_TIMEOUT)?));
        found.map_err(Fault::retry(format!("reading the offsets of group {group}")))
    }

    fn join(&self, group: &str, topics: &[Topic]) -> Result<Box<dyn Membership>, Fault> {
        Ok(Box::new(KafkaMembership::join(&self.clients, group, topics)?))
    }

    fn wind_down(&self) {
        self.clients.patience.shorten();
    }
}

fn only_offset(list: &TopicPartitionList) -> KafkaResult<Option<i64>> {
    let element = &list.elements()[0];
    element.error()?;
    Ok(if let Offset::Offset(offset) = element.offset() { Some(offset) } else { None })
}
