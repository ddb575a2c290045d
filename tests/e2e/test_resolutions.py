"""An operator, or the org's policy, decides what becomes of an exception."""

from harness import wait
from harness.anvil import FINAL_DEPTH
from harness.refusals import assert_refused
from harness.shop import PAID, PAID_AFTER_A_REORG, address_of

PAID_AFTER_EXPIRY = ["created", "expired", *PAID[1:]]
EXCEPTION_EVENTS = [f"exception.{what}" for what in ("opened", "finalized", "reverted", "resolved")]


def accept(shop, exception: dict, **fields) -> dict:
    answer = shop.resolve(exception, "accept", **fields)
    assert answer.status_code == 200, answer.text
    return answer.json()


def expire(shop, order) -> None:
    shop.post(f"/v1/payment-orders/{order.id}/expire")


def change_settings(shop, **settings) -> dict:
    answer = shop.request("PATCH", "/v1/settings", json=settings)
    assert answer.status_code == 200, answer.text
    return answer.json()


def test_an_overpayment_is_found_from_its_order_and_accepting_it_finalizes_once(shop, chain):
    order, other = shop.order("25.00"), shop.order("10.00")
    shop.pay(other, "11.00")
    transfer = shop.pay(order, "30.00")
    chain.mine_to_final()
    shop.expect_exception(transfer, transfer_status="finalized")
    [exception] = shop.get("/v1/exceptions", payment_order_id=order.id)["items"]
    assert (exception["kind"], exception["resolution"]) == ("overpaid", None)

    resolved = accept(shop, exception, note="a tip")
    again = accept(shop, exception, note="a tip")

    expected = {"status": "resolved", "resolution": "accept", "resolved_by": "dana", "note": "a tip"}
    assert expected.items() <= resolved.items()
    assert resolved["resolved_at"]
    assert resolved == again == shop.get(f"/v1/exceptions/{exception['id']}")
    finalized = shop.expect(order, PAID).data
    assert (finalized["reason"], finalized["tx_hash"]) == ("accepted", transfer.hash)
    wait.until_equal(lambda: shop.get("/v1/exceptions", status="resolved", kind="overpaid")["items"], [resolved])
    assert_refused(shop.resolve(exception, "credit"), status=409)

    shop.expect_exception(shop.pay(order), kind="duplicate", payment_order_id=order.id)
    shop.expect(order, PAID)


def test_an_order_paid_in_parts_is_final_only_when_every_part_is(shop, chain):
    order = shop.order("25.00")
    first = shop.pay(order, "10.00")
    chain.mine_to_final()
    second = shop.pay(order, "15.00")
    parts = [
        shop.expect_exception(first, kind="underpaid", transfer_status="finalized"),
        shop.expect_exception(second, kind="underpaid", transfer_status="detected"),
    ]

    accept(shop, parts[0], **{"with": [parts[1]["id"]]})

    shop.expect(order, ["created", "detected"])
    chain.mine(FINAL_DEPTH - 1)
    shop.expect(order, ["created", "detected", "confirmed"])
    chain.mine()
    shop.expect(order, PAID)
    for transfer in first, second:
        shop.expect_exception(transfer, status="resolved", resolution="accept", transfer_status="finalized")


def test_an_accepted_late_transfer_revives_its_order(shop, chain):
    order = shop.order()
    expire(shop, order)

    accept(shop, shop.expect_exception(shop.pay(order), kind="late"))

    shop.expect(order, PAID_AFTER_EXPIRY[:3])
    chain.mine_to_final()
    assert shop.expect(order, PAID_AFTER_EXPIRY).data["reason"] == "accepted"


def test_an_acceptance_follows_its_transfer_through_a_reorg(shop, chain):
    order = shop.order("25.00")
    transfer = shop.pay(order, "24.00")
    accept(shop, shop.expect_exception(transfer, kind="underpaid"))
    shop.expect(order, ["created", "detected"])

    chain.reorg_out(transfer)
    shop.expect_exception(transfer, status="reverted", resolution="accept")
    shop.expect(order, ["created", "detected", "reverted"])
    chain.send_again(transfer)
    chain.mine(1 + FINAL_DEPTH)

    shop.expect(order, PAID_AFTER_A_REORG)
    shop.expect_exception(transfer, status="resolved", resolution="accept", transfer_status="finalized")


