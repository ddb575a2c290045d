"""`stablepipe drill` against sound receivers and broken ones, and examples/shop.py by itself."""

import base64
import hmac
import json
import re
import secrets
import shlex
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from stableops import verify_webhook_signature

from harness import http, ports, process, services, wait
from harness.receiver import Receiver

SHOP = services.REPOSITORY / "examples/shop.py"
SECRET = "whsec_" + base64.b64encode(secrets.token_bytes(24)).decode()
ALL = range(1, 9)
SIGNATURES = "Forged and stale signatures"


class Drill:
    """One run, and what it printed."""

    def __init__(self, directory: Path, *args: str, **env: str) -> None:
        env = process.clean_environment() | env
        options = {"capture_output": True, "encoding": "utf-8", "timeout": 3 * wait.PATIENCE_SECONDS}
        run = subprocess.run([process.BINARY, "drill", *args], cwd=directory, env=env, **options)
        self.code, self.stdout, self.output = run.returncode, run.stdout, run.stdout + run.stderr
        self.left_behind = list(directory.iterdir())
        assert "panicked" not in self.output

    def section(self, start: int | str) -> str:
        """A verdict's line, with the indented ones below it."""
        start = f"{start}. " if isinstance(start, int) else start
        [found] = re.findall(rf"^{re.escape(start)}.*(?:\n .*)*", self.stdout, re.MULTILINE)
        return found

    def verdict(self, start: int | str) -> str:
        return re.search("FAILED|not run|held$", self.section(start).splitlines()[0])[0]

    def verdicts(self) -> list[str]:
        return [self.verdict(start) for start in (*ALL, SIGNATURES)]


def altered(directory: Path, changes: dict[str, str]) -> Path:
    source = SHOP.read_text()
    for old, new in changes.items():
        assert source.count(old) == 1, f"examples/shop.py has changed: {old}"
        source = source.replace(old, new)
    copy = directory / "altered shop.py"
    copy.write_text(source)
    return copy


@contextmanager
def python_shop(directory: Path, **env: str) -> Iterator[str]:
    port = ports.free()
    env |= {"SHOP_LISTEN": f"127.0.0.1:{port}", "SHOP_SECRET": SECRET, "SHOP_DATABASE": str(directory / "shop.db")}
    with subprocess.Popen([sys.executable, SHOP], env=process.clean_environment() | env) as child:
        try:
            wait.until(lambda: ports.answers(port), "the shop to listen")
            yield f"http://127.0.0.1:{port}/webhooks"
        finally:
            child.kill()


def rows(directory: Path, query: str) -> list[tuple]:
    with closing(sqlite3.connect(directory / "shop.db")) as db:
        return db.execute(query).fetchall()


@pytest.fixture(scope="module")
def drills(tmp_path_factory) -> dict[str, Drill]:
    """A run mostly waits, so these go side by side."""
    keys = "inbox (event_id TEXT", "outbox (merchant_order_id TEXT"
    into_the_outbox = """db.execute("INSERT OR IGNORE INTO outbox VALUES (?, ?, NULL)", (order, event["id"]))"""
    flaws = {
        "no dedup": {f"{column} PRIMARY KEY": column for column in keys},
        "no outbox": {into_the_outbox: "threading.Thread(target=ship, args=[order]).start()"},
    }
    shops = {"python": SHOP} | {name: altered(tmp_path_factory.mktemp("shop"), each) for name, each in flaws.items()}
    args = {"rust": []} | {name: ["--shop", shlex.join([sys.executable, str(shop)])] for name, shop in shops.items()}
    with ThreadPoolExecutor() as pool:
        runs = {name: pool.submit(Drill, tmp_path_factory.mktemp("drill"), *each) for name, each in args.items()}
    return {name: run.result() for name, run in runs.items()}


@pytest.mark.parametrize("shop", ["rust", "python"])
def test_all_eight_hold_against_an_example_shop(drills, shop):
    drill = drills[shop]

    assert (drill.code, drill.verdicts()) == (0, ["held"] * 9), drill.output
    for number in ALL:
        section = drill.section(number)
        assert re.findall(r"^   (record|retry|key): *\S", section, re.MULTILINE) == ["record", "retry", "key"]
        assert re.search(r"[0-9a-f]{8}", section), "real ids"
    assert drill.left_behind == []


