"""Every route in the OpenAPI document, tried with keys that must reach nothing."""

import re
import secrets
from collections.abc import Iterator
from typing import NamedTuple

from harness import wait, xpub
from harness.anvil import FINAL_DEPTH, new_address
from harness.shop import Shop, address_of

# A POST that changes nothing.
CHECK = "POST /v1/reconciliation/check"


class Call(NamedTuple):
    route: str
    path: str
    options: dict

    def by(self, shop: Shop):
        return shop.request(self.route.split()[0], self.path, secrets.token_hex(8), **self.options)

    @property
    def is_read(self) -> bool:
        return self.route.startswith("GET") or self.route == CHECK


class Victim:
    """A shop with one of everything, and the sound requests that would read or change it."""

    def __init__(self, shop: Shop) -> None:
        self.shop, chain = shop, shop.chain
        start = chain.head().number
        paid, self.xpub = shop.sell(), xpub.new_xpub()
        idle = shop.post("/v1/addresses/xpubs", chain=chain.name, xpub=self.xpub, keep_available=20)["addresses"][-1]
        session = shop.sdk.checkout_sessions.create(**shop.order_fields())
        order = session.payment_order
        short = shop.pay(order, "24.00")
        chain.mine(FINAL_DEPTH)
        exception = shop.expect_exception(short, transfer_status="finalized")
        link = {"title": "Tea", "amount": "1.00", "accepted_assets": [{"chain": chain.name, "asset": "USDC"}]}
        webhook = shop.receiver.inbox(paid)[-1]
        self.ids = {
            "payment-orders": order.id,
            "checkout-sessions": session.id,
            "addresses": idle["id"],
            "exceptions": exception["id"],
            "events": wait.until(lambda: shop.get("/v1/events", tx_hash=short.hash)["items"], "the event")[0]["id"],
            "refunds": shop.sdk.refunds.create(paid.id, "1.00", new_address()).id,
            "payment-links": shop.post("/v1/payment-links", **link)["id"],
            "webhook-endpoints": shop.sdk.webhooks.list_endpoints()[0].id,
            "webhook-deliveries": webhook.delivery_id,
            "keys": shop.post("/v1/keys", name="spare")["id"],
        }
        handles = [paid.id, order.merchant_order_id, address_of(order), short.hash]
        self.recipient = address_of(order)
        self.traces = [*self.ids.values(), *handles, session.client_secret, idle["address"], webhook.event_id]

        refund = {"amount": "1.00", "destination_address": new_address()}
        self._queries = {
            "/v1/explain": [{"q": handle} for handle in handles],
            "/v1/exceptions": [{}, {"payment_order_id": order.id}],
            "/v1/refunds": [{}, {"payment_order_id": paid.id}],
            "/v1/events": [
                {},
                {"payment_order_id": paid.id},
                {"tx_hash": short.hash},
                {"to_address": address_of(order)},
            ],
            "/v1/webhook-deliveries": [
                {"extra_events": True},
                {"endpoint_id": self.ids["webhook-endpoints"]},
                {"payment_order_id": paid.id},
            ],
            "/v1/reconciliation": [{"format": "csv"}, {"format": "jsonl"}],
        }
        # These name something of the victim's in the body.
        self.claims = {
            "POST /v1/payment-orders": [shop.order_fields("2.00", address=address_of(paid))],
            "POST /v1/checkout-sessions": [shop.order_fields("3.00", address=idle["address"])],
            "POST /v1/addresses/import": [{"addresses": [{"chain": chain.name, "address": idle["address"]}]}],
            "POST /v1/addresses/xpubs": [{"chain": chain.name, "xpub": self.xpub, "keep_available": 10}],
            "POST /v1/refunds": [refund | {"payment_order_id": paid.id}, refund | {"exception_id": exception["id"]}],
        }
        self._bodies = self.claims | {
            "PATCH /v1/addresses/{id}": [{"label": "changed"}],
            "POST /v1/exceptions/{id}/resolve": [{"resolution": "accept", "by": "dana"}],
            "POST /v1/refunds/{id}/submit": [{"tx_hash": short.hash}],
            "POST /v1/payment-links": [link],
            "PATCH /v1/payment-links/{id}": [{"title": "Changed"}],
            "POST /v1/webhook-endpoints": [{"url": shop.receiver.url, "enabled_events": ["refund.failed"]}],
            "PATCH /v1/webhook-endpoints/{id}": [{"description": "changed"}],
            "POST /v1/webhook-endpoints/{id}/replay": [{"event_id": webhook.event_id}],
            "POST /v1/webhook-endpoints/{id}/replay-range": [{"from": paid.created_at}],
            "POST /v1/webhook-deliveries/replay-dead-letters": [{}, {"endpoint_id": self.ids["webhook-endpoints"]}],
            "PATCH /v1/settings": [{"accept_late": True}],
            "POST /v1/rescan": [{"chain": chain.name, "from_block": start, "to_block": chain.head().number}],
            CHECK: [{"chain": chain.name}],
        }

    def calls(self, document: dict) -> Iterator[Call]:
        ids = self.ids | {"chains": self.shop.chain.name}
        for template, operations in document["paths"].items():
            # These take no key, and have tests of their own.
            if template.startswith("/public/"):
                continue
            path = re.sub(r"([\w-]+)/\{\w+\}", lambda found: f"{found[1]}/{ids[found[1]]}", template)
            for method in operations.keys() & {"get", "post", "put", "patch", "delete"}:
                route = f"{method.upper()} {template}"
                if method == "get":
                    yield from (Call(route, path, {"params": query}) for query in self._queries.get(template, [{}]))
                else:
                    yield from (Call(route, path, {"json": body}) for body in self._bodies.get(route, [{}]))


