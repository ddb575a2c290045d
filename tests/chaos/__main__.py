"""One chaos run, from empty servers to the figures."""

import argparse
import os
import random
import shutil
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from harness import ports, services, wait
from harness.keyspace import Keyspace
from harness.nodes.node import Node
from harness.nodes.rig import new_chain

from .brokers import COUNT, PREFIX, Brokers
from .faults import TRACKS, Faults
from .fleet import SHARDS, Fleet
from .inbox import Inbox
from .load import Load
from .miner import Miner
from .relay import Relay
from .verdict import Verdict, list_differences

PROCESSES = 3
HTTP_CLIENTS = 32
# With no fault left, work that makes no progress for this long counts as lost.
STALL_SECONDS = 60
STARTED = time.monotonic()


class Threads:
    """A failure in any of them ends the run."""

    def __init__(self) -> None:
        self._failure: BaseException | None = None

    def start(self, work: Callable, *args) -> threading.Thread:
        def guarded() -> None:
            try:
                work(*args)
            except BaseException as failure:
                self._failure = self._failure or failure

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)
        if self._failure:
            raise self._failure


def say(text: str) -> None:
    print(f"{time.monotonic() - STARTED:6.1f} s  {text}\n", end="")


def start_store(cleanup: ExitStack, directory: Path) -> Keyspace:
    """A Cassandra that is up is used, through a relay, and left up."""
    if not services.is_up("cassandra"):
        services.CASSANDRA_PORT = ports.free()
        settings = {"CASSANDRA_PORT": services.CASSANDRA_PORT, "CASSANDRA_STORAGE_PORT": ports.free()}
        cleanup.enter_context(services.private("cassandra", directory, **settings))
    return cleanup.enter_context(Keyspace("chaos_" + os.urandom(5).hex()))


def drain(threads: Threads, progress: Callable[[], object], is_done: Callable[[], bool]) -> None:
    last, since = None, time.monotonic()
    while not is_done() and time.monotonic() - since < STALL_SECONDS:
        threads.sleep(0.5)
        if (now := progress()) != last:
            last, since = now, time.monotonic()


def run(options: argparse.Namespace, directory: Path, cleanup: ExitStack) -> bool:
    threads = Threads()
    keyspace = start_store(cleanup, directory)
    brokers = cleanup.enter_context(Brokers(directory))
    brokers.start()
    say(f"{COUNT} brokers are up")

    chain = new_chain("base-sepolia")
    node = cleanup.enter_context(Node(chain))
    relays = {"store": Relay(services.CASSANDRA_PORT), "node": Relay(node.server_port)}
    miner = Miner(chain, options.seed)
    inbox = Inbox(miner)
    reading = {"poll_interval": "100ms", "start_block": chain.start_block, "confirmed": [{"blocks": 3}]}
    config = {
        "kafka": {"brokers": brokers.addresses, "topic_prefix": PREFIX, "partitions": SHARDS, "replication_factor": 3},
        "scylla": {"nodes": [f"127.0.0.1:{relays['store'].port}"], "keyspace": keyspace.name},
        "chains": {chain.name: {"rpc": [f"http://127.0.0.1:{relays['node'].port}"]} | reading},
        "orders": {"grace": "1s"},
        "webhooks": {"allow_networks": ["127.0.0.0/8"]},
    }
    fleet = cleanup.enter_context(Fleet(directory, config))
    fleet.start(*(fleet.new_server() for _ in range(PROCESSES)))
    for server in fleet.members:
        server.wait_until_ready()
    say(f"{PROCESSES} processes are ready")

    load = Load(brokers, fleet, miner, inbox, options.payments, options.seed)
    faults = Faults(brokers, fleet, relays, load, miner, inbox, say)
    faults.plan(options.faults, options.seed)
    for work in miner.run, inbox.run, load.read_replies, *[load.post_orders] * HTTP_CLIENTS:
        threads.start(work)
    threads.start(load.send, faults.seconds_left)

    def progress() -> str:
        return f"{load.acknowledged:,} orders acknowledged, {len(inbox.finalized):,} finalized"

    def wait_for(*running: threading.Thread) -> None:
        while any(thread.is_alive() for thread in running):
            threads.sleep(1)
            if int(time.monotonic() - STARTED) % 30 == 0:
                say(progress())
        threads.sleep(0)

    wait_for(threads.start(faults.time_hand_overs))
    wait_for(*(threads.start(faults.run_track, track) for track in TRACKS))
    say(f"the faults are over: {progress()}")

    server, paid = fleet.members[0], sum(order.is_paid for order in load.orders.values())
    drain(threads, progress, lambda: load.acknowledged == len(load.orders) and len(inbox.finalized) >= paid)
    drain(threads, lambda: list_differences(server, load), lambda: not list_differences(server, load))
    say(f"drained: {progress()}")

    verdict = Verdict(brokers, server, load, inbox)
    verdict.count()
    say("counted")
    report = verdict.audit()
    say("audited")
    verdict.findings["halts and panics"] = fleet.alarms()
    verdict.findings["bad stops"] = fleet.bad_stops
    verdict.findings["processes that died"] = [each.url for each in fleet.members if not each.process.running]
    assert relays["store"].bytes_passed > 100 * paid, "stablepipe reached the store around the relay"

    timings = {kind: ", ".join(f"{each:.1f} s" for each in all) for kind, all in faults.hand_overs.items()}
    figures = {
        "seed": options.seed,
        "orders": f"{len(load.orders):,}, {load.over_http:,} of them over HTTP",
        "paid": f"{paid:,}",
        "faults": f"{faults.done.total()}: {listed(faults.done)}",
        "reorgs": f"{miner.reorgs}, with {miner.mined_again:,} transfers mined again",
        "events": f"{verdict.events.total():,}: {listed(verdict.events)}",
        "webhooks repeated": f"{inbox.repeats:,}, under the same event id",
        "hand-over after a stop": timings.get("stop_process"),
        "hand-over after a crash": timings.get("kill_process"),
        "audit": listed(report),
    }
    figures |= {name: f"{len(found)} {found[:5] or ''}" for name, found in verdict.findings.items()}
    print("", *(f"{name:24} {value}".rstrip() for name, value in figures.items()), "", sep="\n")
    return not any(verdict.findings.values())


def listed(counts: dict) -> str:
    return ", ".join(f"{name} {count}" for name, count in sorted(counts.items()))


def main() -> int:
    parser = argparse.ArgumentParser(prog="tests/chaos/run")
    parser.add_argument("--payments", type=int, default=200_000, help="how many orders are paid (default 200000)")
    parser.add_argument("--faults", type=int, default=50, help="each 10 have every kind once (default 50)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: a random one")
    options = parser.parse_args()
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)
    wait.PATIENCE_SECONDS = max(wait.PATIENCE_SECONDS, 120)

    directory, has_passed = Path(tempfile.mkdtemp(prefix="stablepipe-chaos-")), False
    say(f"seed {options.seed}, in {directory}")
    try:
        with ExitStack() as cleanup:
            has_passed = run(options, directory, cleanup)
    except (Exception, KeyboardInterrupt):
        traceback.print_exc()
        has_passed = False
    for data in [directory] if has_passed else directory.glob("*/data"):
        shutil.rmtree(data, ignore_errors=True)
    say("passed" if has_passed else f"FAILED; the logs are in {directory}")
    return 0 if has_passed else 1


status = main()
sys.stdout.flush()
# The load's threads are still inside librdkafka, which an orderly exit would wait for.
os._exit(status)
