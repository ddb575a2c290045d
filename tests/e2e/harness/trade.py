"""A shop with a past, for the tests that move, restore or check an installation."""

import json
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx

from harness import config_file, wait
from harness.deployment import Deployment
from harness.nodes.rig import Merchant, run_command
from harness.server import Server
from harness.shop import PAID
from harness.webhooks import COME_BACK_LATER, Endpoint

LISTS = ["payment-orders", "addresses", "exceptions", "refunds", "events", "webhook-endpoints", "webhook-deliveries"]


class Trade:
    """A paid order with a refund, an open one, an exception, a spare address, a dead letter and a failed delivery."""

    def __init__(self, deployment: Deployment, shop: Merchant) -> None:
        self.shop, chain = shop, shop.chain
        self.gone = Endpoint(deployment, shop, lambda _: 410, enabled_events=["payment.finalized"])
        self.failing = Endpoint(deployment, shop, lambda _: COME_BACK_LATER, enabled_events=["payment.finalized"])
        self.paid = shop.order("25.00")
        # The audit lets pass a missing transfer to an address that was imported just as its chain was first read.
        wait.until(lambda: any(each["head"] is not None for each in shop.get("/v1/account")["chains"]), "a first block")
        shop.import_address()
        self.open_fields, self.open_key = shop.order_fields("30.00", seconds=1700), "a key of its own"
        self.open = shop.sdk.payment_orders.retrieve(shop.post_order(self.open_fields, self.open_key).json()["id"])
        self.spare = shop.import_address()

        self.payment, self.shortfall = shop.pay(self.paid), shop.pay(self.open, "29.00")
        shop.expect_paid(self.paid, self.payment)
        shop.expect_exception(self.shortfall, kind="underpaid", transfer_status="finalized")
        self.refund = shop.sdk.refunds.create(self.paid.id, "1.00", chain.new_address())

        self.gone.expect("dead_letter")
        self.failing.expect("failed")
        wait.until(lambda: self.gone.view()["disabled_at"], "the endpoint to be disabled")
        wait.until(shop.sdk.refunds.list, "the lists to catch up")
        wait.until_equal(lambda: shop.get("/v1/webhook-deliveries", status="succeeded")["total"], len(PAID) + 2)

    def finish(self) -> None:
        """Pays the open order."""
        self.shop.expect_paid(self.open, self.shop.pay(self.open))

    def requests_received(self) -> list[int]:
        return [
            len(receiver.attempts()) for receiver in (self.shop.receiver, self.gone.receiver, self.failing.receiver)
        ]


def books(shop: Merchant, lists: list[str] = LISTS) -> dict[str, list]:
    export = shop.request("GET", "/v1/reconciliation", params={"format": "jsonl"})
    assert export.status_code == 200, export.text
    pages = {name: shop.get(f"/v1/{name}", limit=200)["items"] for name in lists}
    return pages | {"reconciliation": [json.loads(line) for line in export.text.splitlines()]}


@contextmanager
def ordering(shop: Merchant, **fields) -> Iterator[list[dict]]:
    """Creates orders without pause, whether or not the server is up. Gives those that were acknowledged."""
    acknowledged, stop = [], threading.Event()

    def create() -> None:
        while not stop.wait(0.01):
            with suppress(httpx.TransportError):
                if (answer := shop.post_order(shop.order_fields(amount_mode="auto", **fields))).is_success:
                    acknowledged.append(answer.json())

    thread = threading.Thread(target=create)
    thread.start()
    try:
        yield acknowledged
    finally:
        stop.set()
        thread.join()


def online(server: Server, *args) -> subprocess.CompletedProcess:
    """Runs a command that calls the server as its admin."""
    return run_command(*args, STABLEPIPE_URL=server.url, STABLEPIPE_ADMIN_TOKEN=server.env["STABLEPIPE_ADMIN_TOKEN"])


def offline(server: Server, *args, **env: str) -> subprocess.CompletedProcess:
    """Runs a command with the server's configuration and environment."""
    return run_command(*args, "--config", config_of(server), **(server.env | env))


def config_of(server: Server):
    file = server.directory / "stablepipe.toml"
    file.write_text(config_file.render(server.config))
    return file


def succeeded(done: subprocess.CompletedProcess) -> str:
    __tracebackhide__ = True
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def failed(done: subprocess.CompletedProcess) -> str:
    __tracebackhide__ = True
    assert done.returncode == 1, done.stdout + done.stderr
    return done.stdout + done.stderr


def sound_audit(server: Server) -> dict:
    __tracebackhide__ = True
    report = json.loads(succeeded(online(server, "audit", "--json")))
    assert (report["is_sound"], report["problem_count"], report["problems"]) == (True, 0, [])
    return report
