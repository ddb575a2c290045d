"""What holds on one chain holds on all: on EVM, on TRON, and on Solana in both modes."""

import pytest

from harness import wait
from harness.nodes.rig import RAILS, Merchant, new_chain
from harness.refusals import assert_refused, refused
from harness.shop import PAID, PAID_AFTER_A_REORG, address_of, outlast


@pytest.fixture(params=RAILS)
def shop(request, rig) -> Merchant:
    return rig.shop(rig.add(request.param))


def on_each_family(rig) -> list[Merchant]:
    """Counters of one org, on Base, TRON and Solana."""
    nodes = [rig.add(name) for name in ("base", "tron", "solana")]
    return [rig.shop(node, "the-shop") for node in nodes]


def order_on_all(shops: list[Merchant]):
    """Returns the order, and its address on each chain."""
    addresses = [shop.import_address() for shop in shops]
    assets = [{"chain": shop.chain.name, "asset": shop.chain.asset} for shop in shops]
    order = shops[0].order_from_pool(f"{len(shops[0].sdk.payment_orders.list()) + 10}.25", accepted_assets=assets)
    given = {instruction.chain: instruction.address for instruction in order.payment_instructions}
    assert list(given) == [shop.chain.name for shop in shops]
    assert len(set(given.values())) == len(addresses)
    return order, list(given.values())


def test_an_order_follows_its_transfer_through_a_reorg_to_the_final_mark(shop):
    chain, order = shop.chain, shop.order("25.000001")
    transaction = shop.pay(order)
    shop.expect(order, ["created", "detected"])
    chain.mine(3)
    first_id = shop.expect(order, ["created", "detected", "confirmed"]).data["normalized_event_id"]

    chain.reorg_out(transaction)
    chain.mine_to_final()
    shop.expect(order, ["created", "detected", "confirmed", "reverted"])
    chain.send(chain.new_address(), "1.00")
    chain.submit(transaction)
    chain.mine_to_final()

    data = shop.expect(order, [*PAID[:3], *PAID_AFTER_A_REORG[2:]]).data
    block, [transfer] = chain.block_of(transaction), chain.transfers_of(transaction)
    expected = {
        "normalized_event_id": first_id,
        "chain": chain.name,
        "asset": chain.asset,
        "amount": "25.000001",
        "address": address_of(order),
        "from_address": transaction.sender,
        "tx_hash": transaction.hash,
        "log_index": transfer.log_index,
        "block_number": str(block.number),
        "block_hash": block.hash,
    }
    assert {name: data[name] for name in expected} == expected
    assert shop.exceptions() == []


def test_each_transfer_that_pays_nothing_is_sorted_and_the_balances_agree(shop):
    chain, order, safe = shop.chain, shop.order("25.00"), shop.reserve_address()
    till = address_of(order)
    exceptions = {
        "underpaid": chain.send(till, "24.99"),
        "overpaid": chain.send(till, "25.01"),
        "wrong_asset": chain.send(till, "25.00", "USDC.e"),
        "unmatched": chain.send(safe, "3.00"),
    }
    chain.send(till, "25.00", fails=True)
    chain.send(till, "25.00", "unwatched")
    dust = chain.send(till, "0.001")
    chain.mine()
    sweep = chain.send(safe, "20.00", sender=till)
    chain.send(chain.new_address(), "7.00", sender=safe)

    shop.expect_inflows(till, safe)
    # Each list is written on its own.
    for transaction in exceptions.values():
        shop.expect_exception(transaction)

    assert {entry["kind"]: entry["tx_hash"] for entry in shop.exceptions()} == {
        kind: transaction.hash for kind, transaction in exceptions.items()
    }
    assert [shop.events(tx_hash=each.hash)[0]["outcome"] for each in (dust, sweep)] == ["dust", "internal"]
    shop.expect(order, ["created"])
    assert shop.resolve(shop.expect_exception(exceptions["overpaid"], status="open"), "accept").is_success
    shop.expect(order, PAID)

    verdict = shop.post("/v1/reconciliation/check", chain=chain.name, from_block=chain.start_block)
    assert (verdict["balanced"], verdict["checked"], verdict["to_block"]) == (True, 2, chain.view.final.number)


