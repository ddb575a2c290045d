"""One installation of stablepipe: its back end, its processes and its merchants."""

import copy
import secrets
from contextlib import ExitStack
from pathlib import Path

from harness.anvil import Anvil
from harness.keyspace import Keyspace
from harness.receiver import Receiver
from harness.server import Server
from harness.shop import GRACE_SECONDS, Shop
from harness.topics import Topics

# Not `address.pool.low`: a test's pool is nearly always low.
SHOP_EVENTS = [
    *(f"payment_order.{status}" for status in ("created", "canceled")),
    *(f"payment.{status}" for status in ("detected", "confirmed", "finalized", "reverted", "expired")),
    *(f"refund.{status}" for status in ("requested", "submitted", "confirmed", "failed")),
]


class Deployment:
    def __init__(self, directory: Path, backend: str, chains: dict) -> None:
        self.directory = directory
        self.servers: list[Server] = []
        self.topics: Topics | None = None
        self.keyspace: Keyspace | None = None
        self._cleanup = ExitStack()
        self.config = {
            "chains": chains,
            "orders": {"grace": f"{GRACE_SECONDS}s"},
            "webhooks": {"allow_networks": ["127.0.0.0/8"], "retry_schedule": ["250ms"] * 400},
        }
        if backend == "kafka":
            name = "e2e_" + secrets.token_hex(5)
            self.topics = self._cleanup.enter_context(Topics(name))
            self.keyspace = self._cleanup.enter_context(Keyspace(name))
            self.config |= {"kafka": self.topics.config(), "scylla": self.keyspace.config()}
        self._receivers = self._cleanup.enter_context(ExitStack())

    def __enter__(self) -> "Deployment":
        return self

    def __exit__(self, *_) -> None:
        self._cleanup.close()

    @property
    def server(self) -> Server:
        return self.servers[0]

    def new_server(self, role: str | None = None) -> Server:
        """A further process, not yet started, with its own copy of the configuration."""
        server = Server(self.directory / f"server-{len(self.servers) + 1}", copy.deepcopy(self.config), role)
        self.servers.append(self._cleanup.enter_context(server))
        return server

    def new_receiver(self) -> Receiver:
        """Listens until the servers are gone, so that no late webhook reaches whoever gets its port next."""
        return self._receivers.enter_context(Receiver())

    def open_shop(self, chain: Anvil | None, env: str = "sandbox", org: str | None = None) -> Shop:
        """A merchant with a key and a webhook endpoint for the events of orders and refunds."""
        shop = Shop(self.server, chain, env, org)
        shop.receiver = shop.subscribe(self.new_receiver(), enabled_events=SHOP_EVENTS)
        return shop