def test_an_unmatched_transfer_is_accepted_for_the_order_that_is_named(shop, chain):
    transfer = chain.send(shop.reserve_address(), "25.00")
    order = shop.order("25.00")
    chain.mine(1 + FINAL_DEPTH)
    exception = shop.expect_exception(transfer, kind="unmatched", transfer_status="finalized")
    assert_refused(shop.resolve(exception, "accept"), "payment_order_id")
    assert_refused(shop.resolve(exception, "accept", payment_order_id="po_unknown"), status=404)

    assert accept(shop, exception, payment_order_id=order.id)["payment_order_id"] == order.id

    assert shop.expect(order, PAID).data["tx_hash"] == transfer.hash
    wait.until_equal(lambda: shop.get("/v1/exceptions", payment_order_id=order.id)["total"], 1)
    second_order = shop.order("25.00")
    assert_refused(shop.resolve(exception, "accept", payment_order_id=second_order.id), status=409)
    shop.expect(second_order, ["created"])


def test_only_a_ticket_can_be_changed_and_a_paid_order_accepts_no_more(shop):
    order = shop.sell()
    transfer = shop.pay(order)
    exception = shop.expect_exception(transfer, kind="duplicate")
    assert_refused(shop.resolve(exception, "shrug"), "resolution")
    assert_refused(shop.resolve(exception, "ticket", by=""), "by")
    assert_refused(shop.resolve({"id": "unknown"}, "ticket"), status=404)
    assert_refused(shop.resolve(exception, "accept"), status=409)

    assert shop.resolve(exception, "ticket", note="asked the payer").json()["resolution"] == "ticket"
    assert shop.resolve(exception, "credit", by="lee").json()["resolution"] == "credit"

    assert_refused(shop.resolve(exception, "ticket"), status=409)
    shop.expect_exception(transfer, status="resolved", resolution="credit", resolved_by="lee")
    shop.expect(order, PAID)


def test_an_org_opts_in_to_accepting_late_transfers(shop, chain):
    assert shop.get("/v1/settings") == {"accept_late": False, "accept_overpaid": False}
    assert change_settings(shop, accept_late=True) == {"accept_late": True, "accept_overpaid": False}
    late, short, canceled, generous = (shop.order(amount) for amount in ("10.00", "20.00", "30.00", "40.00"))
    expire(shop, late)
    expire(shop, short)
    shop.sdk.payment_orders.cancel(canceled.id)

    accepted = shop.pay(late)
    left_open = [shop.pay(short, "19.00"), shop.pay(canceled), shop.pay(generous, "41.00")]
    chain.mine_to_final()

    shop.expect(late, PAID_AFTER_EXPIRY)
    shop.expect_exception(accepted, kind="late", resolution="accept", resolved_by="policy")
    for transfer in left_open:
        shop.expect_exception(transfer, status="open", transfer_status="finalized")
    assert [shop.timeline(order)[-1] for order in (short, canceled, generous)] == ["expired", "canceled", "created"]


def test_an_org_opts_in_to_accepting_overpayments_on_single_addresses(shop, chain):
    change_settings(shop, accept_overpaid=True)
    single, short = shop.order("10.00"), shop.order("20.00")
    address = shop.import_address(mode="shared")
    shared = shop.order_from_pool("30.00")
    assert address_of(shared) == address

    accepted = shop.pay(single, "10.50")
    left_open = {"underpaid": shop.pay(short, "19.00"), "overpaid": shop.pay(shared, "30.50")}
    chain.mine_to_final()

    shop.expect(single, PAID)
    shop.expect_exception(accepted, kind="overpaid", resolution="accept", resolved_by="policy")
    for kind, transfer in left_open.items():
        shop.expect_exception(transfer, kind=kind, status="open", transfer_status="finalized")
    assert shop.timeline(short) == shop.timeline(shared) == ["created"]


def test_only_endpoints_that_opt_in_hear_of_exceptions(deployment, shop, chain):
    def subscribe(**fields):
        receiver = deployment.new_receiver()
        receiver.secret = shop.post("/v1/webhook-endpoints", url=receiver.url, **fields)["secret"]
        return receiver

    default, extra = subscribe(), subscribe(extra_events=EXCEPTION_EVENTS)
    picky = subscribe(enabled_events=["exception.resolved"])
    # The SDK fails a whole page over one event type that it does not know.
    assert len(shop.sdk.webhooks.list_endpoints()) == 4
    order = shop.order("25.00")

    transfer = shop.pay(order, "24.00")
    shop.expect_exception(transfer, status="open")
    chain.reorg_out(transfer)
    chain.send_again(transfer)
    chain.mine(1 + FINAL_DEPTH)
    resolved = accept(shop, shop.expect_exception(transfer, transfer_status="finalized"))

    story = ["opened", "reverted", "opened", "finalized", "resolved"]
    wait.until_equal(lambda: [webhook.status for webhook in extra.of_type("exception.")], story)
    wait.until_equal(lambda: [webhook.data for webhook in picky.inbox()], [resolved])
    wait.until_equal(lambda: [default.history(order), extra.history(order)], [PAID, PAID])
    assert default.of_type("exception.") == []
    extra.check_every_attempt()
