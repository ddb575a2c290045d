"""Just enough of RFC 6455 for one subscription: the handshake, and frames that are not fragmented."""

import base64
import hashlib
import itertools
import json
import select
import socket
import struct

TEXT, CLOSE, PING, PONG = 1, 8, 9, 10


def accept_key(key: str) -> str:
    return base64.b64encode(hashlib.sha1(key.encode() + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest()).decode()


class WebSocket:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def send(self, message: dict) -> None:
        self._send_frame(TEXT, json.dumps({"jsonrpc": "2.0"} | message).encode())

    def receive(self, seconds: float) -> dict | None:
        """Raises `ConnectionError` once the other end has left."""
        if not select.select([self._connection], [], [], seconds)[0]:
            return None
        first, second = self._read(2)
        length = second & 127
        if length >= 126:
            length = int.from_bytes(self._read(2 if length == 126 else 8), "big")
        mask = self._read(4)
        payload = bytes(byte ^ key for byte, key in zip(self._read(length), itertools.cycle(mask)))
        if first & 15 == CLOSE:
            raise ConnectionError
        if first & 15 == PING:
            self._send_frame(PONG, payload)
        return json.loads(payload) if first & 15 == TEXT else None

    def _send_frame(self, opcode: int, payload: bytes) -> None:
        length = bytes([len(payload)]) if len(payload) < 126 else struct.pack(">BH", 126, len(payload))
        self._connection.sendall(bytes([128 | opcode]) + length + payload)

    def _read(self, count: int) -> bytes:
        data = self._connection.recv(count, socket.MSG_WAITALL) if count else b""
        if len(data) < count:
            raise ConnectionError
        return data
