"""Recorded mainnet data, served by a mock node to the real producer.

`harness/recorded.py` says how a sample becomes whole blocks. Empty blocks stand before and after them.
"""

import json
from collections import Counter
from decimal import Decimal

import pytest

from harness import recorded, wait
from harness.nodes.chain import FINAL_DEPTH
from harness.nodes.rig import Merchant, Rig
from harness.recorded import Expected, Sample

# Not even a merchant can import these.
NOBODY = ["0x" + "00" * 20, "T9yD14Nj9j7xAB4dbGeiX9h8unkKKHxuWwb"]
RUNS = [(name, mode) for name in recorded.NAMES for mode in (["watch", "blocks"] if "solana/" in name else [None])]

pytestmark = pytest.mark.skipif(
    not recorded.NAMES, reason=f"no recorded chain data in {recorded.DIRECTORY} (STABLEPIPE_CHAIN_DATA)"
)


class Replay:
    """Imports every recipient of a sample, and opens an order for each transfer that can have one."""

    def __init__(self, rig: Rig, sample: Sample, mode: str | None = None) -> None:
        self.rig, self.sample, self.chain = rig, sample, sample.chain
        self.node = rig.add(sample.chain, mode=mode, tokens=None, confirmed=None)
        unfit = {*NOBODY, *(transfer.contract for transfer in sample.transfers)}
        # What went to such an address can be seen only as its sender's outflow.
        self.managed = {each.sender if each.to in unfit else each.to for each in sample.transfers} - unfit
        self.outcomes = list(self._foresee())

    def _foresee(self):
        ordered = set()
        for transfer in self.sample.transfers:
            # Anyone can send nothing in anyone's name.
            if transfer.sender in self.managed and transfer.units:
                yield transfer, "outflow"
            if transfer.to not in self.managed:
                continue
            if transfer.units < self.chain.units("0.01"):
                yield transfer, "dust"
            elif transfer.asset in ("USDC", "USDT") and (transfer.to, transfer.units) not in ordered:
                ordered.add((transfer.to, transfer.units))
                yield transfer, "payment"
            else:
                yield transfer, "internal" if transfer.sender in self.managed else "exception"

    def play(self) -> None:
        self.shop = self.rig.shop(self.node, "the-shop")
        self.shop.sdk.addresses.import_addresses(self.chain.name, sorted(self.managed), "shared")
        payments = [transfer for transfer, outcome in self.outcomes if outcome == "payment"]
        self.orders = {self._order_for(transfer): transfer[:7] for transfer in payments}
        assert self.orders
        self.sample.mine()
        self.chain.mine(FINAL_DEPTH)

    def _order_for(self, transfer: Expected) -> str:
        whole, fraction = divmod(transfer.units, 10**self.chain.decimals)
        amount = f"{whole}.{fraction:0{self.chain.decimals}}"
        assets = [{"chain": self.chain.name, "asset": transfer.asset}]
        answer = self.shop.post_order(self.shop.order_fields(amount, accepted_assets=assets, address=transfer.to))
        assert answer.status_code == 201, answer.text
        return answer.json()["id"]

    def check(self) -> None:
        wait.until_equal(self._exported, sorted((*transfer[:7], outcome) for transfer, outcome in self.outcomes))
        wait.until_equal(self._finalized_orders, self.orders)
        self.shop.receiver.check_every_attempt()
        exceptions = Counter(transfer[:7] for transfer, outcome in self.outcomes if outcome == "exception")
        wait.until_equal(lambda: Counter(map(self._as_reported, self._ours(self.shop.exceptions()))), exceptions)

    def _ours(self, rows) -> list[dict]:
        return [row for row in rows if row.get("chain") == self.chain.name]

    def _as_reported(self, row: dict) -> tuple:
        fields = ("tx_hash", "log_index", "asset", "from_address", "address")
        units = int(Decimal(row["amount"]).scaleb(self.chain.decimals))
        return int(row["block_number"]), *(row[field] for field in fields), units

    def _exported(self) -> list[tuple]:
        rows = [row for row in self._ours(export(self.shop)) if row["record"] == "transfer"]
        return sorted((*self._as_reported(row), row["outcome"]) for row in rows)

    def _finalized_orders(self) -> dict[str, tuple]:
        finalized = self._ours(webhook.data for webhook in self.shop.receiver.of_type("payment.finalized"))
        by_order = {data["payment_order_id"]: self._as_reported(data) for data in finalized}
        assert len(by_order) == len(finalized), "an order was finalized twice"
        return by_order


def export(shop: Merchant) -> list[dict]:
    answer = shop.request("GET", "/v1/reconciliation", params={"format": "jsonl"})
    assert answer.status_code == 200, answer.text
    return [json.loads(line) for line in answer.text.splitlines()]


@pytest.mark.parametrize(("name", "mode"), RUNS, ids=[" ".join(filter(None, run)) for run in RUNS])
def test_every_transfer_of_a_sample_is_accounted_for(rig, name, mode):
    replay = Replay(rig, Sample(name), mode)

    replay.play()

    replay.check()


def test_a_block_whose_receipts_never_add_up_gives_the_transfers_that_are_there(rig):
    replay = Replay(rig, Sample("bsc/single-receipts", is_filled=False))

    replay.play()

    replay.check()


@pytest.mark.kafka
def test_the_topics_hold_exactly_the_transfers_of_a_sample_of_each_family(backend, rig):
    names = {"ethereum/block-21925176": None, "tron/block-69351239": None, "solana/transactions-json": "blocks"}
    *_, on_solana = replays = [Replay(rig, Sample(name), mode) for name, mode in names.items()]
    topics = rig.deployment.topics

    for replay in replays:
        replay.play()

    for replay in replays:
        replay.check()
    fields = ("tx_hash", "log_index", "contract", "from_address", "address", "outcome", "status")
    assert sorted(tuple(row[field] for field in fields) for row in topics.table("payment.transfers", rig.server)) == (
        sorted(
            (each.tx_hash, each.log_index, each.contract, each.sender, each.to, outcome, "finalized")
            for replay in replays
            for each, outcome in replay.outcomes
        )
    )
    fields = ("signature", "path", "index", "mint", "source_owner", "destination_owner", "amount")
    raw = [each for record in topics.values("chain.raw.solana", rig.server) for each in record["spl_transfers"]]
    assert [tuple(each[field] for field in fields) for each in raw] == [
        (each.tx_hash, each.path, each.log_index, each.contract, each.sender, each.to, str(each.units))
        for each in on_solana.sample.transfers
    ]
