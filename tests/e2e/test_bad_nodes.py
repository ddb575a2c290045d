"""A provider that does everything wrong yields the same final transfers as an honest one.

`E2E_SEEDS=100-120` tries other seeds.
"""

import os
import random

import pytest

from harness import wait
from harness.nodes import spl
from harness.nodes.chain import FINAL_DEPTH, Chain, Transaction
from harness.nodes.faults import Misbehaviour
from harness.nodes.rig import RAILS, Merchant, Rig
from harness.nodes.solana import SolanaChain

FIRST_SEED, LAST_SEED = map(int, os.environ.get("E2E_SEEDS", "1-2").split("-"))
ORDERS = 6
LEAST_MOVES = 30


class Story:
    """Payments, stray transfers, reorgs and bursts of blocks, each between two of the node's calls."""

    def __init__(self, chain: Chain, seed: int) -> None:
        self.chain = chain
        self.dice = random.Random(f"story {seed} {chain.name}")
        self.tills = [chain.new_address() for _ in range(ORDERS)]
        self.safe = chain.new_address()
        self.other_account = chain.old_account(self.safe) if isinstance(chain, SolanaChain) else None
        self.unpaid = {address: f"{10 + index}.00" for index, address in enumerate(self.tills)}
        self.payments: dict[str, Transaction] = {}
        self.moves = 0
        self.is_running = False

    def between_calls(self) -> None:
        with self.chain.lock:
            if self.is_running and self.dice.random() < 0.08:
                self.moves += 1
                self.dice.choices([self.trade, self.reorg, self.burst], [20, 8, 1])[0]()

    def trade(self) -> None:
        self.send()
        self.chain.mine(self.dice.randint(1, 2))

    def burst(self) -> None:
        """Leaves the producer far enough behind to read ranges."""
        for _ in range(6):
            self.send()
            self.chain.mine(4)

    def send(self) -> None:
        chain, dice = self.chain, self.dice
        amount = f"{dice.randint(100, 999)}.{dice.randint(10, 99)}"
        if self.unpaid and dice.random() < 0.3:
            self.pay_one()
        chain.send(chain.new_address(), amount, dice.choice([chain.asset, "unwatched"]))
        match dice.randrange(6):
            case 0:
                chain.send_many([(self.safe, amount)] * 2)
            case 1:
                chain.send(self.safe, amount, fails=True)
            case 2:
                chain.send(self.safe, amount, "USDC.e")
            case 3 if self.other_account:
                payer = chain.new_address()
                transfer = spl.transfer(chain.funded(payer), self.other_account, payer, chain.units(amount))
                chain.run(payer, spl.through_a_program(transfer), version=dice.choice([0, 1]))
            case _:
                chain.send(self.safe, amount)

    def pay_one(self) -> None:
        address, amount = self.unpaid.popitem()
        self.payments[address] = self.chain.send(address, amount)

    def reorg(self) -> None:
        view = self.chain.view
        depth = min(self.dice.randint(1, FINAL_DEPTH), len(view.blocks) - 1 - view.blocks.index(view.final))
        if not depth:
            return
        lost = {mined.hash for block in view.blocks[-depth:] for mined in block.mined}
        self.chain.reuses_slots = self.dice.random() < 0.3
        self.send()
        self.chain.reorg(depth, self.dice.randint(depth, depth + 1))
        for payment in self.payments.values():
            if payment.hash in lost:
                self.chain.submit(payment)

    def end(self) -> None:
        with self.chain.lock:
            self.is_running = False
            while self.unpaid:
                self.pay_one()
            self.chain.mine_to_final()


def open_orders(shop: Merchant, story: Story) -> dict[str, str]:
    shop.sdk.addresses.import_addresses(shop.chain.name, [*story.tills, story.safe], "shared")
    return {
        address: shop.post("/v1/payment-orders", address, **shop.order_fields(amount, address=address))["id"]
        for address, amount in story.unpaid.items()
    }


def settled(shop: Merchant) -> list[tuple]:
    """What is on record and was not reverted."""
    fields = ("id", "tx_hash", "block_number", "log_index", "amount", "outcome", "status")
    return sorted(tuple(event[name] for name in fields) for event in shop.events() if event["status"] != "reverted")


@pytest.mark.parametrize("seed", range(FIRST_SEED, LAST_SEED + 1))
def test_a_misbehaving_node_yields_the_same_final_transfers_as_an_honest_one(rig, tmp_path, seed):
    bad_nodes = [rig.add(rail, timeout="500ms") for rail in RAILS]
    stories = [Story(node.chain, seed) for node in bad_nodes]
    # A second URL of the same provider, as a failure moves the producer on to the next.
    spares = [rig.add_spare(node) for node in bad_nodes]
    faults = [Misbehaviour(node, seed, story.between_calls) for node, story in zip(bad_nodes, stories, strict=True)]
    for node, spare in zip(bad_nodes, spares, strict=True):
        spare.intercept = node.intercept
    shops = [rig.shop(node) for node in bad_nodes]
    orders = [open_orders(shop, story) for shop, story in zip(shops, stories, strict=True)]

    (tmp_path / "honest").mkdir()
    with Rig(tmp_path / "honest") as honest:
        nodes = [honest.add(node.chain, mode=rig.chains[node.chain.name].get("mode")) for node in bad_nodes]
        witnesses = [honest.shop(node) for node in nodes]
        for witness, story in zip(witnesses, stories, strict=True):
            open_orders(witness, story)
            story.is_running = True

        def left_to_do() -> dict:
            for story, fault in zip(stories, faults, strict=True):
                if story.is_running and story.moves >= LEAST_MOVES and not fault.undealt():
                    story.end()
            return {it.chain.name: each.undealt() for it, each in zip(stories, faults, strict=True) if it.is_running}

        # How soon every fault is dealt depends on the machine, so only a standstill fails.
        while left := left_to_do():
            wait.until(lambda left=left: left_to_do() != left, f"the next fault of {left}")

        for shop, witness, story, ids in zip(shops, witnesses, stories, orders, strict=True):
            truth = shop.true_inflows([*story.tills, story.safe])
            wait.until_equal(witness.final_inflows, truth)
            wait.until_equal(shop.final_inflows, truth)
            wait.until_equal(lambda shop=shop: settled(shop), settled(witness))
            wait.until_equal(
                lambda shop=shop: sorted(
                    (webhook.data["payment_order_id"], webhook.data["tx_hash"])
                    for webhook in shop.receiver.of_type("payment.finalized")
                ),
                sorted((ids[address], payment.hash) for address, payment in story.payments.items()),
            )
    assert [entry["halts"] for entry in rig.server.admin("GET", "/chains").json()["items"]] == [[]] * len(RAILS)
