"""The count at the end: what payers did, against the receiver, the topics, the lists and stablepipe's own audit."""

import json
import subprocess
from collections import Counter, defaultdict

from harness import process
from harness.server import ADMIN_TOKEN, Server

from .brokers import Brokers
from .fleet import SHARDS
from .inbox import Inbox
from .load import Fate, Load, avro_reader

EVENT_SCHEMA_ID = 3
ORDER_SCHEMA_ID = 4
AUDIT_SECONDS = 600


class Verdict:
    def __init__(self, brokers: Brokers, server: Server, load: Load, inbox: Inbox) -> None:
        self._brokers, self._server, self._load, self._inbox = brokers, server, load, inbox
        self._orders = list(load.orders.values())
        self._paid = {order.id for order in self._orders if order.is_paid}
        # Each kind of fault that was looked for, with what was found.
        self.findings: dict[str, list] = {"conflicting answers": load.problems}
        self.events: Counter[str] = Counter()

    def count(self) -> None:
        published, received = self._read_events(), self._inbox.finalized
        statuses = self._read_statuses()
        finalized = {id for id, status in statuses.items() if status == "finalized"}
        self.findings |= {
            "false": sorted({*published, *received, *finalized} - self._paid | set(self._inbox.not_final)),
            "lost": [id for id in self._paid if not (published.get(id) and received.get(id) and id in finalized)],
            "doubled": [id for id, ids in published.items() if len(ids) > 1 or not received.get(id, set()) <= {*ids}],
            "unanswered orders": [order.name for order in self._orders if not order.id],
            "missing orders": [order.name for order in self._orders if order.id and order.id not in statuses],
            "orders nobody made": sorted(statuses.keys() - {order.id for order in self._orders}),
            "wrong lists": list_differences(self._server, self._load),
        }

    def audit(self) -> dict:
        env = process.clean_environment() | {"STABLEPIPE_URL": self._server.url, "STABLEPIPE_ADMIN_TOKEN": ADMIN_TOKEN}
        command = [process.BINARY, "audit", "--json"]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=AUDIT_SECONDS)
        report = json.loads(done.stdout or "{}")
        problems = report.pop("problems", [])
        if done.returncode and not problems:
            problems.append(done.stderr.strip())
        expected = {"orders": len(self._orders), "finalized": len(self._paid), "dead_letters": 0}
        self.findings["audit problems"] = problems + [
            f"{name} is {report.get(name)}, not {count}"
            for name, count in expected.items()
            if report.get(name) != count
        ]
        return report

    def _read_events(self) -> dict[str, list[str]]:
        """The ids of each order's `payment.finalized` events."""
        decode = avro_reader(self._server, EVENT_SCHEMA_ID, "payment_order_id")
        finalized, ids, next_sequence = defaultdict(list), set(), Counter()
        repeated = self.findings["repeated event ids"] = []
        gaps = self.findings["breaks in sequence"] = []
        for message in self._brokers.read("payment.events", SHARDS):
            event = decode(message.value())
            if event["id"] in ids:
                repeated.append(event["id"])
            if event["sequence"] != next_sequence[event["org"]]:
                gaps.append(f"{event['org']} {event['sequence']}")
            if event["type"] == "payment.finalized":
                finalized[event["payment_order_id"]].append(event["id"])
            ids.add(event["id"])
            next_sequence[event["org"]] = event["sequence"] + 1
            self.events[event["type"]] += 1
        return finalized

    def _read_statuses(self) -> dict[str, str]:
        decode = avro_reader(self._server, ORDER_SCHEMA_ID, "status")
        rows = (decode(message.value()) for message in self._brokers.read("payment.orders", SHARDS))
        return {row["id"]: row["status"] for row in rows}


def list_differences(server: Server, load: Load) -> list[str]:
    expected: Counter[tuple] = Counter()
    for order in load.orders.values():
        expected[order.shop, "/v1/payment-orders?"] += 1
        expected[order.shop, "/v1/payment-orders?status=finalized&"] += order.is_paid
        # A reverted transfer may never have been seen, so only the lasting ones can be counted.
        expected[order.shop, "/v1/exceptions?status=open&"] += order.fate in (Fate.PAID_TWICE, Fate.UNDERPAID)
    differences = []
    for (shop, path), count in expected.items():
        shop.server = server
        if (total := shop.request("GET", path + "limit=1").json().get("total")) != count:
            differences.append(f"{shop.org} {path} has {total}, not {count}")
    return differences
