"""Managing endpoints, and reading their deliveries."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from stableops.types import WebhookDeliveryList

from harness import wait
from harness.receiver import BOTH_VERIFIERS, accept
from harness.refusals import assert_refused, refused
from harness.shop import PAID, Shop
from harness.webhooks import COME_BACK_LATER, Endpoint, Gate, answers, canceled_order, delivery, seconds


@pytest.fixture
def shop(deployment, chain):
    """Has no endpoint yet."""
    return Shop(deployment.server, chain)


def test_the_sdk_creates_lists_changes_and_removes_endpoints(deployment, shop):
    webhooks, url = shop.sdk.webhooks, deployment.new_receiver().url
    first = webhooks.create_endpoint(url, "till", ["payment.finalized"], redact_metadata=True)
    second = webhooks.create_endpoint(url)
    assert (first.url, first.description, first.enabled_events) == (url, "till", ["payment.finalized"])
    assert (first.redact_metadata, first.disabled_at) == (True, None)
    assert first.secret.startswith("whsec_")
    assert first.secret != second.secret
    first.secret = second.secret = None
    assert webhooks.list_endpoints() == [second, first]
    page = webhooks.list_endpoints_page(limit=1)
    assert (page.items, page.has_more, page.total) == ([second], True, 2)

    first.description = "back office"
    assert webhooks.update_endpoint(first.id, description="back office") == first
    first.enabled_events, first.redact_metadata = ["payment.expired"], False
    assert webhooks.update_endpoint(first.id, enabled_events=["payment.expired"], redact_metadata=False) == first
    first.description = None
    assert webhooks.update_endpoint(first.id, description=None) == first

    assert webhooks.remove_endpoint(second.id) == {"success": True}
    assert webhooks.list_endpoints() == [first]
    for call in webhooks.remove_endpoint, webhooks.rotate_secret, webhooks.update_endpoint:
        with refused(404):
            call(second.id)


def test_a_patch_keeps_what_it_leaves_out_and_clears_what_is_null(deployment, shop):
    endpoint = Endpoint(deployment, shop, enabled_events=["payment.finalized"], extra_events=["exception.opened"])
    before = endpoint.view()
    assert "secret" not in before

    assert endpoint.patch() == before
    changed = endpoint.patch(enabled_events=["payment.expired"])
    assert changed == before | {"enabled_events": ["payment.expired"]}
    assert endpoint.patch(extra_events=None) == changed | {"extra_events": []}
    assert endpoint.patch(enabled_events=None) == before | {"enabled_events": [], "extra_events": []}


def test_bad_input_is_refused_and_changes_nothing(deployment, shop):
    endpoint = Endpoint(deployment, shop)
    before = endpoint.view()

    for field, value in ("url", before["url"] + "/new"), ("enabled_events", ["*"]), ("description", "x" * 1025):
        assert_refused(shop.request("PATCH", endpoint.path, json={field: value}), field)
    assert_refused(shop.request("POST", f"{endpoint.path}/replay", json={}), "event_id")
    assert_refused(shop.request("POST", f"{endpoint.path}/replay-range", json={"from": "yesterday"}), "from")
    for limit in 0, 100_001:
        answer = shop.request("POST", "/v1/webhook-deliveries/replay-dead-letters", json={"limit": limit})
        assert_refused(answer, "limit")
    assert_refused(shop.request("GET", "/v1/webhook-deliveries?status=lost"), "status")
    assert_refused(shop.request("GET", "/v1/webhook-events?after=soon"), "after")
    for path in "/v1/webhook-endpoints/unknown", "/v1/webhook-deliveries/unknown":
        assert_refused(shop.request("GET", path), status=404)

    assert endpoint.view() == before


@pytest.mark.parametrize("backend", ["embedded"], scope="session")
def test_a_tenant_may_have_a_thousand_endpoints(own_deployment):
    shop = Shop(own_deployment.new_server().start(), None)
    fields = {"url": own_deployment.new_receiver().url}

    def create():
        return shop.request("POST", "/v1/webhook-endpoints", json=fields)

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: create().status_code, range(1000))) == {201}
    assert_refused(create(), status=409)
    shop.sdk.webhooks.remove_endpoint(shop.sdk.webhooks.list_endpoints()[0].id)
    assert create().status_code == 201


def test_an_endpoint_gets_only_what_it_asked_for(deployment, shop, chain):
    everything = Endpoint(deployment, shop)
    picky = Endpoint(deployment, shop, enabled_events=["payment.finalized"], redact_metadata=True)
    order = shop.order(metadata={"email": "payer@example.com"})
    shop.pay(order)
    chain.mine_to_final()

    [recorded] = picky.expect("succeeded")

    [redacted], full = picky.got(1), everything.got(len(PAID))[-1]
    picky.receiver.check_every_attempt()
    assert redacted.event_id == full.event_id
    assert full.data["metadata"] == {"email": "payer@example.com"}
    assert redacted.data == full.data | {"metadata": None}
    assert recorded["payload"] == json.loads(redacted.body)
    picky.post("replay", event_id=everything.receiver.inbox()[0].event_id)
    assert b"payer@example.com" not in picky.got(2)[-1].body


def test_a_new_filter_leaves_earlier_events_owed_or_not_as_they_were(deployment, shop):
    endpoint = Endpoint(deployment, shop, lambda _: 503, enabled_events=["payment_order.created"])
    before = canceled_order(shop)

    endpoint.patch(enabled_events=["payment_order.canceled"])
    after = canceled_order(shop)
    endpoint.receiver.policy = accept

    endpoint.expect("succeeded", "succeeded")
    assert [endpoint.receiver.history(order) for order in (before, after)] == [["created"], ["canceled"]]


def test_the_sdk_lists_deliveries_by_status_endpoint_and_order(deployment, shop):
    webhooks = shop.sdk.webhooks
    good, bad = Endpoint(deployment, shop), Endpoint(deployment, shop, lambda _: COME_BACK_LATER)
    first, second = canceled_order(shop), shop.order()
    good.expect("succeeded", "succeeded", "succeeded")
    bad.expect("failed", "pending", "failed")

    everything = webhooks.list_deliveries()

    assert [each.payment_order_id for each in everything] == [second.id] * 2 + [first.id] * 4
    for field, name, value in (
        *(("status", "status", status) for status in ("pending", "succeeded", "failed", "dead_letter")),
        ("webhook_endpoint_id", "endpoint_id", bad.id),
        ("payment_order_id", "payment_order_id", first.id),
    ):
        items = [each for each in everything if getattr(each, field) == value]
        page = WebhookDeliveryList(items=items, has_more=False, total=len(items))
        wait.until_equal(partial(webhooks.list_deliveries_page, **{name: value}), page)
    pages = [webhooks.list_deliveries_page(limit=4, offset=offset) for offset in (0, 4, 8)]
    assert [(page.has_more, page.total) for page in pages] == [(True, 6), (False, 6), (False, 6)]
    assert [each for page in pages for each in page.items] == everything

    [sent] = webhooks.list_deliveries("succeeded", good.id, second.id)
    [webhook] = good.receiver.attempts(second)
    assert (sent.id, sent.event_id, sent.event_type) == (webhook.delivery_id, webhook.event_id, webhook.type)
    assert (sent.attempts, sent.response_status, sent.payload) == (1, 200, json.loads(webhook.body))
    assert (sent.error_message, sent.next_retry_at, sent.dead_lettered_at) == (None, None, None)
    assert seconds(sent.created_at) <= seconds(sent.last_attempt_at) <= seconds(sent.succeeded_at)
    [waiting] = webhooks.list_deliveries("pending")
    assert (waiting.attempts, waiting.response_status, waiting.last_attempt_at) == (0, None, None)


def test_a_ping_is_signed_tried_once_and_kept_out_of_the_sdks_lists(deployment, shop):
    endpoint = Endpoint(deployment, shop, enabled_events=["payment.finalized"])

    good = delivery(shop, endpoint.post("ping")["deliveryId"], "succeeded")
    endpoint.receiver.policy = lambda _: 500
    bad = delivery(shop, endpoint.post("ping")["deliveryId"], "dead_letter")

    ping, _ = endpoint.got(2)
    assert (ping.type, ping.data) == ("webhook.ping", {"webhook_endpoint_id": endpoint.id})
    assert ping.verified_by(endpoint.receiver.secret) == BOTH_VERIFIERS
    assert (answers(good), answers(bad)) == ([200], [500])
    assert good["event_id"] != bad["event_id"]
    wait.until_equal(lambda: [each["id"] for each in endpoint.deliveries(extra_events=True)], [good["id"], bad["id"]])
    assert shop.sdk.webhooks.list_deliveries() == []
    assert shop.sdk.webhooks.replay_dead_letters().replayed == 0


def test_events_for_a_disabled_endpoint_are_listed_and_can_be_replayed(deployment, shop):
    endpoint = Endpoint(deployment, shop, lambda _: COME_BACK_LATER)
    waiting = shop.order()
    endpoint.expect("failed")

    disabled = endpoint.post("disable")
    endpoint.receiver.policy = accept
    new = canceled_order(shop)

    assert disabled["disabled_at"]
    assert disabled["disabled_reason"] == "manual"
    assert endpoint.post("disable") == endpoint.view() == disabled
    dead = endpoint.expect(*["dead_letter"] * 3)
    assert [each["attempts"] for each in dead] == [1, 0, 0]
    assert all("disabled" in each["error_message"] and each["dead_lettered_at"] for each in dead)

    enabled = endpoint.post("enable")
    assert endpoint.post("enable") == enabled == disabled | {"disabled_at": None, "disabled_reason": None}
    shop.order()
    endpoint.expect(*["dead_letter"] * 3, "succeeded")
    endpoint.got(2)
    assert shop.sdk.webhooks.replay_dead_letters(endpoint.id).replayed == 3
    histories = [["created"], ["created", "canceled"]]
    wait.until_equal(lambda: [endpoint.receiver.history(order) for order in (waiting, new)], histories)


def test_a_disabled_endpoint_gets_one_attempt_at_a_ping_or_a_replay_and_stays_disabled(deployment, shop):
    endpoint = Endpoint(deployment, shop, lambda _: 500)
    endpoint.post("disable")
    shop.order()
    [dead] = endpoint.expect("dead_letter")

    assert answers(delivery(shop, shop.sdk.webhooks.replay_delivery(dead["id"]).delivery_id, "dead_letter")) == [500]
    endpoint.receiver.policy = accept
    assert answers(delivery(shop, shop.sdk.webhooks.replay_delivery(dead["id"]).delivery_id, "succeeded")) == [200]
    assert answers(delivery(shop, endpoint.post("ping")["deliveryId"], "succeeded")) == [200]

    assert shop.sdk.webhooks.list_endpoints()[0].disabled_at


def test_deleting_an_endpoint_ends_its_deliveries(deployment, shop):
    witness = Endpoint(deployment, shop)
    with Gate() as gate:
        endpoint = Endpoint(deployment, shop, gate)
        canceled_order(shop)
        endpoint.got(1)

        shop.sdk.webhooks.remove_endpoint(endpoint.id)
        gate.open(500)

    dead = endpoint.expect("dead_letter", "dead_letter")
    assert [each["error_message"] for each in dead if "deleted" not in each["error_message"]] == []
    sent = len(endpoint.receiver.attempts())
    assert shop.request("POST", f"/v1/webhook-deliveries/{dead[0]['id']}/replay").status_code in (404, 409)
    assert_refused(shop.request("POST", f"{endpoint.path}/ping"), status=404)
    assert shop.sdk.webhooks.replay_dead_letters().replayed == 0
    shop.order()
    witness.expect(*["succeeded"] * 3)
    assert len(endpoint.receiver.attempts()) == sent
