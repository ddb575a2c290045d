"""A processor that lives on Kafka: it writes order.commands, and reads order.replies."""

import json
import secrets
import time
from datetime import datetime, timezone

import pytest
from confluent_kafka import Message, Producer
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from harness import wait
from harness.anvil import new_address
from harness.shop import PAID, in_seconds
from harness.topics import BROKERS

pytestmark = pytest.mark.kafka

FORMS = pytest.mark.parametrize("form", ["avro", "json"])


class Processor:
    def __init__(self, deployment, shop, registry: SchemaRegistryClient) -> None:
        self.shop = shop
        self._deployment = deployment
        self._topic = f"{deployment.topics.prefix}.order.commands"
        self._producer = Producer({"bootstrap.servers": BROKERS, "linger.ms": 0, "message.max.bytes": 4 << 20})
        self._avro = AvroSerializer(registry, conf={"auto.register.schemas": False, "use.latest.version": True})

    def command(self, **fields) -> dict:
        return {"request_id": secrets.token_hex(8), "org": self.shop.org, "env": "sandbox"} | fields

    def create(self, **overrides) -> dict:
        fields = {"address": new_address(), "expires_at": int(time.time() + 900) * 1000} | overrides
        return self.command(create=self.shop.order_fields(**fields))

    def encode(self, command: dict, form: str) -> bytes:
        if form == "json":
            return json.dumps(command).encode()
        return self._avro(command, SerializationContext(self._topic, MessageField.VALUE))

    def write(self, value: bytes | None, **placement) -> Message:
        reports = []
        self._producer.produce(self._topic, value, on_delivery=lambda *report: reports.append(report), **placement)
        self._producer.flush(wait.PATIENCE_SECONDS)
        [(error, message)] = reports
        assert error is None
        return message

    def replies(self, *request_ids: str) -> list[dict]:
        """Waits for them all. Each request must have just one, under its id as the key."""

        def read() -> list[dict] | None:
            records = self._deployment.topics.records("order.replies", self._deployment.server)
            found = [[reply for key, reply in records if key == wanted.encode()] for wanted in request_ids]
            return [reply for [reply] in found] if all(found) else None

        replies = wait.until(read, f"replies to {request_ids}")
        assert tuple(reply["request_id"] for reply in replies) == request_ids
        assert all(bool(reply["order"]) != bool(reply["refusal"]) for reply in replies)
        return replies

    def ask_all(self, commands: list[dict], form: str, **placement) -> list[dict]:
        for command in commands:
            self.write(self.encode(command, form), **placement)
        return self.replies(*(command["request_id"] for command in commands))

    def ask(self, command: dict, form: str, **placement) -> dict:
        return self.ask_all([command], form, **placement)[0]


@pytest.fixture
def processor(deployment, shop):
    with SchemaRegistryClient({"url": f"{deployment.server.url}/registry"}) as registry:
        yield Processor(deployment, shop, registry)


def granted(reply: dict) -> dict:
    assert reply["refusal"] is None
    return reply["order"]


@FORMS
def test_an_order_with_its_own_address_and_amount_is_paid(processor, shop, form):
    address = new_address()

    reply = processor.ask(processor.create(address=address, amount="19.990417"), form)

    assert (reply["org"], reply["env"]) == (shop.org, "sandbox")
    row = granted(reply)
    assert (row["status"], row["amount"], row["instructions"][0]["address"]) == ("created", "19.990417", address)
    order = shop.sdk.payment_orders.retrieve(row["id"])
    shop.pay(order)
    shop.chain.mine_to_final()
    shop.expect(order, PAID)

    def listed():
        return [
            (it["address"], it["mode"], it["status"]) for it in shop.request("GET", "/v1/addresses").json()["items"]
        ]

    wait.until_equal(listed, [(address, "shared", "reserved")])


@FORMS
def test_an_order_without_an_address_draws_on_the_pool(processor, shop, form):
    address = shop.import_address(mode="shared")

    replies = processor.ask_all([processor.create(address=None, amount_mode="auto") for _ in range(3)], form)

    orders = [granted(reply) for reply in replies]
    assert {order["instructions"][0]["address"] for order in orders} == {address}
    assert len({order["amount"] for order in orders}) == 3


@FORMS
def test_any_partition_and_any_key_will_do(processor, shop, form):
    placements = [{"partition": partition, "key": key} for partition in (0, 1) for key in (None, b"\xff other")]
    commands = [processor.create() for _ in placements]
    commands[1]["create"]["address"] = commands[3]["create"]["address"] = None
    shop.import_address()
    shop.import_address()

    for command, placement in zip(commands, placements, strict=True):
        processor.write(processor.encode(command, form), **placement)

    ids = {granted(reply)["id"] for reply in processor.replies(*(command["request_id"] for command in commands))}
    assert len(ids) == len(placements)
    wait.until_equal(lambda: {order.id for order in shop.sdk.payment_orders.list()}, ids)


@FORMS
def test_an_order_is_canceled_once(processor, shop, form):
    order = granted(processor.ask(processor.create(), form))
    cancels = [processor.command(cancel={"id": order["id"]}) for _ in range(2)]

    first, second = processor.ask_all(cancels, form, partition=0)

    assert granted(first)["status"] == "canceled"
    assert second["refusal"]["code"] == "wrong_status"
    shop.expect(shop.sdk.payment_orders.retrieve(order["id"]), ["created", "canceled"])


