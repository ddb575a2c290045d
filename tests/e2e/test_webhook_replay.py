"""Sending again: one delivery, one event, the dead letters, or a span of time."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

from harness import wait
from harness.receiver import BOTH_VERIFIERS, accept, at_first
from harness.refusals import refused
from harness.shop import Shop, in_seconds
from harness.tuned_fixtures import *  # noqa: F403
from harness.webhooks import COME_BACK_LATER, Endpoint, answers, canceled_order, delivery, orders

SETTINGS = {"retry_schedule": ["50ms"]}
DEAD_LETTERS = "/v1/webhook-deliveries/replay-dead-letters"


def test_a_replay_is_a_new_delivery_of_the_same_body_with_attempts_of_its_own(deployment, shop):
    endpoint = Endpoint(deployment, shop, at_first(200, 500))
    shop.order()
    [original] = endpoint.expect("succeeded")

    replay = delivery(shop, shop.sdk.webhooks.replay_delivery(original["id"]).delivery_id, "succeeded")

    first, _, again = endpoint.got(3)
    assert (again.event_id, again.body) == (first.event_id, first.body)
    assert again.delivery_id == replay["id"] != first.delivery_id
    assert again.verified_by(endpoint.receiver.secret) == BOTH_VERIFIERS
    assert (original["replay_of"], replay["replay_of"], answers(replay)) == (None, original["id"], [500, 200])
    assert endpoint.expect("succeeded", "succeeded")[0] == original


def test_any_event_of_the_tenant_can_be_sent_to_an_endpoint_but_no_other(deployment, shop, chain):
    stranger = Endpoint(deployment, Shop(deployment.server, chain))
    early = Endpoint(deployment, shop)
    shop.order()
    [event] = early.got(1)
    late = Endpoint(deployment, shop, enabled_events=["payment.finalized"])

    replay = delivery(shop, shop.sdk.webhooks.replay(late.id, event.event_id).delivery_id, "succeeded")

    assert [webhook.body for webhook in late.got(1)] == [event.body]
    assert (replay["webhook_endpoint_id"], replay["replay_of"]) == (late.id, None)
    for unknown in event.event_id, "evt_unknown":
        with refused(404):
            stranger.shop.sdk.webhooks.replay(stranger.id, unknown)


def test_a_successful_replay_ends_the_pending_retries(deployment, shop):
    endpoint = Endpoint(deployment, shop, at_first(COME_BACK_LATER))
    order = canceled_order(shop)
    parked, _ = endpoint.expect("failed", "pending")

    shop.sdk.webhooks.replay_delivery(parked["id"])

    ended, _, _ = endpoint.expect("succeeded", "succeeded", "succeeded")
    assert (ended["id"], ended["next_retry_at"]) == (parked["id"], None)
    assert [webhook.status for webhook in endpoint.receiver.attempts(order)] == ["created", "created", "canceled"]


def test_dead_letters_are_replayed_oldest_first_and_once(deployment, shop):
    webhooks = shop.sdk.webhooks
    endpoint, other = (Endpoint(deployment, shop, lambda _: 500) for _ in range(2))
    for _ in range(2):
        canceled_order(shop)
    dead = [each["id"] for each in endpoint.expect(*["dead_letter"] * 4)]
    others = [each["id"] for each in other.expect(*["dead_letter"] * 4)]
    endpoint.receiver.policy = other.receiver.policy = accept

    webhooks.replay_delivery(dead[0])
    some = shop.post(DEAD_LETTERS, endpoint_id=endpoint.id, limit=2)
    assert ([item["original_id"] for item in some["items"]], some["replayed"], some["has_more"]) == (dead[1:3], 2, True)
    [last] = webhooks.replay_dead_letters(endpoint.id, limit=5).items
    assert last.original_id == delivery(shop, last.delivery_id, "succeeded")["replay_of"] == dead[3]
    assert [item.original_id for item in webhooks.replay_dead_letters().items] == others

    assert shop.request("POST", DEAD_LETTERS).json() == {"replayed": 0, "items": [], "has_more": False}
    for each in endpoint, other:
        each.expect(*["dead_letter"] * 4, *["succeeded"] * 4)
        each.got(4 * 2 + 4)


def test_calls_at_the_same_time_replay_each_dead_letter_once(deployment, shop):
    endpoint = Endpoint(deployment, shop, lambda _: 500)
    orders(shop, 20)
    dead = endpoint.expect(*["dead_letter"] * 20)
    endpoint.receiver.policy = accept

    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda _: shop.post(DEAD_LETTERS), range(6)))

    replayed = [item["original_id"] for result in results for item in result["items"]]
    assert sorted(replayed) == sorted(each["id"] for each in dead)
    endpoint.expect(*["dead_letter"] * 20, *["succeeded"] * 20)
    endpoint.got(20 * 2 + 20)


def test_a_replay_that_dies_is_a_new_dead_letter(deployment, shop):
    endpoint = Endpoint(deployment, shop, at_first(*[500] * 4))
    shop.order()
    endpoint.expect("dead_letter")

    [first] = shop.sdk.webhooks.replay_dead_letters().items
    endpoint.expect("dead_letter", "dead_letter")
    [second] = shop.sdk.webhooks.replay_dead_letters().items

    assert second.original_id == first.delivery_id
    endpoint.expect("dead_letter", "dead_letter", "succeeded")


def test_replays_of_one_order_keep_their_turn_through_a_retry(deployment, shop):
    endpoint = Endpoint(deployment, shop, at_first(500))
    endpoint.post("disable")
    canceled_order(shop)
    endpoint.expect("dead_letter", "dead_letter")
    endpoint.post("enable")

    shop.sdk.webhooks.replay_dead_letters()

    assert [webhook.status for webhook in endpoint.got(3)] == ["created", "created", "canceled"]


def test_a_range_replays_what_the_present_filter_wants(deployment, shop):
    endpoint = Endpoint(deployment, shop, enabled_events=["payment_order.created"])
    made = []
    for _ in range(4):
        made.append(canceled_order(shop))
        time.sleep(0.01)
    sent = endpoint.expect(*["succeeded"] * 4)
    times = [each["payload"]["created_at"] for each in sent]

    result = endpoint.post("replay-range", **{"from": times[1], "to": times[3]})
    assert (result["replayed"], [item["original_id"] for item in result["items"]]) == (
        2,
        [sent[1]["id"], sent[2]["id"]],
    )
    assert {webhook.delivery_id for webhook in endpoint.got(6)[4:]} == {item["delivery_id"] for item in result["items"]}

    endpoint.patch(enabled_events=["payment_order.canceled"])
    [never_owed] = endpoint.post("replay-range", **{"from": times[3]})["items"]
    assert never_owed["original_id"] is None
    wait.until_equal(lambda: endpoint.receiver.history(made[3]), ["created", "canceled"])
    assert delivery(shop, never_owed["delivery_id"], "succeeded")["payload"] == json.loads(endpoint.got(7)[-1].body)
    assert endpoint.post("replay-range", **{"from": in_seconds(60)})["items"] == []
