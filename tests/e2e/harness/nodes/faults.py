"""Everything that a provider is known to do wrong, dealt out by a seed.

The seed fixes the order of the dice. Which call meets which throw also depends on timing.
"""

import json
import random
import threading
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from harness.nodes.chain import View
from harness.nodes.node import Node
from harness.nodes.wire import CUT_OFF, HANG, HANG_UP, Call, Reply, RpcError

RANGE_ERRORS = [
    RpcError(-32005, "query returned more than 10000 results"),
    RpcError(-32600, "You can make eth_getLogs requests with up to a 10 block range."),
    RpcError(-32614, "eth_getLogs is limited to a 10,000 range", status=413),
    RpcError(-32602, "eth_getLogs is limited to 0 - 50 blocks range"),
    RpcError(35, "ranges over 10000 blocks are not supported"),
    RpcError(-32701, "exceed maximum block range: 50000"),
    RpcError(-32062, "block range is too wide"),
    RpcError(-32000, "logs matched by query exceeds limit of 10000"),
    RpcError(-32020, "backend response too large"),
    RpcError(-32005, "limit exceeded"),
]
EVM_ERRORS = [
    RpcError(-32602, "block range extends beyond current head block"),
    RpcError(-32000, "header not found"),
    RpcError(-32000, "unknown block"),
    RpcError(-32005, "project ID request rate limit reached"),
    RpcError(429, "Monthly capacity limit exceeded.", status=402),
    RpcError(-32014, "maximum 10 calls in 1 batch"),
]
# Any call about a block or a transaction may meet these, whatever the truth.
SOLANA_BLOCK_ERRORS = [
    RpcError(-32007, "Slot 1 was skipped, or missing due to ledger jump to recent snapshot"),
    RpcError(-32009, "Slot 1 was skipped, or missing in long-term storage"),
    RpcError(-32004, "Block not available for slot 1"),
    RpcError(-32014, "Block status not yet available for slot 1"),
    RpcError(-32001, "Block 1 cleaned up, does not exist on node. First available block: 99999"),
    RpcError(-32015, "Transaction version (2) is not supported by the requesting client."),
]
SOLANA_ERRORS = [
    RpcError(-32005, "Node is behind by 42 slots", {"numSlotsBehind": 42}),
    RpcError(-32016, "Minimum context slot has not been reached", {"contextSlot": 1}),
    RpcError(-32019, "Failed to query long-term storage; please try again"),
    RpcError(-32011, "Transaction history is not available from this node"),
]
OVER_TRONGRID_LIMIT = {"Error": "The key exceeds the frequency limit(15), and the query server is suspended for 1s"}

# What a node that lacks a thing answers for it.
NOTHING = {
    "eth_getBlockByNumber": None,
    "eth_getBlockReceipts": None,
    "eth_getTransactionReceipt": None,
    "wallet/getblock": {},
    "wallet/getblockbynum": {},
    "walletsolidity/getblock": {},
    "getBlock": None,
    "getTransaction": None,
}
SELF_NAMING = ["eth_getBlockReceipts", "wallet/getblockbynum", "wallet/gettransactioninfobyblocknum", "getTransaction"]


def names_its_subject(call: Call) -> bool:
    """Whether an answer that is meant for another call can be told from the right one."""
    is_whole_block = call.method == "getBlock" and call.params[1].get("transactionDetails") == "full"
    return is_whole_block or call.method in SELF_NAMING


class Fault(NamedTuple):
    name: str
    # Gets the honest result too. Returns None if the fault does not suit the call.
    spoil: Callable[[Call, object], Reply | None]


