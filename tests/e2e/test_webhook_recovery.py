"""The ledger through restarts, crashes, rebalances and outages of our own."""

import signal
import socket
import threading
import time
from collections import Counter
from contextlib import suppress
from functools import partial

import pytest

from harness import services, wait
from harness.receiver import BOTH_VERIFIERS, accept, at_first
from harness.shop import PAID, Shop
from harness.webhooks import COME_BACK_LATER, Endpoint, Gate, answers, canceled_order, delivery, orders, seconds


def test_pending_deliveries_survive_a_crash_in_turn(own_shop, own_chain):
    shop = own_shop
    shop.receiver.policy = lambda _: 503
    order = shop.order()
    shop.pay(order)
    own_chain.mine_to_final()
    wait.until_equal(lambda: shop.timeline(order), PAID)
    wait.until(lambda: len(shop.receiver.attempts()) >= 2, "a retry")

    shop.server.kill()
    shop.receiver.policy = accept
    shop.server.start()

    shop.expect(order, PAID)


def test_a_crash_amid_attempts_repeats_only_those_and_keeps_the_count(own_deployment, own_chain):
    own_deployment.config["webhooks"] |= {"retry_schedule": ["100ms"] * 3, "timeout": "10m"}
    server = own_deployment.new_server().start()
    shop, other_shop = Shop(server, own_chain), Shop(server, own_chain)
    with Gate() as gate:
        forbidding = Endpoint(own_deployment, other_shop, lambda _: 403)
        forbidding.receiver.policy = lambda webhook: 403 if len(forbidding.receiver.attempts()) != 3 else gate(webhook)
        other_shop.order()
        forbidding.got(3)
        # The oldest stays in flight, so that no cursor can stand in for the successes behind it.
        endpoint = Endpoint(own_deployment, shop, gate)
        shop.order()
        endpoint.got(1)
        endpoint.receiver.policy = accept
        orders(shop, 10)
        oldest, *_, newest = endpoint.expect("pending", *["succeeded"] * 10)
        endpoint.receiver.policy = gate
        replay = shop.sdk.webhooks.replay_delivery(newest["id"]).delivery_id
        endpoint.got(12)

        server.kill()
        endpoint.receiver.policy = accept
    server.start()

    assert [each["attempts"] for each in endpoint.expect(*["succeeded"] * 12)] == [1] * 12
    sent = Counter(webhook.delivery_id for webhook in endpoint.got(14))
    assert {id for id, times in sent.items() if times > 1} == {oldest["id"], replay}

    [dead] = forbidding.expect("dead_letter")
    assert answers(delivery(other_shop, dead["id"], "dead_letter")) == [403] * 4
    forbidding.got(5)
    forbidding.receiver.policy = accept
    other_shop.sdk.webhooks.replay_dead_letters()
    forbidding.expect("dead_letter", "succeeded")


def test_a_restart_resends_nothing_and_forgets_nothing(own_deployment, own_shop):
    shop, webhooks = own_shop, own_shop.sdk.webhooks
    paused, rotated = Endpoint(own_deployment, shop), Endpoint(own_deployment, shop)
    paused.post("disable")
    new_secret = webhooks.rotate_secret(rotated.id).secret
    order = shop.sell()
    paused.expect(*["dead_letter"] * 4)
    assert webhooks.replay_dead_letters().replayed == 4
    paused.expect(*["dead_letter"] * 4, *["succeeded"] * 4)

    shop.server.stop()
    shop.server.start()

    assert webhooks.replay_dead_letters().replayed == 0
    shop.sell()
    assert [attempt.status for attempt in shop.receiver.attempts(order)] == PAID
    paused.expect(*["dead_letter"] * 4, *["succeeded"] * 4, *["dead_letter"] * 4)
    paused.got(4)
    latest = rotated.got(8)[-1]
    assert latest.verified_by(new_secret) == latest.verified_by(rotated.receiver.secret) == BOTH_VERIFIERS


def test_an_endpoint_is_disabled_by_time_without_success_and_never_by_a_count(own_deployment, own_chain):
    limit = 2
    own_deployment.config["webhooks"]["disable_after"] = f"{limit}s"
    server = own_deployment.new_server().start()
    shop, other_shop = Shop(server, own_chain), Shop(server, own_chain)
    flooded = Endpoint(own_deployment, shop, lambda _: 500)
    silent = Endpoint(own_deployment, other_shop, at_first(COME_BACK_LATER, 500))
    mended = Endpoint(own_deployment, other_shop, at_first(500, 200, 500))
    other_shop.order()
    silent.expect("failed")
    mended.expect("succeeded")

    orders(shop, 30)

    wait.until_equal(lambda: flooded.view()["disabled_reason"], "failing")
    assert seconds(flooded.view()["disabled_at"]) - flooded.receiver.attempts()[0].received_at > limit - 0.5
    assert any("disabled" in each["error_message"] for each in flooded.expect(*["dead_letter"] * 30))

    # The first failures of the other two are now as old, and a new process must know what became of them.
    server.stop()
    server.start()
    other_shop.order()
    silent.expect("dead_letter", "dead_letter")
    mended.expect("succeeded", "succeeded")
    assert [each.view()["disabled_reason"] for each in (silent, mended)] == ["failing", None]

    flooded.receiver.policy = at_first(500)
    flooded.post("enable")
    shop.order()
    flooded.expect(*["dead_letter"] * 30, "succeeded")
    assert flooded.view()["disabled_reason"] is None


