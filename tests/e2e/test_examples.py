"""The programs in examples/, run as a user would."""

import json
import re
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal

import pytest
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType

from harness import process, services, wait
from harness.anvil import new_address
from harness.shop import PAID
from harness.topics import BROKERS

pytestmark = pytest.mark.kafka

COMPACTED = "payment.orders", "payment.transfers"


@contextmanager
def example(name, deployment, *args):
    where = "--brokers", BROKERS, "--registry", f"{deployment.server.url}/registry"
    command = [sys.executable, services.REPOSITORY / "examples" / name, *where, "--prefix", deployment.topics.prefix]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen([*command, *args], env=process.clean_environment(), **options) as child:
        try:
            yield child
        finally:
            child.kill()


def outcome(child) -> tuple[int, str, str]:
    printed, complaint = child.communicate(timeout=wait.PATIENCE_SECONDS)
    return child.returncode, printed, complaint


def test_kafka_order_goes_from_command_to_finalized(deployment, shop):
    address = new_address()

    with example("kafka_order.py", deployment, "--org", shop.org, "--address", address, "--amount", "12.34") as child:
        wait.until(lambda: shop.sdk.payment_orders.list() or child.poll() is not None, "the order")
        shop.chain.send(address, "12.34")
        shop.chain.mine()
        shop.chain.mine_to_final()
        code, printed, complaint = outcome(child)

    assert code == 0, complaint
    [order] = shop.sdk.payment_orders.list()
    assert printed.splitlines() == [f"{order.id}: send 12.34 USDC to {address} on base-sepolia", *PAID]
    shop.expect(order, PAID)


def test_kafka_order_shows_a_refusal(deployment, shop):
    with example("kafka_order.py", deployment, "--org", shop.org) as child:
        code, printed, complaint = outcome(child)

    assert (code, printed) == (1, "")
    assert "no_available_address" in complaint


def test_rebuild_orders_equals_the_api_after_compaction(own_deployment, own_shop, tmp_path):
    shop, chain, topics = own_shop, own_shop.chain, own_deployment.topics
    neighbour = own_deployment.open_shop(chain)
    paid, reverted = shop.order("25.00", metadata={"cart": ["thé", 2]}), shop.order("3.00")
    canceled, expired, _open = shop.order("4.00"), shop.order("5.00"), shop.order("6.00")
    shop.sdk.payment_orders.cancel(canceled.id)
    assert shop.request("POST", f"/v1/payment-orders/{expired.id}/expire").is_success
    transaction = shop.pay(reverted)
    shop.expect(reverted, ["created", "detected"])
    chain.reorg_out(transaction)
    shop.expect(reverted, ["created", "detected", "reverted"])
    shop.pay(paid)
    shop.expect(paid, ["created", "detected"])
    chain.mine_to_final()
    shop.expect(paid, PAID)
    shop.sell("0.123456")
    neighbour.sell("7.77")

    def versions() -> Counter:
        return Counter(message.key() for message in topics.messages("payment.orders"))

    assert versions()[paid.id.encode()] >= 3
    compact_eagerly(topics)
    # The broker never compacts a partition's newest segment, and only a write starts another.
    for merchant in (shop, neighbour) * 2:
        merchant.order("1.00")
    wait.until(lambda: set(versions().values()) == {1}, "the broker to leave one record of each order")

    with example("rebuild_orders.py", own_deployment, "--out", tmp_path / "snapshot") as child:
        code, printed, complaint = outcome(child)

    assert code == 0, complaint
    rows = [json.loads(line) for line in (tmp_path / "snapshot/orders.jsonl").read_text().splitlines()]
    assert len(rows) == 11
    for merchant in shop, neighbour:
        rebuilt = {row["id"]: from_topic(row) for row in rows if row["org"] == merchant.org}
        wait.until_equal(lambda merchant=merchant: from_api(merchant), rebuilt)

    table = [re.findall(r"[\w.-]+", line) for line in printed.splitlines() if shop.org in line]
    sales = {status: (int(count), received) for _, _, status, count, received, _ in table}
    count, received = sales.pop("finalized")
    assert (count, Decimal(received)) == (2, Decimal("25.123456"))
    assert sales == {"created": (3, "-"), "canceled": (1, "-"), "expired": (1, "-"), "reverted": (1, "-")}


def compact_eagerly(topics) -> None:
    settings = {"segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
    entries = [ConfigEntry(*setting, incremental_operation=AlterConfigOpType.SET) for setting in settings.items()]
    resources = [
        ConfigResource(ResourceType.TOPIC, f"{topics.prefix}.{name}", incremental_configs=entries) for name in COMPACTED
    ]
    admin = AdminClient({"bootstrap.servers": BROKERS})
    for change in admin.incremental_alter_configs(resources).values():
        change.result()


def from_topic(row: dict) -> dict:
    timeline = [(step["status"], step["reason"], instant(step["at"])) for step in row["timeline"]]
    metadata = row["metadata"] and json.loads(row["metadata"])
    return common(row) | {"instructions": row["instructions"], "metadata": metadata, "timeline": timeline}


def from_api(shop) -> dict[str, dict]:
    orders = {}
    for listed in shop.sdk.payment_orders.list():
        order = shop.request("GET", f"/v1/payment-orders/{listed.id}").json()
        timeline = [(step["to"], step["reason"], instant(step["at"])) for step in order["timeline"]]
        rest = {"instructions": order["payment_instructions"], "metadata": order["metadata"], "timeline": timeline}
        orders[listed.id] = common(order) | rest
    return orders


def common(order: dict) -> dict:
    plain = "merchant_order_id", "status", "version", "amount", "requested_amount", "accepted_assets"
    times = {name: instant(order[name]) for name in ("created_at", "expires_at")}
    return {name: order[name] for name in plain} | times


def instant(text: str) -> datetime:
    return datetime.fromisoformat(text.replace("Z", "+00:00"))