def test_the_balance_check_names_an_address_that_holds_more_than_is_on_record(rig, shop):
    chain, address = shop.chain, shop.import_address()
    chain.send(address, "5.00")
    chain.mine()
    chain.send(chain.new_address(), "2.00", sender=address)
    chain.mine()
    chain.credit_silently(address, 1)
    shop.expect_inflows(address)
    # Not final, so on neither side of the sum.
    pending = chain.send(address, "9.00")
    chain.mine()
    shop.expect_exception(pending, transfer_status="detected")

    verdict = shop.post("/v1/reconciliation/check", chain=chain.name, from_block=chain.start_block)

    expected = {"address": address, "inflows": "5000000", "outflows": "2000000", "actual": "3000001"}
    assert [{name: entry[name] for name in expected} for entry in verdict["differences"]] == [expected]
    assert not verdict["balanced"]
    if chain.network.family != "evm":
        opening = [{"address": address, "asset": chain.asset, "amount_minor": "1"}]
        assert shop.post("/v1/reconciliation/check", chain=chain.name, opening=opening)["balanced"]
        command = "check", chain.name, "--key", shop.key
        assert rig.command(*command).returncode == 1
        assert rig.command(*command, "--opening", f"{address}:{chain.asset}:1").returncode == 0


def test_a_refund_is_confirmed_only_by_a_transfer_that_repays_it(shop):
    chain, refunds = shop.chain, shop.sdk.refunds
    order, payer = shop.sell("25.00"), chain.new_address()
    attempts = {
        chain.send(payer, "2.50", sender=address_of(order)): "confirmed",
        chain.send(payer, "2.50"): "confirmed",
        chain.send(payer, "2.50", fails=True): "failed",
        chain.send(payer, "2.49"): "failed",
        chain.send(payer, "2.50", "USDC.e"): "failed",
        chain.send(chain.new_address(), "2.50"): "failed",
    }
    chain.mine()
    submitted = [refunds.submit(refunds.create(order.id, "2.50", payer).id, each.hash) for each in attempts]
    assert {(refund.status, refund.destination_address) for refund in submitted} == {("submitted", payer)}

    chain.mine_to_final()

    wait.until_equal(lambda: [refunds.retrieve(refund.id).status for refund in submitted], list(attempts.values()))


def test_explain_takes_the_chains_own_hashes_and_addresses(shop):
    chain, order = shop.chain, shop.order("25.00")
    address, stranger = address_of(order), chain.new_address()
    reasons = {
        chain.send(address, "25.00", fails=True).hash: "failed",
        chain.send(address, "25.00", "unwatched").hash: "another token",
        chain.send(stranger, "25.00").hash: stranger,
        chain.new_tx_hash(): "No node knows",
    }
    payment = shop.pay(order)
    shop.expect_inflows(address)

    for query, kind in (payment.hash, "transaction"), (address, "address"):
        answer = shop.get("/v1/explain", q=query)
        assert answer["kind"] == kind
        assert [(each["tx_hash"], each["payment_order_id"]) for each in answer["transfers"]] == [
            (payment.hash, order.id)
        ]
    for tx_hash, reason in reasons.items():
        answer = shop.get("/v1/explain", q=tx_hash)
        assert answer["transfers"] == []
        assert reason in answer["summary"]


def test_a_rescan_finds_what_came_before_the_import_and_doubles_nothing(shop):
    chain, address = shop.chain, shop.chain.new_address()
    missed = chain.send_many([(address, "9.00")] * 2)
    chain.mine_to_final()
    order = shop.sell()
    shop.import_address(address)
    span = {"chain": chain.name, "from_block": chain.start_block, "to_block": chain.head().number}

    assert [shop.post("/v1/rescan", **span)["found"] for _ in range(2)] == [2, 0]

    shop.expect_inflows(address, address_of(order))
    assert [(entry["tx_hash"], entry["kind"]) for entry in shop.exceptions()] == [(missed.hash, "unmatched")] * 2


