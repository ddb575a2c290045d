"""Pools, and the ways in which addresses get into them."""

import secrets

from harness import wait, xpub
from harness.anvil import FINAL_DEPTH, new_address
from harness.refusals import assert_refused, refused
from harness.shop import PAID, address_of


def fill(shop, count: int, **options) -> list[dict]:
    addresses = [new_address() for _ in range(count)]
    return shop.sdk.addresses.import_addresses(shop.chain.name, addresses, **options)["addresses"]


def pool(shop) -> dict:
    [row] = [row for row in shop.sdk.addresses.get_pools() if row["chain"] == shop.chain.name]
    return row


def listed(shop, **query) -> list[str]:
    return sorted(entry["address"] for entry in shop.sdk.addresses.list(**query)["items"])


def test_lists_and_pools_follow_orders(shop, chain):
    entries = fill(shop, 3, label="till")
    addresses = sorted(entry["address"] for entry in entries)
    elsewhere = new_address()
    shop.sdk.addresses.import_addresses("bsc-testnet", [elsewhere], "shared")
    assert {(entry["label"], entry["mode"], entry["status"]) for entry in entries} == {("till", "single", "available")}

    order = shop.order_from_pool()

    level = {"chain": chain.name, "available": 2, "allocated": 1, "total": 3, "threshold": 5}
    assert pool(shop) == level | {"is_low": True}
    wait.until_equal(lambda: listed(shop, status="allocated"), [address_of(order)])
    wait.until_equal(lambda: listed(shop, chain=chain.name), addresses)
    assert listed(shop, chain="bsc-testnet", status="available") == [elsewhere]
    assert sorted(listed(shop, limit=3) + listed(shop, limit=3, offset=3)) == sorted([*addresses, elsewhere])
    assert shop.sdk.addresses.list(limit=3)["has_more"]

    shop.sdk.payment_orders.cancel(order.id)

    assert (pool(shop)["available"], pool(shop)["allocated"]) == (3, 0)
    wait.until_equal(lambda: listed(shop, chain=chain.name, status="available"), addresses)
    wait.until_equal(lambda: listed(shop, status="allocated"), [])


def test_an_update_changes_only_what_it_names(shop):
    [entry] = fill(shop, 1, label="till")
    update = shop.sdk.addresses.update

    assert update(entry["id"], mode="shared") == entry | {"mode": "shared"}
    assert update(entry["id"], label=None) == entry | {"mode": "shared", "label": None}
    with refused(400, "status"):
        update(entry["id"], status="allocated")
    with refused(404):
        update("addr_unknown", label="till")

    assert address_of(shop.order_from_pool("1.00")) == address_of(shop.order_from_pool("2.00")) == entry["address"]
    assert (pool(shop)["available"], pool(shop)["allocated"]) == (1, 0)


def test_reserved_and_disabled_addresses_leave_the_pool(shop):
    reserved, disabled = fill(shop, 2)
    shop.sdk.addresses.update(reserved["id"], status="reserved")
    shop.sdk.addresses.update(disabled["id"], status="disabled")

    assert_refused(shop.post_order(shop.order_fields()), "no available address", 409)
    assert_refused(shop.post_order(shop.order_fields(address=disabled["address"])), status=409)
    assert shop.post_order(shop.order_fields(address=reserved["address"])).status_code == 201
    wait.until_equal(lambda: listed(shop, status="disabled"), [disabled["address"]])

    shop.sdk.addresses.update(disabled["id"], status="available")
    assert address_of(shop.order_from_pool()) == disabled["address"]


def test_a_deleted_address_is_still_watched_and_owned(deployment, shop, chain):
    [entry] = fill(shop, 1)
    order = shop.order_from_pool("10.00")
    with refused(409):
        shop.sdk.addresses.remove(entry["id"])
    with refused(409):
        shop.sdk.addresses.update(entry["id"], mode="shared")
    shop.sdk.payment_orders.cancel(order.id)

    assert shop.sdk.addresses.remove(entry["id"]) == {"success": True}

    wait.until_equal(lambda: listed(shop), [])
    assert_refused(shop.post_order(shop.order_fields("20.00")), "no available address", 409)
    shop.expect_exception(shop.pay(order), kind="late")
    with refused(409):
        deployment.open_shop(chain).import_address(entry["address"])
    shop.import_address(entry["address"])
    assert address_of(shop.order_from_pool("20.00")) == entry["address"]


def test_an_order_claims_an_address_that_was_never_imported(deployment, shop, chain):
    address = new_address()

    order = shop.sdk.payment_orders.retrieve(shop.post_order(shop.order_fields(address=address)).json()["id"])

    wait.until_equal(
        lambda: [(entry["address"], entry["mode"], entry["status"]) for entry in shop.sdk.addresses.list()["items"]],
        [(address, "shared", "reserved")],
    )
    assert_refused(shop.post_order(shop.order_fields("1.00")), "no available address", 409)
    rival = deployment.open_shop(chain)
    assert_refused(rival.post_order(rival.order_fields("1.00", address=address)), status=409)
    shop.pay(order)
    chain.mine_to_final()
    shop.expect(order, PAID)


