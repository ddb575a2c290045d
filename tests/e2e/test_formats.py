"""Upgrades: what an earlier release stored is still whole, and what a later one stored is refused."""

import io
import json
import secrets

import fastavro
import pytest
from confluent_kafka import Producer

from harness import saved, services, wait
from harness.deployment import SHOP_EVENTS
from harness.nodes.rig import Merchant
from harness.shop import PAID, unix_time
from harness.topics import BROKERS
from harness.trade import books, online, sound_audit, succeeded

ARCHIVES = sorted(saved.DIRECTORY.glob("*.tar.gz"))


def narrowed(present, past):
    """Without the fields that answers have gained since."""
    if isinstance(present, dict) and isinstance(past, dict):
        return {name: narrowed(value, past[name]) for name, value in present.items() if name in past}
    if isinstance(present, list) and isinstance(past, list) and len(present) == len(past):
        return list(map(narrowed, present, past))
    return present


def test_every_format_has_a_saved_directory():
    assert ARCHIVES
    assert {file.name for file in ARCHIVES} == {f"{number + 1}.tar.gz" for number in range(len(ARCHIVES))}


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda file: file.name)
def test_a_saved_directory_is_whole_and_goes_on_working(rig, tmp_path, archive):
    manifest = saved.unpack(archive, tmp_path)
    chain = saved.SavedChain(manifest["blocks"])
    rig.add(chain, tokens=None)
    server = rig.deployment.new_server()
    (tmp_path / "data").rename(server.data_dir)
    server.env["STABLEPIPE_MASTER_KEY"] = f"{secrets.token_hex(32)},{saved.MASTER_KEY}"
    shop = Merchant(server.start(), chain, org="acme")
    shop.key = manifest["key"]
    shop.talk_to(server)

    wait.until_equal(lambda: narrowed(books(shop), manifest["books"]), manifest["books"])
    sound_audit(server)
    resealed = json.loads(succeeded(online(server, "keys", "reseal", "--json")))["resealed"]
    assert resealed >= len(manifest["books"]["webhook-endpoints"])
    order = shop.sdk.payment_orders.retrieve(manifest["open"]["id"])
    assert shop.post_order(manifest["open"]["fields"], manifest["open"]["idempotency_key"]).json()["id"] == order.id

    shop.receiver = shop.subscribe(rig.deployment.new_receiver(), enabled_events=SHOP_EVENTS)
    chain.now = max(chain.now, unix_time(order.created_at))
    shop.pay(order)
    chain.mine_to_final()
    wait.until_equal(lambda: shop.receiver.history(order), PAID[1:])

    # Field case 9: a missed transfer surfaces, and known ones change nothing.
    wait.until_equal(lambda: len(shop.final_inflows()), 3)
    known = shop.final_inflows()
    shop.post("/v1/rescan", chain=chain.name, from_block=chain.start_block, to_block=chain.head().number)
    wait.until_equal(lambda: [each.tx_hash for each in shop.final_inflows() if each not in known], [manifest["missed"]])
    assert sorted(each["kind"] for each in shop.exceptions()) == ["underpaid", "unmatched"]
    assert shop.timeline(order) == shop.timeline(shop.sdk.payment_orders.retrieve(manifest["paid"])) == PAID

    chain.now = None
    chain.mine()
    from_the_pool = shop.order_from_pool("8.00")
    shop.expect_paid(from_the_pool, shop.pay(from_the_pool))
    sound_audit(server)


@pytest.mark.kafka
def test_a_newer_format_is_refused(backend, rig):
    rig.add("evm")
    server, topics = rig.deployment.new_server("api"), rig.deployment.topics
    server.launch()
    wait.until(lambda: "listening" in server.log, "the first start")
    server.stop()
    schema = json.loads((services.REPOSITORY / "schemas/avro/Deployment.avsc").read_text())
    *_, record = (each for each in topics.messages("control.directory") if each.key().startswith(b"deployment/"))
    deployment = fastavro.schemaless_reader(io.BytesIO(record.value()[5:]), schema)
    assert deployment["format"] == len(ARCHIVES), "run tests/formats/save for the new format"

    newer = io.BytesIO()
    fastavro.schemaless_writer(newer, schema, deployment | {"format": deployment["format"] + 1})
    producer = Producer({"bootstrap.servers": BROKERS})
    producer.produce(record.topic(), record.value()[:5] + newer.getvalue(), record.key())
    assert producer.flush(wait.PATIENCE_SECONDS) == 0

    assert "upgrade stablepipe" in server.launch().refusal()
