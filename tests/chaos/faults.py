"""What goes wrong, and when.

Faults of processes, of brokers and of the store and node run on three tracks side by side, each back to back. So at
most one broker is out at a time. The seed fixes each track's order, victims and lengths, but not how they interleave.
"""

import itertools
import random
import shutil
import time
from collections import Counter, defaultdict
from collections.abc import Callable

from harness import wait
from harness.server import Server

from . import brokers as kafka
from .fleet import SESSION_SECONDS, Fleet, name_of
from .inbox import Inbox
from .load import Load
from .miner import Miner
from .relay import Relay

TRACKS = {
    "processes": ["stop_process", "kill_process", "pause_process", "wipe_process", "join", "leave"],
    "brokers": ["kill_broker", "pause_broker"],
    "outside": ["lose_store", "lose_node"],
}
KINDS = [kind for kinds in TRACKS.values() for kind in kinds]
# The first few of these run alone, so that the hand-over can be timed.
TIMED = ["stop_process", "kill_process"]
MOST_TIMINGS = 3
SECONDS_PER_FAULT = 5
RESUME_SECONDS = 10
GROUPS = ["engine", "webhooks", "projector"]


class Faults:
    def __init__(
        self,
        brokers: kafka.Brokers,
        fleet: Fleet,
        relays: dict[str, Relay],
        load: Load,
        miner: Miner,
        inbox: Inbox,
        say: Callable[[str], None],
    ) -> None:
        self._brokers, self._fleet, self._relays = brokers, fleet, relays
        self._load, self._miner, self._inbox, self._say = load, miner, inbox, say
        self.done: Counter[str] = Counter()
        self.hand_overs: dict[str, list[float]] = defaultdict(list)

    def plan(self, count: int, seed: int) -> None:
        """Deals whole rounds of every kind, which also keeps the processes between two and four."""
        dice, self._count, self._seed = random.Random(f"{seed} plan"), count, seed
        rounds = (dice.sample(KINDS, len(KINDS)) for _ in itertools.count())
        self._planned = list(itertools.islice(itertools.chain.from_iterable(rounds), count))

    def seconds_left(self) -> float:
        return (self._count - self.done.total()) * SECONDS_PER_FAULT

    def time_hand_overs(self) -> None:
        for kind in TIMED * MOST_TIMINGS:
            if kind in self._planned:
                self._planned.remove(kind)
                self._time_hand_over(kind)
                self.done[kind] += 1

    def run_track(self, track: str) -> None:
        dice = random.Random(f"{self._seed} {track}")
        for kind in self._planned:
            if kind in TRACKS[track]:
                getattr(self, kind)(dice)
                self.done[kind] += 1
                self._let_work_resume()
                time.sleep(dice.uniform(1, 3))

    def stop_process(self, dice: random.Random) -> None:
        server = self._victim("SIGTERM and restart", dice)
        self._fleet.stop(server)
        self._fleet.start(server)

    def kill_process(self, dice: random.Random) -> None:
        server = self._victim("kill -9 and restart", dice)
        server.kill()
        time.sleep(dice.uniform(0, SESSION_SECONDS + 2))
        self._fleet.start(server)

    def pause_process(self, dice: random.Random) -> None:
        process = self._victim("SIGSTOP", dice).process
        process.pause()
        time.sleep(SESSION_SECONDS + dice.uniform(2, 7))
        process.resume()

    def wipe_process(self, dice: random.Random) -> None:
        server = self._victim("kill -9, wipe and restart", dice)
        server.kill()
        shutil.rmtree(server.data_dir)
        self._fleet.start(server)

    def join(self, _: random.Random) -> None:
        server = self._fleet.new_server()
        self._say(f"{name_of(server)}: joins")
        self._fleet.start(server)

    def leave(self, dice: random.Random) -> None:
        server = self._victim("leaves", dice)
        self._fleet.members.remove(server)
        self._fleet.stop(server)

    def kill_broker(self, dice: random.Random) -> None:
        broker = dice.choice(self._brokers.all)
        self._say(f"{broker.name}: kill -9 and restart")
        broker.kill()
        time.sleep(dice.uniform(0, kafka.SESSION_SECONDS))
        broker.start()
        wait.until(broker.is_listening, f"{broker.name} to listen", pause=0.5)
        self._brokers.wait_until_in_sync()

    def pause_broker(self, dice: random.Random) -> None:
        broker = dice.choice(self._brokers.all)
        self._say(f"{broker.name}: SIGSTOP")
        broker.pause()
        time.sleep(kafka.SESSION_SECONDS + dice.uniform(2, 6))
        broker.resume()
        # When it wakes, it still believes that it is in sync, and says so.
        time.sleep(2)
        self._brokers.wait_until_in_sync()

    def lose_store(self, dice: random.Random) -> None:
        self._lose("store", dice)

    def lose_node(self, dice: random.Random) -> None:
        self._lose("node", dice)

    def _lose(self, name: str, dice: random.Random) -> None:
        silently = dice.random() < 0.5
        self._say(f"{name}: {'goes silent' if silently else 'hangs up'}")
        with self._relays[name].gone(silently):
            time.sleep(dice.uniform(4, 12))
        time.sleep(dice.uniform(2, 10))

    def _let_work_resume(self) -> None:
        """A fault that strikes a pipeline at a standstill tests little."""
        deadline, acknowledged = time.monotonic() + RESUME_SECONDS, self._load.acknowledged
        while self._load.acknowledged == acknowledged and time.monotonic() < deadline:
            time.sleep(0.2)

    def _victim(self, what: str, dice: random.Random) -> Server:
        server = dice.choice(self._fleet.members)
        assert server.process.running, f"{name_of(server)} exited by itself"
        self._say(f"{name_of(server)}: {what}")
        return server

    def _time_hand_over(self, kind: str) -> None:
        """From the signal until every shard has sent the webhook of a block that was mined after the exit.

        The victim reads the chain and holds a shard of each other role, so all of those must have moved.
        """
        self._wait_until_shared_out()
        self._round_trip(lambda: None)
        [reader] = [name for name, held in self._brokers.holdings("producer").items() if held]
        [server] = [server for server in self._fleet.members if name_of(server) == reader]
        end = self._fleet.stop if kind == "stop_process" else Server.kill
        exit_seconds, seconds = self._round_trip(lambda: end(server))
        self._say(f"{reader}: {kind}, gone in {exit_seconds:.1f} s and replaced in {seconds:.1f} s")
        self.hand_overs[kind].append(seconds)
        self._fleet.start(server)

    def _round_trip(self, first: Callable[[], None]) -> tuple[float, float]:
        """The seconds until `first` has returned, and until the last webhook."""
        probes, seen = self._load.new_probes(), self._inbox.detected_at
        started = time.monotonic()
        first()
        returned = time.monotonic()
        for probe in probes:
            self._miner.pay(probe.address, probe.amount)
        self._miner.mine()
        wait.until(lambda: all(probe.id in seen for probe in probes), "a webhook from every shard")
        return returned - started, max(seen[probe.id] for probe in probes) - started

    def _wait_until_shared_out(self) -> None:
        even = {name_of(server): 1 for server in self._fleet.members}
        wait.until(
            lambda: all(self._brokers.holdings(group) == even for group in GROUPS),
            "each process to hold a shard of each role",
            pause=0.3,
        )
