"""Embedded mode under kills at random moments, and on a full disk."""

import contextlib
import random
import secrets
import shutil
import subprocess
import time

import pytest

from harness import wait
from harness.nodes.rig import Merchant
from harness.shop import PAID
from harness.trade import ordering, sound_audit

KILLS = 12


def pay(shop: Merchant, orders: list[dict]) -> None:
    if orders:
        shop.chain.send_many([(order["payment_instructions"][0]["address"], order["amount"]) for order in orders])
    shop.chain.mine()


def expect_all_paid_once(shop: Merchant, orders: list[dict]) -> None:
    shop.chain.mine_to_final()

    def finalized() -> list[str]:
        return sorted(webhook.data["payment_order_id"] for webhook in shop.receiver.of_type("payment.finalized"))

    wait.until_equal(finalized, sorted(order["id"] for order in orders))
    for order in orders:
        assert [step["to"] for step in shop.get(f"/v1/payment-orders/{order['id']}")["timeline"]] == PAID
    shop.receiver.check_every_attempt()
    assert shop.exceptions() == []
    assert sound_audit(shop.server)["finalized"] == len(orders)


def test_kills_at_random_moments_even_while_starting(rig):
    shop = rig.shop(rig.add("evm"))
    server, paid = shop.server, 0
    shop.import_address(mode="shared")

    with ordering(shop) as acknowledged:
        for kill in range(KILLS):
            if kill % 3:
                server.wait_until_ready()
            for _ in range(random.randint(1, 6)):
                unpaid = acknowledged[paid:]
                pay(shop, unpaid)
                paid += len(unpaid)
                time.sleep(random.uniform(0, 0.1))
            server.kill()
            server.launch()
        server.wait_until_ready()

    assert paid > KILLS
    pay(shop, acknowledged[paid:])
    expect_all_paid_once(shop, acknowledged)


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "stablepipe", disk], capture_output=True)
    if mount.returncode:
        pytest.skip("mounting a tmpfs takes root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_refuses_writes_and_loses_nothing(small_disk, rig):
    node = rig.add("evm")
    server = rig.deployment.new_server()
    server.config["data_dir"] = str(small_disk / "data")
    server.start()
    shop, ballast = rig.shop(node), small_disk / "ballast"
    shop.import_address(mode="shared")
    with ballast.open("wb", buffering=0) as file, contextlib.suppress(OSError):
        file.write(bytes(shutil.disk_usage(small_disk).free - (1 << 20)))

    acknowledged = []
    while True:
        fields = shop.order_fields(amount_mode="auto", metadata={"note": secrets.token_hex(4000)})
        answer = shop.post_order(fields, fields["merchant_order_id"])
        if not answer.is_success:
            break
        acknowledged.append(answer.json())
    pay(shop, acknowledged)

    assert acknowledged
    assert answer.status_code in (500, 503), answer.text
    rig.expect_problem("space", "restart")
    wait.until_equal(lambda: server.get("/readyz").status_code, 503)

    server.kill()
    ballast.unlink()
    server.start()

    # The refused request may or may not have been stored, so the merchant repeats it.
    repeated = shop.post_order(fields, fields["merchant_order_id"]).json()
    pay(shop, [repeated])
    expect_all_paid_once(shop, [*acknowledged, repeated])
    assert shop.get("/v1/payment-orders")["total"] == len(acknowledged) + 1
