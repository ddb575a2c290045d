"""A reorg below the final mark."""

import json

import pytest

from harness import wait
from harness.nodes.rig import RAILS, Merchant, Rig
from harness.refusals import assert_refused
from harness.shop import PAID


def halts(rig: Rig, shop: Merchant) -> list[dict]:
    answer = rig.server.admin("GET", "/chains")
    assert answer.status_code == 200, answer.text
    [entry] = [entry for entry in answer.json()["items"] if entry["chain"] == shop.chain.name]
    return entry["halts"]


def resume(rig: Rig, name: str, **fields):
    return rig.server.admin("POST", f"/chains/{name}/resume", json=fields)


def lose_a_sale(shop: Merchant):
    """Sells twice, and replaces the final block of the second sale. Returns that order and its transaction."""
    shop.sell("5.00")
    order = shop.order("25.00")
    transaction = shop.pay(order)
    shop.expect_paid(order, transaction)
    shop.chain.reorg_out(transaction, below_final=True)
    return order, transaction


def test_the_chain_halts_alone_names_the_orders_and_resumes_on_record(backend, rig):
    nodes = [rig.add(rail) for rail in RAILS]
    other = rig.add("ethereum")
    shops = [rig.shop(node) for node in nodes]

    losses = [lose_a_sale(shop) for shop in shops]

    for shop, (order, transaction) in zip(shops, losses, strict=True):
        [halt] = wait.until(lambda shop=shop: halts(rig, shop), "a halt")
        [affected] = halt["affected"]
        expected = {"org": shop.org, "payment_order_id": order.id, "tx_hash": transaction.hash, "amount": "25.00"}
        assert {name: affected[name] for name in expected} == expected
        assert int(halt["common_block"]) < int(affected["block_number"]) <= int(halt["final_block"])
        assert (halt["affected_count"], halt["ended_at"], halt["resumed_by"]) == (1, None, None)
        rig.expect_problem(shop.chain.name, order.id)
        assert order.id in rig.server.log
        assert rig.metric("stablepipe_chain_halted", shop.chain.name) == 1
    rig.shop(other).sell()
    rig.server.stop()
    rig.server.start()

    for shop, (order, transaction) in zip(shops, losses, strict=True):
        chain, waiting = shop.chain, shop.order("7.00")
        rig.expect_problem(chain.name, order.id)
        chain.submit(transaction)
        payment = shop.pay(waiting)
        chain.mine_to_final()
        assert shop.timeline(waiting) == ["created"]
        assert_refused(resume(rig, chain.name, note="checked"), "by")
        assert_refused(resume(rig, chain.name, by="dana"), "note")

        done = rig.command("chains", "resume", chain.name, "--by", "dana", "--note", "the payer sent it again")

        assert done.returncode == 0, done.stderr
        shop.expect_paid(waiting, payment)
        shop.expect(order, PAID)
        assert shop.exceptions() == []
        assert [event["outcome"] for event in shop.events(tx_hash=transaction.hash)] == ["payment"]
        [halt] = halts(rig, shop)
        assert (halt["resumed_by"], halt["note"], bool(halt["ended_at"])) == ("dana", "the payer sent it again", True)
        assert rig.metric("stablepipe_chain_halted", chain.name) == 0
        assert_refused(resume(rig, chain.name, by="dana", note="again"), status=409)
    assert json.loads(rig.command("chains", "list", "--json").stdout)["items"][0].keys() >= {"chain", "halts"}
    assert all(node.chain.name in rig.command("chains", "list").stdout for node in nodes)


@pytest.mark.parametrize("rail", ["evm", "solana-watch"])
def test_a_halt_ends_by_itself_when_a_node_agrees_again(rig, rail):
    node = rig.add(rail)
    shop = rig.shop(node)
    chain, order = shop.chain, shop.order()
    transaction = shop.pay(order)
    shop.expect_paid(order, transaction)
    before = chain.view
    chain.reorg_out(transaction, below_final=True)
    wait.until(lambda: halts(rig, shop), "a halt")

    chain.views.append(before)

    shop.sell()
    [halt] = wait.until(lambda: [halt for halt in halts(rig, shop) if halt["ended_at"]], "the halt to end")
    assert halt["resumed_by"] is None
    wait.until_equal(rig.server.problems, "")


@pytest.mark.parametrize("rail", RAILS)
def test_one_node_of_two_on_a_wrong_fork_halts_nothing(rig, rail):
    first = rig.add(rail)
    second = rig.add_spare(first)
    shop = rig.shop(first)
    chain, order = shop.chain, shop.order()
    transaction = shop.pay(order)
    shop.expect_paid(order, transaction)
    before = chain.view
    second.freeze()
    chain.reorg_out(transaction, below_final=True)
    first.freeze()
    chain.views.append(before)
    second.thaw()

    shop.sell()

    assert halts(rig, shop) == []
    shop.expect(order, PAID)


def test_only_the_admin_resumes_and_only_a_halted_chain(rig):
    shop = rig.shop(rig.add("base"))
    fields = {"by": "dana", "note": "just in case"}

    assert_refused(shop.request("POST", "/admin/v1/chains/base/resume", json=fields), status=401)
    assert_refused(shop.request("GET", "/admin/v1/chains"), status=401)
    assert_refused(resume(rig, "base", **fields), status=409)
    assert_refused(resume(rig, "tron", **fields), status=404)
    assert rig.command("chains", "resume", "base", "--by", "dana", "--note", "why not").returncode == 1
