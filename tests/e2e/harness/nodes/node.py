"""One URL in `rpc`."""

import gzip
import json
import threading
import time
from collections import Counter
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler

from harness import http
from harness.nodes import websocket
from harness.nodes.chain import Chain, View
from harness.nodes.wire import CUT_OFF, HANG, HANG_UP, Call, Reply, RpcError, no_such_method

GZIP_FROM_BYTES = 2048


class Node(http.Listener):
    """Honest, until a test sets one of its attributes."""

    def __init__(self, chain: Chain) -> None:
        super().__init__()
        self.RequestHandlerClass = _Handler
        self.ws_url = self.url.replace("http", "ws")
        self.chain = chain
        self.calls: list[Call] = []
        self.down = False
        self.latency = 0.0
        self.unsupported: set[str] = set()
        self.view: Callable[[], View] = lambda: self.chain.view
        # Answers in the node's place, unless it returns None.
        self.intercept: Callable[[Call], Reply | None] = lambda _: None
        # Changes a good result.
        self.edit: Callable[[Call, object], object] = lambda _, result: result
        # Clearing this hangs up on them.
        self.subscribers: set[websocket.WebSocket] = set()
        self.closing = threading.Event()

    def __exit__(self, *_) -> None:
        self.closing.set()
        super().__exit__()

    def counts(self, since: int = 0) -> Counter:
        return Counter(call.method for call in self.calls[since:])

    def freeze(self, view: View | None = None) -> None:
        """Stops it from learning of new blocks."""
        view = view or self.chain.view
        self.view = lambda: view

    def thaw(self) -> None:
        self.view = lambda: self.chain.view

    def reply(self, call: Call) -> Reply:
        return HANG_UP if self.down else self.intercept(call) or self.honest_reply(call)

    def honest_reply(self, call: Call) -> Reply:
        try:
            if call.method in self.unsupported:
                raise no_such_method(call)
            return self.chain.success(call, self.edit(call, self.chain.result(self.view(), call)))
        except RpcError as error:
            return self.chain.failure(call, error)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Node

    def do_POST(self) -> None:
        node, length = self.server, int(self.headers.get("content-length", 0))
        request = self.rfile.read(length)
        self.close_connection = True
        if len(request) < length or node.closing.is_set():
            return
        call = node.chain.parse(self.path, json.loads(request or "{}"))
        call.headers = self.headers
        node.calls.append(call)
        reply = node.reply(call)
        time.sleep(node.latency)
        if reply is HANG:
            node.closing.wait()
        elif reply is CUT_OFF:
            self._send(node.honest_reply(call), is_whole=False)
        elif reply is not HANG_UP:
            self._send(reply)
            self.close_connection = False

    def _send(self, reply: Reply, is_whole: bool = True) -> None:
        body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        headers = {"content-type": "application/json"} | reply.headers
        if len(body) >= GZIP_FROM_BYTES and "gzip" in self.headers.get("accept-encoding", ""):
            body, headers["content-encoding"] = gzip.compress(body, 1), "gzip"
        self.send_response(reply.status)
        for name, value in (headers | {"content-length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if is_whole else body[: len(body) // 2])

    def do_GET(self) -> None:
        """Announces each new head over a WebSocket."""
        node, peer = self.server, websocket.WebSocket(self.connection)
        self.send_response(101)
        self.send_header("upgrade", "websocket")
        self.send_header("connection", "Upgrade")
        self.send_header("sec-websocket-accept", websocket.accept_key(self.headers["sec-websocket-key"]))
        self.end_headers()
        self.close_connection = True
        while not (request := peer.receive(1)):
            pass
        announced = node.view().head
        peer.send({"id": request["id"], "result": node.chain.subscription(request, announced)[0]})
        node.subscribers.add(peer)
        while peer in node.subscribers and not node.closing.is_set():
            peer.receive(0.01)
            if (head := node.view().head) is not announced:
                peer.send(node.chain.subscription(request, announced := head)[1])

    def log_message(self, *_) -> None:
        pass
