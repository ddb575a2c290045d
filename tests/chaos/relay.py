"""A TCP relay, through which a server can go away without being touched."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class Relay:
    def __init__(self, target_port: int) -> None:
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=128)
        self.port = self._listener.getsockname()[1]
        self.bytes_passed = 0
        self._sockets: set[socket.socket] = set()
        self._is_refusing = False
        self._flowing = threading.Event()
        self._flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    @contextmanager
    def gone(self, silently: bool) -> Iterator[None]:
        """Hangs up on everyone, or else holds all bytes back and delivers them late."""
        if silently:
            self._flowing.clear()
        else:
            self._is_refusing = True
            for each in self._sockets.copy():
                _hang_up(each)
        try:
            yield
        finally:
            self._is_refusing = False
            self._flowing.set()

    def _accept(self) -> None:
        while True:
            near, _ = self._listener.accept()
            threading.Thread(target=self._serve, args=(near,), daemon=True).start()

    def _serve(self, near: socket.socket) -> None:
        with suppress(OSError), near, socket.create_connection(self._target) as far:
            self._sockets.add(near)
            if not self._is_refusing:
                answers = threading.Thread(target=self._pump, args=(far, near), daemon=True)
                answers.start()
                self._pump(near, far)
                answers.join()
        self._sockets.discard(near)

    def _pump(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 17):
                self._flowing.wait()
                sink.sendall(data)
                self.bytes_passed += len(data)
        _hang_up(source)
        _hang_up(sink)


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