def test_a_low_pool_is_announced_once_until_it_is_refilled(deployment, shop, chain):
    receiver = shop.subscribe(deployment.new_receiver())

    def warnings() -> list[dict]:
        return [webhook.data for webhook in receiver.of_type("address.pool.low")]

    fill(shop, 7)
    for _ in range(4):
        shop.order_from_pool()
    fill(shop, 2)
    last = shop.order_from_pool()

    row = {"chain": chain.name, "threshold": 5}
    expected = [row | {"available": 5, "allocated": 2, "total": 7}, row | {"available": 4, "allocated": 5, "total": 9}]
    wait.until_equal(lambda: receiver.history(last), ["created"])
    wait.until_equal(lambda: sorted(warnings(), key=lambda row: row["total"]), expected)
    receiver.check_every_attempt()


def test_an_order_refused_for_want_of_an_address_is_announced(deployment, shop, chain):
    receiver = shop.subscribe(deployment.new_receiver(), enabled_events=["address.pool.low"])

    assert_refused(shop.post_order(shop.order_fields()), "no available address", 409)

    [warning] = wait.until(receiver.inbox, "the warning")
    assert (warning.data["chain"], warning.data["available"]) == (chain.name, 0)


def test_an_xpub_gives_the_addresses_that_a_wallet_would(deployment, chains, chain):
    shop = deployment.open_shop(chains["base"], "live")

    answer = shop.post("/v1/addresses/xpubs", chain="base", xpub=xpub.VECTOR, keep_available=10)

    by_label = {entry["label"]: entry["address"] for entry in answer["addresses"]}
    assert answer["imported"] == len(by_label) == 10
    assert [by_label["xpub 0/0"], by_label["xpub 0/1"]] == xpub.VECTOR_ADDRESSES


def test_an_xpub_refills_the_pool_ahead_of_need(shop, chain):
    shop.post("/v1/addresses/xpubs", chain=chain.name, xpub=xpub.new_xpub(), keep_available=10)
    orders = []

    for _ in range(2):
        orders += [shop.order_from_pool() for _ in range(6)]
        wait.until(lambda: pool(shop)["available"] >= 6, "a refill")

    assert len({address_of(order) for order in orders}) == 12
    total = pool(shop)["total"]
    assert total <= 22
    wait.until_equal(
        lambda: sorted(entry["label"] for entry in shop.sdk.addresses.list()["items"]),
        sorted(f"xpub 0/{index}" for index in range(total)),
    )
    chain.send(address_of(orders[-1]), orders[-1].amount)
    chain.mine(1 + FINAL_DEPTH)
    shop.expect(orders[-1], PAID)


def test_a_bad_xpub(shop, chain):
    good = {"chain": chain.name, "xpub": xpub.new_xpub()}
    mistyped = good["xpub"][:50] + ("a" if good["xpub"][50] != "a" else "b") + good["xpub"][51:]

    for field, value in ("xpub", mistyped), ("xpub", ""), ("keep_available", 9), ("keep_available", 5001):
        assert_refused(shop.request("POST", "/v1/addresses/xpubs", json=good | {field: value}), field)
    assert_refused(shop.request("POST", "/v1/addresses/xpubs", json=good | {"chain": "base"}), "base")


def test_a_pasted_secret_is_refused_and_never_repeated(shop, chain):
    [entry] = fill(shop, 1)
    private_key = secrets.token_hex(32)
    good = {"chain": chain.name, "address": new_address()}

    for secret in private_key, "0x" + private_key, xpub.new_xprv(), xpub.PHRASE:
        requests = [
            *(("POST", "import", {"addresses": [good | {field: secret}]}) for field in ("address", "label", "chain")),
            ("POST", "import", {"addresses": [good], "mode": secret}),
            ("POST", "import", {"addresses": [secret]}),
            ("POST", "xpubs", {"chain": chain.name, "xpub": secret}),
            ("POST", "xpubs", {"chain": secret, "xpub": xpub.VECTOR}),
            ("POST", "xpubs", {"chain": chain.name, "xpub": xpub.VECTOR, "keep_available": secret}),
            *(("PATCH", entry["id"], {field: secret}) for field in ("label", "mode", "status")),
        ]
        # Messages shorten what they quote.
        pieces = secret[:18], secret[-18:]
        for method, path, body in requests:
            answer = shop.request(method, f"/v1/addresses/{path}", json=body)
            assert answer.status_code == 400, (body, answer.text)
            assert not any(piece in answer.text for piece in pieces), (body, answer.text)
        assert not any(piece in shop.server.log for piece in pieces)

    wait.until_equal(lambda: shop.sdk.addresses.list()["items"], [entry])
