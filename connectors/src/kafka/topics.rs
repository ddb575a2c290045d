//! Creates the topics, and checks that those that exist have the partitions that keys were spread over.

use std::time::{Duration, Instant};

use rdkafka::{
    admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication},
    consumer::{BaseConsumer, Consumer},
    error::RDKafkaErrorCode,
    metadata::Metadata,
};
use stablepipe_pipeline::{
    Fault,
    ports::{End, Log, Partition},
};
use stablepipe_schemas::{Retention, Topic};

use super::{
    CALL_TIMEOUT, KafkaConfig, KafkaLog,
    clients::{Clients, MAX_RECORD_BYTES, Observer},
};
use crate::{Finding, Level};

const DEFAULT_SHARDS: i32 = 4;
const MOST_REPLICAS: usize = 3;
const CREATION_TIMEOUT: Duration = Duration::from_mins(1);

/// The number of shards and of replicas.
pub fn layout(config: &KafkaConfig, clients: &Clients, consumer: &BaseConsumer<Observer>) -> Result<(i32, i32), Fault> {
    let metadata = consumer.fetch_metadata(None, CALL_TIMEOUT).map_err(|error| {
        while consumer.poll(Duration::from_millis(1)).is_some() {}
        let cause = consumer.context().last_failure.lock().take().unwrap_or_else(|| error.to_string());
        let brokers = &config.brokers;
        Fault::Retry(format!("kafka.brokers: cannot use {brokers}; check the address and [kafka.properties]: {cause}"))
    })?;
    let configured = config.partitions.map(|count| i32::from(count.get()));
    let shards =
        configured.or_else(|| partitions_of(&metadata, &clients.name(&Topic::Commands))).unwrap_or(DEFAULT_SHARDS);
    let replicas =
        config.replication_factor.map_or(metadata.brokers().len().min(MOST_REPLICAS) as i32, |n| n.get().into());
    Ok((shards, replicas))
}

fn partitions_of(metadata: &Metadata, name: &str) -> Option<i32> {
    let topic = metadata.topics().iter().find(|topic| topic.name() == name && topic.error().is_none())?;
    Some(topic.partitions().len() as i32)
}