class Misbehaviour:
    """Makes a node a load balancer over lagging nodes, which also fail and lie. `between_calls` may move the chain."""

    def __init__(self, node: Node, seed: int, between_calls: Callable[[], None], rate: float = 0.04) -> None:
        self.node, self.chain = node, node.chain
        self.dealt: Counter[str] = Counter()
        self.faults = self._common() + getattr(self, f"_{self.chain.network.family}")()
        self._dice = random.Random(f"{seed} {self.chain.name}")
        self._dice.shuffle(self.faults)
        self._rate = rate
        self._between_calls = between_calls
        self._answers: dict[str, object] = {}
        self._lock = threading.Lock()
        node.intercept = self._reply

    def undealt(self) -> list[str]:
        return [fault.name for fault in self.faults if not self.dealt[fault.name]]

    def _reply(self, call: Call) -> Reply | None:
        with self._lock:
            self._between_calls()
            if call.method in self.node.unsupported:
                return None
            view = self._backend()
            try:
                result = self.chain.result(view, call)
            except RpcError as error:
                return self._past_the_head(view, call) or self.chain.failure(call, error)
            reply = self._spoiled(call, result) or self.chain.success(call, result)
            if names_its_subject(call):
                self._answers[call.method] = result
            self._answers.setdefault(self._key(call), result)
            return reply

    def _backend(self) -> View:
        with self.chain.lock:
            views = list(self.chain.views)
        throw = self._dice.random()
        if throw < 0.1:
            return self._dice.choice(views)
        return views[-1].behind(self._dice.choice([1, 2, 3, 30])) if throw < 0.13 else views[-1]

    def _past_the_head(self, view: View, call: Call) -> Reply | None:
        """Some nodes answer for the part of a range that they have, and keep quiet about the rest."""
        if call.method != "eth_getLogs" or "toBlock" not in call.params[0] or self._dice.random() < 0.5:
            return None
        query = call.params[0] | {"toBlock": hex(view.head.number)}
        is_beyond = int(query["fromBlock"], 16) > view.head.number
        return self.chain.success(call, [] if is_beyond else self.chain.result(view, Call(call.method, [query])))

    def _spoiled(self, call: Call, result) -> Reply | None:
        """A fault that has yet to be dealt is likelier, and most of all one that suits few calls."""
        for fault in self.faults:
            chance = self._rate / len(self.faults)
            if not self.dealt[fault.name]:
                chance = 0.005 if fault.spoil(Call("any", []), None) else 0.1
            if self._dice.random() < chance and (reply := fault.spoil(call, result)):
                self.dealt[fault.name] += 1
                return reply
        return None

    @staticmethod
    def _key(call: Call) -> str:
        return json.dumps([call.method, call.params])

    def _common(self) -> list[Fault]:
        def always(name: str, reply: Reply) -> Fault:
            return Fault(name, lambda *_: reply)

        def nothing(call: Call, result) -> Reply | None:
            return self.chain.success(call, NOTHING[call.method]) if result and call.method in NOTHING else None

        def recalled(call: Call, result, key: str) -> Reply | None:
            earlier = self._answers.get(key)
            return self.chain.success(call, earlier) if earlier and earlier != result else None

        def crossed(call: Call, result) -> Reply | None:
            return recalled(call, result, call.method) if names_its_subject(call) else None

        return [
            always("hang", HANG),
            always("hang up", HANG_UP),
            always("cut off", CUT_OFF),
            always("no body", Reply()),
            always("bad gateway", Reply(b"<html>502 Bad Gateway</html>", 502)),
            always("429", Reply(b"Too Many Requests", 429)),
            always("429 with a pause", Reply(b"", 429, {"retry-after": "1"})),
            Fault("nothing", nothing),
            Fault("stale", lambda call, result: recalled(call, result, self._key(call))),
            self._on_lists("empty list", lambda _: []),
            self._on_lists("list without its end", lambda items: items[: len(items) // 2]),
            self._on_lists("list without its start", lambda items: items[(len(items) + 1) // 2 :]),
            self._on_lists("repeated entry", lambda items: [*items, items[-1]]),
            self._on_lists("repeated list", lambda items: items * 2),
            Fault("answer to another call", crossed),
        ]

    def _on_lists(self, name: str, change: Callable[[list], list]) -> Fault:
        def spoil(call: Call, result) -> Reply | None:
            return self.chain.success(call, change(result)) if result and isinstance(result, list) else None

        return Fault(name, spoil)

    @staticmethod
    def _errors(errors: list[RpcError], *methods: str) -> list[Fault]:
        def fault(error: RpcError) -> Fault:
            return Fault(
                f"{error.code} {error.message}",
                lambda call, _: error.reply(call) if not methods or call.method in methods else None,
            )

        return list(map(fault, errors))

    def _evm(self) -> list[Fault]:
        for_a_batch = RpcError(-32600, "batch too large").reply(Call("any", []))
        return [
            *self._errors(RANGE_ERRORS, "eth_getLogs"),
            *self._errors(EVM_ERRORS),
            Fault("bare string", lambda call, _: Reply({"jsonrpc": "2.0", "id": call.id, "error": "try later"})),
            Fault("error without an id", lambda *_: for_a_batch),
        ]

    def _tron(self) -> list[Fault]:
        return [
            Fault("Error", lambda *_: Reply({"Error": "class java.lang.NullPointerException : null"})),
            Fault("overloaded", lambda *_: Reply({"Error": "lack of computing resources"})),
            Fault("403 for frequency", lambda *_: Reply(OVER_TRONGRID_LIMIT, 403)),
            Fault("429 for frequency", lambda *_: Reply(OVER_TRONGRID_LIMIT, 429)),
        ]

    def _solana(self) -> list[Fault]:
        return [*self._errors(SOLANA_BLOCK_ERRORS, "getBlock"), *self._errors(SOLANA_ERRORS)]
