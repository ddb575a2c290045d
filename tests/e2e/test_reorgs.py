"""Blocks are replaced under a payment."""

from harness.anvil import new_address
from harness.shop import PAID, PAID_AFTER_A_REORG, address_of, outlast


def test_a_remined_transfer_pays_once(shop, chain):
    order = shop.order()
    transfer = shop.pay(order)
    first = shop.expect(order, ["created", "detected"]).data

    chain.reorg_out(transfer)
    shop.expect(order, ["created", "detected", "reverted"])
    # Behind another transfer, so that its log index changes.
    chain.send(new_address(), "1.00")
    chain.send_again(transfer)
    block = chain.mine()
    chain.mine_to_final()

    last = shop.expect(order, PAID_AFTER_A_REORG).data
    assert (first["log_index"], last["log_index"]) == (0, 1)
    assert last["block_hash"] == block.hash != first["block_hash"]
    assert last["normalized_event_id"] == first["normalized_event_id"]
    assert shop.final_exceptions() == []


def test_a_confirmed_payment_reverts_and_is_confirmed_anew(shop, chain):
    order = shop.order()
    transfer = shop.pay(order)
    chain.mine(3)
    shop.expect(order, ["created", "detected", "confirmed"])

    chain.reorg_out(transfer)
    chain.send_again(transfer)
    chain.mine()
    chain.mine_to_final()

    shop.expect(order, ["created", "detected", "confirmed", "reverted", "detected", "confirmed", "finalized"])


def test_without_remining_the_order_expires(shop, chain):
    order = shop.order(seconds=3)
    transfer = shop.pay_in_time(order)
    shop.expect(order, ["created", "detected"])

    chain.reorg_out(transfer)
    outlast(order)
    chain.mine(2)

    shop.expect(order, ["created", "detected", "reverted", "expired"])


def test_a_chain_that_returns_to_a_block_it_left_gives_new_events(shop, chain):
    order = shop.order()
    transfer = shop.pay(order)
    block_a = chain.head()
    shop.expect(order, ["created", "detected"])

    chain.reorg_out(transfer)
    shop.expect(order, ["created", "detected", "reverted"])
    chain.rpc("anvil_rollback", chain.head().number - block_a.number + 1)
    chain.send_again(transfer)
    assert chain.mine(timestamp=block_a.timestamp) == block_a
    chain.mine_to_final()

    # The receiver drops an event id that it has seen, so this story needs a new one for the second sighting.
    shop.expect(order, PAID_AFTER_A_REORG)
    sightings = [webhook for webhook in shop.receiver.inbox(order) if webhook.status == "detected"]
    assert [webhook.data["block_hash"] for webhook in sightings] == [block_a.hash] * 2


def test_a_reorg_during_downtime_is_noticed(own_shop, own_chain):
    shop, chain = own_shop, own_chain
    moved, lost = shop.order("10.00"), shop.order("20.00")
    transfer = shop.pay(moved)
    shop.pay(lost)
    shop.expect(moved, ["created", "detected", "confirmed"])
    shop.expect(lost, ["created", "detected"])

    shop.server.kill()
    chain.reorg_out(transfer)
    chain.send_again(transfer)
    # So far that the fork lies below the node's final mark.
    chain.mine(30)
    shop.server.start()

    shop.expect(moved, ["created", "detected", "confirmed", "reverted", "detected", "confirmed", "finalized"])
    shop.expect(lost, ["created", "detected", "reverted"])


def test_an_exception_follows_its_transfer_through_a_reorg(shop, chain):
    order = shop.order("25.00")
    transfer = shop.pay(order, "24.00")
    before = shop.expect_exception(transfer, kind="underpaid", status="open", transfer_status="detected")

    chain.reorg_out(transfer)
    shop.expect_exception(transfer, status="reverted", transfer_status="reverted")
    chain.send_again(transfer)
    chain.mine()
    chain.mine_to_final()

    shop.expect_exception(transfer, id=before["id"], kind="underpaid", status="open", transfer_status="finalized")


def test_an_order_does_not_revert_while_another_transfer_pays_it(shop, chain, chains):
    other_chain = chains["bsc-testnet"]
    other_address = new_address()
    shop.sdk.addresses.import_addresses(other_chain.name, [other_address])
    order = shop.order(accepted_assets=[{"chain": each.name, "asset": "USDC"} for each in (chain, other_chain)])
    assert len(order.payment_instructions) == 2
    assert address_of(order) != other_address

    doomed = shop.pay(order)
    shop.expect(order, ["created", "detected"])
    survivor = other_chain.send(other_address, order.amount)
    other_chain.mine(2)
    shop.expect(order, ["created", "detected", "confirmed"])
    chain.reorg_out(doomed)
    assert shop.final_exceptions() == []
    other_chain.mine_to_final()

    assert shop.expect(order, PAID).data["tx_hash"] == survivor.hash
