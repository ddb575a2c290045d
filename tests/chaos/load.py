"""Merchants who make orders, and payers who act on each order once it is acknowledged."""

import enum
import io
import itertools
import json
import queue
import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import fastavro
import httpx
from confluent_kafka import Producer

from harness import http
from harness.server import Server
from harness.shop import Shop, in_seconds

from .brokers import PREFIX, Brokers
from .fleet import SHARDS, Fleet
from .inbox import Inbox
from .miner import Miner

ORGS_PER_SHARD = 2
ADDRESSES_PER_ORG = 4
HTTP_SHARE = 0.02
REPEATED_SHARE = 0.01
MISPLACED_SHARE = 0.02
LIFE_SECONDS = 29 * 60
ABANDONED_LIFE_SECONDS = 120
TICK_SECONDS = 0.1
REPLY_SCHEMA_ID = 2


class Fate(enum.Enum):
    PAID = enum.auto()
    PAID_TWICE = enum.auto()
    ABANDONED = enum.auto()
    UNDERPAID = enum.auto()
    REORGED_OUT = enum.auto()


@dataclass(slots=True, eq=False)
class Order:
    shop: Shop
    name: str
    # No two are equal, so a transfer can fit only the order that it is meant for.
    amount: str
    fate: Fate
    # Known once it is acknowledged.
    id: str | None = None
    address: str | None = None

    @property
    def is_paid(self) -> bool:
        return self.fate in (Fate.PAID, Fate.PAID_TWICE)


