"""Backup of a running embedded instance, and its restore."""

import shutil
import stat
import time

import pytest

from harness import ports, wait, xpub
from harness.nodes.rig import Merchant, run_command
from harness.refusals import assert_refused
from harness.server import ADMIN_TOKEN, MASTER_KEY
from harness.shop import PAID, address_of
from harness.trade import LISTS, Trade, books, config_of, failed, offline, online, ordering, sound_audit, succeeded


@pytest.fixture
def shop(rig):
    return rig.shop(rig.add("evm"))


@pytest.fixture
def file(tmp_path):
    (tmp_path / "backups").mkdir()
    return tmp_path / "backups/monday"


def lose_and_restore(rig, shop: Merchant, file, *options: str) -> None:
    shop.server.kill()
    server = rig.deployment.new_server()
    succeeded(offline(server, "restore", file, *options))
    shop.receiver.restored_at = time.time()
    shop.talk_to(server.start())


def statuses(shop: Merchant) -> dict[str, str]:
    return {each["address"]: each["status"] for each in shop.get("/v1/addresses", limit=200)["items"]}


def test_a_restore_has_all_that_the_backup_had_and_finds_what_was_paid_since(rig, shop, file):
    trade = Trade(rig.deployment, shop)
    lists = [name for name in LISTS if name != "addresses"]
    before, received = books(shop, lists), trade.requests_received()

    succeeded(online(shop.server, "backup", file))

    assert list(file.parent.iterdir()) == [file]
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    for secret in ADMIN_TOKEN.encode(), MASTER_KEY.encode(), bytes.fromhex(MASTER_KEY):
        assert secret not in file.read_bytes()
    lose_and_restore(rig, shop, file)
    wait.until_equal(lambda: books(shop, lists), before)
    assert shop.post_order(trade.open_fields, trade.open_key).json()["id"] == trade.open.id
    sound_audit(shop.server)
    assert trade.requests_received() == received
    trade.finish()
    assert len(shop.receiver.attempts(trade.paid)) == len(PAID)


def test_a_fact_that_is_found_again_keeps_its_event_id(rig, shop, file):
    order = shop.order()
    succeeded(online(shop.server, "backup", file))
    shop.expect_paid(order, shop.pay(order))

    lose_and_restore(rig, shop, file)

    wait.until(lambda: [each.status for each in shop.receiver.attempts(order)].count("finalized") == 2, "the repeat")
    assert shop.receiver.history(order) == PAID


def test_no_address_that_a_payer_may_hold_is_given_out_again(rig, shop, file):
    chain, kept = shop.chain, shop.order("10.00")
    shared = shop.import_address(mode="shared")
    shop.import_address()
    succeeded(online(shop.server, "backup", file))
    lost = shop.order_from_pool("20.00")
    payment, stray = shop.pay(kept), shop.pay(lost)
    shop.expect_paid(kept, payment)
    shop.expect(lost, PAID)

    lose_and_restore(rig, shop, file)

    shop.expect_exception(stray, kind="unmatched", transfer_status="finalized")
    wait.until_equal(lambda: shop.timeline(kept), PAID)
    assert shop.request("GET", f"/v1/payment-orders/{lost.id}").status_code == 404
    assert set(statuses(shop).values()) == {"disabled"}
    for fields in {}, {"address": address_of(lost)}, {"address": shared}:
        assert not shop.post_order(shop.order_fields("20.00", **fields)).is_success
    shop.server.crash_and_restart()
    assert not shop.post_order(shop.order_fields("20.00")).is_success

    fresh = shop.import_address()
    assert address_of(shop.order_from_pool("20.00")) == fresh
    [entry] = [each for each in shop.get("/v1/addresses")["items"] if each["address"] == shared]
    shop.sdk.addresses.update(entry["id"], status="available")
    assert address_of(shop.order_from_pool("21.00")) == shared
    assert statuses(shop)[address_of(lost)] == "disabled"
    chain.mine()
    sound_audit(shop.server)


