"""Several processes on one Kafka prefix."""

import pytest

from harness import wait
from harness.shop import PAID

pytestmark = pytest.mark.kafka


def test_the_survivor_takes_over_from_a_killed_process(own_deployment, own_chain):
    chain = own_chain
    # The first to start also reads the chain, so its death moves the producer too.
    first = own_deployment.new_server().start()
    second = own_deployment.new_server().start()
    wait.until_equal(lambda: own_deployment.topics.assignments("engine"), [1, 1])
    # Enough orgs to land on both partitions.
    shops = [own_deployment.open_shop(chain) for _ in range(8)]
    orders = [shop.order() for shop in shops]
    for shop, order in zip(shops, orders, strict=True):
        shop.talk_to(second)
        assert shop.timeline(order) == ["created"]
        chain.send(order.payment_instructions[0].address, order.amount)
    chain.mine()
    for shop, order in zip(shops, orders, strict=True):
        shop.expect(order, ["created", "detected"])

    first.kill()
    chain.mine_to_final()

    for shop, order in zip(shops, orders, strict=True):
        shop.expect(order, PAID)
        shop.sell()
    events = own_deployment.topics.values("payment.events", second)
    assert len(events) == len({event["id"] for event in events})
    assert sum(event["type"] != "address.pool.low" for event in events) == 2 * len(shops) * len(PAID)


def test_a_new_process_restores_from_kafka_alone(own_deployment, own_shop, own_chain):
    shop = own_shop
    paid = shop.sell()
    shop.import_address()
    fields = shop.order_fields()
    pending = shop.sdk.payment_orders.create(**fields)
    shop.pay(pending)
    shop.expect(pending, ["created", "detected"])

    shop.server.kill()
    shop.talk_to(own_deployment.new_server().start())
    own_chain.mine_to_final()

    shop.expect(pending, PAID)
    shop.expect(paid, PAID)
    assert shop.sdk.payment_orders.create(**fields) == pending
    assert shop.post_order(shop.order_fields(merchant_order_id=paid.merchant_order_id)).status_code == 409
    shop.expect_exception(shop.pay(paid), kind="duplicate", payment_order_id=paid.id)


def test_each_role_runs_in_a_process_of_its_own(own_deployment, own_chain):
    servers = [own_deployment.new_server(role) for role in ("api", "producer", "engine", "webhooks,projector")]
    # All at once, so that they race to create the topics and tables.
    for server in servers:
        server.launch()
    for server in servers:
        server.wait_until_ready()
    shop = own_deployment.open_shop(own_chain)

    shop.sell()

    assert shop.final_exceptions() == []
    for server in servers:
        server.stop()


def test_a_restart_goes_on_after_retention_has_removed_what_was_read(own_deployment, own_shop, own_chain):
    shop, topics = own_shop, own_deployment.topics
    paid = shop.sell()
    pending = shop.order()
    # Its block is the last, so the webhook shows that the engine has read the whole chain.
    shop.pay(pending)
    shop.expect(pending, ["created", "detected"])
    wait.until(lambda: topics.is_read_by("webhooks", "payment.events"), "the sink to commit its offsets")
    shop.server.stop()

    for name in "payment.events", f"chain.raw.{own_chain.name}":
        topics.delete_records(name)
        assert topics.messages(name) == []
    shop.server.start()
    own_chain.mine_to_final()

    shop.expect(pending, PAID)
    latest = shop.sell("8.88")
    wait.until_equal(
        lambda: [order.id for order in shop.sdk.payment_orders.list(status="finalized")],
        [latest.id, pending.id, paid.id],
    )
    assert [attempt.status for attempt in shop.receiver.attempts(paid)] == PAID
    assert shop.server.problems() == ""
