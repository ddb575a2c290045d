"""`kill -9` and outages lose nothing and double nothing."""

import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from harness import wait
from harness.relay import Relay
from harness.shop import PAID, PAID_AFTER_A_REORG, address_of, outlast


def assert_published_once(deployment):
    """A crash may repeat a webhook under its event id, but never a record in the topic."""
    if deployment.topics:
        events = deployment.topics.values("payment.events", deployment.server)
        assert len({event["id"] for event in events}) == len(events)
        assert sorted(event["sequence"] for event in events) == list(range(len(events)))


def test_a_crash_at_each_step(own_deployment, own_shop, own_chain):
    shop, chain, server = own_shop, own_chain, own_shop.server
    shop.import_address()
    server.crash_and_restart()

    fields = shop.order_fields()
    order = shop.sdk.payment_orders.create(**fields)
    server.crash_and_restart()
    assert shop.timeline(order) == ["created"]
    assert shop.sdk.payment_orders.create(**fields) == order

    short = shop.pay(order, "24.00")
    transfer = shop.pay(order)
    shop.expect(order, ["created", "detected"])
    server.crash_and_restart()

    chain.reorg_out(transfer)
    shop.expect(order, ["created", "detected", "reverted"])
    server.crash_and_restart()

    chain.send_again(transfer)
    chain.mine(2)
    shop.expect(order, PAID_AFTER_A_REORG[:-1])
    server.crash_and_restart()

    chain.mine_to_final()
    shop.expect(order, PAID_AFTER_A_REORG)
    server.crash_and_restart()

    assert [entry["tx_hash"] for entry in shop.final_exceptions()] == [short.hash]
    assert shop.sdk.payment_orders.create(**fields) == order
    shop.expect(order, PAID_AFTER_A_REORG)
    assert_published_once(own_deployment)


def test_crashes_amid_work(own_deployment, own_shop):
    shop = own_shop
    shop.import_address(mode="shared")
    requests = [shop.order_fields(f"{price}.00") for price in range(1, 61)]
    acknowledged = {}

    def create(fields):
        try:
            answer = shop.post_order(fields, key=fields["merchant_order_id"])
        except httpx.TransportError:
            return
        acknowledged[fields["merchant_order_id"]] = answer.json()["id"]
        if fields is requests[30]:
            shop.server.kill()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(create, requests))
    shop.server.start()
    orders = [shop.sdk.payment_orders.create(**fields) for fields in requests]
    assert acknowledged.items() <= {order.merchant_order_id: order.id for order in orders}.items()

    for start in 0, 20, 40:
        batch = orders[start : start + 20]
        for order in batch:
            shop.pay(order)
        wait.until(lambda first=batch[0]: "detected" in shop.receiver.history(first), "the batch to be under way")
        shop.server.crash_and_restart()

    assert shop.final_exceptions() == []
    for order in orders:
        shop.expect(order, PAID)
    assert len(shop.receiver.inbox()) == len(orders) * len(PAID)
    assert_published_once(own_deployment)


def test_a_crash_during_a_delivery_repeats_it_under_the_same_id(own_shop):
    shop = own_shop
    killed = threading.Event()
    shop.receiver.policy = lambda _: 200 if killed.is_set() else killed.wait(wait.PATIENCE_SECONDS) and None
    order = shop.order()
    [interrupted] = wait.until(shop.receiver.attempts, "the first attempt")

    shop.server.kill()
    killed.set()
    shop.server.start()

    assert shop.expect(order, ["created"]).event_id == interrupted.event_id


@pytest.mark.parametrize("casualty", ["stablepipe", "node"])
def test_an_outage_that_spans_payment_and_deadline(own_deployment, own_chain, casualty):
    chain = own_chain
    with Relay(chain.url) as relay:
        own_deployment.config["chains"] = chain.config(rpc=[relay.url])
        server = own_deployment.new_server().start()
        shop = own_deployment.open_shop(chain)
        shop.sell()
        timely, tardy = shop.order("10.00", seconds=3), shop.order("20.00", seconds=3)

        if casualty == "node":
            relay.down = True
            wait.until(lambda: relay.dropped, "a call to fail")
        else:
            server.kill()
        shop.pay_in_time(timely)
        outlast(tardy)
        late = shop.pay(tardy)
        chain.mine(50)
        if casualty == "node":
            assert shop.timeline(timely) == shop.timeline(tardy) == ["created"]
            relay.down = False
        else:
            server.start()

        shop.expect(timely, PAID)
        shop.expect(tardy, ["created", "expired"])
        shop.expect_exception(late, kind="late", address=address_of(tardy), transfer_status="finalized")
        assert len(shop.final_exceptions()) == 1
        assert_published_once(own_deployment)
        server.stop()
