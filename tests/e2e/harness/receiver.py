"""A merchant's webhook endpoint."""

import json
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler

import standardwebhooks
from stableops import verify_webhook_signature

from harness import http

BOTH_VERIFIERS = {"stableops", "standardwebhooks"}


@dataclass
class Webhook:
    """One attempt at a delivery."""

    path: str
    headers: dict[str, str]
    body: bytes
    received_at: float
    answered: int | None = None

    @property
    def event_id(self) -> str:
        return self.headers["x-event-id"]

    @property
    def delivery_id(self) -> str:
        return self.headers["x-delivery-id"]

    @property
    def signature(self) -> str:
        return self.headers.get("x-product-signature", "")

    @property
    def type(self) -> str:
        return json.loads(self.body)["type"]

    @property
    def status(self) -> str:
        return self.type.rpartition(".")[2]

    @property
    def fact(self) -> tuple:
        return self.type, *map(self.data.get, ("payment_order_id", "version", "amount", "tx_hash"))

    @property
    def data(self) -> dict:
        return json.loads(self.body)["data"]

    def is_about(self, order) -> bool:
        """Refunds and exceptions name an order too, but have histories of their own."""
        return self.type.startswith("payment") and self.data.get("payment_order_id") == order.id

    def verified_by(self, secret: str) -> set[str]:
        """The PyPI packages that accept it."""
        accepting = set()
        if verify_webhook_signature(self.body, header=self.signature, secret=secret).valid:
            accepting.add("stableops")
        try:
            standardwebhooks.Webhook(secret).verify(self.body, self.headers)
        except standardwebhooks.WebhookVerificationError:
            return accepting
        return accepting | {"standardwebhooks"}


@dataclass
class Answer:
    status: int
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b"{}"


# Gives the answer or just its status, or None to hang up.
Policy = Callable[[Webhook], Answer | int | None]


def accept(_: Webhook) -> int:
    return 200


def at_first(*answers: Answer | int | None) -> Policy:
    """Gives these answers in turn, and then accepts."""
    remaining = iter(answers)
    return lambda _: next(remaining, 200)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        length = int(self.headers["content-length"])
        headers = {name.lower(): value for name, value in self.headers.items()}
        webhook = Webhook(self.path, headers, self.rfile.read(length), time.time())
        answer = self.server.take(webhook) if len(webhook.body) == length else None
        if answer is None:
            self.close_connection = True
            return
        self.send_response(answer.status)
        for name, value in ({"content-length": str(len(answer.body))} | answer.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.body)

    def log_message(self, *_) -> None:
        pass


class Receiver(http.Listener):
    request_queue_size = 1024

    def __init__(self) -> None:
        super().__init__()
        self.RequestHandlerClass = _Handler
        self.secret = ""
        self.policy: Policy = accept
        self.in_flight = self.most_in_flight = 0
        self.restored_at = math.inf
        self._attempts: list[Webhook] = []
        self._lock = threading.Lock()

    def take(self, webhook: Webhook) -> Answer | None:
        with self._lock:
            policy = self.policy
            self._attempts.append(webhook)
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
        answer = policy(webhook)
        with self._lock:
            self.in_flight -= 1
        answer = Answer(answer) if isinstance(answer, int) else answer
        webhook.answered = answer and answer.status
        return answer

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
        bodies: dict[tuple[str, bool], bytes] = {}
        facts: dict[str, tuple] = {}
        for webhook in self.attempts():
            verdict = verify_webhook_signature(
                webhook.body, header=webhook.signature, secret=self.secret, now=int(webhook.received_at)
            )
            assert verdict.valid, f"the SDK refuses {webhook}: {verdict.reason}"
            assert webhook.event_id
            assert facts.setdefault(webhook.event_id, webhook.fact) == webhook.fact, "one event id, two facts"
            # An event that is found again after a restore tells when that was.
            key = webhook.event_id, webhook.received_at > self.restored_at
            assert bodies.setdefault(key, webhook.body) == webhook.body, "one event id, two bodies"
