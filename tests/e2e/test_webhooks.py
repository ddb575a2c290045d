"""Delivery to endpoints that fail, hang or must not be reached."""

import threading

import pytest

from harness import ports, wait
from harness.receiver import accept
from harness.shop import PAID, Shop


@pytest.mark.parametrize("failure", [500, 403, 302, None], ids=["500", "403", "302", "hang-up"])
def test_a_failed_delivery_is_retried(shop, failure):
    answers = iter([failure, failure])
    shop.receiver.policy = lambda _: next(answers, 200)

    order = shop.order()

    shop.expect(order, ["created"])
    attempts = shop.receiver.attempts()
    assert [attempt.answered for attempt in attempts] == [failure, failure, 200]
    assert len({attempt.event_id for attempt in attempts}) == 1


def test_events_of_an_order_stay_in_turn_across_an_endpoint_outage(shop, chain):
    shop.receiver.policy = lambda _: 503
    orders = [shop.order() for _ in range(3)]
    for order in orders:
        shop.pay(order)
    chain.mine_to_final()
    wait.until_equal(lambda: [shop.timeline(order) for order in orders], [PAID] * 3)
    wait.until(lambda: len(shop.receiver.attempts()) >= 15, "several rounds of retries")

    shop.receiver.policy = accept

    for order in orders:
        shop.expect(order, PAID)


def test_pending_deliveries_survive_a_crash_in_turn(own_shop, own_chain):
    shop = own_shop
    shop.receiver.policy = lambda _: 503
    order = shop.order()
    shop.pay(order)
    own_chain.mine_to_final()
    wait.until_equal(lambda: shop.timeline(order), PAID)
    wait.until(lambda: len(shop.receiver.attempts()) >= 2, "a retry")

    shop.server.kill()
    shop.receiver.policy = accept
    shop.server.start()

    shop.expect(order, PAID)


def test_an_event_that_is_always_refused_does_not_hold_back_finalized(shop, chain):
    order = shop.order()
    shop.receiver.policy = lambda webhook: 422 if webhook.is_about(order) and webhook.status == "detected" else 200
    shop.pay(order)
    chain.mine_to_final()

    wait.until(lambda: "finalized" in shop.receiver.history(order), "the event to step aside", meanwhile=shop.sell)

    assert shop.receiver.history(order) == ["created", "confirmed", "finalized"]
    assert sum(attempt.answered == 422 for attempt in shop.receiver.attempts()) >= 3


def test_a_hanging_endpoint_delays_no_other(own_deployment, own_chain):
    own_deployment.config["webhooks"]["timeout"] = "10m"
    own_deployment.new_server().start()
    shop = own_deployment.open_shop(own_chain)
    released = threading.Event()
    hanging = shop.subscribe(own_deployment.new_receiver())
    hanging.policy = lambda _: released.wait(600) and 200

    order = shop.sell()
    assert hanging.history(order) == []
    released.set()

    wait.until_equal(lambda: hanging.history(order), PAID)
    hanging.check_every_attempt()


def test_an_attempt_that_hangs_is_timed_out_and_retried(own_deployment, own_chain):
    own_deployment.config["webhooks"]["timeout"] = "1s"
    own_deployment.new_server().start()
    shop = own_deployment.open_shop(own_chain)
    released = threading.Event()
    shop.receiver.policy = lambda _: 200 if len(shop.receiver.attempts()) > 1 else released.wait(600) and None

    shop.expect(shop.order(), ["created"])
    released.set()


def test_an_endpoint_gets_only_what_it_asked_for(deployment, shop, chain):
    picky = shop.subscribe(deployment.new_receiver(), enabled_events=["payment.finalized"], redact_metadata=True)
    order = shop.order(metadata={"email": "payer@example.com"})
    shop.pay(order)
    chain.mine_to_final()

    full = shop.expect(order, PAID)
    wait.until_equal(lambda: picky.history(order), ["finalized"])
    [redacted] = picky.attempts()
    picky.check_every_attempt()
    assert redacted.event_id == full.event_id
    assert b"payer@example.com" in full.body
    assert b"payer@example.com" not in redacted.body


def test_a_restart_resends_nothing(own_shop):
    shop = own_shop
    order = shop.sell()

    shop.server.stop()
    shop.server.start()
    shop.sell()

    assert [attempt.status for attempt in shop.receiver.attempts(order)] == PAID


@pytest.mark.kafka
def test_reading_the_events_again_resends_nothing(own_deployment, own_shop):
    shop, topics = own_shop, own_deployment.topics
    order = shop.sell()

    def sink_has_read_everything() -> bool:
        return topics.is_read_by("webhooks", "payment.events")

    wait.until(sink_has_read_everything, "the sink to commit its offsets")
    shop.server.stop()
    topics.rewind("webhooks")
    shop.server.start()
    wait.until(sink_has_read_everything, "the sink to read everything again")
    shop.sell()

    assert [attempt.status for attempt in shop.receiver.attempts(order)] == PAID


def test_a_private_address_is_refused_unless_allowed(own_deployment, own_chain):
    del own_deployment.config["webhooks"]["allow_networks"]
    shop = Shop(own_deployment.new_server().start(), own_chain)
    listener = own_deployment.new_receiver()
    spellings = ["127.0.0.1", "[::ffff:127.0.0.1]", "2130706433", "localhost"]

    with ports.held_on_ipv6(listener.server_port):
        for origin in "http://127.0.0.1", *(f"https://{host}" for host in spellings):
            answer = shop.request("POST", "/v1/webhook-endpoints", json={"url": f"{origin}:{listener.server_port}/"})
            assert answer.status_code == 400, origin
            assert "allow_networks" in answer.json()["message"]

    assert listener.connections == 0


@pytest.mark.parametrize("origin", ["http://127.0.0.1", "https://localhost"], ids=["address", "name"])
def test_the_allowance_is_checked_again_at_each_delivery(own_deployment, own_chain, origin):
    own_deployment.config["webhooks"]["allow_networks"].append("::1/128")
    server = own_deployment.new_server().start()
    shop = Shop(server, own_chain)
    listener = own_deployment.new_receiver()

    with ports.held_on_ipv6(listener.server_port):
        shop.sdk.webhooks.create_endpoint(f"{origin}:{listener.server_port}/")
        server.stop()
        allowed = server.config["webhooks"].pop("allow_networks")
        server.start()

        shop.order()
        failures = 'stablepipe_webhook_attempts_total{status="failed"}'
        wait.until(lambda: failures in server.get("/metrics").text, "an attempt to fail")
        server.stop()
        assert listener.connections == 0

        server.config["webhooks"]["allow_networks"] = allowed
        server.start()
        wait.until(lambda: listener.connections, "the retry to connect")
        server.stop()
