"""Every merchant's webhook endpoint, on bare asyncio so that it leaves the CPU to the cluster."""

import asyncio
import json
import re
import socket
import time
from collections import defaultdict

from .miner import Miner

CONTENT_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


class Inbox:
    def __init__(self, miner: Miner) -> None:
        self._miner = miner
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}/webhooks"
        # These go by order id.
        self.finalized: dict[str, set[str]] = defaultdict(set)
        self.detected_at: dict[str, float] = {}
        self.not_final: list[str] = []
        self.repeats = 0

    def run(self) -> None:
        loop = asyncio.new_event_loop()
        loop.run_until_complete(loop.create_server(lambda: _Connection(self), sock=self._listener, backlog=1024))
        loop.run_forever()

    def take(self, event: dict) -> None:
        data = event["data"]
        order_id = data["payment_order_id"]
        if event["type"] == "payment.detected":
            self.detected_at.setdefault(order_id, time.monotonic())
            return
        self.repeats += event["id"] in self.finalized[order_id]
        self.finalized[order_id].add(event["id"])
        if not self._miner.is_final(int(data["block_number"]), data["block_hash"]):
            self.not_final.append(order_id)


class _Connection(asyncio.Protocol):
    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._unread = b""

    def connection_made(self, transport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._unread += data
        head, separator, rest = self._unread.partition(b"\r\n\r\n")
        if separator and len(rest) >= (length := int(CONTENT_LENGTH.search(head)[1])):
            self._unread = rest[length:]
            self._inbox.take(json.loads(rest[:length]))
            self._transport.write(b"HTTP/1.1 204 No Content\r\n\r\n")
