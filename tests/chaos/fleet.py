"""The stablepipe processes."""

import copy
import os
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import httpx

from harness import http, wait
from harness.server import Server

SHARDS = 3
SESSION_SECONDS = 6
# Less than stablepipe's own deadline for a stop, so that its stacks can still be taken.
STOP_SECONDS = 22


class Fleet:
    def __init__(self, directory: Path, config: dict) -> None:
        self._directory, self._config = directory, config
        self._cleanup = ExitStack()
        self.ever: list[Server] = []
        self.members: list[Server] = []
        self.bad_stops: list[str] = []

    def __enter__(self) -> "Fleet":
        return self

    def __exit__(self, *_) -> None:
        self._cleanup.close()

    def new_server(self) -> Server:
        name, config = f"process-{len(self.ever) + 1}", copy.deepcopy(self._config)
        config["kafka"]["properties"] = {"client.id": name}
        server = self._cleanup.enter_context(Server(self._directory / name, config))
        self.ever.append(server)
        self.members.append(server)
        return server

    def start(self, *servers: Server) -> None:
        for server in servers:
            server.launch()
        for server in servers:
            self._wait_until_serving(server)

    def _wait_until_serving(self, server: Server) -> None:
        """Tries again as a service manager would, since a start is refused while Kafka or the store is away."""

        def is_serving() -> bool:
            if not server.process.running:
                server.process.refusal()
                server.launch()
            try:
                return http.client.get(f"{server.url}/healthz", timeout=1).is_success
            except httpx.TransportError:
                return False

        wait.until(is_serving, f"{name_of(server)} to serve", pause=0.5)

    def stop(self, server: Server) -> None:
        """One that hangs is noted and killed, so that the run still comes to a count."""
        process, deadline = server.process, time.monotonic() + STOP_SECONDS
        os.kill(process.pid, signal.SIGTERM)
        while process.running and time.monotonic() < deadline:
            time.sleep(wait.PAUSE_SECONDS)
        if process.running:
            self.bad_stops.append(f"{name_of(server)} outlived SIGTERM by {STOP_SECONDS} s")
            if shutil.which("eu-stack"):
                with (server.directory / "stacks").open("a") as stacks:
                    subprocess.run(["eu-stack", "-p", str(process.pid)], stdout=stacks, stderr=stacks)
            process.kill()
        elif code := process.exit_code():
            self.bad_stops.append(f"{name_of(server)} exited with {code}")

    def alarms(self) -> list[str]:
        lines = [(server, line) for server in self.ever for line in server.log.splitlines()]
        return [f"{name_of(server)}: {line}" for server, line in lines if "halted" in line or "panicked" in line]


def name_of(server: Server) -> str:
    return server.directory.name
