"""Creating and canceling orders: retries, races and refusals."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from stableops import StableOpsError

from harness import wait
from harness.refusals import assert_refused
from harness.shop import PAID, address_of, outlast


def test_a_retry_gets_the_original_answer_even_after_the_order_is_paid(shop, chain):
    shop.import_address()
    fields = shop.order_fields(seconds=3)
    original = shop.post_order(fields, key="attempt-1")
    assert original.status_code == 201
    order = shop.sdk.payment_orders.retrieve(original.json()["id"])
    assert shop.post_order(fields, key="attempt-1").json() == original.json()

    shop.pay_in_time(order)
    chain.mine_to_final()
    shop.expect(order, PAID)
    outlast(order)

    retry = shop.post_order(fields, key="attempt-1")
    assert (retry.status_code, retry.json()) == (201, original.json())
    shop.expect(order, PAID)


def test_a_key_with_another_body_is_refused(shop):
    order = shop.order("25.00")

    with pytest.raises(StableOpsError, match="idempotency key reused with different request body") as refusal:
        shop.order("26.00", merchant_order_id=order.merchant_order_id, expires_at=order.expires_at)

    assert refusal.value.status == 409


def test_a_merchant_order_id_is_used_once(shop):
    order = shop.order()
    shop.import_address()

    answer = shop.post_order(shop.order_fields(merchant_order_id=order.merchant_order_id), key="a-new-key")

    assert (answer.status_code, answer.json()["message"]) == (409, "merchant_order_id already used")


def test_simultaneous_retries_make_one_order(shop):
    for _ in range(3):
        shop.import_address()
    fields = shop.order_fields()

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda _: shop.post_order(fields, key="attempt-1"), range(8)))

    assert {answer.status_code for answer in answers} == {201}
    assert len({answer.json()["id"] for answer in answers}) == 1


def test_simultaneous_orders_never_share_a_single_address(shop):
    addresses = [shop.import_address() for _ in range(4)]

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda n: shop.post_order(shop.order_fields(f"{n}.00")), range(1, 9)))

    assert sorted(answer.status_code for answer in answers) == [201] * 4 + [409] * 4
    given = [answer.json()["payment_instructions"][0]["address"] for answer in answers if answer.is_success]
    assert sorted(given) == sorted(addresses)


def test_an_order_refused_for_an_empty_pool_can_be_retried(shop):
    fields = shop.order_fields()
    with pytest.raises(StableOpsError, match="no available address") as refusal:
        shop.sdk.payment_orders.create(**fields)
    assert refusal.value.status == 409

    address = shop.import_address()

    assert address_of(shop.sdk.payment_orders.create(**fields)) == address


def test_an_order_with_a_payment_under_way_cannot_be_canceled(shop, chain):
    order = shop.order()
    shop.pay(order)
    shop.expect(order, ["created", "detected"])

    with pytest.raises(StableOpsError) as refusal:
        shop.sdk.payment_orders.cancel(order.id)

    assert refusal.value.status == 409
    chain.mine_to_final()
    shop.expect(order, PAID)


def test_orders_are_listed_newest_first_by_page_and_status(shop):
    shop.import_address(mode="shared")
    oldest_first = [shop.order_from_pool(f"{price}.00").id for price in range(1, 6)]
    orders = shop.sdk.payment_orders
    orders.cancel(oldest_first[1])

    def page(**query):
        answer = orders.list_page(**query)
        return [order.id for order in answer.items], answer.has_more, answer.total

    newest_first = oldest_first[::-1]
    wait.until_equal(lambda: page(status="canceled"), ([oldest_first[1]], False, 1))
    wait.until_equal(page, (newest_first, False, 5))
    assert page(limit=2, offset=1) == (newest_first[1:3], True, 5)
    assert page(limit=2, offset=3) == (newest_first[3:], False, 5)
    assert page(offset=5) == ([], False, 5)
    wait.until_equal(lambda: page(status="created", offset=2), ([oldest_first[2], oldest_first[0]], False, 4))


def test_an_operator_forces_expiry(shop, chain):
    unpaid, under_way = shop.order("10.00"), shop.order("20.00")
    transfer = shop.pay(under_way)
    shop.expect(under_way, ["created", "detected"])

    assert shop.post(f"/v1/payment-orders/{unpaid.id}/expire")["status"] == "expired"
    assert_refused(shop.request("POST", f"/v1/payment-orders/{under_way.id}/expire"), status=409)
    assert shop.expect(unpaid, ["created", "expired"]).data["reason"] == "operator_expired"

    chain.reorg_out(transfer)
    shop.expect(under_way, ["created", "detected", "reverted"])
    shop.post(f"/v1/payment-orders/{under_way.id}/expire")
    shop.expect(under_way, ["created", "detected", "reverted", "expired"])
    shop.expect_exception(shop.pay(unpaid), kind="late", payment_order_id=unpaid.id)