@pytest.mark.kafka
def test_reading_the_events_again_resends_nothing(own_deployment, own_shop):
    shop, topics = own_shop, own_deployment.topics
    gone = Endpoint(own_deployment, shop, at_first(410))
    order = shop.sell()
    dead = gone.expect(*["dead_letter"] * 4)
    gone.post("enable")

    def sink_has_read_everything() -> bool:
        return topics.is_read_by("webhooks", "payment.events")

    wait.until(sink_has_read_everything, "the sink to commit its offsets")
    shop.server.stop()
    topics.rewind("webhooks")
    shop.server.start()
    wait.until(sink_has_read_everything, "the sink to read everything again")
    shop.sell()

    assert [attempt.status for attempt in shop.receiver.attempts(order)] == PAID
    assert gone.expect(*["dead_letter"] * 4, *["succeeded"] * 4)[:4] == dead
    assert len(gone.receiver.attempts(order)) == 1


@pytest.mark.kafka
def test_rebalances_resend_nothing_and_keep_each_order_in_turn(own_deployment, own_chain):
    api = own_deployment.new_server("api,producer,engine,projector").start()
    first = own_deployment.new_server("webhooks").start()
    # Enough orgs to land on both partitions.
    endpoints = [Endpoint(own_deployment, Shop(api, own_chain)) for _ in range(8)]

    def across(rebalance, members: list[int]) -> None:
        for endpoint in endpoints:
            endpoint.receiver.policy = lambda _: 503
        made = [canceled_order(endpoint.shop) for endpoint in endpoints]
        rebalance()
        wait.until_equal(lambda: own_deployment.topics.assignments("webhooks"), members)
        for endpoint in endpoints:
            endpoint.receiver.policy = accept
        for endpoint, order in zip(endpoints, made, strict=True):
            wait.until_equal(partial(endpoint.receiver.history, order), ["created", "canceled"])
            endpoint.expect(*["succeeded"] * len(endpoint.receiver.inbox()))

    across(lambda: None, [2])
    across(own_deployment.new_server("webhooks").start, [1, 1])
    across(first.stop, [2])

    for endpoint in endpoints:
        endpoint.expect(*["succeeded"] * 6)
        assert sum(webhook.answered == 200 for webhook in endpoint.receiver.attempts()) == 6


@pytest.mark.kafka
def test_a_stale_process_cannot_undo_a_success(own_deployment, own_chain):
    own_deployment.config["webhooks"]["timeout"] = "10m"
    shop = Shop(own_deployment.new_server("api,producer,engine,projector").start(), own_chain)
    stale = own_deployment.new_server("webhooks").start()
    with Gate() as gate:
        endpoint = Endpoint(own_deployment, shop, gate)
        order = shop.order()
        endpoint.got(1)
        stale.process._child.send_signal(signal.SIGSTOP)
        endpoint.receiver.policy = accept
        gate.open(500)
    successor = own_deployment.new_server("webhooks").start()
    [success] = endpoint.expect("succeeded")

    # It wakes to a failure, which is newer than the success.
    stale.process._child.send_signal(signal.SIGCONT)
    wait.until_equal(lambda: own_deployment.topics.assignments("webhooks"), [1, 1])
    stale.stop()
    successor.stop()
    successor.start()
    shop.order()

    kept, _ = endpoint.expect("succeeded", "succeeded")
    assert (kept["succeeded_at"], kept["response_status"]) == (success["succeeded_at"], 200)
    assert [webhook.answered for webhook in endpoint.receiver.attempts(order)] == [500, 200]


class Cable:
    """A way to the test's Cassandra that can be cut for one deployment alone."""

    def __init__(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.is_cut = False
        self._sockets: list[socket.socket] = []

    def __enter__(self) -> "Cable":
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_) -> None:
        self._sockets.append(self._listener)
        self.cut()

    def cut(self) -> None:
        self.is_cut = True
        while self._sockets:
            with self._sockets.pop() as each, suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                if self.is_cut:
                    near.close()
                    continue
                far = socket.create_connection(("127.0.0.1", services.CASSANDRA_PORT))
                self._sockets += near, far
                for ends in (near, far), (far, near):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    @staticmethod
    def _copy(source: socket.socket, target: socket.socket) -> None:
        with suppress(OSError):
            while chunk := source.recv(65536):
                target.sendall(chunk)


@pytest.mark.kafka
def test_an_outage_of_our_own_store_uses_up_no_attempt(own_deployment, own_chain):
    with Cable() as cable, Gate() as gate:
        own_deployment.config["scylla"]["nodes"] = [cable.address]
        own_deployment.config["webhooks"]["retry_schedule"] = ["50ms"]
        shop = Shop(own_deployment.new_server().start(), own_chain)
        endpoint = Endpoint(own_deployment, shop, gate)
        canceled_order(shop)
        endpoint.expect("pending", "pending")
        endpoint.got(1)

        cable.cut()
        gate.open()
        assert shop.request("GET", "/v1/webhook-deliveries").status_code == 503
        # Many times the whole schedule.
        time.sleep(1)
        cable.is_cut = False

        wait.until(lambda: shop.request("GET", "/v1/webhook-deliveries").is_success, "the store to be back")
        assert [each["attempts"] for each in endpoint.expect("succeeded", "succeeded")] == [1, 1]
        assert [webhook.status for webhook in endpoint.got(2)] == ["created", "canceled"]
