"""The merchant sends the money back, and the chain says whether it arrived."""

from concurrent.futures import ThreadPoolExecutor

from harness import erc20, wait
from harness.anvil import FINAL_DEPTH, new_address
from harness.refusals import assert_refused, refused
from harness.shop import PAID, address_of


def verdict(shop, refund):
    def judged():
        latest = shop.sdk.refunds.retrieve(refund.id)
        return latest.status != "submitted" and latest

    return wait.until(judged, "the refund to be judged")


def expect_events(shop, refund, history: list[str]) -> None:
    wait.until_equal(
        lambda: [webhook.status for webhook in shop.receiver.of_type("refund.") if webhook.data["id"] == refund.id],
        history,
    )
    shop.receiver.check_every_attempt()


def test_a_refund_is_confirmed_once_its_transfer_is_final(shop, chain):
    refunds, payer = shop.sdk.refunds, new_address()
    order = shop.sell("25.00")

    refund = refunds.create(order.id, "10.50", payer)

    expected = {
        "status": "requested",
        "payment_order_id": order.id,
        "source_payment_event_id": shop.expect(order, PAID).data["normalized_event_id"],
        "chain": chain.name,
        "asset": "USDC",
        "amount": "10.50",
        "amount_minor": "10500000",
        "source_address": address_of(order),
        "destination_address": payer,
        "tx_hash": None,
    }
    assert refund.model_dump(include=set(expected)) == expected
    transfer = chain.send(payer, "10.50", sender=address_of(order))
    chain.mine()
    submitted = refunds.submit(refund.id, transfer.hash)
    assert (submitted.status, submitted.tx_hash) == ("submitted", transfer.hash)
    with refused(409):
        refunds.cancel(refund.id)

    chain.mine_to_final()

    confirmed = verdict(shop, refund)
    assert (confirmed.status, confirmed.failure_reason) == ("confirmed", None)
    assert confirmed.submitted_at <= confirmed.confirmed_at
    expect_events(shop, refund, ["requested", "submitted", "confirmed"])
    wait.until_equal(lambda: refunds.list(payment_order_id=order.id, status="confirmed"), [confirmed])
    assert refunds.list(status="requested") == refunds.list(payment_order_id=shop.order().id) == []
    shop.expect(order, PAID)


def test_a_transfer_that_a_reorg_takes_confirms_nothing_until_it_is_mined_again(shop, chain):
    refunds, payer = shop.sdk.refunds, new_address()
    order = shop.sell("25.00")
    witness, refund = refunds.create(order.id, "1.00", payer), refunds.create(order.id, "2.00", payer)
    earlier = chain.send(payer, "1.00")
    chain.mine()
    transfer = chain.send(payer, "2.00")
    chain.mine()
    refunds.submit(refund.id, transfer.hash)
    refunds.submit(witness.id, earlier.hash)

    chain.mine(FINAL_DEPTH - 1)
    assert verdict(shop, witness).status == "confirmed"
    assert refunds.retrieve(refund.id).status == "submitted"
    chain.reorg_out(transfer)
    shop.final_exceptions()
    assert refunds.retrieve(refund.id).status == "submitted"

    chain.send_again(transfer)
    chain.mine(1 + FINAL_DEPTH)
    assert verdict(shop, refund).status == "confirmed"


def test_a_transaction_that_does_not_repay_fails_the_refund_and_frees_its_amount(shop, chain):
    refunds, payer = shop.sdk.refunds, new_address()
    older = chain.send(payer, "1.00")
    chain.mine()
    order = shop.sell("6.00")
    attempts = {
        "older than the payment": older,
        "failed": chain.call(erc20.transfer_and_fail(payer, chain.units("1.00"))),
        "short": chain.send(payer, "0.999999"),
        "too much": chain.send(payer, "1.000001"),
        "look-alike": chain.send(payer, "1.00", token="USDC.e"),
        "to a stranger": chain.send(new_address(), "1.00"),
    }
    submitted = {
        name: refunds.submit(refunds.create(order.id, "1.00", payer).id, transaction.hash)
        for name, transaction in attempts.items()
    }

    chain.mine(1 + FINAL_DEPTH)

    judged = {name: verdict(shop, refund) for name, refund in submitted.items()}
    assert {name: refund.status for name, refund in judged.items()} == dict.fromkeys(attempts, "failed")
    assert all(refund.failure_reason for refund in judged.values())
    assert len({judged[name].failure_reason for name in ("older than the payment", "failed", "short")}) == 3
    expect_events(shop, judged["short"], ["requested", "submitted", "failed"])
    assert refunds.create(order.id, "6.00", payer).status == "requested"


