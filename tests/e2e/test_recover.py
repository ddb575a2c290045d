"""`stablepipe recover`, after input was lost to retention, and `stablepipe rebuild`."""

import json

import pytest
from confluent_kafka import Producer

from harness import wait
from harness.nodes.rig import Rig
from harness.shop import PAID, PAID_AFTER_A_REORG, address_of, outlast, unix_time
from harness.topics import BROKERS
from harness.trade import Trade, books, failed, offline, sound_audit, succeeded


def halt_and_recover(rig: Rig, topic: str) -> None:
    """Deletes what the topic holds, and follows the runbook."""
    server = rig.server
    rig.deployment.topics.delete_records(topic)
    server.launch()
    wait.until(lambda: "listening" in server.process.output, "the server to listen")
    rig.expect_problem(topic, "stablepipe recover")
    assert "stablepipe recover" in server.process.output
    server.stop()

    for _ in range(2):
        assert topic in failed(offline(server, "recover"))
    assert topic in succeeded(offline(server, "recover", "--accept"))
    server.start()


@pytest.mark.kafka
def test_lost_blocks_are_read_again_and_no_timely_payment_turns_late(backend, rig):
    shop = rig.shop(rig.add("evm"))
    chain, paid, seen = shop.chain, shop.sell(), shop.order("5.00")
    shop.pay(seen)
    shop.expect(seen, ["created", "detected"])
    timely, tardy = shop.order("10.00", seconds=2), shop.order("20.00", seconds=2)
    shop.server.stop()
    producer = rig.deployment.new_server("producer").start()
    chain.send(address_of(timely), timely.amount)
    chain.mine(timestamp=max(unix_time(timely.created_at), chain.head().timestamp))
    outlast(tardy)
    late = shop.pay(tardy)
    chain.mine_to_final()

    def published() -> int:
        return producer.get("/readyz").json()["chains"].get(chain.name, {}).get("published_block")

    wait.until_equal(published, chain.head().number)
    producer.stop()

    halt_and_recover(rig, f"chain.raw.{chain.name}")

    shop.expect(paid, PAID)
    shop.expect(timely, PAID)
    # Blocks that were not final are taken back first, as they may have been replaced meanwhile.
    shop.expect(seen, PAID_AFTER_A_REORG)
    shop.expect(tardy, ["created", "expired"])
    assert [(each["kind"], each["tx_hash"]) for each in shop.final_exceptions()] == [("late", late.hash)]
    shop.sell()
    sound_audit(shop.server)
    assert shop.server.problems() == ""


@pytest.mark.kafka
def test_lost_commands_and_events_are_given_up_only_when_accepted(backend, rig):
    shop = rig.shop(rig.add("evm"))
    server, pending = shop.server, shop.order()
    shop.expect(pending, ["created"])
    shop.import_address()
    server.stop()
    fields = shop.order_fields()
    command = {"request_id": "lost", "org": shop.org, "env": "live", "create": fields}
    producer = Producer({"bootstrap.servers": BROKERS, "partitioner": "murmur2"})
    producer.produce(f"{rig.deployment.topics.prefix}.order.commands", json.dumps(command), f"{shop.org}/live")
    assert producer.flush(wait.PATIENCE_SECONDS) == 0

    halt_and_recover(rig, "order.commands")

    assert shop.get("/v1/payment-orders")["total"] == 1
    shop.expect(shop.sdk.payment_orders.create(**fields), ["created"])
    server.stop()
    server.role = "api,engine"
    server.start()
    untold = shop.order()
    server.stop()
    server.role = None

    halt_and_recover(rig, "payment.events")

    shop.expect_paid(pending, shop.pay(pending))
    shop.pay(untold)
    shop.chain.mine_to_final()
    wait.until_equal(lambda: shop.receiver.history(untold), PAID[1:])
    assert shop.timeline(untold) == PAID
    assert server.problems() == ""
    sound_audit(server)


@pytest.mark.kafka
def test_a_lost_replay_holds_up_no_later_one(backend, rig):
    shop = rig.shop(rig.add("evm"))
    server, order = shop.server, shop.sell()
    [delivery] = [each for each in shop.sdk.webhooks.list_deliveries() if each.event_type == "payment.finalized"]
    server.stop()
    server.role = "api,engine"
    server.start()
    shop.post(f"/v1/webhook-deliveries/{delivery.id}/replay")
    server.stop()
    server.role = None

    halt_and_recover(rig, "webhook.replays")

    shop.post(f"/v1/webhook-deliveries/{delivery.id}/replay")
    wait.until_equal(lambda: len(shop.receiver.attempts(order)), len(PAID) + 1)


def test_the_query_tables_are_rebuilt_from_the_topics(backend, rig):
    shop = rig.shop(rig.add("evm"))
    trade, server = Trade(rig.deployment, shop), shop.server

    def reads() -> tuple:
        dead = shop.get("/v1/webhook-deliveries", status="dead_letter")["total"]
        return books(shop), dead, shop.get("/v1/events", tx_hash=trade.payment.hash)

    before, received = reads(), trade.requests_received()
    server.stop()
    assert "Nothing was lost" in succeeded(offline(server, "recover"))
    if keyspace := rig.deployment.keyspace:
        owners = {row.owner for row in keyspace.execute("SELECT owner FROM {keyspace}.records")}
        owners = [owner for owner in owners if owner.endswith("/tallies")]
        assert owners
        for table in "records", "record_keys":
            keyspace.execute(f"TRUNCATE {{keyspace}}.{table}")
        # As if the projector had gone on after the loss: a row that counts nothing, and outranks the replay.
        for owner in owners:
            insert = "INSERT INTO {keyspace}.records (owner, bucket, number, body) VALUES (%s, 0, 0, 0x)"
            keyspace.execute(insert + " USING TIMESTAMP 1000000", owner)

    succeeded(offline(server, "rebuild"))

    server.start()
    wait.until_equal(reads, before)
    assert trade.requests_received() == received
    trade.finish()
    wait.until_equal(lambda: len(shop.sdk.payment_orders.list(status="finalized")), 2)