def test_a_repeat_gives_the_same_order_in_either_form(processor):
    create = processor.create()["create"]

    original = granted(processor.ask(processor.command(create=create), "avro", partition=0))
    repeats = [create, create | {"amount": "26.00"}, create | {"idempotency_key": "another"}]
    same, changed, rekeyed = processor.ask_all([processor.command(create=it) for it in repeats], "json", partition=1)

    assert granted(same) == original
    assert changed["refusal"]["code"] == "idempotency_key_reused"
    assert rekeyed["refusal"]["code"] == "merchant_order_id_used"


def test_json_as_a_person_types_it(processor, shop):
    deadline = datetime.fromisoformat(in_seconds(600)).replace(microsecond=0)
    command = processor.create(expires_at=deadline.isoformat(), metadata={"cart": ["thé", 2]})

    processor.write(b" \n" + json.dumps(command, indent=2, ensure_ascii=False).encode() + b"\r\n")

    order = granted(*processor.replies(command["request_id"]))
    assert order["expires_at"].astimezone(timezone.utc) == deadline
    assert shop.sdk.payment_orders.retrieve(order["id"]).metadata == {"cart": ["thé", 2]}


@FORMS
def test_refusals_name_their_cause(processor, deployment, shop, form):
    neighbour = deployment.open_shop(shop.chain)
    theirs = neighbour.order()
    taken = processor.create()
    granted(processor.ask(taken, form))
    mainnet = [{"chain": "base", "asset": "USDC"}]
    cases = [
        (processor.create(amount="-1"), "invalid_request", "amount"),
        (processor.create(amount="1.0000001"), "invalid_request", "decimals"),
        (processor.create(amount_mode="roughly"), "invalid_request", "amount_mode"),
        (processor.create(address="0x1234"), "invalid_request", "address"),
        (processor.create(address="0x" + "00" * 20), "invalid_request", "address"),
        (processor.create(address=shop.chain.tokens["USDC"]), "invalid_request", "address"),
        (processor.create(expires_at=1000), "invalid_request", "expires_at"),
        (processor.create(accepted_assets=mainnet), "invalid_request", "accepted_assets"),
        (processor.create() | {"env": "staging"}, "invalid_request", "env"),
        (processor.create() | {"org": "a/b"}, "invalid_request", "org"),
        (processor.command(), "invalid_request", "exactly one"),
        (processor.create() | {"cancel": {"id": theirs.id}}, "invalid_request", "exactly one"),
        (processor.create(address=None), "no_available_address", "address"),
        (processor.create(address=taken["create"]["address"]), "no_available_address", "address"),
        (processor.create(address=theirs.payment_instructions[0].address), "address_owned", ""),
        (processor.command(cancel={"id": theirs.id}), "not_found", ""),
    ]

    replies = processor.ask_all([command for command, _, _ in cases], form)

    for (command, code, word), reply in zip(cases, replies, strict=True):
        assert reply["refusal"], command
        assert reply["refusal"]["code"] == code, (command, reply["refusal"])
        assert word in reply["refusal"]["message"], command
    assert neighbour.timeline(theirs) == ["created"]


def test_json_of_the_wrong_shape_is_refused_under_its_own_request_id(processor):
    cases = [
        (processor.create(amount=25), "amount"),
        (processor.create(expires_at="tomorrow"), "expires_at"),
        (processor.command(create={"amount": "25.00"}), "merchant_order_id"),
    ]

    replies = processor.ask_all([command for command, _ in cases], "json")

    for (_, field), reply in zip(cases, replies, strict=True):
        assert reply["refusal"]["code"] == "invalid_request"
        assert field in reply["refusal"]["message"]


def test_junk_is_refused_by_its_position_and_the_shard_goes_on(processor):
    avro = processor.encode(processor.create(), "avro")
    unknown_schema = b"\0\0\0\x03\xe7" + avro[5:]
    endless_string = avro[:5] + b"\xfe" + b"\xff" * 8 + b"\x01"
    junk = [None, b"", b"hello", b"\xff\xfe", b"{", b"{}", b"[]", b'{"a":' * 5000, avro[:-9], unknown_schema]
    junk += [endless_string, b"x" * 2_000_000]

    written = [processor.write(value, partition=partition) for value in junk for partition in (0, 1)]

    replies = processor.replies(*(f"{message.partition()}/{message.offset()}" for message in written))
    assert {reply["refusal"]["code"] for reply in replies} == {"invalid_request"}
    assert max(len(reply["refusal"]["message"]) for reply in replies) < 1000
    granted(processor.ask(processor.create(), "avro"))


def test_after_an_outage_blocks_wait_for_a_command_that_names_a_new_address(own_deployment, own_chain):
    server = own_deployment.new_server().start()
    shop = own_deployment.open_shop(own_chain)
    processor = Processor(own_deployment, shop, SchemaRegistryClient({"url": f"{server.url}/registry"}))
    server.stop()
    producer = own_deployment.new_server("producer").start()

    command = processor.create()
    home = Producer({"bootstrap.servers": BROKERS, "partitioner": "murmur2"})
    home.produce(f"{own_deployment.topics.prefix}.order.commands", json.dumps(command), key=f"{shop.org}/sandbox")
    assert home.flush(wait.PATIENCE_SECONDS) == 0
    own_chain.send(command["create"]["address"], command["create"]["amount"])
    own_chain.mine()
    own_chain.mine_to_final()

    def published() -> int:
        return producer.get("/readyz").json()["chains"].get(own_chain.name, {}).get("published_block")

    wait.until_equal(published, own_chain.head().number)
    server.start()

    [reply] = processor.replies(command["request_id"])
    shop.expect(shop.sdk.payment_orders.retrieve(granted(reply)["id"]), PAID)
