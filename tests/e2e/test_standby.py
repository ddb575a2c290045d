"""With one shard and one chain, a second process stands by for every role."""

import time

import pytest

from harness import wait
from harness.nodes.rig import Merchant, Rig
from harness.server import Server
from harness.shop import PAID
from harness.trade import sound_audit

pytestmark = pytest.mark.kafka

GROUPS = ["producer", "refunds", "engine", "control", "webhooks", "projector"]
SESSION_SECONDS = 6


@pytest.fixture
def shop(backend, rig) -> Merchant:
    rig.deployment.config["kafka"]["partitions"] = 1
    return rig.shop(rig.add("evm"))


def expect_members(rig: Rig, holdings: list[int]) -> None:
    for group in GROUPS:
        wait.until_equal(
            lambda group=group: (group, sorted(rig.deployment.topics.assignments(group))), (group, holdings)
        )


def stand_by(rig: Rig) -> Server:
    server = rig.deployment.new_server().start()
    expect_members(rig, [0, 1])
    return server


def use_every_role(shop: Merchant) -> None:
    order, payer = shop.sell(), shop.chain.new_address()
    refund = shop.sdk.refunds.create(order.id, "1.00", payer)
    repayment = shop.chain.send(payer, "1.00")
    shop.chain.mine_to_final()
    shop.sdk.refunds.submit(refund.id, repayment.hash)
    wait.until(lambda: shop.sdk.refunds.list(payment_order_id=order.id, status="confirmed"), "the refund to be listed")


def test_a_clean_stop_hands_over_without_waiting_for_the_session(rig, shop):
    first, second = shop.server, stand_by(rig)
    shop.talk_to(second)
    order = shop.order()
    assert second.get("/readyz").json()["chains"] == {}

    started = time.monotonic()
    first.stop()
    shop.pay(order)
    shop.expect(order, ["created", "detected"])

    assert time.monotonic() - started < SESSION_SECONDS
    use_every_role(shop)
    assert shop.chain.name in second.get("/readyz").json()["chains"]


def test_a_paused_owner_is_replaced_and_changes_nothing_when_it_wakes(rig, shop):
    topics, first, second = rig.deployment.topics, shop.server, stand_by(rig)
    shop.talk_to(second)
    order = shop.order()
    payment = shop.pay(order)
    shop.expect(order, ["created", "detected"])

    # It wakes to blocks that would revert and finalize an order that it holds as detected.
    first.process.pause()
    shop.chain.reorg_out(payment)
    shop.chain.submit(payment)
    shop.chain.mine_to_final()
    expect_members(rig, [1])
    shop.expect(order, [*PAID[:2], "reverted", *PAID[1:]])
    use_every_role(shop)
    wait.until_equal(lambda: {each.status for each in shop.sdk.webhooks.list_deliveries()}, {"succeeded"})
    wait.until(lambda: shop.receiver.of_type("refund.confirmed"), "the last webhook")

    def written() -> dict:
        names = [name for name in topics.names() if name.startswith(("payment.", "chain.raw."))]
        records = {name: [(each.key(), each.value()) for each in topics.messages(name)] for name in names}
        return records | {"webhooks": len(shop.receiver.inbox()), "ledger": shop.get("/v1/webhook-deliveries")}

    before = written()
    first.process.resume()
    expect_members(rig, [0, 1])
    first.wait_until_ready()

    assert written() == before
    second.stop()
    shop.talk_to(first)
    use_every_role(shop)
    sound_audit(first)
