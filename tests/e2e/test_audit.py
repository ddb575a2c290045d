"""`stablepipe audit` passes what is sound, and finds what is not."""

import io
import json

import fastavro
import pytest
from confluent_kafka import Message, Producer

from harness import wait
from harness.nodes.rig import run_command
from harness.shop import address_of
from harness.topics import BROKERS
from harness.trade import Trade, failed, online, ordering, sound_audit, succeeded


def test_it_accounts_for_everything_also_under_load(backend, rig):
    shop = rig.shop(rig.add("evm"))
    chain, server, imported_late = shop.chain, shop.server, shop.chain.new_address()
    assert sound_audit(server)["orders"] == 0
    chain.send(imported_late, "4.20")
    trade = Trade(rig.deployment, shop)

    expected = {"orders": 2, "finalized": 1, "transfers": 2, "delivered": 6, "dead_letters": 1, "waiting": 1}
    report = sound_audit(server)
    assert {name: report[name] for name in expected} == expected
    assert report["outside_stream"] == 0
    assert succeeded(online(server, "audit"))
    failed(run_command("audit", STABLEPIPE_URL=server.url, STABLEPIPE_ADMIN_TOKEN=shop.key))

    # Dust, an internal move, an outflow, a duplicate, a payment that a reorg takes, and a rescan's find.
    chain.send(trade.spare, "0.001")
    chain.send(trade.spare, "2.00", sender=address_of(trade.paid))
    chain.send(chain.new_address(), "3.00", sender=address_of(trade.paid))
    duplicate = shop.pay(trade.paid)
    reverted = shop.pay(trade.open)
    shop.expect(trade.open, ["created", "detected"])
    sound_audit(server)
    chain.reorg_out(reverted)
    chain.mine_to_final()
    shop.expect_exception(duplicate, transfer_status="finalized")
    shop.import_address(imported_late)
    shop.post("/v1/rescan", chain=chain.name, from_block=chain.start_block, to_block=chain.head().number)
    assert sound_audit(server)["transfers"] > report["transfers"]

    shop.import_address(mode="shared")
    with ordering(shop) as acknowledged:
        for _ in range(4):
            wait.until(lambda: len(acknowledged) >= 5, "orders")
            while acknowledged:
                order = acknowledged.pop()
                chain.send(order["payment_instructions"][0]["address"], order["amount"])
            chain.mine(4)
            sound_audit(server)


def test_a_transfer_from_before_the_start_block_is_counted_apart(rig):
    node = rig.add("evm")
    chain, address = node.chain, node.chain.new_address()
    early = chain.send(address, "4.20")
    chain.mine_to_final()
    rig.chains[chain.name]["start_block"] = chain.head().number
    shop = rig.shop(node)
    shop.import_address(address)
    shop.sell()

    shop.post("/v1/rescan", chain=chain.name, from_block=chain.start_block, to_block=chain.head().number)

    shop.expect_exception(early, transfer_status="finalized")
    assert sound_audit(shop.server)["outside_stream"] == 1


@pytest.mark.kafka
def test_it_finds_tampering(backend, rig):
    shop = rig.shop(rig.add("evm"))
    trade, server = Trade(rig.deployment, shop), shop.server
    topics, keyspace = rig.deployment.topics, rig.deployment.keyspace
    producer = Producer({"bootstrap.servers": BROKERS})

    def schema_of(message: Message) -> dict:
        return json.loads(server.get(f"/registry/schemas/ids/{message.value()[4]}").json()["schema"])

    def decode(message: Message) -> dict:
        return fastavro.schemaless_reader(io.BytesIO(message.value()[5:]), schema_of(message))

    def last(topic: str, **fields) -> Message:
        return [each for each in topics.messages(topic) if each.value() and fields.items() <= decode(each).items()][-1]

    def write(message: Message, changes: dict | None) -> None:
        datum = io.BytesIO()
        fastavro.schemaless_writer(datum, schema_of(message), decode(message) | (changes or {}))
        value = None if changes is None else message.value()[:5] + datum.getvalue()
        producer.produce(message.topic(), value, message.key(), partition=message.partition())
        assert producer.flush(wait.PATIENCE_SECONDS) == 0

    def problems() -> str:
        done = online(server, "audit", "--json")
        report = json.loads(done.stdout)
        assert (done.returncode, report["is_sound"]) == (1, False), report
        assert report["problem_count"] == len(report["problems"]) > 0
        return " ".join(report["problems"])

    payment = last("payment.transfers", tx_hash=trade.payment.hash)
    shortfall = last("payment.transfers", tx_hash=trade.shortfall.hash)
    forgeries = {
        "a changed amount": (payment, {"amount": "2.00", "amount_minor": "2000000"}),
        "a payment that is taken back": (payment, {"status": "reverted"}),
        "a stray transfer that is taken back": (shortfall, {"status": "reverted"}),
        "an exception passed off as dust": (shortfall, {"outcome": "dust"}),
        "a stray transfer passed off as a payment": (shortfall, {"outcome": "payment"}),
    }
    unnoticed = []
    for name, (message, changes) in forgeries.items():
        write(message, changes)
        if online(server, "audit").returncode != 1:
            unnoticed.append(name)
        write(message, {})
        sound_audit(server)
    assert unnoticed == []

    write(last("payment.orders", id=trade.open.id), {"status": "finalized"})
    assert trade.open.id in problems()

    # A delivery that the sender has passed, and so would never make.
    endpoint = next(each.id for each in shop.sdk.webhooks.list_endpoints() if each.url.startswith(shop.receiver.url))
    cursor = "SELECT writetime(body) FROM {keyspace}.cursors WHERE owner = %s AND bucket = 0 AND number = 0"
    wait.until(lambda: [row for row in keyspace.execute(cursor, endpoint) if row[0] > 1], "the sender's cursor")
    keyspace.execute("DELETE FROM {keyspace}.webhook_deliveries WHERE owner = %s AND bucket = 0", f"{endpoint}/events")
    assert endpoint in problems()

    newest = decode(topics.messages("payment.events")[-1])["sequence"]
    finalized = last("payment.events", type="payment.finalized")
    assert trade.paid.id not in problems()
    write(finalized, {"sequence": newest + 1})
    assert trade.paid.id in problems()

    before = problems()
    write(last("payment.events", type="payment_order.created"), {"sequence": newest + 5})
    assert problems() != before

    assert decode(shortfall)["id"] not in problems()
    write(shortfall, None)
    assert decode(shortfall)["id"] in problems()
