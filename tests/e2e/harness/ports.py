"""Loopback ports."""

import errno
import os
import random
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

# Below the ephemeral range, or an outgoing connection could take a port while its server restarts.
# Each of pytest's workers has its own.
_worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_ports = range(20000 + _worker, 32000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")))
_candidates = iter(random.sample(_ports, len(_ports)))


def free() -> int:
    for port in _candidates:
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port
    raise RuntimeError("no free port is left")


@contextmanager
def closed() -> Iterator[int]:
    """A port that refuses connections, held so that no other program can be behind it."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@contextmanager
def held_on_ipv6(port: int) -> Iterator[None]:
    """`localhost` may also mean ::1, where the same port could be another program's."""
    with ExitStack() as cleanup:
        try:
            cleanup.enter_context(socket.socket(socket.AF_INET6)).bind(("::1", port))
        except OSError as error:
            if error.errno not in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):
                raise
        yield


def answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
