"""A merchant's webhook endpoint."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass

from stableops import verify_webhook_signature

from harness import http


@dataclass
class Webhook:
    """One attempt at a delivery."""

    event_id: str
    signature: str
    body: bytes
    received_at: int
    answered: int | None = None

    @property
    def type(self) -> str:
        return json.loads(self.body)["type"]

    @property
    def status(self) -> str:
        return self.type.rpartition(".")[2]

    @property
    def data(self) -> dict:
        return json.loads(self.body)["data"]

    def is_about(self, order) -> bool:
        """Refunds and exceptions name an order too, but have histories of their own."""
        return self.type.startswith("payment") and self.data.get("payment_order_id") == order.id


def accept(_: Webhook) -> int:
    return 200


class Receiver(http.Listener):
    def __init__(self) -> None:
        super().__init__()
        self.secret = ""
        # Gives the status to answer with, or None to hang up.
        self.policy: Callable[[Webhook], int | None] = accept
        self._attempts: list[Webhook] = []

    def answer(self, headers, body):
        webhook = Webhook(headers["x-event-id"], headers["x-product-signature"], body, int(time.time()))
        self._attempts.append(webhook)
        webhook.answered = self.policy(webhook)
        return webhook.answered and (webhook.answered, b"{}")

    def attempts(self, order=None) -> list[Webhook]:
        return [webhook for webhook in self._attempts[:] if order is None or webhook.is_about(order)]

    def inbox(self, order=None) -> list[Webhook]:
        """What a merchant acts on: accepted events in order of arrival, each event id once."""
        by_id: dict[str, Webhook] = {}
        for webhook in self.attempts(order):
            if webhook.answered == 200:
                by_id.setdefault(webhook.event_id, webhook)
        return list(by_id.values())

    def history(self, order) -> list[str]:
        return [webhook.status for webhook in self.inbox(order)]

    def of_type(self, start: str) -> list[Webhook]:
        return [webhook for webhook in self.inbox() if webhook.type.startswith(start)]

    def check_every_attempt(self) -> None:
        bodies: dict[str, bytes] = {}
        for webhook in self.attempts():
            verdict = verify_webhook_signature(
                webhook.body, header=webhook.signature, secret=self.secret, now=webhook.received_at
            )
            assert verdict.valid, f"the SDK refuses {webhook}: {verdict.reason}"
            assert webhook.event_id
            assert bodies.setdefault(webhook.event_id, webhook.body) == webhook.body, "one event id, two bodies"
