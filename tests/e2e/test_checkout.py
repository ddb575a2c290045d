"""Checkout sessions and payment links, and the SDK's calls that we do not serve."""

import time
from concurrent.futures import ThreadPoolExecutor

from stableops.types import CreatePaymentLinkInput, UpdatePaymentLinkInput

from harness import wait
from harness.refusals import assert_refused, refused
from harness.shop import PAID, unix_time

PAGE = {
    "title": "Tea",
    "description": "A pot for two",
    "success_url": "https://shop.example/thanks",
    "cancel_url": "https://shop.example/cart",
    "walletconnect_project_id": "project-1",
}


def new_link(shop, **fields):
    required = {"title": "Tea", "amount": "12.00", "accepted_assets": [{"chain": shop.chain.name, "asset": "USDC"}]}
    return shop.sdk.payment_links.create(CreatePaymentLinkInput(**required | fields))


def test_a_checkout_session_follows_its_order(shop, chain):
    shop.import_address(mode="shared")
    sessions = shop.sdk.checkout_sessions
    fields = shop.order_fields("10.00", metadata={"cart": 7}, **PAGE)

    paid = sessions.create(**fields)
    canceled, expired = sessions.create(**shop.order_fields("20.00")), sessions.create(**shop.order_fields("30.00"))

    assert paid.model_dump(include=set(PAGE)) == PAGE
    assert (paid.status, paid.payment_order.metadata, canceled.title) == ("open", {"cart": 7}, None)
    assert paid.url.startswith(f"{shop.server.url}/c/{paid.id}?client_secret=")
    assert paid.client_secret != canceled.client_secret
    assert sessions.create(**fields) == paid
    with refused(409, "idempotency key"):
        sessions.create(**fields | {"title": "Coffee"})

    shop.sdk.payment_orders.cancel(canceled.payment_order.id)
    shop.post(f"/v1/payment-orders/{expired.payment_order.id}/expire")
    shop.pay(paid.payment_order)
    chain.mine_to_final()
    shop.expect(paid.payment_order, PAID)
    statuses = [shop.get(f"/v1/checkout-sessions/{session.id}")["status"] for session in (paid, canceled, expired)]
    assert statuses == ["completed", "canceled", "expired"]


def test_a_page_may_lead_only_to_a_web_address(shop):
    shop.import_address()

    with refused(400, "success_url"):
        shop.sdk.checkout_sessions.create(**shop.order_fields(success_url="javascript:void(0)"))
    with refused(400, "cancel_url"):
        new_link(shop, cancel_url="not a url")


def test_links_are_created_listed_and_changed(shop):
    links = shop.sdk.payment_links
    options = PAGE | {
        "amount_mode": "auto",
        "settlement_asset": "USDC",
        "expires_in_minutes": 10,
        "payer_fields": ["name"],
    }

    plain, full = new_link(shop), new_link(shop, **options)
    changed = links.update(full.id, UpdatePaymentLinkInput(title="Green tea", description=None))

    assert (plain.status, plain.amount_mode, plain.checkout_count, plain.description) == ("active", "exact", 0, None)
    assert full.model_dump(include=set(options)) == options
    assert plain.slug != full.slug
    assert changed == full.model_copy(
        update={"title": "Green tea", "description": None, "updated_at": changed.updated_at}
    )
    assert shop.get(f"/v1/payment-links/{full.id}")["title"] == "Green tea"
    wait.until_equal(links.list, [changed, plain])
    page = links.list_page(limit=1)
    assert (page.items, page.has_more, page.total) == ([changed], True, 2)
    with refused(400, "expires_in_minutes"):
        links.update(full.id, UpdatePaymentLinkInput(expires_in_minutes=31))
    with refused(404):
        links.orders("pl_unknown")


def test_a_link_opens_checkouts_and_lists_their_orders(shop, chain):
    links = shop.sdk.payment_links
    shop.import_address(mode="shared")
    link = new_link(shop, amount_mode="auto", expires_in_minutes=10, payer_fields=["email"])
    checkouts = f"/v1/payment-links/{link.id}/checkouts"
    payer = {"email": "payer@example.com"}

    first, retry, second = (shop.post(checkouts, key, payer=payer) for key in ("visit-1", "visit-1", "visit-2"))
    shop.order_from_pool("99.00")

    assert first == retry
    assert first["title"] == "Tea"
    order = shop.sdk.payment_orders.retrieve(first["payment_order"]["id"])
    assert 9 * 60 < unix_time(order.expires_at) - time.time() <= 10 * 60
    transfer = shop.pay(order)
    chain.mine_to_final()
    shop.expect(order, PAID)

    wait.until(lambda: links.orders(link.id, status="finalized").items, "the order to be listed as paid")
    page = links.orders(link.id)
    assert [entry.id for entry in page.items] == [second["payment_order"]["id"], order.id]
    assert (page.total, page.completed, page.link.checkout_count) == (2, 1, 2)
    assert page.items[1].payer.email == payer["email"]
    assert [[payment.model_dump() for payment in entry.payments] for entry in page.items] == [
        [],
        [{"chain": chain.name, "asset": "USDC", "amount": order.amount, "tx_hash": transfer.hash}],
    ]

    assert_refused(shop.request("POST", checkouts, json={"payer": payer}), "Idempotency-Key")
    links.update(link.id, UpdatePaymentLinkInput(status="inactive"))
    assert_refused(shop.request("POST", checkouts, "visit-3", json={"payer": payer}), status=409)


def test_calls_that_are_out_of_scope_say_so(shop):
    agents, billing = shop.sdk.agents, shop.sdk.merchant_subscriptions
    calls = [
        agents.get_policy,
        agents.list_sessions,
        lambda: agents.approve_action("action-1"),
        billing.plans.list,
        billing.settings.get,
        lambda: billing.plans.delete("plan-1"),
        lambda: billing.subscriptions.get_by_merchant_user_id("user-1"),
        shop.sdk.portal("a-portal-token").plans.list,
    ]

    # The SDK waits and retries after any 5xx.
    def expect_not_implemented(call):
        with refused(501):
            call()

    with ThreadPoolExecutor(len(calls)) as pool:
        list(pool.map(expect_not_implemented, calls))
