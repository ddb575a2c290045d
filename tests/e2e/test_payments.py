"""An order is created, paid and finalized."""

from decimal import Decimal

from harness import erc20, wait
from harness.anvil import FINAL_DEPTH, SAFE_DEPTH
from harness.shop import PAID, address_of, outlast


def test_a_transfer_takes_an_order_to_finalized(shop, chain):
    address = shop.import_address()
    order = shop.order_from_pool("25.00", metadata={"cart": "Grüße 🛒"})
    assert (order.status, order.amount, address_of(order)) == ("created", "25.00", address)
    created = shop.expect(order, ["created"])
    assert (created.type, created.data["id"]) == ("payment_order.created", order.id)

    transfer = shop.pay(order)
    block = chain.head()
    shop.expect(order, ["created", "detected"])
    chain.mine()
    confirmed = shop.expect(order, ["created", "detected", "confirmed"])
    assert confirmed.data["confirmations"] == 2
    chain.mine(FINAL_DEPTH - 1)
    finalized = shop.expect(order, PAID)

    expected = {
        "merchant_order_id": order.merchant_order_id,
        "from_status": "confirmed",
        "to_status": "finalized",
        "amount": "25.00",
        "metadata": {"cart": "Grüße 🛒"},
        "version": 4,
        "chain": "base-sepolia",
        "asset": "USDC",
        "address": address,
        "from_address": transfer.sender,
        "tx_hash": transfer.hash,
        "log_index": 0,
        "block_number": str(block.number),
        "block_hash": block.hash,
    }
    assert finalized.type == "payment.finalized"
    assert {name: finalized.data.get(name) for name in expected} == expected
    assert len(shop.receiver.attempts()) == len(PAID)
    assert shop.sdk.payment_orders.retrieve(order.id).settlement_asset == "USDC"
    wait.until_equal(lambda: [entry.id for entry in shop.sdk.payment_orders.list(status="finalized")], [order.id])
    assert shop.final_exceptions() == []


def test_a_block_one_short_of_the_final_mark_is_not_final(shop, chain):
    earlier, later = shop.order("10.00"), shop.order("20.00")
    shop.pay(earlier)
    shop.pay(later)

    chain.mine(FINAL_DEPTH - 1)

    shop.expect(earlier, PAID)
    shop.expect(later, ["created", "detected", "confirmed"])


def test_one_batched_withdrawal_pays_several_orders(shop, chain):
    orders = [shop.order("12.50") for _ in range(3)]

    chain.call(erc20.transfer_many([address_of(order) for order in orders], chain.units("12.50")))
    chain.mine()
    chain.mine_to_final()

    assert [shop.expect(order, PAID).data["log_index"] for order in orders] == [0, 1, 2]


def test_an_exchange_pays_through_a_contract_of_its_own(shop, chain):
    order = shop.order("25.00")

    call = erc20.withdraw(chain.tokens["USDC"], address_of(order), chain.units("25.00"))
    withdrawal = chain.call(call, token="unwatched")
    chain.mine(1 + FINAL_DEPTH)

    paid = shop.expect(order, PAID).data
    assert (paid["tx_hash"], paid["from_address"]) == (withdrawal.hash, chain.tokens["unwatched"])


def test_an_amount_beyond_64_bits_is_paid_to_the_last_unit(deployment, chains, chain):
    shop = deployment.open_shop(chains["bsc-testnet"])
    order = shop.order("1234.56")

    one_unit_short = shop.pay(order, "1234.559999999999999999")
    exact = shop.pay(order)
    shop.chain.mine_to_final()

    assert shop.expect(order, PAID).data["tx_hash"] == exact.hash
    shop.expect_exception(one_unit_short, kind="underpaid", amount="1234.559999999999999999")


def test_orders_of_one_price_share_an_address_by_their_amounts(shop, chain):
    address = shop.import_address(mode="shared")
    orders = [shop.order_from_pool("10.00", amount_mode="auto") for _ in range(20)]

    assert {(address_of(order), order.requested_amount) for order in orders} == {(address, "10.00")}
    assert len({Decimal(order.amount) for order in orders}) == 20
    assert all(0 <= Decimal(order.amount) - 10 < Decimal("0.01") for order in orders)
    taken = shop.post_order(shop.order_fields(orders[3].amount))
    assert taken.status_code == 409
    assert "no available address" in taken.json()["message"]

    paid = orders.pop(7)
    shop.pay(paid)
    chain.mine_to_final()

    shop.expect(paid, PAID)
    assert [shop.timeline(order) for order in orders] == [["created"]] * 19


def test_an_unpaid_order_expires_by_the_chains_clock(shop, chain):
    order = shop.order(seconds=2)

    outlast(order)
    assert shop.timeline(order) == ["created"]
    chain.mine(2)

    assert shop.expect(order, ["created", "expired"]).type == "payment.expired"


def test_a_timely_payment_finalizes_after_the_deadline(shop, chain):
    order = shop.order(seconds=2)
    shop.pay_in_time(order)

    outlast(order)
    chain.mine_to_final()

    shop.expect(order, PAID)


def test_larger_amounts_wait_for_stronger_thresholds(own_deployment, own_chain):
    chain = own_chain
    own_deployment.config["chains"] = chain.config(
        confirmed=[
            {"blocks": 2},
            {"from_amount": "100", "blocks": 3},
            {"from_amount": "1000", "mark": "safe"},
            {"from_amount": "10000", "mark": "finalized"},
        ]
    )
    own_deployment.new_server().start()
    shop = own_deployment.open_shop(chain)
    orders = [shop.order(amount) for amount in ("99.999999", "100.00", "1000.00", "10000.00")]

    def expect_statuses(*statuses):
        for order, status in zip(orders, statuses, strict=True):
            shop.expect(order, PAID[: PAID.index(status) + 1])

    for order in orders:
        chain.send(address_of(order), order.amount)
    chain.mine()
    expect_statuses("detected", "detected", "detected", "detected")
    chain.mine()
    expect_statuses("confirmed", "detected", "detected", "detected")
    chain.mine()
    expect_statuses("confirmed", "confirmed", "detected", "detected")
    chain.mine(SAFE_DEPTH - 2)
    expect_statuses("confirmed", "confirmed", "confirmed", "detected")
    chain.mine(FINAL_DEPTH - SAFE_DEPTH)
    expect_statuses("finalized", "finalized", "finalized", "finalized")
