"""The servers and programs that tests/services provides."""

import functools
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[3]
KAFKA_PORT = int(os.environ.get("KAFKA_PORT", 19092))
KAFKA_SECURE_PORT = int(os.environ.get("KAFKA_SECURE_PORT", 19094))
CASSANDRA_PORT = int(os.environ.get("CASSANDRA_PORT", 19042))


@functools.cache
def program(name: str) -> str:
    _services("fetch", name)
    return _services("path", name)


@functools.cache
def path(name: str) -> str:
    return _services("path", name)


def is_up(*names: str) -> bool:
    return subprocess.run([REPOSITORY / "tests/services", "status", *names], capture_output=True).returncode == 0


def ca_file(name: str, state: Path | None = None) -> Path:
    return Path(state or os.environ.get("SERVICES_STATE") or _services("path", "home"), name, "tls/ca.pem")


@contextmanager
def private(name: str, state: Path, **settings: int) -> Iterator[None]:
    """Runs a second server beside the usual one. `settings` must move all its ports."""
    env = {"SERVICES_STATE": str(state)} | {key: str(value) for key, value in settings.items()}
    try:
        _services("up", name, env=env)
        yield
    finally:
        _services("down", name, env=env)


def _services(*args: str, env: dict[str, str] | None = None) -> str:
    command = [REPOSITORY / "tests/services", *args]
    return subprocess.check_output(command, env=os.environ | (env or {}), text=True).strip()