def test_the_rest_ends_by_itself_and_covers_what_an_xpub_gave_since(rig, shop, file):
    chain = shop.chain
    shop.post("/v1/addresses/xpubs", chain=chain.name, xpub=xpub.new_xpub(), keep_available=10)
    reserved, disabled = shop.reserve_address(), shop.get("/v1/addresses")["items"][-1]
    shop.sdk.addresses.update(disabled["id"], status="disabled")
    before = statuses(shop)
    succeeded(online(shop.server, "backup", file))
    answers = (shop.post_order(shop.order_fields()).json() for _ in range(200))
    given = (place["address"] for answer in answers for place in answer.get("payment_instructions", []))
    payment = chain.send(next(address for address in given if address not in before), "25.00")
    chain.mine()

    lose_and_restore(rig, shop, file, "--rest", "15s")

    shop.expect_exception(payment, kind="unmatched")
    assert not shop.post_order(shop.order_fields()).is_success
    wait.until(lambda: shop.post_order(shop.order_fields()).is_success, "the rest to end", chain.mine, pause=0.3)
    assert [each["address"] for each in shop.get("/v1/addresses", status="reserved")["items"]] == [reserved]
    assert [each["id"] for each in shop.get("/v1/addresses", status="disabled")["items"]] == [disabled["id"]]


def test_a_backup_under_load_is_of_one_moment(rig, shop, file):
    shop.import_address(mode="shared")
    with ordering(shop) as acknowledged:
        wait.until(lambda: len(acknowledged) >= 30, "orders")
        earlier = acknowledged.copy()
        for order in earlier:
            shop.chain.send(order["payment_instructions"][0]["address"], order["amount"])
        shop.chain.mine_to_final()
        succeeded(online(shop.server, "backup", file))

    lose_and_restore(rig, shop, file)

    for order in earlier:
        shop.expect(shop.sdk.payment_orders.retrieve(order["id"]), PAID)
    report = sound_audit(shop.server)
    assert report["finalized"] == len(earlier)
    wait.until_equal(lambda: shop.get("/v1/payment-orders")["total"], report["orders"])


def test_a_bad_restore_is_refused_and_leaves_nothing(rig, shop, file):
    order = shop.order()
    succeeded(online(shop.server, "backup", file))
    whole, server, damaged = file.read_bytes(), rig.deployment.new_server(), file.with_name("damaged")

    def flipped(at: int) -> bytes:
        return whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]

    cut = [b"", whole[:20], whole[: len(whole) // 2], whole[:-1]]
    for content in *cut, *map(flipped, (0, 30, len(whole) // 2, len(whole) - 1)), whole + b"\0", b"not a backup":
        damaged.write_bytes(content)
        failed(offline(server, "restore", damaged))
        assert list(server.data_dir.rglob("*")) == []
    assert "STABLEPIPE_MASTER_KEY" in failed(offline(server, "restore", file, STABLEPIPE_MASTER_KEY="11" * 32))
    failed(run_command("restore", file, "--config", config_of(server)))
    assert list(server.data_dir.rglob("*")) == []

    # Neither over a running instance, nor over a stopped one.
    later = shop.order()
    failed(offline(shop.server, "restore", file))
    shop.server.stop()
    assert "data_dir" in failed(offline(shop.server, "restore", file))
    shop.server.start()
    assert shop.timeline(later) == ["created"]

    lose_and_restore(rig, shop, file)
    assert shop.timeline(order) == ["created"]


def test_a_generated_master_key_is_restored_by_copying_its_file(rig, file):
    node = rig.add("evm")
    old, new = rig.deployment.new_server(), rig.deployment.new_server()
    del old.env["STABLEPIPE_MASTER_KEY"], new.env["STABLEPIPE_MASTER_KEY"]
    old.start()
    shop = rig.shop(node)
    succeeded(online(old, "backup", file))
    old.kill()
    assert (old.data_dir / "master_key").read_bytes().strip() not in file.read_bytes()

    new.data_dir.mkdir()
    shutil.copy(old.data_dir / "master_key", new.data_dir)
    succeeded(offline(new, "restore", file))

    shop.talk_to(new.start())
    shop.sell()


def test_a_backup_that_fails_leaves_the_earlier_one(rig, shop, file):
    file.write_bytes(b"last night's")

    failed(run_command("backup", file, STABLEPIPE_URL=shop.server.url, STABLEPIPE_ADMIN_TOKEN=shop.key))
    with ports.closed() as port:
        failed(
            run_command("backup", file, STABLEPIPE_URL=f"http://127.0.0.1:{port}", STABLEPIPE_ADMIN_TOKEN=ADMIN_TOKEN)
        )

    assert list(file.parent.iterdir()) == [file]
    assert file.read_bytes() == b"last night's"


@pytest.mark.kafka
def test_a_cluster_has_no_backup_of_this_kind(deployment, file):
    assert_refused(deployment.server.admin("GET", "/backup"), status=409)
    failed(online(deployment.server, "backup", file))
    assert not file.exists()
