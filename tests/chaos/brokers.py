"""Three KRaft brokers, each of them a controller too."""

import signal
import subprocess
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import AdminClient

from harness import ports, services, wait

COUNT = 3
SESSION_SECONDS = 6
PREFIX = "chaos"
# Three of these start side by side on a small machine, and one restarts amid the load.
JVM_OPTIONS = ["-Xms256m", "-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]


class Broker:
    def __init__(self, directory: Path, number: int, controller_ports: list[int]) -> None:
        self.name = f"broker-{number}"
        self.port = ports.free()
        self._directory = directory / self.name
        self._directory.mkdir()
        self._child: subprocess.Popen | None = None
        voters = ",".join(f"{id}@127.0.0.1:{port}" for id, port in enumerate(controller_ports, 1))
        settings = {
            "process.roles": "broker,controller",
            "node.id": number,
            "controller.quorum.voters": voters,
            "listeners": f"PLAINTEXT://127.0.0.1:{self.port},CONTROLLER://127.0.0.1:{controller_ports[number - 1]}",
            "controller.listener.names": "CONTROLLER",
            "log.dirs": self._directory / "data",
            "auto.create.topics.enable": "false",
            "broker.session.timeout.ms": SESSION_SECONDS * 1000,
            "broker.heartbeat.interval.ms": 1000,
            "group.initial.rebalance.delay.ms": 0,
            "leader.imbalance.check.interval.seconds": 10,
            "log.cleaner.dedupe.buffer.size": 16 << 20,
            "min.insync.replicas": 2,
            "offsets.topic.num.partitions": COUNT,
            "transaction.state.log.num.partitions": COUNT,
        }
        (self._directory / "server.properties").write_text("".join(f"{k}={v}\n" for k, v in settings.items()))

    def format(self) -> subprocess.Popen:
        return self._java("kafka.tools.StorageTool", "format", "-t", "c3RhYmxlcGlwZS10ZXN0cw", "-c")

    def start(self) -> None:
        self._child = self._java("kafka.Kafka")

    def is_listening(self) -> bool:
        assert self._child.poll() is None, f"{self.name} exited; see {self._directory}/log"
        return ports.answers(self.port)

    def kill(self) -> None:
        if self._child:
            self._child.kill()
            self._child.wait()

    def pause(self) -> None:
        self._child.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._child.send_signal(signal.SIGCONT)

    def _java(self, *args: str) -> subprocess.Popen:
        options = [*JVM_OPTIONS, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
        command = [services.path("java"), *options, "-cp", f"{services.path('home')}/kafka/lib/*", *args]
        with (self._directory / "log").open("ab") as log:
            return subprocess.Popen(
                [*command, self._directory / "server.properties"], stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )


class Brokers:
    def __init__(self, directory: Path) -> None:
        controller_ports = [ports.free() for _ in range(COUNT)]
        self.all = [Broker(directory, number, controller_ports) for number in range(1, COUNT + 1)]
        self.addresses = ",".join(f"127.0.0.1:{broker.port}" for broker in self.all)

    def __enter__(self) -> "Brokers":
        return self

    def __exit__(self, *_) -> None:
        for broker in self.all:
            broker.kill()

    def start(self) -> None:
        for formatting in [broker.format() for broker in self.all]:
            assert formatting.wait() == 0, "a broker's directory could not be formatted"
        for broker in self.all:
            broker.start()
        wait.until(lambda: all(broker.is_listening() for broker in self.all), "the brokers to listen")
        self._admin = AdminClient(self.settings())
        self.wait_until_in_sync()

    def settings(self) -> dict:
        """For the harness's own clients, which should get over a fault sooner than stablepipe's."""
        return {
            "bootstrap.servers": self.addresses,
            "log_level": 0,
            "reconnect.backoff.max.ms": 500,
            "topic.metadata.refresh.interval.ms": 2000,
        }

    def wait_until_in_sync(self) -> None:
        def is_in_sync() -> bool:
            try:
                cluster = self._admin.list_topics(timeout=2)
            except KafkaException:
                return False
            partitions = [each for topic in cluster.topics.values() for each in topic.partitions.values()]
            return len(cluster.brokers) == COUNT and all(len(each.isrs) == COUNT for each in partitions)

        wait.until(is_in_sync, "three replicas of everything", pause=0.5)

    def holdings(self, group: str) -> dict[str, int]:
        """How many partitions each member holds, by client id."""
        [answer] = self._admin.describe_consumer_groups([f"{PREFIX}.{group}"]).values()
        return {member.client_id: len(member.assignment.topic_partitions) for member in answer.result().members}

    def consumer(self, name: str, partitions: int, **settings) -> Consumer:
        own = {"group.id": "harness", "enable.auto.commit": False, "isolation.level": "read_committed"}
        consumer = Consumer(self.settings() | own | {"fetch.queue.backoff.ms": 10} | settings)
        consumer.assign([TopicPartition(f"{PREFIX}.{name}", index, OFFSET_BEGINNING) for index in range(partitions)])
        return consumer

    def read(self, name: str, partitions: int) -> Iterator[Message]:
        """All that is committed so far."""
        unread = set(range(partitions))
        with closing(self.consumer(name, partitions, **{"enable.partition.eof": True})) as consumer:
            while unread:
                for message in wait.until(lambda: consumer.consume(5000, 0.2), f"records of {name}"):
                    if not message.error():
                        yield message
                    elif message.error().code() == KafkaError._PARTITION_EOF:
                        unread.discard(message.partition())
                    else:
                        raise KafkaException(message.error())
