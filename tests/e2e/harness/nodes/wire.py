"""Calls and replies."""

import time
from dataclasses import dataclass, field
from email.message import Message


@dataclass
class Call:
    # On TRON, the end of the path, such as "wallet/getblock".
    method: str
    params: list | dict
    id: int | str | None = None
    headers: Message = field(default_factory=Message)
    at: float = field(default_factory=time.monotonic)


@dataclass(frozen=True)
class Reply:
    # Bytes go out as they are, and anything else as JSON.
    body: object = b""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


# The node closes the connection, stays silent, or closes it half-way through a good answer.
HANG_UP, HANG, CUT_OFF = Reply(status=-1), Reply(status=-2), Reply(status=-3)


class RpcError(Exception):
    def __init__(self, code: int, message: str, data=None, status: int = 200) -> None:
        super().__init__(message)
        self.code, self.message, self.data, self.status = code, message, data, status

    def reply(self, call: Call) -> Reply:
        error = {"code": self.code, "message": self.message} | ({"data": self.data} if self.data else {})
        return Reply({"jsonrpc": "2.0", "id": call.id, "error": error}, self.status)


def no_such_method(call: Call) -> RpcError:
    return RpcError(-32601, f"the method {call.method} does not exist/is not available")
