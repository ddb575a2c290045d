"""What a request carries, and in which order requests come."""

import json

import pytest

from harness import wait
from harness.receiver import BOTH_VERIFIERS, accept, at_first
from harness.shop import PAID
from harness.webhooks import Endpoint, Gate, canceled_order


def test_both_verifiers_accept_live_deliveries_with_the_one_secret(deployment, shop, chain):
    other = Endpoint(deployment, shop)
    order = shop.order(metadata={"note": "Grüße, 订单 🧾"})
    shop.pay(order)
    chain.mine_to_final()

    shop.expect(order, PAID)

    for webhook in shop.receiver.attempts():
        assert webhook.verified_by(shop.receiver.secret) == BOTH_VERIFIERS
        assert webhook.verified_by(other.receiver.secret) == set()
        assert webhook.headers["webhook-id"] == webhook.event_id == json.loads(webhook.body)["id"]
        assert webhook.signature.startswith(f"t={webhook.headers['webhook-timestamp']},")
        assert webhook.headers["content-type"] == "application/json"
    assert len({webhook.delivery_id for webhook in shop.receiver.attempts() + other.got(4)}) == 8


def test_the_ten_newest_secrets_sign_after_many_rotations(deployment, shop):
    endpoint = Endpoint(deployment, shop)
    secrets = [endpoint.receiver.secret, *(shop.sdk.webhooks.rotate_secret(endpoint.id).secret for _ in range(11))]

    shop.order()

    [webhook] = endpoint.got(1)
    assert [webhook.verified_by(secret) for secret in secrets] == [set()] * 2 + [BOTH_VERIFIERS] * 10


@pytest.mark.parametrize("failure", [500, 403, 302, None], ids=["500", "403", "302", "hang-up"])
def test_a_failed_delivery_is_retried(shop, failure):
    shop.receiver.policy = at_first(failure, failure)

    order = shop.order()

    shop.expect(order, ["created"])
    attempts = shop.receiver.attempts()
    assert [attempt.answered for attempt in attempts] == [failure, failure, 200]
    assert len({(attempt.event_id, attempt.delivery_id) for attempt in attempts}) == 1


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


def test_an_event_that_is_always_refused_does_not_hold_back_finalized(shop, chain):
    order = shop.order()
    shop.receiver.policy = lambda webhook: 422 if webhook.is_about(order) and webhook.status == "detected" else 200
    shop.pay(order)
    chain.mine_to_final()

    wait.until(lambda: "finalized" in shop.receiver.history(order), "the event to step aside", meanwhile=shop.sell)

    assert shop.receiver.history(order) == ["created", "confirmed", "finalized"]
    assert sum(attempt.answered == 422 for attempt in shop.receiver.attempts()) >= 3


def test_a_stuck_delivery_holds_up_only_its_own_order(deployment, shop):
    with Gate() as gate:
        endpoint = Endpoint(deployment, shop, gate)
        stuck = canceled_order(shop)
        endpoint.got(1)
        endpoint.receiver.policy = accept

        later = shop.sell()

        wait.until_equal(lambda: endpoint.receiver.history(later), PAID)
        assert len(endpoint.receiver.attempts(stuck)) == 1
        endpoint.expect("pending", "pending", *["succeeded"] * 4)
        gate.open()
        wait.until_equal(lambda: endpoint.receiver.history(stuck), ["created", "canceled"])
