use std::{sync::Arc, time::Duration};

use parking_lot::{Condvar, Mutex};
use rdkafka::{
    Message as _, Offset,
    consumer::{Consumer, base_consumer::PartitionQueue},
    error::{KafkaError, RDKafkaErrorCode},
};
use stablepipe_pipeline::{
    Fault,
    ports::{Message, Partition, Reader},
};
use stablepipe_schemas::Timestamp;

use super::{
    SchemaIds,
    clients::{Clients, Observer, OwnedConsumer},
};

/// Each input has its own prefetch queue, so one that is not being read holds up no other.
pub struct KafkaReader {
    /// Dropped first, as each keeps the consumer open.
    inputs: Vec<Input>,
    consumer: OwnedConsumer,
    bell: Arc<Bell>,
    schema_ids: SchemaIds,
}

struct Input {
    partition: Partition,
    name: String,
    queue: PartitionQueue<Observer>,
    next: i64,
}

#[derive(Default)]
struct Bell {
    has_rung: Mutex<bool>,
    ringing: Condvar,
}

impl KafkaReader {
    pub fn new(clients: &Clients, starts: &[(Partition, i64)]) -> Result<Self, Fault> {
        // librdkafka wants a group even for `assign`. This one is never joined and never commits.
        let consumer = clients.consumer(&[("group.id", &clients.name(&"readers"))])?;
        let bell = Arc::<Bell>::default();
        let input = |(partition, next): &(Partition, i64)| {
            let name = clients.name(&partition.topic);
            // Before `assign`, so that no record can land in the shared queue.
            let queue = consumer.split_partition_queue(&name, partition.index);
            let mut queue = queue.ok_or_else(|| Fault::Retry(format!("cannot read {partition}")))?;
            let bell = bell.clone();
            queue.set_nonempty_callback(move || {
                *bell.has_rung.lock() = true;
                bell.ringing.notify_one();
            });
            Ok(Input { partition: partition.clone(), name, queue, next: *next })
        };
        let inputs = starts.iter().map(input).collect::<Result<_, Fault>>()?;
        consumer.assign(&clients.offset_list(starts)).map_err(Fault::retry("assigning partitions"))?;
        Ok(Self { inputs, consumer, bell, schema_ids: clients.schema_ids.clone() })
    }
}

impl Reader for KafkaReader {
    fn next(&mut self, input: usize) -> Result<Option<Message>, Fault> {
        let Input { partition, queue, next, .. } = &mut self.inputs[input];
        match queue.poll(Duration::ZERO) {
            None => Ok(None),
            Some(Ok(message)) => {
                *next = message.offset() + 1;
                Ok(Some(Message {
                    offset: message.offset(),
                    at: Timestamp(message.timestamp().to_millis().unwrap_or_default()),
                    key: message.key().unwrap_or_default().to_vec(),
                    value: self.schema_ids.read(&partition.topic, message.payload().unwrap_or_default()),
                }))
            }
            Some(Err(KafkaError::MessageConsumption(RDKafkaErrorCode::AutoOffsetReset))) => {
                Err(Fault::lost_input(partition, *next))
            }
            Some(Err(error)) => Err(Fault::Retry(format!("reading {partition}: {error}"))),
        }
    }

    /// librdkafka's position also moves past transaction markers, but is unset until something is consumed.
    fn position(&mut self, input: usize) -> Result<i64, Fault> {
        let Input { partition, name, next, .. } = &self.inputs[input];
        let positions = self.consumer.position().map_err(Fault::retry("reading a position"))?;
        Ok(match positions.find_partition(name, partition.index).map(|element| element.offset()) {
            Some(Offset::Offset(position)) => position.max(*next),
            _ => *next,
        })
    }

    fn wait(&mut self, timeout: Duration) -> Result<(), Fault> {
        // The shared queue carries only news of connections, which librdkafka restores by itself.
        while let Some(event) = self.consumer.poll(Duration::ZERO) {
            if let Err(error @ KafkaError::MessageConsumptionFatal(_)) = event {
                return Err(Fault::Retry(format!("reading from Kafka: {error}")));
            }
        }
        let mut has_rung = self.bell.has_rung.lock();
        self.bell.ringing.wait_while_for(&mut has_rung, |has_rung| !*has_rung, timeout);
        *has_rung = false;
        Ok(())
    }
}