def test_no_route_lets_a_key_reach_what_is_not_its_own(deployment, shop, chain, chains):
    victim = Victim(shop)
    every_call = list(victim.calls(deployment.server.get("/openapi.json").json()))
    calls = [call for call in every_call if call.path.startswith("/v1/")]
    strangers = [Shop(shop.server, chain), Shop(shop.server, chains["base"], "live", shop.org)]
    reader = Shop(shop.server, chain, org=shop.org, read_only=True)
    assert {call.route for call in calls} >= victim.claims.keys()

    def everything() -> list[str]:
        # The account tells how far the chains lag, which changes by itself.
        return [call.by(shop).text for call in calls if call.is_read and call.path != "/v1/account"]

    # Lists trail, and the link was made last.
    wait.until(shop.sdk.payment_links.list, "the lists to catch up")
    # The last event that the endpoint is owed is the refund's.
    wait.until(lambda: shop.receiver.of_type("refund."), "the last webhook")
    wait.until_equal(lambda: {each.status for each in shop.sdk.webhooks.list_deliveries()}, {"succeeded"})
    before = everything()

    for call in every_call:
        if call.path.startswith("/admin/"):
            assert {call.by(each).status_code for each in (shop, reader, *strangers)} == {401}, call

    for call in calls:
        assert call.by(reader).status_code == (200 if call.is_read else 403), call
        for stranger in strangers:
            answer = call.by(stranger)
            if "{" in call.route:
                assert answer.status_code == 404, (call, answer.text)
            elif call.route in victim.claims:
                assert answer.status_code in (400, 404, 409), (call, answer.text)
            assert answer.status_code < 500, (call, answer.text)
            # Any node tells where a transaction went.
            known = f"{call} {victim.recipient if call.path == '/v1/explain' else ''}"
            learnt = [trace for trace in victim.traces if trace in answer.text and trace not in known]
            assert learnt == [], (call, answer.text)

    neighbour = strangers[0]
    own_order = neighbour.order("24.00")
    stray = chain.send(neighbour.reserve_address(), "25.00")
    assert everything() == before
    chain.mine()
    own = neighbour.expect_exception(stray, kind="unmatched")
    assert neighbour.resolve(own, "accept", payment_order_id=victim.ids["payment-orders"]).status_code == 404
    together = {"payment_order_id": own_order.id, "with": [victim.ids["exceptions"]]}
    assert neighbour.resolve(own, "accept", **together).status_code == 404

    # The refusals were for the key: from the owner, each request is sound. Some find the state changed by others.
    for call in sorted(calls, key=lambda call: call.route.startswith("DELETE")):
        answer = call.by(shop)
        assert answer.is_success or answer.status_code == 409, (call, answer.text)
