"""A registered endpoint, seen from both ends: what its receiver got, and what the ledger says."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from stableops.types import PaymentOrder

from harness import wait
from harness.anvil import Anvil, new_address
from harness.deployment import SHOP_EVENTS, Deployment
from harness.receiver import Answer, Policy, Webhook, accept
from harness.shop import Shop

# A failure that parks one delivery for an hour, whatever the schedule, and does not pause the endpoint.
COME_BACK_LATER = Answer(500, {"retry-after": "3600"})


class Endpoint:
    def __init__(self, deployment: Deployment, shop: Shop, policy: Policy = accept, **fields) -> None:
        self.shop = shop
        self.receiver = deployment.new_receiver()
        self.receiver.policy = policy
        fields = {"url": self.receiver.url, "enabled_events": SHOP_EVENTS} | fields
        created = shop.post("/v1/webhook-endpoints", **fields)
        self.id, self.receiver.secret = created["id"], created["secret"]
        self.path = f"/v1/webhook-endpoints/{self.id}"

    def view(self) -> dict:
        return self.shop.get(self.path)

    def patch(self, **fields) -> dict:
        answer = self.shop.request("PATCH", self.path, json=fields)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def post(self, action: str, **fields) -> dict:
        return self.shop.post(f"{self.path}/{action}", **fields)

    def deliveries(self, **query) -> list[dict]:
        """The newest 200, oldest first."""
        return self.shop.get("/v1/webhook-deliveries", endpoint_id=self.id, limit=200, **query)["items"][::-1]

    def count(self, status: str) -> int:
        return self.shop.get("/v1/webhook-deliveries", endpoint_id=self.id, status=status, limit=1)["total"]

    def expect(self, *statuses: str) -> list[dict]:
        """Waits until the deliveries are just these, oldest first."""
        __tracebackhide__ = True
        seen = []

        def read() -> list[str]:
            seen[:] = self.deliveries()
            return [each["status"] for each in seen]

        wait.until_equal(read, list(statuses))
        return seen

    def got(self, count: int) -> list[Webhook]:
        """Waits until the receiver has had just so many requests."""
        __tracebackhide__ = True
        wait.until_equal(lambda: len(self.receiver.attempts()), count)
        return self.receiver.attempts()


class Gate:
    """A policy that keeps requests hanging until it is opened, at the latest at the end of its `with`."""

    def __init__(self) -> None:
        self._opened = threading.Event()
        self._status: int | None = None

    def __call__(self, _: Webhook) -> int | None:
        self._opened.wait()
        return self._status

    def open(self, status: int | None = 200) -> None:
        self._status = status
        self._opened.set()

    def __enter__(self) -> "Gate":
        return self

    def __exit__(self, *_) -> None:
        self._opened.set()


@contextmanager
def tuned(backend: str, directory: Path, chain: Anvil, **settings) -> Iterator[Deployment]:
    """A running deployment with these `[webhooks]` settings, for a module's tests to share."""
    with Deployment(directory, backend, chain.config()) as deployment:
        deployment.config["webhooks"] |= settings
        deployment.new_server().start()
        yield deployment


def delivery(shop: Shop, id: str, status: str) -> dict:
    """Waits until it has this status. Unlike a list's item, it has its `attempt_log`."""
    __tracebackhide__ = True
    path = f"/v1/webhook-deliveries/{id}"
    wait.until_equal(lambda: shop.get(path)["status"], status)
    return shop.get(path)


def answers(delivery: dict) -> list[int | None]:
    return [attempt["response_status"] for attempt in delivery["attempt_log"]]


def orders(shop: Shop, count: int) -> list[PaymentOrder]:
    """One event each, in no particular order."""
    shop.sdk.addresses.import_addresses(shop.chain.name, [new_address() for _ in range(count)])
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(lambda _: shop.order_from_pool(), range(count)))


def canceled_order(shop: Shop) -> PaymentOrder:
    """Two events, with no block to wait for."""
    return shop.sdk.payment_orders.cancel(shop.order().id)


def seconds(time: str) -> float:
    return datetime.fromisoformat(time.replace("Z", "+00:00")).timestamp()