@pytest.mark.parametrize("outage", ["node", "process"])
def test_an_outage_across_the_deadline_costs_no_payer_anything(rig, outage):
    nodes = [rig.add(rail) for rail in RAILS]
    shops = [rig.shop(node) for node in nodes]
    for shop in shops:
        for _ in range(3):
            shop.import_address()
    orders = [[shop.order_from_pool(seconds=2) for _ in range(3)] for shop in shops]
    if outage == "process":
        rig.server.kill()
    for node, shop, (timely, _, _) in zip(nodes, shops, orders, strict=True):
        node.down = outage == "node"
        shop.pay_in_time(timely)
    outlast(orders[-1][-1])
    late = [shop.pay(tardy) for shop, (_, tardy, _) in zip(shops, orders, strict=True)]
    for shop in shops:
        shop.chain.mine(40)
        assert {webhook.status for webhook in shop.receiver.inbox()} <= {"created"}

    if outage == "process":
        rig.server.start()
    for node in nodes:
        node.down = False

    for shop, (timely, tardy, unpaid), transaction in zip(shops, orders, late, strict=True):
        shop.expect(timely, PAID)
        shop.expect(tardy, ["created", "expired"])
        shop.expect(unpaid, ["created", "expired"])
        shop.expect_exception(transaction, kind="late", payment_order_id=tardy.id)


def test_one_order_for_three_families_is_paid_on_each_in_turn_and_on_two_at_once(backend, rig):
    shops = on_each_family(rig)
    for paid_on in [0], [1], [2], [0, 1], [1, 2], [2, 0]:
        order, addresses = order_on_all(shops)
        chains = [shops[index].chain for index in paid_on]
        sent = [shops[index].chain.send(addresses[index], order.amount) for index in paid_on]
        for chain in chains:
            chain.mine()
        wait.until_equal(lambda: len(shops[0].events(chain=None, payment_order_id=order.id)), len(sent))  # noqa: B023

        chains[0].mine_to_final()
        data = shops[0].expect(order, PAID).data
        assert (data["chain"], data["asset"], data["tx_hash"]) == (chains[0].name, chains[0].asset, sent[0].hash)

        for chain, second in zip(chains[1:], sent[1:], strict=True):
            chain.mine_to_final()
            shops[0].expect_exception(second, kind="duplicate", payment_order_id=order.id, transfer_status="finalized")
        shops[0].expect(order, PAID)
    assert len(shops[0].exceptions()) == 3


def test_an_address_or_hash_of_another_family_is_refused(rig):
    shops = on_each_family(rig)
    for shop in shops:
        order = shop.sell()
        refund = shop.sdk.refunds.create(order.id, "1.00", shop.chain.new_address())
        for other in (each.chain for each in shops if each is not shop):
            address = other.new_address()
            with refused(400, "address"):
                shop.import_address(address)
            assert_refused(shop.post_order(shop.order_fields(address=address)), "address")
            with refused(400, "destination_address"):
                shop.sdk.refunds.create(order.id, "1.00", address)
            if "solana" in (shop.chain.name, other.name):
                with refused(400, "tx_hash"):
                    shop.sdk.refunds.submit(refund.id, other.new_tx_hash())


@pytest.mark.parametrize(("name", "mode"), [("tron-nile", None), ("solana-devnet", "watch"), ("solana", "blocks")])
def test_a_chain_with_no_start_block_covers_an_order_from_before_its_node_was_up(rig, name, mode):
    node = rig.add(new_chain(name, first=70_000_000), mode=mode, start_block=None)
    node.down = True
    shop = rig.shop(node)
    order = shop.order()
    transaction = shop.pay(order)
    node.chain.mine(30)

    node.down = False

    shop.expect_paid(order, transaction)
