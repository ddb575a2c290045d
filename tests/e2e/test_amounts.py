"""Amounts that tell the orders on a shared address apart, and that a wallet can send."""

from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from itertools import combinations

from harness.refusals import assert_refused
from harness.shop import PAID


def order_at_once(shop, count: int, price: str) -> list:
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(lambda _: shop.post_order(shop.order_fields(price, amount_mode="auto")), range(count)))


def test_simultaneous_orders_of_one_price_each_get_an_amount_of_their_own(shop):
    shop.import_address(mode="shared")

    answers = order_at_once(shop, 40, "10.00")

    assert {answer.status_code for answer in answers} == {201}
    amounts = {Decimal(answer.json()["amount"]) for answer in answers}
    assert len(amounts) == 40
    assert all(10 <= amount < Decimal("10.01") for amount in amounts)


def test_a_step_of_whole_cents_is_used_up_and_then_the_pool_is_empty(own_deployment, own_chain):
    own_deployment.config["orders"] |= {"auto_step": "0.01", "auto_limit": "0.05"}
    own_deployment.new_server().start()
    shop = own_deployment.open_shop(own_chain)
    shop.import_address(mode="shared")

    answers = order_at_once(shop, 8, "10.00")

    amounts = sorted(answer.json()["amount"] for answer in answers if answer.is_success)
    assert amounts == ["10.00", "10.01", "10.02", "10.03", "10.04"]
    for answer in answers:
        if not answer.is_success:
            assert_refused(answer, "no available address", 409)


def test_an_exchanges_fee_cannot_turn_one_payers_amount_into_anothers(shop, chain):
    shop.import_address(mode="shared")
    # Dearer ones come both before and after cheaper ones.
    prices = ["10.10", "10.00", "11.00", "10.50", "10.01", "15.00", "9.00"] * 2
    orders = [shop.order_from_pool(price, amount_mode="auto") for price in prices]

    fees = {Decimal(fee) for fee in ("0.01", "0.10", "0.50", "1", "2", "5")}
    assert not {abs(Decimal(one.amount) - Decimal(other.amount)) for one, other in combinations(orders, 2)} & fees

    less_the_fee = shop.pay(orders[0], str(Decimal(orders[0].amount) - Decimal("0.10")))
    chain.mine_to_final()
    shop.expect_exception(less_the_fee, status="open", transfer_status="finalized")
    assert {shop.sdk.payment_orders.retrieve(order.id).status for order in orders} == {"created"}


def test_an_amount_is_never_finer_than_the_coarsest_accepted_token(shop, chain):
    # Both are called USDC.
    six, eighteen = ({"chain": name, "asset": "USDC"} for name in ("base-sepolia", "bsc-testnet"))
    shop.sdk.addresses.import_addresses("bsc-testnet", [shop.import_address(mode="shared")], "shared")

    for assets in [six], [eighteen, six]:
        fields = shop.order_fields("10.12345678", accepted_assets=assets)
        assert_refused(shop.post_order(fields), "amount")
        assert_refused(shop.request("POST", "/v1/checkout-sessions", "attempt-1", json=fields), "amount")
        link = {"title": "Tea", "amount": fields["amount"], "accepted_assets": assets}
        assert_refused(shop.request("POST", "/v1/payment-links", json=link), "amount")
    assert shop.order_from_pool("10.12345678", accepted_assets=[eighteen]).amount == "10.12345678"

    orders = [shop.order_from_pool("20.00", amount_mode="auto", accepted_assets=[eighteen, six]) for _ in range(3)]
    assert all(len(order.amount.partition(".")[2]) <= 6 for order in orders)
    shop.pay(orders[-1])
    chain.mine_to_final()
    shop.expect(orders[-1], PAID)