def test_one_transfer_settles_one_refund(shop, chain):
    refunds, payer = shop.sdk.refunds, new_address()
    orders = [shop.sell("10.00"), shop.sell("20.00")]
    twice = chain.call(erc20.transfer_many([payer] * 2, chain.units("5.00")))
    claims = [refunds.submit(refunds.create(order.id, "5.00", payer).id, twice.hash) for order in orders * 2]

    chain.mine(1 + FINAL_DEPTH)

    assert sorted(verdict(shop, refund).status for refund in claims) == ["confirmed"] * 2 + ["failed"] * 2
    afterwards = refunds.submit(refunds.create(orders[1].id, "5.00", payer).id, "0x" + twice.hash[2:].upper())
    assert verdict(shop, afterwards).status == "failed"


def test_refunds_never_exceed_the_payment(shop):
    refunds, order = shop.sdk.refunds, shop.sell("10.00")
    fields = {"payment_order_id": order.id, "amount": "3.00", "destination_address": new_address()}

    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda _: shop.request("POST", "/v1/refunds", json=fields), range(6)))

    assert sorted(answer.status_code for answer in answers) == [201] * 3 + [409] * 3
    with refused(409):
        refunds.create(order.id, "1.000001", new_address())
    last = refunds.create(order.id, "1.00", new_address())
    canceled = refunds.cancel(last.id)
    assert (canceled.status, bool(canceled.canceled_at)) == ("canceled", True)
    with refused(409):
        refunds.submit(last.id, "0x" + "ab" * 32)

    rest = fields | {"amount": "1.00"}
    assert shop.post("/v1/refunds", "attempt-1", **rest) == shop.post("/v1/refunds", "attempt-1", **rest)
    assert_refused(shop.request("POST", "/v1/refunds", "attempt-1", json=fields), "idempotency key", 409)
    wait.until_equal(lambda: len(refunds.list()), 5)
    page = refunds.list_page(limit=2, offset=1)
    assert (page.items[0], len(page.items), page.has_more, page.total) == (canceled, 2, True, 5)


def test_a_refund_needs_a_final_payment_and_sound_fields(shop):
    refunds, payer = shop.sdk.refunds, new_address()
    paid, under_way = shop.sell(), shop.order()
    shop.pay(under_way)
    shop.expect(under_way, ["created", "detected"])

    with refused(409):
        refunds.create(under_way.id, "1.00", payer)
    with refused(404):
        refunds.create("po_unknown", "1.00", payer)
    for amount in "0", "-1", "1.0000001", "some":
        with refused(400, "amount"):
            refunds.create(paid.id, amount, payer)
    with refused(400, "destination_address"):
        refunds.create(paid.id, "1.00", "0x1234")
    with refused(400, "tx_hash"):
        refunds.submit(refunds.create(paid.id, "1.00", payer).id, "0x1234")


def test_an_exception_is_refunded_and_can_then_pay_nothing(shop, chain):
    order = shop.order("25.00")
    transfer = shop.pay(order, "24.00")
    exception = shop.expect_exception(transfer, transfer_status="detected")
    fields = {"exception_id": exception["id"], "amount": "24.00", "destination_address": transfer.sender}
    assert_refused(shop.request("POST", "/v1/refunds", json=fields), status=409)
    stray = chain.send(shop.reserve_address(), "3.00")
    chain.mine(1 + FINAL_DEPTH)
    unmatched = shop.expect_exception(stray, transfer_status="finalized")
    assert_refused(shop.request("POST", "/v1/refunds", json=fields | {"amount": "24.000001"}), status=409)

    refund = shop.sdk.refunds.retrieve(shop.post("/v1/refunds", **fields)["id"])
    orderless = shop.post("/v1/refunds", exception_id=unmatched["id"], amount="3.00", destination_address=stray.sender)

    assert (refund.payment_order_id, shop.sdk.refunds.retrieve(orderless["id"]).payment_order_id) == (order.id, "")
    shop.expect_exception(transfer, status="resolved", resolution="refund")
    assert_refused(shop.resolve(exception, "accept"), status=409)
    shop.sdk.refunds.submit(refund.id, chain.send(transfer.sender, "24.00").hash)
    chain.mine(1 + FINAL_DEPTH)
    assert verdict(shop, refund).status == "confirmed"
    shop.expect(order, ["created"])


def test_an_accepted_transfer_is_refunded_up_to_what_came_in_and_only_once(shop, chain):
    order = shop.order("25.00")
    transfer = shop.pay(order, "24.00")
    chain.mine_to_final()
    exception = shop.expect_exception(transfer, transfer_status="finalized")
    shop.resolve(exception, "accept")
    shop.expect(order, PAID)

    with refused(409):
        shop.sdk.refunds.create(order.id, "25.00", transfer.sender)
    shop.sdk.refunds.create(order.id, "24.00", transfer.sender)

    fields = {"exception_id": exception["id"], "amount": "1.00", "destination_address": transfer.sender}
    assert_refused(shop.request("POST", "/v1/refunds", json=fields), status=409)
