"""Rebuilds every order from the compacted topics, and asks DuckDB how sales are going.

    pip install 'confluent-kafka[avro,schemaregistry]' duckdb
    python rebuild_orders.py --out snapshot

It leaves orders.jsonl and transfers.jsonl in that directory, for queries of your own.
"""

import argparse
import json
import sys
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Any

import duckdb
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

# Amounts are read as DECIMAL: a float would lose base units.
SALES = """
WITH orders AS (
    FROM read_json($orders, columns = {
        org: 'TEXT', env: 'TEXT', status: 'TEXT', transfer_id: 'TEXT', created_at: 'TIMESTAMP'})
), transfers AS (
    FROM read_json($transfers, columns = {id: 'TEXT', amount: 'TEXT', detected_at: 'TIMESTAMP'})
)
SELECT org, env, status, count(*) AS orders,
       round(sum(amount::DECIMAL(38, 18)), 6) AS received,
       round(median(epoch(detected_at - created_at)), 1) AS seconds_to_pay
FROM orders LEFT JOIN transfers ON transfers.id = transfer_id
GROUP BY ALL ORDER BY ALL
"""


def latest_rows(brokers: str, registry: SchemaRegistryClient, topic: str) -> list[dict[str, Any]]:
    """The last value of each key. That is the same whether or not the broker has compacted the topic yet."""
    settings = {
        "bootstrap.servers": brokers,
        "group.id": "rebuild-orders-example",
        "enable.auto.commit": False,
        "enable.partition.eof": True,
        # Anything less also shows what an aborted transaction wrote.
        "isolation.level": "read_committed",
    }
    latest: dict[bytes | None, bytes | None] = {}
    with closing(Consumer(settings)) as consumer:
        unread = set(consumer.list_topics(topic, timeout=10).topics[topic].partitions)
        if not unread:
            sys.exit(f"there is no topic {topic}: check --prefix")
        consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in unread])
        while unread:
            if (message := consumer.poll(1)) is None:
                continue
            if (error := message.error()) is None:
                latest[message.key()] = message.value()
            elif error.code() == KafkaError._PARTITION_EOF:
                unread -= {message.partition()}
            else:
                raise KafkaException(error)
    decode, context = AvroDeserializer(registry), SerializationContext(topic, MessageField.VALUE)
    # A record with no value deletes its key.
    return [decode(value, context) for value in latest.values() if value is not None]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--brokers", default="127.0.0.1:9092")
    parser.add_argument("--registry", default="http://127.0.0.1:8080/registry")
    parser.add_argument("--prefix", default="stablepipe", help="the server's kafka.topic_prefix")
    parser.add_argument("--out", type=Path, default=Path("snapshot"))
    args = parser.parse_args()

    registry = SchemaRegistryClient({"url": args.registry})
    args.out.mkdir(parents=True, exist_ok=True)
    # Orders come first, so that every transfer that one of them names is in the second read.
    files = {name: str(args.out / f"{name}.jsonl") for name in ("orders", "transfers")}
    for name, path in files.items():
        rows = latest_rows(args.brokers, registry, f"{args.prefix}.payment.{name}")
        with open(path, "w") as file:
            file.writelines(json.dumps(row, default=datetime.isoformat) + "\n" for row in rows)

    if (sales := duckdb.sql(SALES, params=files)) is not None:
        sales.show(max_rows=1000, max_width=200, null_value="-")


if __name__ == "__main__":
    main()
