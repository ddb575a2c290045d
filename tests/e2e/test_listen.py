"""`stablepipe listen`, and the feed behind it."""

import base64
import json
import re
import secrets
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import process, wait
from harness.deployment import SHOP_EVENTS
from harness.receiver import BOTH_VERIFIERS, at_first
from harness.shop import PAID, Shop
from harness.webhooks import canceled_order
from test_cli import Cli

FEED = "/v1/webhook-events"
# Without `address.pool.low`, which a test's small pool sets off.
ORDER_EVENTS = [word for type in SHOP_EVENTS for word in ("--event", type)]


class Listen:
    def __init__(self, shop: Shop, directory: Path, *args: str) -> None:
        self._out, self._err = directory / "stdout", directory / "stderr"
        command = [process.BINARY, "listen", "--url", shop.server.url, "--key", shop.key, *args]
        with self._out.open("wb") as out, self._err.open("wb") as err:
            self._child = subprocess.Popen(command, env=process.clean_environment(), stdout=out, stderr=err)

    def __enter__(self) -> "Listen":
        return self

    def __exit__(self, *_) -> None:
        self._child.kill()
        self._child.wait()
        assert "panicked" not in self._err.read_text()

    def ready(self) -> str:
        """Waits until it listens, and returns its signing secret."""

        def announcement() -> re.Match | None:
            assert self._child.poll() is None, self._err.read_text()
            return re.search(r"Ready\..*(whsec_[\w+/=]+).*\n", self._err.read_text(), re.DOTALL)

        return wait.until(announcement, "listen to be ready")[1]

    def lines(self, count: int) -> list[str]:
        wait.until_equal(lambda: self._out.read_text().count("\n"), count)
        return self._out.read_text().splitlines()

    @property
    def output(self) -> str:
        return self._out.read_text() + self._err.read_text()


def test_the_feed_gives_a_tenants_events_from_a_cursor_and_waits_for_the_next(deployment, shop, chain):
    neighbour = Shop(deployment.server, chain)
    shop.expect(shop.order(), ["created"])
    start = shop.get(FEED)
    assert start["items"] == []

    with ThreadPoolExecutor() as pool:
        poll = pool.submit(shop.get, FEED, after=start["next"])
        foreign = neighbour.order()
        order = canceled_order(shop)
        assert poll.result()["items"]

    shop.expect(order, ["created", "canceled"])
    page = shop.get(FEED, after=start["next"])
    of_orders = [item for item in page["items"] if item["type"] in SHOP_EVENTS]
    assert of_orders == [json.loads(webhook.body) for webhook in shop.receiver.inbox(order)]
    assert page["next"] == shop.get(FEED)["next"]
    assert foreign.id not in json.dumps(shop.get(FEED, after=0))


def test_it_prints_and_forwards_new_events_in_order_and_signed(deployment, shop, tmp_path):
    local = deployment.new_receiver()
    shop.expect(shop.order(), ["created"])

    with Listen(shop, tmp_path, "--forward-to", f"{local.url}/hooks", *ORDER_EVENTS) as listen:
        secret = listen.ready()
        order = shop.sell()
        wait.until_equal(lambda: local.history(order), PAID)
        lines = listen.lines(len(PAID))

    for line, forwarded, delivered in zip(lines, local.attempts(), shop.receiver.inbox(order), strict=True):
        assert forwarded.type in line
        assert (forwarded.path, forwarded.event_id) == ("/hooks", delivered.event_id)
        assert json.loads(forwarded.body) == json.loads(delivered.body)
        assert forwarded.verified_by(secret) == BOTH_VERIFIERS
    assert len(shop.sdk.webhooks.list_endpoints()) == 1


def test_it_takes_a_filter_a_secret_and_a_read_only_key_and_prints_json(deployment, shop, chain, tmp_path):
    local, reader = deployment.new_receiver(), Shop(shop.server, chain, org=shop.org, read_only=True)
    secret = "whsec_" + base64.b64encode(secrets.token_bytes(24)).decode()
    options = "--json", "--event", "payment_order.canceled", "--secret", secret, "--forward-to", local.url

    with Listen(reader, tmp_path, *options) as listen:
        listen.ready()
        canceled = shop.expect(canceled_order(shop), ["created", "canceled"])
        [line] = listen.lines(1)
        [forwarded] = wait.until(local.attempts, "the forward")

    assert json.loads(line) == json.loads(canceled.body)
    assert forwarded.verified_by(secret) == BOTH_VERIFIERS


def test_the_default_secret_depends_only_on_the_key(shop, chain, tmp_path):
    def secret_of(shop: Shop) -> str:
        with Listen(shop, tmp_path) as listen:
            return listen.ready()

    assert secret_of(shop) == secret_of(shop) != secret_of(Shop(shop.server, chain))


def test_a_failed_forward_is_printed_and_not_retried(deployment, shop, tmp_path):
    local = deployment.new_receiver()
    local.policy = at_first(418, None)

    with Listen(shop, tmp_path, "--forward-to", local.url, *ORDER_EVENTS) as listen:
        listen.ready()
        order = shop.sell()
        wait.until_equal(lambda: local.history(order), PAID[2:])

    assert [webhook.status for webhook in local.attempts()] == PAID
    assert re.search(r"\b418\b", listen.output)


@pytest.mark.parametrize("backend", ["embedded"], scope="session")
def test_it_misses_and_repeats_nothing_across_a_restart_of_the_server(own_shop, tmp_path):
    with Listen(own_shop, tmp_path, "--json", *ORDER_EVENTS) as listen:
        listen.ready()
        made = [own_shop.order()]
        listen.lines(1)

        # Its long poll is open, and must not keep the server from stopping.
        own_shop.server.stop()
        own_shop.server.start()
        made.append(own_shop.order())

        assert [json.loads(line)["data"]["id"] for line in listen.lines(2)] == [order.id for order in made]


def test_a_wrong_key_ends_it(deployment):
    assert "key" in Cli(STABLEPIPE_URL=deployment.server.url, STABLEPIPE_KEY="sk_sandbox_wrong").refusal("listen")
