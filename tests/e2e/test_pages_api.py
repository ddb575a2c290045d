"""The routes behind the pages: what a stranger can reach without a key, and what a key shows of its tenant."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone

import httpx
import pytest

from harness import http, wait
from harness.anvil import new_address
from harness.deployment import Deployment
from harness.shop import Shop, address_of


def read(shop, session, secret: str | None) -> httpx.Response:
    headers = {} if secret is None else {"x-client-secret": secret}
    return http.client.get(f"{shop.server.url}/public/v1/checkouts/{session.id}", headers=headers)


def new_session(shop, **overrides):
    shop.import_address()
    return shop.sdk.checkout_sessions.create(**shop.order_fields(**overrides))


def new_link(shop, addresses: int) -> str:
    shop.sdk.addresses.import_addresses(shop.chain.name, [new_address() for _ in range(addresses)])
    pairs = [{"chain": shop.chain.name, "asset": "USDC"}]
    path = shop.post("/v1/payment-links", title="Tea", amount="4.00", accepted_assets=pairs)["path"]
    return f"{shop.server.url}/public/v1/links/{path.removeprefix('/l/')}"


def open_link(link: str, visitor: str, key: str | None = None) -> httpx.Response:
    headers = {"idempotency-key": key or secrets.token_hex(16), "x-forwarded-for": visitor}
    return http.client.post(f"{link}/checkouts", headers=headers, json={})


def statuses(link: str, visitors) -> list[int]:
    return [open_link(link, f"192.0.2.{visitor}").status_code for visitor in visitors]


@pytest.fixture
def shop_with(chain, tmp_path):
    """A shop on a server of its own, as a visitor's allowance outlasts a test."""
    with Deployment(tmp_path, "embedded", chain.config()) as deployment:

        def start(**web) -> Shop:
            deployment.config["web"] = web
            return Shop(deployment.new_server().start(), chain)

        yield start


def test_a_secret_opens_its_own_session_and_nothing_else(shop):
    session, other = new_session(shop, metadata={"margin": "private-note"}), new_session(shop)

    answer = read(shop, session, session.client_secret)

    assert answer.json()["instructions"][0]["address"].lower() == address_of(session.payment_order)
    assert "private-note" not in answer.text
    for secret in "", "wrong", session.client_secret[:-1], other.client_secret, shop.key, None:
        assert read(shop, session, secret).status_code == 404, secret
    as_key = {"authorization": f"Bearer {session.client_secret}"}
    assert http.client.get(f"{shop.server.url}/v1/account", headers=as_key).status_code == 401


def test_no_cache_may_keep_what_a_secret_opened(shop):
    session = new_session(shop)

    assert "no-store" in read(shop, session, session.client_secret).headers.get("cache-control", "")


def test_a_real_server_simulates_nothing(shop):
    session = new_session(shop)
    url = f"{shop.server.url}/public/v1/checkouts/{session.id}/simulate"

    answer = http.client.post(
        url, headers={"x-client-secret": session.client_secret}, json={"action": "pay", "chain": shop.chain.name}
    )

    assert answer.status_code == 404
    assert read(shop, session, session.client_secret).json()["is_simulated"] is False


def test_polling_is_limited_per_session_and_a_stranger_cannot_use_it_up(shop):
    session, other = new_session(shop), new_session(shop)
    assert {read(shop, other, "wrong").status_code for _ in range(40)} == {404}

    answers = (read(shop, session, session.client_secret) for _ in range(500))
    refusal = next(answer for answer in answers if answer.status_code != 200)

    assert (refusal.status_code, int(refusal.headers["retry-after"]) >= 1) == (429, True)
    assert read(shop, other, other.client_secret).status_code == 200


def test_a_visitor_is_limited_whatever_it_claims_to_be(shop_with):
    link = new_link(shop_with(), addresses=40)

    assert statuses(link, range(7)) == [201] * 5 + [429] * 2


def test_behind_a_trusted_proxy_each_visitor_and_each_link_has_a_limit(shop_with):
    shop = shop_with(trusted_proxies=["127.0.0.0/8"], link_checkouts_per_minute=8)
    link = new_link(shop, addresses=40)

    assert statuses(link, [1] * 6) == [201] * 5 + [429]
    assert open_link(link, "192.0.2.99, 192.0.2.1").status_code == 429
    assert statuses(link, range(2, 7))[::4] == [201, 429]
    assert statuses(new_link(shop, addresses=1), [7]) == [201]