@pytest.mark.parametrize(("shop", "failing"), [("no dedup", [2, 4, 8]), ("no outbox", [5])])
def test_they_fail_against_a_shop_with_a_part_taken_out(drills, shop, failing):
    drill = drills[shop]

    assert drill.code == 1, drill.output
    assert {drill.verdict(number) for number in failing} == {"FAILED"}, drill.output
    assert drill.verdict(SIGNATURES) == "held", "the altered shop does run"


def test_a_shop_that_does_not_start_is_an_error(tmp_path):
    drill = Drill(tmp_path, "--shop", shlex.join([sys.executable, "-c", "exit(3)"]))

    assert drill.code == 1
    assert "shop" in drill.output
    assert "held" not in drill.stdout


def test_a_sound_endpoint_passes_and_is_told_what_went_unseen(tmp_path):
    with python_shop(tmp_path) as url:
        drill = Drill(tmp_path, "--endpoint", url, STABLEPIPE_WEBHOOK_SECRET=SECRET)

    assert (drill.code, drill.verdicts()) == (0, ["held"] * 4 + ["not run"] + ["held"] * 4), drill.output
    assert all("\n   unseen:" in drill.section(number) for number in ALL)
    assert SECRET not in drill.output
    assert rows(tmp_path, "SELECT * FROM outbox")


def checks_only_the_time(webhook) -> bool:
    signed_at = re.match(r"t=(\d+),", webhook.signature)
    return bool(signed_at) and abs(time.time() - int(signed_at[1])) < 300


def checks_all_but_the_time(webhook) -> bool:
    return verify_webhook_signature(
        webhook.body, header=webhook.signature, secret=SECRET, tolerance_seconds=2**32
    ).valid


@pytest.mark.parametrize(("check", "flaw"), [(checks_only_the_time, "forged"), (checks_all_but_the_time, "stale")])
def test_an_endpoint_that_takes_a_bad_signature_fails(tmp_path, check, flaw):
    with Receiver() as receiver:
        receiver.policy = lambda webhook: 200 if check(webhook) else 401
        drill = Drill(tmp_path, "--endpoint", receiver.url, "--secret", SECRET)

    assert (drill.code, drill.verdicts()) == (1, ["held"] * 4 + ["not run"] + ["held"] * 3 + ["FAILED"])
    assert flaw in drill.section(SIGNATURES).partition("FAILED")[2].lower()


def send(url: str, order: str, version: int, status: str, age: int = 0) -> int:
    data = {"merchant_order_id": order, "payment_order_id": "po_1", "version": version, "to_status": status}
    body = json.dumps({"id": f"evt_{order}_{version}", "type": f"payment.{status}", "data": data})
    now = int(time.time()) - age
    signature = hmac.new(SECRET.encode(), f"{now}.{body}".encode(), "sha256").hexdigest()
    return http.client.post(url, content=body, headers={"x-product-signature": f"t={now},v1={signature}"}).status_code


def test_the_python_shop_takes_any_order_of_arrival_and_ships_past_a_refusal(tmp_path):
    late_payment = list(enumerate(["expired", "detected", "confirmed", "finalized"], start=2))
    with Receiver() as warehouse, python_shop(tmp_path, SHOP_WAREHOUSE=warehouse.url) as url:
        warehouse.policy = lambda call: 503 if b"stuck" in call.body else 200

        assert send(url, "stuck", 4, "finalized") == 200
        assert {send(url, "café/1", *event) for event in late_payment[::-1] * 2} == {200}
        assert send(url, "stale", 4, "finalized", age=301) == 401
        assert http.client.post(url, content=b"\xff", headers={"x-product-signature": "t=1,v1=0"}).status_code == 401

        shipped = "SELECT merchant_order_id FROM outbox WHERE shipped_at IS NOT NULL ORDER BY 1"
        wait.until_equal(lambda: rows(tmp_path, shipped), [("café/1",)])
        warehouse.policy = lambda _: 200
        wait.until_equal(lambda: rows(tmp_path, shipped), [("café/1",), ("stuck",)])

    keys = [call.headers["idempotency-key"] for call in warehouse.attempts() if call.answered == 200]
    assert keys == ["caf%C3%A9%2F1", "stuck"]
    assert rows(tmp_path, "SELECT status, version FROM orders") == [("finalized", 4), ("finalized", 5)]
    assert rows(tmp_path, "SELECT count(*) FROM inbox") == [(5,)]
