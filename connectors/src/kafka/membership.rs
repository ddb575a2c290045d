use std::time::Duration;

use rdkafka::{
    consumer::Consumer,
    error::{KafkaError, RDKafkaErrorCode},
};
use stablepipe_pipeline::{
    Fault,
    ports::{Membership, Partition},
};
use stablepipe_schemas::Topic;

use super::clients::{Clients, OwnedConsumer};

/// Dropping it leaves the group, which hands its partitions over at once.
pub struct KafkaMembership {
    consumer: OwnedConsumer,
    topics: Vec<(String, Topic)>,
}

impl KafkaMembership {
    pub fn join(clients: &Clients, group: &str, topics: &[Topic]) -> Result<Self, Fault> {
        let consumer = clients.consumer(&[("group.id", &clients.name(&group)), ("auto.offset.reset", "latest")])?;
        let topics: Vec<_> = topics.iter().map(|topic| (clients.name(topic), topic.clone())).collect();
        let names: Vec<_> = topics.iter().map(|(name, _)| name.as_str()).collect();
        consumer.subscribe(&names).map_err(Fault::retry(format!("joining group {group}")))?;
        Ok(Self { consumer, topics })
    }
}

impl Membership for KafkaMembership {
    fn poll(&mut self, timeout: Duration) -> Result<Vec<Partition>, Fault> {
        use RDKafkaErrorCode::{GroupAuthorizationFailed, InvalidSessionTimeout, TopicAuthorizationFailed};
        if let Some(Err(
            error @ (KafkaError::MessageConsumptionFatal(_)
            | KafkaError::MessageConsumption(
                GroupAuthorizationFailed | TopicAuthorizationFailed | InvalidSessionTimeout,
            )),
        )) = self.consumer.poll(timeout)
        {
            return Err(Fault::Retry(format!("staying in the group: {error}")));
        }
        let assigned = self.consumer.assignment().map_err(Fault::retry("reading the assignment"))?;
        let partitions = assigned.elements().into_iter().filter_map(|element| {
            let (_, topic) = self.topics.iter().find(|(name, _)| name == element.topic())?;
            Some(Partition { topic: topic.clone(), index: element.partition() })
        });
        Ok(partitions.collect())
    }
}