pub fn create(log: &KafkaLog, topics: &[Topic]) -> Result<(), Fault> {
    let partitions = |topic: &Topic| log.partitions(topic);
    let deadline = Instant::now() + CREATION_TIMEOUT;
    // A broker lists and serves a new topic a moment after the controller has made it.
    loop {
        let metadata = log.stable_ends.fetch_metadata(None, CALL_TIMEOUT).map_err(Fault::retry("listing topics"))?;
        let mut missing = Vec::new();
        for topic in topics {
            let (name, wanted) = (log.clients.name(topic), partitions(topic));
            match partitions_of(&metadata, &name) {
                None => missing.push((name, wanted, settings(topic, log.replicas))),
                Some(found) if found == wanted => {}
                Some(found) => return Err(wrong_partitions(&name, found, wanted)),
            }
        }
        let mut all =
            topics.iter().flat_map(|topic| (0..partitions(topic)).map(|shard| Partition::new(topic.clone(), shard)));
        let state = match missing.first() {
            None => all.try_for_each(|partition| log.offsets(&partition, End::Written).map(drop)),
            Some((name, ..)) => {
                request(log, &missing).map(|()| Err(Fault::Retry(format!("{name} does not appear"))))?
            }
        };
        if state.is_ok() || Instant::now() > deadline {
            return state.and_then(|()| check_settings(log, topics));
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

fn wrong_partitions(name: &str, found: i32, wanted: i32) -> Fault {
    Fault::Halt(format!(
        "kafka.partitions: {name} has {found} partitions, not {wanted}. The number cannot change: set it back, or use \
         another topic_prefix"
    ))
}

impl KafkaLog {
    fn partitions(&self, topic: &Topic) -> i32 {
        if topic.is_sharded() { self.shards } else { 1 }
    }

    /// Checks the topics that exist, and creates none.
    pub fn inspect(&self, topics: &[Topic]) -> Result<[Finding; 3], Fault> {
        let metadata = self.stable_ends.fetch_metadata(None, CALL_TIMEOUT).map_err(Fault::retry("listing topics"))?;
        let (mut existing, mut state, mut replicas) = (Vec::new(), Ok(()), None);
        for topic in topics {
            let name = self.clients.name(topic);
            let Some(found) = metadata.topics().iter().find(|found| found.name() == name) else { continue };
            let (count, wanted) = (found.partitions().len() as i32, self.partitions(topic));
            state = state.and(if count == wanted { Ok(()) } else { Err(wrong_partitions(&name, count, wanted)) });
            replicas = found.partitions().iter().map(|partition| partition.replicas().len()).chain(replicas).min();
            existing.push(topic.clone());
        }
        let state = match (state, if existing.is_empty() { Ok(()) } else { check_settings(self, &existing) }) {
            (Err(partitions), Err(settings)) => Err(Fault::Halt(format!("{partitions}; {settings}"))),
            (partitions, settings) => partitions.and(settings),
        };
        let (brokers, replicas) = (metadata.brokers().len(), replicas.unwrap_or(self.replicas as usize));
        let too_many =
            format!("kafka.replication_factor is {replicas}, with {brokers} brokers; lower it or add brokers");
        Ok([
            Level::Ok.of("kafka", "brokers", format_args!("{brokers} reached")),
            Finding::of(
                "kafka",
                "topics",
                state.map(|()| {
                    format!("{} of {} exist, and the first start makes the rest", existing.len(), topics.len())
                }),
            ),
            if replicas > brokers {
                Level::Fail.of("kafka", "replication", too_many)
            } else {
                Finding::of_replicas("kafka", replicas)
            },
        ])
    }
}

type TopicSettings = Vec<(&'static str, String)>;

fn settings(topic: &Topic, replicas: i32) -> TopicSettings {
    let millis = |span: Duration| span.as_millis().to_string();
    let mut settings = vec![
        // One clock dates commands and blocks, and no client can backdate an order.
        ("message.timestamp.type", "LogAppendTime".into()),
        ("max.message.bytes", MAX_RECORD_BYTES.into()),
        ("min.insync.replicas", (replicas / 2 + 1).to_string()),
        ("unclean.leader.election.enable", "false".into()),
    ];
    settings.extend(match topic.retention() {
        Retention::For(span) => {
            [("cleanup.policy", "delete".into()), ("retention.ms", millis(span)), ("retention.bytes", "-1".into())]
        }
        // Compaction skips the active segment, so it must roll even when it is small.
        Retention::Compacted => [
            ("cleanup.policy", "compact".into()),
            ("delete.retention.ms", millis(Topic::TOMBSTONE_LIFE)),
            ("segment.ms", millis(Duration::from_hours(6))),
        ],
    });
    settings
}

fn request(log: &KafkaLog, missing: &[(String, i32, TopicSettings)]) -> Result<(), Fault> {
    let admin: AdminClient<Observer> = log.clients.create(&[])?;
    let new_topics = missing.iter().map(|(name, partitions, settings)| {
        let topic = NewTopic::new(name, *partitions, TopicReplication::Fixed(log.replicas));
        settings.iter().fold(topic, |topic, (key, value)| topic.set(key, value))
    });
    let options = AdminOptions::new().request_timeout(Some(CREATION_TIMEOUT)).operation_timeout(Some(CALL_TIMEOUT));
    let results = futures_executor::block_on(admin.create_topics(&new_topics.collect::<Vec<_>>(), &options));
    results.map_err(Fault::retry("creating topics"))?.into_iter().try_for_each(|result| match result {
        Ok(_) | Err((_, RDKafkaErrorCode::TopicAlreadyExists)) => Ok(()),
        Err((name, code)) => {
            Err(Fault::Halt(format!("cannot create {name}; check kafka.replication_factor and the ACLs: {code}")))
        }
    })
}

/// A topic that someone else made could drop state, refuse a large record on every replay, or let clients date their own orders.
fn check_settings(log: &KafkaLog, topics: &[Topic]) -> Result<(), Fault> {
    let admin: AdminClient<Observer> = log.clients.create(&[])?;
    let names: Vec<_> = topics.iter().map(|topic| log.clients.name(topic)).collect();
    let resources: Vec<_> = names.iter().map(|name| ResourceSpecifier::Topic(name)).collect();
    let described = admin.describe_configs(&resources, &AdminOptions::new().request_timeout(Some(CALL_TIMEOUT)));
    let described = futures_executor::block_on(described).map_err(Fault::retry("reading the topics' settings"))?;
    let mut wrong = Vec::new();
    for ((topic, name), found) in topics.iter().zip(&names).zip(described) {
        let found = found.map_err(Fault::retry(format!("reading the settings of {name}")))?;
        for (key, wanted) in settings(topic, log.replicas) {
            let value = found.get(key).and_then(|entry| entry.value.as_ref());
            let is_wrong = |value: &String| match key {
                "cleanup.policy" | "message.timestamp.type" => *value != wanted,
                "max.message.bytes" => value.parse::<u64>().ok() < wanted.parse().ok(),
                _ => false,
            };
            if value.is_some_and(is_wrong) {
                wrong.push(format!("topic {name}: set {key} to {wanted}"));
            }
        }
    }
    if wrong.is_empty() { Ok(()) } else { Err(Fault::Halt(wrong.join("; "))) }
}
