"""A running `stablepipe sandbox` and its merchant, for the tests of the pages."""

import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stableops.types import CheckoutSession

from harness import ports, wait
from harness.process import Process
from harness.shop import Shop

PAIRS = [
    {"chain": "base-sepolia", "asset": "USDC"},
    {"chain": "tron-nile", "asset": "USDT"},
    {"chain": "solana-devnet", "asset": "USDC"},
]


class Demo:
    def __init__(self, process: Process, url: str, directory: Path) -> None:
        wait.until(lambda: "sandbox skip" in process.output or not process.running, "the sandbox to be ready")
        assert process.running, process.output
        self.process, self.url, self.directory = process, url, directory
        self.shop = Shop(self, None)

    @classmethod
    @contextmanager
    def run(cls, directory: Path) -> Iterator["Demo"]:
        listen = f"127.0.0.1:{ports.free()}"
        with Process(["sandbox", "--listen", listen, "--data-dir", directory / "data"], directory / "log") as process:
            yield cls(process, f"http://{listen}", directory)

    def printed(self, label: str) -> str:
        return re.search(rf"^{label} +(\S+)", self.process.output, re.MULTILINE)[1]

    def new_key(self, org: str, env: str) -> str:
        """Stands in for a `Server`'s, so that a `Shop` gets the sandbox's own merchant."""
        return self.printed("API key")

    def checkout(self, amount: str = "25.00", **overrides) -> CheckoutSession:
        fields = self.shop.order_fields(amount, **{"accepted_assets": PAIRS} | overrides)
        return self.shop.sdk.checkout_sessions.create(**fields)

    def link(self, **overrides) -> dict:
        fields = {"title": "Tea", "amount": "4.00", "accepted_assets": PAIRS}
        return self.shop.post("/v1/payment-links", **fields | overrides)

    def control(self, *args: str) -> str:
        """Runs `stablepipe sandbox ARGS`."""
        log = self.directory / f"control-{secrets.token_hex(4)}.log"
        with Process(["sandbox", *args, "--url", self.url], log) as process:
            assert process.exit_code() == 0, process.output
        return process.output

    def settle(self) -> None:
        """Makes every transfer final, and expires every unpaid order."""
        self.control("skip", "1h")

    def underpay(self, session: CheckoutSession, *amounts: str) -> list[dict]:
        """Returns the order's exceptions, newest first."""
        order = session.payment_order.id
        for amount in amounts:
            self.control("pay", order, "--amount", amount)
        wait.until_equal(lambda: len(self.exceptions(order)), len(amounts))
        return self.exceptions(order)

    def exceptions(self, order: str) -> list[dict]:
        return self.shop.get("/v1/exceptions", payment_order_id=order)["items"]
