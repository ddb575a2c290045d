"""A deployment's Kafka topics, read as any outside program would: with Confluent's client."""

import time
from contextlib import closing

from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from harness import services, wait

BROKERS = f"127.0.0.1:{services.KAFKA_PORT}"


class Topics:
    """Topic and group names are given without the prefix."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self._admin = AdminClient({"bootstrap.servers": BROKERS})

    def __enter__(self) -> "Topics":
        return self

    def __exit__(self, *_) -> None:
        if names := self.names():
            for deletion in self._admin.delete_topics([self._full(name) for name in names]).values():
                deletion.result()

    def config(self) -> dict:
        return {"brokers": BROKERS, "topic_prefix": self.prefix, "partitions": 2}

    def names(self) -> list[str]:
        start = self._full("")
        return [
            name.removeprefix(start) for name in self._admin.list_topics(timeout=30).topics if name.startswith(start)
        ]

    def messages(self, name: str) -> list[Message]:
        """All that is committed so far."""
        topic = self._full(name)
        unread = set(self._admin.list_topics(topic, timeout=30).topics[topic].partitions)
        settings = {
            "bootstrap.servers": BROKERS,
            "group.id": self._full("outside-reader"),
            "isolation.level": "read_committed",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 10,
        }
        messages = []
        deadline = time.monotonic() + wait.PATIENCE_SECONDS
        with closing(Consumer(settings)) as consumer:
            consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in unread])
            while unread:
                assert time.monotonic() < deadline, f"gave up reading {topic}"
                if (message := consumer.poll(0.5)) is None:
                    continue
                if not message.error():
                    messages.append(message)
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    unread.discard(message.partition())
                else:
                    raise KafkaException(message.error())
        return messages

    def records(self, name: str, server) -> list[tuple[bytes, dict | None]]:
        """Keys and values, decoded with no schema but what the server's registry gives. None is a tombstone."""
        with SchemaRegistryClient({"url": f"{server.url}/registry"}) as registry:
            decode = AvroDeserializer(registry)
            context = SerializationContext(self._full(name), MessageField.VALUE)
            return [(message.key(), decode(message.value(), context)) for message in self.messages(name)]

    def values(self, name: str, server) -> list[dict]:
        return [value for _, value in self.records(name, server) if value]

    def table(self, name: str, server) -> list[dict]:
        """What compaction would leave."""
        return [value for value in dict(self.records(name, server)).values() if value]

    def offsets(self, group: str) -> dict[tuple[str, int], int]:
        [answer] = self._admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(self._full(group))]).values()
        return {(entry.topic, entry.partition): entry.offset for entry in answer.result().topic_partitions}

    def assignments(self, group: str) -> list[int]:
        """How many partitions each member of the group holds."""
        [answer] = self._admin.describe_consumer_groups([self._full(group)]).values()
        return [len(member.assignment.topic_partitions) for member in answer.result().members]

    def rewind(self, group: str) -> None:
        wait.until(lambda: not self.assignments(group), "the group to be empty")
        zeros = [TopicPartition(topic, partition, 0) for topic, partition in self.offsets(group)]
        request = ConsumerGroupTopicPartitions(self._full(group), zeros)
        [answer] = self._admin.alter_consumer_group_offsets([request]).values()
        answer.result()
        assert set(self.offsets(group).values()) == {0}

    def delete_records(self, name: str) -> None:
        """Does what retention would, in the end."""
        topic = self._full(name)
        partitions = self._admin.list_topics(topic, timeout=30).topics[topic].partitions
        ends = [TopicPartition(topic, partition, OFFSET_END) for partition in partitions]
        for deletion in self._admin.delete_records(ends).values():
            deletion.result()

    def is_read_by(self, group: str, name: str) -> bool:
        offsets = self.offsets(group)
        return all(offsets.get((each.topic(), each.partition()), 0) > each.offset() for each in self.messages(name))

    def _full(self, name: str) -> str:
        return f"{self.prefix}.{name}"
