"""Answering "I paid, where is it?": chain events, explanations and rescans."""

from stableops.types import NormalizedEvent

from harness import erc20, wait
from harness.anvil import FINAL_DEPTH, new_address
from harness.refusals import assert_refused
from harness.shop import PAID, PAID_AFTER_A_REORG, address_of


def events(shop, **query) -> list[dict]:
    return shop.get("/v1/events", **query)["items"]


def explain(shop, query: str) -> dict:
    return shop.get("/v1/explain", q=query)


def rescan(shop, from_block: int) -> dict:
    return shop.post("/v1/rescan", chain=shop.chain.name, from_block=from_block, to_block=shop.chain.head().number)


def test_chain_events_list_every_inflow(shop, chain):
    order, safe = shop.order("25.00"), shop.reserve_address()
    payment = shop.pay(order)
    block = chain.head()
    dust, stray = chain.send(safe, "0.001"), chain.send(safe, "3.00", token="USDC.e")
    sweep = chain.send(safe, "25.00", sender=address_of(order))
    chain.send(new_address(), "5.00", sender=safe)
    chain.mine(1 + FINAL_DEPTH)

    outcomes = {"payment": payment, "dust": dust, "exception": stray, "internal": sweep}
    wait.until_equal(
        lambda: sorted((event["tx_hash"], event["outcome"], event["status"]) for event in events(shop)),
        sorted((transfer.hash, outcome, "finalized") for outcome, transfer in outcomes.items()),
    )
    [event] = events(shop, payment_order_id=order.id)
    expected = {
        "id": shop.expect(order, PAID).data["normalized_event_id"],
        "from_address": payment.sender,
        "to_address": address_of(order),
        "amount": "25000000",
        "log_index": 0,
        "block_number": str(block.number),
    }
    assert NormalizedEvent(**event).model_dump(include=set(expected)) == expected
    assert event["confirmations"] > FINAL_DEPTH
    assert events(shop, tx_hash=payment.hash) == events(shop, to_address=address_of(order)) == [event]
    assert [entry["tx_hash"] for entry in events(shop, to_address=safe, asset="USDC.e")] == [stray.hash]
    assert (len(events(shop, chain=chain.name, limit=2)), events(shop, chain="bsc-testnet")) == (2, [])

    detail = shop.get(f"/v1/events/{event['id']}")
    assert detail["raw_chain_event"]["block_hash"] == block.hash
    assert (detail["payment_order"]["id"], detail["payment_order"]["status"]) == (order.id, "finalized")
    assert_refused(shop.request("GET", "/v1/events/unknown"), status=404)


def test_any_handle_on_a_payment_explains_it(shop, chain):
    order = shop.order("25.00", merchant_order_id="cart 7/a&b")
    short, exact = shop.pay(order, "24.00"), shop.pay(order)
    chain.mine_to_final()
    wait.until_equal(lambda: [event["status"] for event in events(shop)], ["finalized"] * 2)

    for query in order.id, order.merchant_order_id, address_of(order):
        answer = explain(shop, query)
        explanations = {transfer["tx_hash"]: transfer["explanation"] for transfer in answer["transfers"]}
        assert answer["summary"]
        assert explanations.keys() == {short.hash, exact.hash}
        assert "underpaid" in explanations[short.hash]
        assert "underpaid" not in explanations[exact.hash]
    assert explain(shop, order.merchant_order_id)["order"]["id"] == order.id
    by_hash = explain(shop, "0x" + exact.hash[2:].upper())
    assert [(entry["outcome"], entry["payment_order_id"]) for entry in by_hash["transfers"]] == [("payment", order.id)]


def test_a_transaction_that_left_no_record_is_explained_by_the_node(shop, chain):
    address = shop.import_address()
    reasons = {
        chain.call(erc20.transfer_and_fail(address, chain.units("25.00"))).hash: "failed",
        chain.send(address, "25.00", token="unwatched").hash: "another token",
        chain.send(stranger := new_address(), "25.00").hash: stranger,
        "0x" + "ab" * 32: "node",
    }
    chain.mine()

    for tx_hash, reason in reasons.items():
        answer = explain(shop, tx_hash)
        assert (answer["order"], answer["transfers"]) == (None, [])
        assert reason in answer["summary"]


def test_a_batch_with_equal_transfers_keeps_its_ids_when_mined_again_and_read_again(shop, chain):
    twice, once = shop.order("12.50"), shop.order("12.50")
    start = chain.head().number
    batch = chain.call(erc20.transfer_many([address_of(order) for order in (twice, once, twice)], chain.units("12.50")))
    chain.mine()

    def in_order() -> list[dict]:
        return sorted(events(shop, tx_hash=batch.hash), key=lambda event: event["log_index"])

    wait.until_equal(lambda: [event["log_index"] for event in in_order()], [0, 1, 2])
    ids = [event["id"] for event in in_order()]
    chain.reorg_out(batch)
    chain.send(new_address(), "1.00")
    chain.send_again(batch)
    chain.mine(1 + FINAL_DEPTH)
    expected = [(ids[0], 1, "payment"), (ids[1], 2, "payment"), (ids[2], 3, "exception")]
    wait.until_equal(lambda: [(event["id"], event["log_index"], event["outcome"]) for event in in_order()], expected)

    assert rescan(shop, start)["found"] == 0

    assert [entry["kind"] for entry in shop.final_exceptions()] == ["duplicate"]
    assert [(event["id"], event["log_index"], event["outcome"]) for event in in_order()] == expected
    for order in twice, once:
        shop.expect(order, PAID_AFTER_A_REORG)


def test_a_rescan_finds_what_came_before_the_address_was_imported(deployment, shop, chain):
    address, start = new_address(), chain.head().number
    missed = chain.send(address, "9.00")
    chain.mine()
    assert shop.final_exceptions() == []
    shop.import_address(address)
    assert rescan(deployment.open_shop(chain), start)["found"] == 0

    assert rescan(shop, start) == {"from_block": start, "to_block": chain.head().number - FINAL_DEPTH, "found": 1}

    shop.expect_exception(missed, kind="unmatched", status="open", transfer_status="finalized")
    for from_block, to_block in (1, 1001), (start, start - 1):
        fields = {"chain": chain.name, "from_block": from_block, "to_block": to_block}
        assert_refused(shop.request("POST", "/v1/rescan", json=fields), "block")


def test_after_a_restart_a_rescan_recovers_payments_in_blocks_that_were_passed_over(own_deployment, own_chain):
    chain, address = own_chain, new_address()
    missed = chain.send(address, "25.00")
    chain.mine()
    own_deployment.config["chains"] = chain.config(start_block=chain.mine().number)
    # The order has to be younger than its payment here, by however long a start takes.
    own_deployment.config["orders"]["clock_skew"] = "10m"
    server = own_deployment.new_server().start()
    shop = own_deployment.open_shop(chain)
    shop.import_address(address)
    order = shop.order_from_pool("25.00")
    known = shop.sell()
    pools = shop.sdk.addresses.get_pools()
    server.stop()
    server.start()
    assert (shop.timeline(order), shop.sdk.addresses.get_pools()) == (["created"], pools)

    assert [rescan(shop, 1)["found"] for _ in range(2)] == [1, 0]

    assert shop.expect(order, PAID).data["tx_hash"] == missed.hash
    assert shop.final_exceptions() == []
    shop.expect(known, PAID)
