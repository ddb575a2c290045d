"""A bad request gets an error that names the field, and changes nothing."""

import time
from contextlib import closing
from http.client import HTTPConnection

import pytest

from harness import wait
from harness.anvil import new_address
from harness.networks import NETWORKS
from harness.refusals import assert_refused
from harness.shop import in_seconds

CHECKSUMMED = "0x9858EfFD232B4033E47d90003D41EC34EcaEda94"


BAD_ORDER_FIELDS = [
    *(("amount", value) for value in ("", "abc", "0", "-5.00", "1e3", "1,50", " 5", "NaN", "1.0000001", "9" * 60)),
    ("amount", 25),
    ("amount", None),
    ("amount_mode", "roughly"),
    ("merchant_order_id", ""),
    ("merchant_order_id", "x" * 129),
    ("expires_at", "tomorrow"),
    ("expires_at", "2020-01-01T00:00:00Z"),
    ("expires_at", "9999-12-31T23:59:59Z"),
    ("accepted_assets", []),
    ("accepted_assets", "USDC"),
    ("accepted_assets", [{"chain": "dogecoin", "asset": "USDC"}]),
    ("accepted_assets", [{"chain": "base-sepolia", "asset": "USDC.e"}]),
    ("metadata", ["a list"]),
    ("metadata", {f"key{n}": n for n in range(17)}),
    ("address", "0x1234"),
]


@pytest.mark.parametrize(("field", "value"), BAD_ORDER_FIELDS, ids=lambda value: str(value)[:24])
def test_a_bad_order_field(shop, field, value):
    shop.import_address()
    good = shop.order_fields()

    assert_refused(shop.post_order(good | {field: value}, key="attempt-1"), field)

    # The key, the merchant's id and the pool's only address are all still unused.
    assert shop.post_order(good, key="attempt-1").status_code == 201


@pytest.mark.parametrize("field", ["merchant_order_id", "amount", "accepted_assets", "expires_at"])
def test_a_missing_order_field(shop, field):
    fields = shop.order_fields()
    del fields[field]

    assert_refused(shop.post_order(fields), field)


def test_a_sandbox_deadline_is_at_most_half_an_hour_away(shop):
    shop.import_address()

    assert_refused(shop.post_order(shop.order_fields(expires_at=in_seconds(60 * 60))), "expires_at")
    assert shop.post_order(shop.order_fields(expires_at=in_seconds(30 * 60))).status_code == 201


def test_an_order_without_an_idempotency_key(shop):
    assert_refused(shop.request("POST", "/v1/payment-orders", json=shop.order_fields()), "Idempotency-Key")


@pytest.mark.parametrize("path", ["/v1/payment-orders", "/v1/addresses/import", "/v1/webhook-endpoints"])
def test_a_body_that_is_not_a_json_object(shop, path):
    for body in b"", b'{"amount": ', b"amount=5", b"\xff\xfe", b"null", b"[" * 10_000:
        assert_refused(shop.request("POST", path, "attempt-1", content=body), "body")


@pytest.mark.parametrize(
    ("entry", "naming"),
    [
        ({"address": "0x1234"}, "addresses[1].address"),
        ({"address": "0x" + "g" * 40}, "addresses[1].address"),
        ({"address": "0x" + "é" * 20}, "addresses[1].address"),
        ({"address": "TUEZSdKsoDHQMeZwihtdoBiN46zxhGWYdH"}, "addresses[1].address"),
        ({"address": CHECKSUMMED.replace("EfFD", "efFD")}, "checksum"),
        ({"address": NETWORKS["base-sepolia"].tokens["USDC"]}, "contract"),
        ({"chain": "dogecoin"}, "addresses[1].chain"),
    ],
    ids=["short", "not-hex", "not-ascii", "tron", "checksum", "token", "chain"],
)
def test_one_bad_address_refuses_the_whole_import(shop, chain, entry, naming):
    good = {"chain": chain.name, "address": new_address()}
    entries = [good, {"chain": chain.name, "address": new_address()} | entry]

    assert_refused(shop.request("POST", "/v1/addresses/import", json={"addresses": entries}), naming)

    shop.import_address(good["address"])


def test_two_spellings_of_an_address_are_one_address(shop, chain):
    answer = shop.sdk.addresses.import_addresses(chain.name, [CHECKSUMMED, CHECKSUMMED.lower()])

    assert answer["imported"] == 1
    assert [entry["address"] for entry in answer["addresses"]] == [CHECKSUMMED.lower()]
    assert shop.sdk.addresses.import_addresses(chain.name, ["0x" + CHECKSUMMED[2:].upper()])["imported"] == 0
    wait.until_equal(lambda: shop.sdk.addresses.list()["items"], answer["addresses"])
    assert [pool["total"] for pool in shop.sdk.addresses.get_pools() if pool["chain"] == chain.name] == [1]


def test_a_bad_endpoint(shop):
    def create(**fields):
        return shop.request("POST", "/v1/webhook-endpoints", json={"url": shop.receiver.url} | fields)

    assert_refused(create(url="not a url"), "url")
    assert_refused(create(url=shop.receiver.url.replace("http", "ftp")), "url")
    assert_refused(create(enabled_events=["payment.teleported"]), "enabled_events")


def test_an_array_is_not_read_as_an_object(shop):
    assert_refused(shop.request("POST", "/v1/webhook-endpoints", json=[shop.receiver.url, None, None, False]), "body")


def test_a_bad_query(shop):
    for query, field in ("limit=0", "limit"), ("limit=201", "limit"), ("limit=many", "limit"), ("offset=-1", "offset"):
        assert_refused(shop.request("GET", f"/v1/exceptions?{query}"), field)
    assert_refused(shop.request("GET", "/v1/payment-orders?status=paid"), "status")


def test_an_unknown_order(shop):
    assert_refused(shop.request("GET", "/v1/payment-orders/po_unknown"), "payment order", 404)
    assert_refused(shop.request("POST", "/v1/payment-orders/po_unknown/cancel"), "payment order", 404)


@pytest.mark.parametrize(("path", "status"), [("/v1/refunds", 401), ("/v1/agent/policy", 501), ("/v1/nothing", 404)])
def test_a_refusal_that_needs_no_body_does_not_break_the_next_request(deployment, path, status):
    with closing(HTTPConnection(deployment.server.config["listen"], timeout=60)) as connection:
        connection.putrequest("POST", path)
        connection.putheader("content-length", "2")
        connection.endheaders()
        time.sleep(0.1)
        connection.send(b"{}")
        answer = connection.getresponse()
        assert (answer.status, bool(answer.read())) == (status, True)

        # This reconnects only if the answer said that the connection would close.
        connection.request("GET", "/healthz")
        assert connection.getresponse().status == 200
