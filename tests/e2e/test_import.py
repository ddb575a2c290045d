"""From embedded to a cluster."""

import shutil
import time
from collections.abc import Iterator

import pytest

from harness import wait
from harness.deployment import Deployment
from harness.nodes.rig import Merchant, Rig
from harness.process import Process
from harness.shop import PAID, address_of
from harness.trade import Trade, books, config_of, failed, offline, online, sound_audit, succeeded

pytestmark = pytest.mark.kafka


@pytest.fixture
def embedded(tmp_path) -> Iterator[Rig]:
    with Rig(tmp_path) as rig:
        yield rig


@pytest.fixture
def cluster(backend, embedded, tmp_path) -> Iterator[Deployment]:
    (tmp_path / "cluster").mkdir()
    with Deployment(tmp_path / "cluster", backend, embedded.chains) as cluster:
        cluster.config["kafka"]["partitions"] = 3
        yield cluster


def test_everything_moves_and_goes_on(embedded, cluster, tmp_path):
    node = embedded.add("evm")
    chain, trades = node.chain, [Trade(embedded.deployment, embedded.shop(node, org)) for org in ("a", "b", "c", "d")]
    first, source, target = trades[0], embedded.server, cluster.new_server()
    in_flight, never_used = first.shop.order_from_pool("11.00"), first.shop.import_address()
    payment = first.shop.pay(in_flight)
    first.shop.expect(in_flight, ["created", "detected"])
    wait.until_equal(lambda: first.shop.get("/v1/webhook-deliveries", status="succeeded")["total"], 8)
    wait.until_equal(lambda: len(first.shop.events()), 3)
    before = [(books(trade.shop), trade.requests_received()) for trade in trades]

    def move(**env: str):
        return offline(target, "import", "--from", source.data_dir, **env)

    failed(move())
    source.stop()
    assert "STABLEPIPE_MASTER_KEY" in failed(move(STABLEPIPE_MASTER_KEY="11" * 32))
    twin = shutil.copytree(source.data_dir, tmp_path / "twin")

    succeeded(move())

    assert (source.data_dir / "MOVED").is_file()
    assert "imported" in source.launch().refusal()
    assert "already" in failed(move())
    failed(offline(target, "import", "--from", twin))
    assert not (twin / "MOVED").exists()
    calls = len(node.calls)
    target.start()
    for trade, (its_books, received) in zip(trades, before, strict=True):
        trade.shop.talk_to(target)
        wait.until_equal(lambda trade=trade: books(trade.shop), its_books)
        assert trade.shop.post_order(trade.open_fields, trade.open_key).json()["id"] == trade.open.id
        assert trade.requests_received() == received
    report = sound_audit(target)
    assert (report["orders"], report["dead_letters"], report["waiting"]) == (9, 4, 4)
    assert len({message.partition() for message in cluster.topics.messages("payment.orders")}) > 1

    first.shop.expect_paid(in_flight, payment)
    for trade in trades:
        trade.finish()
        assert len(trade.shop.receiver.attempts(trade.paid)) == len(PAID)
    assert not [call for call in node.calls[calls:] if hex(chain.start_block) in call.params], "it read the chain anew"
    assert address_of(first.shop.order_from_pool("12.00")) == never_used
    first.shop.expect_exception(first.shop.pay(first.paid), kind="duplicate", payment_order_id=first.paid.id)
    claim = {"addresses": [{"chain": chain.name, "address": first.spare}]}
    assert Merchant(target, chain, "live").request("POST", "/v1/addresses/import", json=claim).status_code == 409

    first.gone.receiver.policy = lambda _: 200
    first.gone.post("enable")
    first.shop.post("/v1/webhook-deliveries/replay-dead-letters", endpoint_id=first.gone.id)
    wait.until_equal(lambda: first.gone.receiver.history(first.paid), ["finalized"])
    first.gone.receiver.check_every_attempt()
    sound_audit(target)


def test_a_server_refuses_an_unfinished_import(embedded, cluster):
    shop = embedded.shop(embedded.add("evm"))
    shop.import_address(mode="shared")
    # Enough to keep the import busy after its first write.
    orders = [shop.order_from_pool(amount_mode="auto", metadata={"note": "x" * 15_000}) for _ in range(100)]
    source, target = embedded.server, cluster.new_server()
    source.stop()

    args = ["import", "--config", config_of(target), "--from", source.data_dir]
    with Process(args, target.directory / "import.log", target.env) as importing:
        wait.until(lambda: "control.directory" in cluster.topics.names(), "the topics")
        # It runs only in short steps, so that it cannot finish between two looks.
        importing.pause()
        wait.until(lambda: cluster.topics.messages("control.directory"), "its first write", lambda: step(importing), 0)

    assert "import" in target.launch().refusal()
    assert not (source.data_dir / "MOVED").exists()
    source.start()
    assert shop.timeline(orders[-1]) == ["created"]


def step(process: Process) -> None:
    process.resume()
    time.sleep(0.05)
    process.pause()


def test_a_restore_that_is_imported_at_once_rests_on_every_shard(embedded, cluster, tmp_path):
    node = embedded.add("evm")
    shops = [embedded.shop(node, org) for org in ("a", "b", "c", "d")]
    for shop in shops:
        shop.import_address()
    succeeded(online(embedded.server, "backup", tmp_path / "backup"))
    embedded.server.kill()
    restored, target = embedded.deployment.new_server(), cluster.new_server()
    succeeded(offline(restored, "restore", tmp_path / "backup"))

    succeeded(offline(target, "import", "--from", restored.data_dir))

    target.start()
    for shop in shops:
        shop.talk_to(target)
        assert not shop.post_order(shop.order_fields()).is_success
