"""`[kafka.schema_registry]`, against a small mock of Confluent's registry that hands out ids of its own."""

import base64
import json
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from confluent_kafka import Producer
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from harness import wait
from harness.anvil import new_address
from harness.shop import PAID
from harness.topics import BROKERS

pytestmark = pytest.mark.kafka

USERNAME, PASSWORD = "pipeline", "registry-test-password"
# Past the built-in ids of the public records, and among those of the internal ones, so that a mix-up cannot pass.
FIRST_ID = 12
PUBLIC = {"order.commands", "order.replies", "chain.raw.base-sepolia"} | {
    f"payment.{name}"
    for name in ("events", "orders", "instructions", "transfers", "exceptions", "addresses", "refunds", "links")
}


class Registry(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.forget(FIRST_ID)

    def forget(self, first_id: int) -> None:
        self.first_id = first_id
        self.ids: dict[str, int] = {}
        self.subjects: dict[str, str] = {}

    def config(self) -> dict:
        return {"url": self.url, "username": USERNAME, "password": PASSWORD}

    def answer(self, method: str, path: list[str], body: bytes) -> dict | None:
        match method, path:
            case "POST", ["subjects", subject, "versions"]:
                schema = self.subjects[subject] = json.loads(body)["schema"]
                return {"id": self.ids.setdefault(schema, self.first_id + len(self.ids))}
            case "GET", ["subjects", subject, "versions", "latest"] if subject in self.subjects:
                schema = self.subjects[subject]
                return {"subject": subject, "version": 1, "id": self.ids[schema], "schema": schema}
            case "GET", ["schemas", "ids", wanted]:
                return next(({"schema": schema} for schema, its in self.ids.items() if str(its) == wanted), None)
        return None


class _Handler(BaseHTTPRequestHandler):
    def respond(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        path = [unquote(part) for part in urlsplit(self.path).path.split("/")[1:]]
        if self.headers["authorization"] != "Basic " + base64.b64encode(f"{USERNAME}:{PASSWORD}".encode()).decode():
            status, answer = 401, {"error_code": 401, "message": "Unauthorized"}
        elif answer := self.server.answer(self.command, path, body):
            status = 200
        else:
            status, answer = 404, {"error_code": 404, "message": "Not Found"}
        self.send_response(status)
        self.send_header("content-type", "application/vnd.schemaregistry.v1+json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_GET = do_POST = respond

    def log_message(self, *_) -> None:
        pass


@pytest.fixture
def registry():
    with Registry() as registry:
        threading.Thread(target=registry.serve_forever, args=(0.05,), daemon=True).start()
        yield registry
        registry.shutdown()


@pytest.fixture
def client(registry):
    with SchemaRegistryClient({"url": registry.url, "basic.auth.user.info": f"{USERNAME}:{PASSWORD}"}) as client:
        yield client


def test_its_ids_are_on_every_public_topic_and_stay_there(own_deployment, own_chain, registry, client):
    topics = own_deployment.topics
    own_deployment.config["kafka"]["schema_registry"] = registry.config()
    server = own_deployment.new_server().start()
    shop = own_deployment.open_shop(own_chain)
    assert registry.subjects.keys() == {f"{topics.prefix}.{name}-value" for name in PUBLIC}

    def context(name: str) -> SerializationContext:
        return SerializationContext(f"{topics.prefix}.{name}", MessageField.VALUE)

    def read(name: str) -> list[dict]:
        values = [message.value() for message in topics.messages(name) if message.value()]
        its_id = registry.ids[registry.subjects[f"{topics.prefix}.{name}-value"]]
        assert {value[:5] for value in values} <= {its_id.to_bytes(5, "big")}, name
        decode = AvroDeserializer(client)
        return [decode(value, context(name)) for value in values]

    # One of the two partitions is the wrong one, so one command is forwarded.
    encode = AvroSerializer(client, conf={"auto.register.schemas": False, "use.latest.version": True})
    producer = Producer({"bootstrap.servers": BROKERS})
    for partition in 0, 1:
        create = shop.order_fields(address=new_address(), expires_at=int(time.time() + 900) * 1000)
        command = {"request_id": f"from-{partition}", "org": shop.org, "env": "sandbox", "create": create}
        producer.produce(
            context("order.commands").topic, encode(command, context("order.commands")), partition=partition
        )
    assert producer.flush(wait.PATIENCE_SECONDS) == 0
    answers = [("from-0", None), ("from-1", None)]
    wait.until_equal(lambda: sorted((it["request_id"], it["refusal"]) for it in read("order.replies")), answers)
    first, second = (shop.sdk.payment_orders.retrieve(reply["order"]["id"]) for reply in read("order.replies"))

    shop.pay(first)
    sold = shop.sell()
    shop.expect(first, PAID)
    shop.final_exceptions()
    refund = {"payment_order_id": sold.id, "amount": "1.00", "destination_address": new_address()}
    assert shop.request("POST", "/v1/refunds", json=refund).is_success
    link = {"title": "Tea", "amount": "4.00", "accepted_assets": create["accepted_assets"]}
    assert shop.request("POST", "/v1/payment-links", json=link).is_success

    # A node with an empty disk restores its state from those topics.
    server.stop()
    shutil.rmtree(server.data_dir)
    server.start()
    shop.pay(second)
    own_chain.mine_to_final()
    shop.expect(second, PAID)

    assert [name for name in PUBLIC if not read(name)] == []
    statuses = {row["id"]: row["status"] for row in read("payment.orders")}
    assert statuses == dict.fromkeys([first.id, second.id, sold.id], "finalized")
    assert PASSWORD not in server.log

    server.stop()
    registry.forget(first_id=500)
    assert "schema_registry" in server.launch().refusal()
    del server.config["kafka"]["schema_registry"]
    assert "schema_registry" in server.launch().refusal()


def test_it_cannot_be_added_to_an_installation(own_deployment, registry):
    server = own_deployment.new_server().start()
    server.stop()
    server.config["kafka"]["schema_registry"] = registry.config()

    assert "schema_registry" in server.launch().refusal()


def test_a_wrong_password_is_reported_but_not_shown(own_deployment, registry):
    own_deployment.config["kafka"]["schema_registry"] = registry.config() | {"password": "mistyped-password"}

    message = own_deployment.new_server().launch().refusal()

    assert "schema_registry" in message
    assert "401" in message
    assert "mistyped-password" not in message
