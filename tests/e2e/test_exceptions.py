"""Transfers that pay nothing."""

import pytest

from harness import erc20, wait
from harness.anvil import FINAL_DEPTH, new_address
from harness.shop import PAID, address_of, outlast


@pytest.mark.parametrize(("sent", "kind"), [("24.999999", "underpaid"), ("25.000001", "overpaid")])
def test_a_wrong_amount_pays_nothing(shop, chain, sent, kind):
    order = shop.order("25.00")

    transfer = shop.pay(order, sent)
    shop.expect_exception(
        transfer,
        kind=kind,
        status="open",
        payment_order_id=order.id,
        chain="base-sepolia",
        asset="USDC",
        address=address_of(order),
        amount=sent,
        transfer_status="detected",
    )
    chain.mine()
    shop.expect_exception(transfer, transfer_status="confirmed")
    chain.mine_to_final()
    shop.expect_exception(transfer, kind=kind, transfer_status="finalized")
    shop.expect(order, ["created"])

    shop.pay(order)
    chain.mine_to_final()
    shop.expect(order, PAID)


@pytest.mark.parametrize(
    ("network", "env", "token"), [("base", "live", "USDbC"), ("base-sepolia", "sandbox", "USDC.e")]
)
def test_a_look_alike_token_pays_nothing(deployment, chains, chain, network, env, token):
    shop = deployment.open_shop(chains[network], env)
    order = shop.order("25.00")

    transfer = shop.pay(order, token=token)
    shop.chain.mine_to_final()

    shop.expect_exception(
        transfer,
        kind="wrong_asset",
        asset=token,
        amount="25.00",
        payment_order_id=order.id,
        transfer_status="finalized",
    )
    shop.expect(order, ["created"])


def test_a_late_transfer_pays_nothing(shop, chain):
    order = shop.order(seconds=2)
    outlast(order)
    chain.mine(2)
    shop.expect(order, ["created", "expired"])

    transfer = shop.pay(order)
    chain.mine_to_final()

    shop.expect_exception(transfer, kind="late", payment_order_id=order.id, transfer_status="finalized")
    shop.expect(order, ["created", "expired"])


def test_a_transfer_past_the_window_is_late_even_before_the_order_expires(shop, chain):
    order = shop.order(seconds=2)
    outlast(order)

    transfer = shop.pay(order)
    chain.mine_to_final()

    shop.expect_exception(transfer, kind="late", payment_order_id=order.id, transfer_status="finalized")
    shop.expect(order, ["created", "expired"])


def test_a_transfer_after_a_cancel_is_late(shop, chain):
    order = shop.order()
    assert shop.sdk.payment_orders.cancel(order.id).status == "canceled"

    transfer = shop.pay(order)
    chain.mine_to_final()

    shop.expect_exception(transfer, kind="late", payment_order_id=order.id, transfer_status="finalized")
    assert shop.expect(order, ["created", "canceled"]).type == "payment_order.canceled"


def test_a_transfer_on_another_chain_pays_nothing(shop, chains):
    order = shop.order()
    other_chain = chains["bsc-testnet"]

    transfer = other_chain.send(address_of(order), order.amount)
    other_chain.mine(1 + FINAL_DEPTH)

    shop.expect_exception(
        transfer, kind="wrong_chain", chain="bsc-testnet", payment_order_id=order.id, transfer_status="finalized"
    )
    shop.expect(order, ["created"])


def test_a_transfer_to_an_idle_address_is_unmatched(shop, chain):
    transfer = chain.send(shop.import_address(), "0.01")
    chain.mine()

    shop.expect_exception(transfer, kind="unmatched", payment_order_id=None, amount="0.01")


def test_of_two_transfers_that_fit_the_first_to_be_final_pays(shop, chain):
    order = shop.order()
    first, second = shop.pay(order), shop.pay(order)
    marker = chain.send(shop.import_address(), "1.00")
    chain.mine()
    shop.expect_exception(marker, kind="unmatched")
    assert len(shop.exceptions()) == 1, "neither is a duplicate until one is final"

    chain.mine_to_final()

    assert shop.expect(order, PAID).data["tx_hash"] == first.hash
    shop.expect_exception(second, kind="duplicate", payment_order_id=order.id, transfer_status="finalized")


def test_equal_transfers_in_one_transaction_each_count(shop, chain):
    order = shop.order("25.00")

    chain.call(erc20.transfer_many([address_of(order)] * 3, chain.units("25.00")))
    chain.mine()

    assert [entry["kind"] for entry in shop.final_exceptions()] == ["duplicate"] * 2
    shop.expect(order, PAID)


def test_a_late_payer_cannot_pay_the_next_order_on_a_reused_address(shop, chain):
    abandoned = shop.order("25.00")
    shop.sdk.payment_orders.cancel(abandoned.id)

    same_price = shop.post_order(shop.order_fields("25.00"))
    assert same_price.status_code == 409
    assert "no available address" in same_price.json()["message"]
    successor = shop.order_from_pool("30.00")
    assert address_of(successor) == address_of(abandoned)

    late = shop.pay(abandoned)
    shop.expect_exception(late, kind="late", payment_order_id=abandoned.id)
    shop.expect(successor, ["created"])
    shop.pay(successor)
    chain.mine_to_final()
    shop.expect(successor, PAID)


def test_paying_a_finalized_order_again_is_a_duplicate(shop):
    order = shop.sell("25.00")
    assert shop.post_order(shop.order_fields("25.00")).status_code == 409

    again = shop.pay(order)

    shop.expect_exception(again, kind="duplicate", payment_order_id=order.id)
    shop.expect(order, PAID)


def test_quarantine_ends(own_deployment, own_chain):
    own_deployment.config["orders"] |= {"quarantine": "2s", "paid_quarantine": "1h"}
    own_deployment.new_server().start()
    shop = own_deployment.open_shop(own_chain)
    # A quarantine never ends before the order's own window does.
    abandoned = shop.order("25.00", seconds=3)
    shop.sdk.payment_orders.cancel(abandoned.id)

    def order_at_the_same_price():
        own_chain.mine()
        answer = shop.post_order(shop.order_fields("25.00"))
        assert answer.status_code in (201, 409), answer.text
        return answer.is_success and shop.sdk.payment_orders.retrieve(answer.json()["id"])

    successor = wait.until(order_at_the_same_price, "the quarantine to end")
    assert address_of(successor) == address_of(abandoned)
    shop.pay(successor)
    own_chain.mine_to_final()
    shop.expect(successor, PAID)


def test_noise_changes_no_order_and_opens_no_exception(shop, chain):
    order = shop.order("25.00")
    address = address_of(order)

    chain.send(address, "0")
    chain.send(address, "0.009999")
    chain.send(address, "25.00", token="unwatched")
    chain.send(new_address(), "25.00")
    failed = chain.call(erc20.transfer_and_fail(address, chain.units("25.00")))
    chain.mine()

    assert chain.receipt(failed)["status"] == "0x0"
    assert shop.final_exceptions() == []
    shop.expect(order, ["created"])


def test_a_move_between_ones_own_addresses_is_no_exception(deployment, shop, chain):
    till, safe = shop.import_address(), shop.import_address()
    neighbours = deployment.open_shop(chain).import_address()

    chain.send(safe, "500.00", sender=till)
    from_outside = chain.send(safe, "500.00", sender=neighbours)
    chain.mine()

    assert [entry["tx_hash"] for entry in shop.final_exceptions()] == [from_outside.hash]