class Load:
    def __init__(self, brokers: Brokers, fleet: Fleet, miner: Miner, inbox: Inbox, payments: int, seed: int) -> None:
        self._brokers, self._fleet, self._miner, self._inbox = brokers, fleet, miner, inbox
        self._dice = random.Random(f"{seed} load")
        self._for_http: queue.SimpleQueue[Order] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self.orders: dict[str, Order] = {}
        self.acknowledged = self.over_http = 0
        self.problems: list[str] = []

        self.shops = self._open_shops("shop", ORGS_PER_SHARD, ["payment.finalized"])
        self.probe_shops = self._open_shops("probe", 1, ["payment.detected", "payment.finalized"])
        self._decode = avro_reader(fleet.members[0], REPLY_SCHEMA_ID)
        odd = payments // 100 + 1
        fates = [Fate.PAID] * (payments - odd) + [fate for fate in Fate if fate != Fate.PAID] * odd
        self._dice.shuffle(fates)
        self._unsent = [self._new_order(self._dice.choice(self.shops), fate) for fate in fates]

    def send(self, seconds_left: Callable[[], float]) -> None:
        """Spreads the orders over the time that the faults are expected to take yet."""
        settings = {"enable.idempotence": True, "partitioner": "murmur2", "linger.ms": 20}
        settings["queue.buffering.max.messages"] = 0
        producer, due = Producer(self._brokers.settings() | settings), 0.0
        now = time.monotonic()
        while self._unsent:
            before, now = now, time.monotonic()
            due += len(self._unsent) * (now - before) / max(seconds_left(), TICK_SECONDS)
            while due >= 1 and self._unsent:
                self._send(producer, self._unsent.pop())
                due -= 1
            producer.poll(0)
            time.sleep(TICK_SECONDS)
        producer.flush()

    def read_replies(self) -> None:
        consumer = self._brokers.consumer("order.replies", SHARDS)
        while True:
            for message in consumer.consume(2000, TICK_SECONDS):
                # The API's own commands are answered here too.
                if message.error() or message.key().decode() not in self.orders:
                    continue
                reply = self._decode(message.value())
                if row := reply["order"]:
                    self._acknowledge(self.orders[reply["request_id"]], row["id"], row["instructions"][0]["address"])
                else:
                    raise AssertionError(f"a command was refused: {reply}")

    def post_orders(self) -> None:
        while True:
            order = self._for_http.get()
            self._acknowledge(order, *self._post(order))

    def new_probes(self) -> list[Order]:
        """An order on each shard, for the caller to pay."""
        probes = [self._new_order(shop, Fate.PAID) for shop in self.probe_shops]
        for probe in probes:
            probe.id, probe.address = self._post(probe)
        with self._lock:
            self.acknowledged += len(probes)
        return probes

    def _open_shops(self, stem: str, per_shard: int, events: list[str]) -> list[Shop]:
        shops, chain = [], self._miner.chain
        for shard in range(SHARDS):
            names = (f"{stem}-{number}" for number in itertools.count())
            for org in itertools.islice((name for name in names if shard_of(name) == shard), per_shard):
                shop = Shop(self._fleet.members[0], chain, org=org)
                addresses = [chain.new_address() for _ in range(ADDRESSES_PER_ORG)]
                shop.sdk.addresses.import_addresses(chain.name, addresses, "shared")
                shop.post("/v1/webhook-endpoints", url=self._inbox.url, enabled_events=events)
                shops.append(shop)
        return shops

    def _new_order(self, shop: Shop, fate: Fate) -> Order:
        cents = 100 + len(self.orders)
        order = Order(shop, f"order-{len(self.orders)}", f"{cents // 100}.{cents % 100:02}", fate)
        self.orders[order.name] = order
        return order

    def _fields(self, order: Order, seconds: float) -> dict:
        assets = [{"chain": self._miner.chain.name, "asset": "USDC"}]
        fields = {"merchant_order_id": order.name, "amount": order.amount, "accepted_assets": assets}
        return fields | {"expires_at": in_seconds(seconds)}

    def _send(self, producer: Producer, order: Order) -> None:
        if self._dice.random() < HTTP_SHARE:
            self.over_http += 1
            self._for_http.put(order)
            return
        fields = self._fields(order, ABANDONED_LIFE_SECONDS if order.fate == Fate.ABANDONED else LIFE_SECONDS)
        command = json.dumps({"request_id": order.name, "org": order.shop.org, "env": "sandbox", "create": fields})
        for _ in range(1 + (self._dice.random() < REPEATED_SHARE)):
            place = {"partition": self._dice.randrange(SHARDS)} if self._dice.random() < MISPLACED_SHARE else {}
            producer.produce(f"{PREFIX}.order.commands", command, f"{order.shop.org}/sandbox", **place)

    def _post(self, order: Order) -> tuple[str, str]:
        """Repeats the request, at any process, until it is answered."""
        headers = {"authorization": f"Bearer {order.shop.key}", "idempotency-key": order.name}
        fields = self._fields(order, LIFE_SECONDS)
        while True:
            url = random.choice(self._fleet.members.copy()).url + "/v1/payment-orders"
            with suppress(httpx.TransportError):
                answer = http.client.post(url, headers=headers, json=fields, timeout=2)
                if answer.is_success:
                    return answer.json()["id"], answer.json()["payment_instructions"][0]["address"]
                assert answer.status_code >= 500, f"{order.name} was refused: {answer.text}"
            time.sleep(TICK_SECONDS)

    def _acknowledge(self, order: Order, id: str, address: str) -> None:
        if order.id:
            if (order.id, order.address) != (id, address):
                self.problems.append(f"{order.name} was acknowledged in two ways")
            return
        order.id, order.address = id, address
        match order.fate:
            case Fate.PAID:
                self._miner.pay(address, order.amount)
            case Fate.PAID_TWICE:
                self._miner.pay(address, order.amount)
                self._miner.pay(address, order.amount)
            case Fate.UNDERPAID:
                self._miner.pay(address, f"{float(order.amount) - 0.001:.3f}")
            case Fate.REORGED_OUT:
                self._miner.pay_in_a_doomed_block(address, order.amount)
        with self._lock:
            self.acknowledged += 1


def avro_reader(server: Server, schema_id: int, last_field: str | None = None) -> Callable[[bytes], dict]:
    """Stopping after `last_field` saves most of the time."""
    schema = json.loads(server.get(f"/registry/schemas/ids/{schema_id}").json()["schema"])
    if last_field:
        del schema["fields"][[field["name"] for field in schema["fields"]].index(last_field) + 1 :]
    parsed = fastavro.parse_schema(schema)
    return lambda value: fastavro.schemaless_reader(io.BytesIO(value[5:]), parsed)


def shard_of(org: str) -> int:
    """By murmur2, as Kafka's Java client partitions."""
    key, factor, mask = f"{org}/sandbox".encode(), 0x5BD1E995, 0xFFFFFFFF
    state, whole = 0x9747B28C ^ len(key), len(key) // 4 * 4
    for at in range(0, whole, 4):
        word = int.from_bytes(key[at : at + 4], "little") * factor & mask
        state = (state * factor ^ (word ^ word >> 24) * factor) & mask
    if key[whole:]:
        state = (state ^ int.from_bytes(key[whole:], "little")) * factor & mask
    state = (state ^ state >> 13) * factor & mask
    return ((state ^ state >> 15) & 0x7FFFFFFF) % SHARDS
