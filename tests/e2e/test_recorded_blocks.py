"""Recorded mainnet blocks, served by a mock node to the real producer.

The mock changes one thing in a recorded block: its timestamp becomes the present, as no order could
otherwise be in time for it. Empty blocks stand before and after it.
"""

from collections import Counter
from decimal import Decimal

import pytest

from harness import recorded, wait
from harness.deployment import Deployment
from harness.mock_node import FINAL_DEPTH, MockNode
from harness.networks import NETWORKS

DUST_BELOW_UNITS = 10_000

pytestmark = pytest.mark.skipif(
    not recorded.DIRECTORY.is_dir(), reason=f"no recorded chain data in {recorded.DIRECTORY} (STABLEPIPE_CHAIN_DATA)"
)


@pytest.mark.parametrize("name", recorded.WHOLE_EVM_BLOCKS)
def test_every_transfer_of_a_recorded_block_is_accounted_for(backend, tmp_path, name):
    sample = recorded.Sample(name)
    # Someone sent USDT to the token's own contract, which cannot be imported.
    transfers = [transfer for transfer in sample.transfers if transfer["to"] != transfer["contract"]]
    outcomes = list(zip(transfers, foresee_outcomes(transfers), strict=True))
    payments = [transfer for transfer, outcome in outcomes if outcome == "payment"]
    exceptions = [transfer for transfer, outcome in outcomes if outcome == "exception"]
    assert payments
    recipients = sorted({transfer["to"] for transfer in transfers})
    # Anyone can send nothing in anyone's name.
    outcomes += [
        (entry, "outflow") for entry in sample.transfers if entry["from"] in recipients and int(entry["amount"])
    ]

    with MockNode(NETWORKS[sample.chain].id, sample) as node:
        chains = {sample.chain: {"rpc": [node.url], "poll_interval": "50ms", "start_block": node.start_block}}
        with Deployment(tmp_path, backend, chains) as deployment:
            server = deployment.new_server().start()
            shop = deployment.open_shop(None, "live")
            shop.sdk.addresses.import_addresses(sample.chain, recipients, "shared")
            expected = {order_for(shop, sample.chain, transfer): as_recorded(transfer) for transfer in payments}

            node.mine_the_sample()
            node.mine(FINAL_DEPTH)

            wait.until_equal(lambda: finalized_orders(shop), expected)
            shop.receiver.check_every_attempt()
            wait.until_equal(
                lambda: final_exceptions(shop),
                Counter((entry["tx"], entry["token"], entry["to"], int(entry["amount"])) for entry in exceptions),
            )
            if deployment.topics:
                wait.until_equal(
                    lambda: final_transfers(deployment.topics.table("payment.transfers", server)),
                    sorted((*as_recorded(transfer), transfer["contract"], outcome) for transfer, outcome in outcomes),
                )


def foresee_outcomes(transfers: list[dict]):
    """With every recipient imported, and an order for each transfer that can have one."""
    managed = {transfer["to"] for transfer in transfers}
    ordered = set()
    for transfer in transfers:
        is_dust = int(transfer["amount"]) < DUST_BELOW_UNITS
        slot = (transfer["to"], transfer["amount"])
        if transfer["token"] in ("USDC", "USDT") and not is_dust and slot not in ordered:
            ordered.add(slot)
            yield "payment"
        elif is_dust:
            yield "dust"
        else:
            yield "internal" if transfer["from"] in managed else "exception"


def order_for(shop, chain: str, transfer: dict) -> str:
    amount = f"{Decimal(transfer['amount']).scaleb(-6):f}"
    assets = [{"chain": chain, "asset": transfer["token"]}]
    answer = shop.post_order(shop.order_fields(amount, accepted_assets=assets, address=transfer["to"]))
    assert answer.status_code == 201, answer.text
    return answer.json()["id"]


def units(amount: str) -> int:
    return int(Decimal(amount).scaleb(6))


def as_recorded(transfer: dict) -> tuple:
    return *(transfer[field] for field in ("block", "log_index", "tx", "token", "from", "to")), int(transfer["amount"])


def as_reported(transfer: dict) -> tuple:
    fields = ("log_index", "tx_hash", "asset", "from_address", "address")
    return int(transfer["block_number"]), *(transfer[field] for field in fields), units(transfer["amount"])


def finalized_orders(shop) -> dict[str, tuple]:
    finalized = [webhook.data for webhook in shop.receiver.inbox() if webhook.status == "finalized"]
    by_order = {data["payment_order_id"]: as_reported(data) for data in finalized}
    assert len(by_order) == len(finalized), "an order was finalized twice"
    return by_order


def final_exceptions(shop) -> Counter:
    return Counter(
        (entry["tx_hash"], entry["asset"], entry["address"], units(entry["amount"]))
        for entry in shop.exceptions()
        if entry["transfer_status"] == "finalized"
    )


def final_transfers(table: list[dict]) -> list[tuple]:
    return sorted((*as_reported(row), row["contract"], row["outcome"]) for row in table if row["status"] == "finalized")
