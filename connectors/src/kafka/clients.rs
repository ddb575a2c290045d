//! The settings of every librdkafka client.

use std::{
    fmt::Display,
    ops::Deref,
    sync::{Arc, mpsc::channel},
};

use parking_lot::Mutex;
use rdkafka::{
    ClientConfig, ClientContext, Offset, TopicPartitionList,
    config::{FromClientConfigAndContext, RDKafkaLogLevel},
    consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance},
    error::KafkaError,
    producer::{DeliveryResult, ProducerContext},
};
use stablepipe_pipeline::{Fault, ports::Partition};

use super::{KafkaConfig, SchemaIds, patience::Patience};
use crate::writer::CLOSE_DEADLINE;

type Settings<'a> = &'a [(&'a str, &'a str)];

/// Room for an import of addresses, the largest record there is.
pub const MAX_RECORD_BYTES: &str = "8388608";

const COMMON: Settings = &[
    ("client.id", "stablepipe"),
    ("socket.nagle.disable", "true"),
    ("reconnect.backoff.max.ms", "1000"),
    ("enable.metrics.push", "false"),
];

const CONSUMER: Settings = &[
    // An input whose queue had filled waits out the long poll for the others.
    ("fetch.wait.max.ms", "40"),
    ("fetch.error.backoff.ms", "50"),
    // The default sleeps a full second whenever the prefetch queue is full.
    ("fetch.queue.backoff.ms", "2"),
    // Per input: room for a large block, and for few small records, as each takes 400 bytes more.
    ("queued.max.messages.kbytes", "4096"),
    ("queued.min.messages", "4096"),
    ("max.partition.fetch.bytes", "1048576"),
    ("group.protocol", "classic"),
    ("partition.assignment.strategy", "cooperative-sticky"),
    // The least that a broker allows by default. A takeover after a crash waits this long.
    ("session.timeout.ms", "6000"),
    ("heartbeat.interval.ms", "300"),
];

const PRODUCER: Settings = &[
    ("message.max.bytes", MAX_RECORD_BYTES),
    ("message.timeout.ms", "10000"),
    // A transaction that follows another at once is told to wait, and this is for how long.
    ("retry.backoff.ms", "1"),
    ("queue.buffering.max.kbytes", "10240"),
    ("batch.size", "524288"),
];

/// The promises rest on these, so `[kafka.properties]` may not set them.
const FIXED: [&str; 11] = [
    "acks",
    "request.required.acks",
    "auto.offset.reset",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.idempotence",
    "enable.partition.eof",
    "group.id",
    "group.instance.id",
    "isolation.level",
    "transactional.id",
];

#[derive(Clone)]
pub struct Clients {
    config: KafkaConfig,
    pub schema_ids: SchemaIds,
    pub patience: Patience,
}

impl Clients {
    pub fn new(config: &KafkaConfig, schema_ids: SchemaIds) -> Result<Self, Fault> {
        let prefix = &config.topic_prefix;
        let is_plain = prefix.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        if !is_plain || !(1..=128).contains(&prefix.len()) {
            return Err(Fault::Halt(
                "kafka.topic_prefix: use 1 to 128 letters, digits, dots, hyphens or underscores".into(),
            ));
        }
        match FIXED.iter().find(|key| config.properties.contains_key(**key)) {
            Some(key) => Err(Fault::Halt(format!("kafka.properties: remove {key}, which stablepipe must set itself"))),
            None => Ok(Self { config: config.clone(), schema_ids, patience: Patience::default() }),
        }
    }

    /// The name on the cluster of a topic, a group or a transactional id.
    pub fn name(&self, own: &impl Display) -> String {
        format!("{}.{own}", self.config.topic_prefix)
    }

    pub fn offset_list(&self, offsets: &[(Partition, i64)]) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            let added =
                list.add_partition_offset(&self.name(&partition.topic), partition.index, Offset::Offset(*offset));
            added.expect("offsets are not negative");
        }
        list
    }

    pub fn consumer(&self, own: Settings) -> Result<OwnedConsumer, Fault> {
        let safe =
            [("enable.auto.commit", "false"), ("enable.auto.offset.store", "false"), ("auto.offset.reset", "error")];
        let consumer = self.create(&[CONSUMER, &safe, &[("isolation.level", "read_committed")], own].concat())?;
        Ok(OwnedConsumer(Some(Arc::new(consumer))))
    }

    pub fn producer<P: FromClientConfigAndContext<Observer>>(&self, own: Settings) -> Result<P, Fault> {
        self.create(&[PRODUCER, &[("enable.idempotence", "true")], own].concat())
    }

    pub fn create<C: FromClientConfigAndContext<Observer>>(&self, own: Settings) -> Result<C, Fault> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.config.brokers).set_log_level(RDKafkaLogLevel::Warning);
        let users = self.config.properties.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        for (key, value) in COMMON.iter().chain(own).copied().chain(users) {
            config.set(key, value);
        }
        config.create_with_context(Observer::default()).map_err(|error| match error {
            // The error's own text ends with the value, which may be a password.
            KafkaError::ClientConfig(_, why, key, _) => Fault::Halt(format!("kafka.properties.{key:?}: {why}")),
            error => Fault::Halt(format!("kafka.properties: {error}")),
        })
    }
}

/// It closes on a thread of its own, since a consumer whose coordinator is gone closes late or never.
pub struct OwnedConsumer(Option<Arc<BaseConsumer<Observer>>>);

impl Deref for OwnedConsumer {
    type Target = Arc<BaseConsumer<Observer>>;

    fn deref(&self) -> &Self::Target {
        self.0.as_ref().expect("it is taken only by `drop`")
    }
}

impl Drop for OwnedConsumer {
    fn drop(&mut self) {
        let (consumer, (closing, closed)) = (self.0.take(), channel::<()>());
        std::thread::Builder::new().name("closing".into()).spawn(move || drop((consumer, closing))).ok();
        closed.recv_timeout(CLOSE_DEADLINE).ok();
    }
}

/// Hears what librdkafka says outside any call.
#[derive(Default)]
pub struct Observer {
    /// Why a connection last failed. A call that needed it only reports a timeout.
    pub last_failure: Mutex<Option<String>>,
}

impl ClientContext for Observer {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        match facility {
            // One list of properties serves producers and consumers, and each warns of the other's.
            "CONFWARN" => {}
            "FAIL" => *self.last_failure.lock() = Some(message.into()),
            _ => tracing::warn!("librdkafka: {message}"),
        }
    }

    fn error(&self, _: KafkaError, reason: &str) {
        tracing::debug!("librdkafka: {reason}");
    }
}

impl ConsumerContext for Observer {
    /// A group's member only holds partitions. Readers fetch them.
    fn post_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance) {
        if let Rebalance::Assign(partitions) = rebalance {
            consumer.pause(partitions).ok();
        }
    }
}

impl ProducerContext for Observer {
    type DeliveryOpaque = ();

    /// A record that fails also fails its transaction's commit.
    fn delivery(&self, _: &DeliveryResult, (): ()) {}
}