def test_a_link_leaves_half_of_the_pool_to_the_merchant(shop_with):
    shop = shop_with(trusted_proxies=["127.0.0.0/8"])
    link = new_link(shop, addresses=10)
    first, again = (open_link(link, "192.0.2.200", key="k" * 32).json()["path"] for _ in range(2))
    assert first == again

    with ThreadPoolExecutor(12) as pool:
        outcomes = [status for [status] in pool.map(lambda visitor: statuses(link, [visitor]), range(24))]

    assert sorted(outcomes) == [201] * 4 + [429] * 20
    for order in shop.sdk.payment_orders.list():
        shop.sdk.payment_orders.cancel(order.id)
    assert statuses(link, [99]) == [429], "their addresses are in quarantine at this price"
    assert len({address_of(shop.order_from_pool("4.00")) for _ in range(5)}) == 5


def test_a_link_is_found_only_under_its_own_tenant(shop):
    link, stranger = new_link(shop, addresses=1), Shop(shop.server, shop.chain)

    assert http.client.get(link).json()["merchant"] == shop.org
    for wrong in link.replace(shop.org, stranger.org), link.replace("/sandbox/", "/live/"):
        assert http.client.get(wrong).status_code == 404


def test_every_page_and_asset_has_the_strict_headers(deployment):
    for path in "/console", "/c/cs_any", "/l/any/sandbox/pl_any", "/assets/checkout.js", "/assets/icon.svg":
        answer = deployment.server.get(path)
        policy = answer.headers["content-security-policy"]

        assert answer.status_code == 200
        assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= set(policy.split("; "))
        assert "unsafe" not in policy
        assert answer.headers["referrer-policy"] == "no-referrer"
        assert answer.headers["x-content-type-options"] == "nosniff"
    for name in "missing.js", "..%2FCargo.toml", "..%2Fsrc%2Fmain.rs":
        assert deployment.server.get(f"/assets/{name}").status_code == 404


def test_the_account_and_the_overview_are_of_the_keys_own_tenant(shop, chain, chains):
    first_day = datetime.now(timezone.utc).date().isoformat()
    shop.sell("7.77")
    shop.pay(shop.order(), "1.00")
    live, stranger = Shop(shop.server, chains["base"], "live", shop.org, read_only=True), Shop(shop.server, chain)

    def totals(each: Shop) -> list[float]:
        overview = each.get("/v1/overview", days=3)
        assert len(overview["days"]) == 3
        assert overview["days"][-1]["date"] >= first_day
        sums = [sum(float(day[name]) for day in overview["days"]) for name in ("orders", "finalized", "volume")]
        return [*sums, overview["open_exceptions"]]

    wait.until_equal(lambda: totals(shop), [2, 1, 7.77, 1])
    assert totals(live) == totals(stranger) == [0, 0, 0, 0]
    account = live.get("/v1/account")
    assert (account["org"], account["env"], account["read_only"]) == (shop.org, "live", True)
    assert [each["chain"] for each in account["chains"]] == ["base"]
    assert account["chains"][0]["explorer"].endswith("/tx/{}")
    assert [shop.request("GET", f"/v1/overview?days={days}").status_code for days in (0, 91)] == [400, 400]


def test_a_key_makes_lists_and_revokes_only_its_own_tenants_keys(shop, chain, chains):
    others = [Shop(shop.server, chains["base"], "live", shop.org), Shop(shop.server, chain)]
    made = shop.post("/v1/keys", name="till", read_only=True)

    def with_new_key(method: str, path: str) -> httpx.Response:
        return http.client.request(method, shop.server.url + path, headers={"authorization": f"Bearer {made['key']}"})

    assert with_new_key("GET", "/v1/account").json()["key_id"] == made["id"]
    assert with_new_key("POST", "/v1/keys").status_code == 403
    assert shop.get("/v1/keys")["total"] == 2
    assert made["key"] not in shop.request("GET", "/v1/keys").text
    for other in others:
        assert [key["id"] for key in other.get("/v1/keys")["items"]] == [other.get("/v1/account")["key_id"]]
        assert other.request("POST", f"/v1/keys/{made['id']}/revoke").status_code == 404
    climbed = shop.request("POST", "/v1/keys", json={"org": others[1].org, "env": "live"})
    assert climbed.status_code == 400 or (climbed.json()["org"], climbed.json()["env"]) == (shop.org, "sandbox")

    shop.post(f"/v1/keys/{made['id']}/revoke")
    assert with_new_key("GET", "/v1/account").status_code == 401
