"""A stand-in for an RPC provider, which a test can take down."""

from harness import http


class Relay(http.Listener):
    def __init__(self, node_url: str) -> None:
        super().__init__()
        self.node_url = node_url
        self.down = False
        self.dropped = 0

    def answer(self, headers, body):
        if self.down:
            self.dropped += 1
            return None
        answer = http.client.post(self.node_url, content=body, headers={"content-type": "application/json"})
        return answer.status_code, answer.content
