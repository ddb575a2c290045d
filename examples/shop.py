"""A webhook receiver that ships each paid order once, whatever is repeated, reordered or killed.

    pip install stableops
    SHOP_SECRET=whsec_... python shop.py

SHOP_LISTEN is its host:port, and SHOP_DATABASE its SQLite file. Orders to ship are posted to SHOP_WAREHOUSE, or
printed if that is unset. `stablepipe drill --shop 'python shop.py'` puts it to the test.
"""

import json
import os
import sqlite3
import sys
import threading
import time
from contextlib import closing
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import quote
from urllib.request import HTTPRedirectHandler, ProxyHandler, Request, build_opener

from stableops import verify_webhook_signature

LISTEN = os.environ.get("SHOP_LISTEN", "127.0.0.1:3000")
SECRET = os.environ.get("SHOP_SECRET") or sys.exit("set SHOP_SECRET to the endpoint's secret")
DATABASE = os.environ.get("SHOP_DATABASE", "shop.db")
WAREHOUSE = os.environ.get("SHOP_WAREHOUSE")
MOST_BODY_BYTES = 1 << 20

SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS inbox (event_id TEXT PRIMARY KEY, type TEXT, received_at TEXT);
CREATE TABLE IF NOT EXISTS orders (
    merchant_order_id TEXT PRIMARY KEY, payment_order_id TEXT, status TEXT, version INTEGER
);
CREATE TABLE IF NOT EXISTS outbox (merchant_order_id TEXT PRIMARY KEY, event_id TEXT, shipped_at TEXT);
"""
KEEP_THE_NEWEST = """
INSERT INTO orders VALUES (?, ?, ?, ?) ON CONFLICT (merchant_order_id) DO UPDATE
SET payment_order_id = excluded.payment_order_id, status = excluded.status, version = excluded.version
WHERE excluded.version > version
"""


def connect() -> sqlite3.Connection:
    db = sqlite3.connect(DATABASE, timeout=10, isolation_level="IMMEDIATE")
    # Our 200 tells the sender to stop, so the commit must outlast a power cut.
    db.execute("PRAGMA synchronous = FULL")
    return db


def is_signed(body: bytes, header: str | None) -> bool:
    try:
        return verify_webhook_signature(body, header=header, secret=SECRET).valid
    except (TypeError, ValueError):  # The verifier raises on bytes that no true webhook has.
        return False


def record(event: dict[str, Any]) -> None:
    """One transaction: the event is remembered if, and only if, its effects are."""
    kind, data = event["type"], event["data"]
    with closing(connect()) as db, db:
        # The id in the body is signed. The X-Event-Id header is not.
        if not db.execute("INSERT OR IGNORE INTO inbox VALUES (?, ?, CURRENT_TIMESTAMP)", (event["id"], kind)).rowcount:
            return
        if not kind.startswith("payment") or "version" not in data:
            return
        order, status = data["merchant_order_id"], data.get("to_status") or data["status"]
        # No status is the end: an operator can accept a payment for an order that has expired.
        db.execute(KEEP_THE_NEWEST, (order, data["payment_order_id"], status, data["version"]))
        if kind == "payment.finalized":
            db.execute("INSERT OR IGNORE INTO outbox VALUES (?, ?, NULL)", (order, event["id"]))


class NoRedirects(HTTPRedirectHandler):
    """A redirect to a login page would pass for a shipment."""

    def redirect_request(self, *_: Any) -> None:
        return None


def ship(order: str) -> None:
    """A crash can repeat this call, so it carries a key by which the warehouse knows a repeat."""
    if not WAREHOUSE:
        print(f"shipping {order!r}", flush=True)
        return
    headers = {"Idempotency-Key": quote(order, safe=""), "Content-Type": "application/json"}
    request = Request(WAREHOUSE, json.dumps({"merchant_order_id": order}).encode(), headers)
    build_opener(ProxyHandler({}), NoRedirects).open(request, timeout=5).close()


def fulfil_forever() -> None:
    db = connect()
    while True:
        for (order,) in db.execute("SELECT merchant_order_id FROM outbox WHERE shipped_at IS NULL").fetchall():
            try:
                ship(order)
                with db:
                    db.execute("UPDATE outbox SET shipped_at = CURRENT_TIMESTAMP WHERE merchant_order_id = ?", (order,))
            except (OSError, HTTPException, sqlite3.Error) as error:
                print(f"{order!r} will be tried again: {error}", file=sys.stderr)
        time.sleep(0.1)


class Webhooks(BaseHTTPRequestHandler):
    timeout = 10

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or int(length) > MOST_BODY_BYTES:
            return self.send_error(400)
        body = self.rfile.read(int(length))
        if self.path != "/webhooks":
            return self.send_error(404)
        if not is_signed(body, self.headers.get("X-Product-Signature")):
            return self.send_error(401)
        # If this raises, no answer goes out, and the sender tries again.
        record(json.loads(body))
        self.send_response(200)
        self.end_headers()

    def log_request(self, *_: object) -> None:
        """Only refusals are logged."""


def main() -> None:
    with closing(connect()) as db:
        db.executescript(SCHEMA)
    host, _, port = LISTEN.rpartition(":")
    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer((host, int(port)), Webhooks)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    # On the main thread, so that the shop cannot go on accepting orders with its worker dead.
    fulfil_forever()


if __name__ == "__main__":
    main()
