"""Takes one order from command to `finalized` over Kafka, with no call to the HTTP API.

    pip install 'confluent-kafka[avro,schemaregistry]'
    python kafka_order.py --org acme --address 0xYOUR_ADDRESS --amount 25.00

It prints what the payer must send, then each status. It exits with 0 once it is safe to ship.
"""

import argparse
import sys
import uuid
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from typing import Any

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

Record = dict[str, Any]


def follow(brokers: str, registry: SchemaRegistryClient, topic: str) -> Iterator[Record]:
    """The records written after this call. A real service would keep its place in a consumer group."""
    consumer = Consumer(
        {
            "bootstrap.servers": brokers,
            "group.id": "kafka-order-example",
            "enable.auto.commit": False,
            # Anything less also shows what an aborted transaction wrote.
            "isolation.level": "read_committed",
        }
    )
    partitions = [TopicPartition(topic, n) for n in consumer.list_topics(topic, timeout=10).topics[topic].partitions]
    if not partitions:
        sys.exit(f"there is no topic {topic}: check --prefix")
    for partition in partitions:
        _, partition.offset = consumer.get_watermark_offsets(partition, timeout=10)
    consumer.assign(partitions)
    decode = AvroDeserializer(registry)

    def records() -> Iterator[Record]:
        while True:
            if (message := consumer.poll(1)) is None:
                continue
            if message.error():
                raise KafkaException(message.error())
            yield decode(message.value(), SerializationContext(topic, MessageField.VALUE))

    return records()


def send(brokers: str, registry: SchemaRegistryClient, topic: str, command: Record) -> None:
    encode = AvroSerializer(registry, conf={"auto.register.schemas": False, "use.latest.version": True})
    # Any partitioner works. This one saves a hop, and keeps a tenant's commands in order.
    producer = Producer({"bootstrap.servers": brokers, "partitioner": "murmur2", "enable.idempotence": True})
    value = encode(command, SerializationContext(topic, MessageField.VALUE))
    failures = []
    key = f"{command['org']}/{command['env']}"
    producer.produce(topic, value, key, on_delivery=lambda error, _: failures.append(error))
    producer.flush()
    if any(failures):
        raise KafkaException(*failures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--brokers", default="127.0.0.1:9092")
    parser.add_argument("--registry", default="http://127.0.0.1:8080/registry")
    parser.add_argument("--prefix", default="stablepipe", help="the server's kafka.topic_prefix")
    parser.add_argument("--org", required=True)
    parser.add_argument("--env", default="sandbox")
    parser.add_argument("--chain", default="base-sepolia")
    parser.add_argument("--amount", default="25.00", help="in USDC")
    parser.add_argument("--address", help="where to be paid; by default, an address from the org's pool")
    args = parser.parse_args()

    registry = SchemaRegistryClient({"url": args.registry})
    # Listen first, or the answer could come before we do.
    replies = follow(args.brokers, registry, f"{args.prefix}.order.replies")
    events = follow(args.brokers, registry, f"{args.prefix}.payment.events")

    request_id = str(uuid.uuid4())
    create = {
        "merchant_order_id": f"example-{request_id}",
        "amount": args.amount,
        "address": args.address,
        "accepted_assets": [{"chain": args.chain, "asset": "USDC"}],
        "expires_at": datetime.now(timezone.utc) + timedelta(minutes=15),
    }
    command = {"request_id": request_id, "org": args.org, "env": args.env, "create": create}
    send(args.brokers, registry, f"{args.prefix}.order.commands", command)

    reply = next(reply for reply in replies if reply["request_id"] == request_id)
    if refusal := reply["refusal"]:
        sys.exit(f"refused ({refusal['code']}): {refusal['message']}")
    order = reply["order"]
    where = order["instructions"][0]
    print(f"{order['id']}: send {order['amount']} USDC to {where['address']} on {where['chain']}", flush=True)

    for event in events:
        if event["payment_order_id"] != order["id"] or not event["change"]:
            continue
        status = event["change"]["to_status"]
        print(status, flush=True)
        if status in ("finalized", "expired", "canceled"):
            sys.exit(0 if status == "finalized" else 1)


if __name__ == "__main__":
    main()
