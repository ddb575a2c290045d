"""Endpoints that hang or are down for long. No attempt times out here, and no retry falls due."""

import itertools
import time
from collections import Counter

from harness import wait
from harness.deployment import SHOP_EVENTS
from harness.receiver import accept
from harness.tuned_fixtures import *  # noqa: F403
from harness.webhooks import COME_BACK_LATER, Endpoint, Gate, delivery, orders, seconds

MOST_IN_FLIGHT = 4
SETTINGS = {"retry_schedule": ["1h"], "timeout": "10m", "max_in_flight": MOST_IN_FLIGHT}
FAILURES_TO_BE_DOWN = 16
READ_AHEAD_WHILE_DOWN = 1024


def test_a_hundred_hanging_endpoints_hold_up_no_other(deployment, shop, chain):
    shop.receiver = shop.subscribe(deployment.new_receiver(), enabled_events=SHOP_EVENTS)
    hanging, paths = deployment.new_receiver(), [f"/{number}" for number in range(100)]
    for path in paths:
        shop.sdk.webhooks.create_endpoint(hanging.url + path, enabled_events=["payment_order.created"])

    def requests() -> Counter:
        return Counter(webhook.path for webhook in hanging.attempts())

    with Gate() as hanging.policy:
        orders(shop, MOST_IN_FLIGHT + 1)
        wait.until_equal(requests, dict.fromkeys(paths, MOST_IN_FLIGHT))

        shop.sell()
        deployment.open_shop(chain).sell()

        assert requests() == dict.fromkeys(paths, MOST_IN_FLIGHT)
        hanging.policy.open()
        wait.until_equal(requests, dict.fromkeys(paths, MOST_IN_FLIGHT + 2))


def test_a_down_endpoint_gets_one_request_at_a_time_and_then_all_of_its_backlog(deployment, shop):
    endpoint = Endpoint(deployment, shop, lambda _: 500)
    receiver = endpoint.receiver
    orders(shop, FAILURES_TO_BE_DOWN)
    endpoint.expect(*["failed"] * FAILURES_TO_BE_DOWN)
    backlog = READ_AHEAD_WHILE_DOWN + 50

    with Gate() as receiver.policy:
        orders(shop, backlog)
        wait.until_equal(lambda: endpoint.count("pending"), backlog)
        assert receiver.in_flight == 1
        receiver.policy.open()

    total = FAILURES_TO_BE_DOWN + backlog
    wait.until_equal(lambda: len(receiver.inbox()), total)
    wait.until_equal(lambda: endpoint.count("succeeded"), total)
    assert len(receiver.attempts()) == FAILURES_TO_BE_DOWN + total
    assert receiver.most_in_flight <= MOST_IN_FLIGHT


def test_a_probe_finds_the_endpoint_back_and_its_backlog_drains_within_the_limit(deployment, shop):
    def slowly(_) -> int:
        time.sleep(0.02)
        return 200

    endpoint = Endpoint(deployment, shop, lambda _: COME_BACK_LATER)
    shop.order()
    endpoint.expect("failed")
    endpoint.receiver.policy = lambda _: 503
    orders(shop, 40)
    _, *failed = endpoint.expect(*["failed"] * 41)
    waits = [seconds(each["next_retry_at"]) - seconds(each["last_attempt_at"]) for each in failed]
    assert 3600 <= min(waits) < max(waits) - 60 < 3600 * 1.1, "jitter spreads the retries"

    endpoint.receiver.most_in_flight = 0
    endpoint.receiver.policy = slowly

    asked_to_wait, *_ = endpoint.expect("failed", *["succeeded"] * 40)
    assert asked_to_wait["attempts"] == 1
    assert 1 < endpoint.receiver.most_in_flight <= MOST_IN_FLIGHT
    log = delivery(shop, failed[-1]["id"], "succeeded")["attempt_log"]
    assert [(each["response_status"], each["is_extra"]) for each in (log[0], log[-1])] == [(503, False), (200, True)]


def test_an_early_attempt_that_fails_uses_up_no_retry(deployment, shop):
    endpoint = Endpoint(deployment, shop, lambda _: 503)
    orders(shop, 6)
    before = endpoint.expect(*["failed"] * 6)
    numbers = itertools.count()
    endpoint.receiver.policy = lambda webhook: 503 if next(numbers) else accept(webhook)

    shop.order()

    wait.until_equal(lambda: [each["attempts"] for each in endpoint.deliveries()], [2] * 6 + [1])
    *after, _ = endpoint.expect(*["failed"] * 6, "succeeded")
    assert [each["next_retry_at"] for each in after] == [each["next_retry_at"] for each in before]
