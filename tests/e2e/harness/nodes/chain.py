"""A chain in memory that moves only when a test moves it. A family adds its formats and its node's answers."""

import hashlib
import secrets
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

from harness.networks import Network
from harness.nodes.wire import Call, Reply, RpcError

SAFE_DEPTH = 4
FINAL_DEPTH = 8


class Transfer(NamedTuple):
    contract: str
    sender: str
    to: str
    units: int
    # Known once it is mined. Each family counts in its own way.
    log_index: int | None = None


@dataclass(frozen=True, eq=False)
class Transaction:
    hash: str
    sender: str
    # What the family's `execute` runs.
    steps: list
    fails: bool = False


@dataclass(frozen=True, eq=False)
class Mined:
    """A transaction as one block holds it."""

    hash: str
    transfers: list[Transfer]
    # The family's JSON for it, less what depends on the block.
    wire: dict


@dataclass(eq=False)
class Block:
    number: int
    hash: str
    parent_number: int
    parent_hash: str
    timestamp: int
    mined: list[Mined] = field(default_factory=list)
    # Balances after this block, in the family's form.
    state: dict = field(default_factory=dict)
    # Header fields that replace the family's own.
    overrides: dict = field(default_factory=dict)


@dataclass(frozen=True)
class View:
    """What one node knows at one moment."""

    chain: "Chain"
    blocks: tuple[Block, ...]
    final: Block

    @property
    def head(self) -> Block:
        return self.blocks[-1]

    def block(self, number: int) -> Block | None:
        if 0 <= number < self.blocks[0].number:
            return self.chain.ancient(number)
        return next((block for block in reversed(self.blocks) if block.number == number), None)

    def find(self, tx_hash: str) -> tuple[Block, Mined] | None:
        return next(((block, each) for block in self.blocks for each in block.mined if each.hash == tx_hash), None)

    def behind(self, blocks: int) -> "View":
        """A node that has yet to get the newest blocks."""
        kept = self.blocks[: max(1, len(self.blocks) - blocks)]
        return View(self.chain, kept, self.chain.mark(kept, FINAL_DEPTH))


class Chain:
    """Up to `first`, every block is empty and is made up when it is asked for."""

    def __init__(self, name: str, network: Network, first: int = 1000) -> None:
        self.name = name
        self.network = network
        self.asset = "USDC" if "USDC" in network.tokens else "USDT"
        # A look-alike that only the configuration names, and a token that nobody watches.
        self.tokens = network.tokens | {"USDC.e": self.new_address(), "unwatched": self.new_address()}
        self.decimals = network.decimals
        self.finalizing = True
        self.lock = threading.RLock()
        self._pool: list[Transaction] = []
        self._first = first - self.is_skipped(first)
        self._born = int(time.time()) - 1
        self._highest = self._first
        self.start_block = self._first + 1
        root = self.ancient(self._first)
        # The newest last. A lagging node shows an older one, which may be of a replaced fork.
        self.views = deque([View(self, (root,), root)], maxlen=8)
        self.mine(FINAL_DEPTH + 2)

    @property
    def view(self) -> View:
        return self.views[-1]

    def head(self) -> Block:
        return self.view.head

    def units(self, amount: str) -> int:
        return int(Decimal(amount).scaleb(self.network.decimals))

    def send(
        self, to: str, amount: str, token: str | None = None, sender: str | None = None, fails: bool = False
    ) -> Transaction:
        """Puts a transfer in the pool, for the next block."""
        return self.send_many([(to, amount)], token, sender, fails)

    def send_many(
        self, payouts: list[tuple[str, str]], token: str | None = None, sender: str | None = None, fails: bool = False
    ) -> Transaction:
        sender, contract = sender or self.new_address(), self.tokens[token or self.asset]
        transfers = [Transfer(contract, sender, to, self.units(amount)) for to, amount in payouts]
        return self.submit(Transaction(self.new_tx_hash(), sender, self.steps(transfers), fails))

    def submit(self, transaction: Transaction) -> Transaction:
        with self.lock:
            self._pool.append(transaction)
        return transaction

    def mine(self, blocks: int = 1, timestamp: int | None = None, **overrides) -> Block:
        with self.lock:
            return self._extend(self.view.blocks, blocks, timestamp, overrides)

    def mine_to_final(self) -> None:
        """Mines the pool, and makes its block final."""
        self.mine(1 + FINAL_DEPTH)

    def mine_recorded(self, number: int, block_hash: str | None, mined: list, overrides: dict, state: dict) -> None:
        with self.lock:
            block = self._child(self.head(), number, None)
            block.hash, block.mined, block.overrides = block_hash or block.hash, mined, overrides
            block.state = block.state | state
            self._publish((*self.view.blocks, block))

    def finalize(self) -> None:
        """Moves the final mark to the head."""
        with self.lock:
            self.views.append(View(self, self.view.blocks, self.head()))

    def reorg(self, depth: int, length: int | None = None, below_final: bool = False) -> None:
        """Replaces the newest blocks, by default with one more. Their transactions are dropped."""
        with self.lock:
            kept = self.view.blocks[:-depth]
            assert below_final or kept[-1].number >= self.view.final.number, "the test would revert a final block"
            self._extend(kept, length or depth + 1, None, {})

    def reorg_out(self, transaction: Transaction, below_final: bool = False) -> None:
        with self.lock:
            blocks = self.view.blocks
            self.reorg(len(blocks) - blocks.index(self.block_of(transaction)), below_final=below_final)

    def block_of(self, transaction: Transaction) -> Block:
        return self.view.find(transaction.hash)[0]

    def transfers_of(self, transaction: Transaction) -> list[Transfer]:
        return self.view.find(transaction.hash)[1].transfers

    def ancient(self, number: int) -> Block | None:
        def hash_of(number: int) -> str:
            return self.block_hash(number, hashlib.sha256(f"{self.name} {number}".encode()).digest())

        if self.is_skipped(number):
            return None
        parent = max(0, number - 1 - self.is_skipped(number - 1))
        return Block(number, hash_of(number), parent, hash_of(parent), self._born - (self._first - number))

    @staticmethod
    def mark(blocks: tuple[Block, ...], depth: int) -> Block:
        return blocks[max(0, len(blocks) - 1 - depth)]

    def _extend(self, blocks: tuple[Block, ...], count: int, timestamp: int | None, overrides: dict) -> Block:
        grown = list(blocks)
        for _ in range(count):
            block = self._child(grown[-1], self.next_number(grown[-1].number), timestamp)
            block.overrides = overrides
            if self._pool:
                block.state = dict(block.state)
            while self._pool:
                block.mined.append(self.execute(self._pool.pop(0), block))
            grown.append(block)
        self._publish(tuple(grown))
        return grown[-1]

    def _child(self, parent: Block, number: int, timestamp: int | None) -> Block:
        self._highest = max(self._highest, number)
        block_hash = self.block_hash(number, secrets.token_bytes(32))
        timestamp = timestamp or max(int(time.time()), parent.timestamp)
        return Block(number, block_hash, parent.number, parent.hash, timestamp, state=parent.state)

    def _publish(self, blocks: tuple[Block, ...]) -> None:
        final, by_depth = self.view.final, self.mark(blocks, FINAL_DEPTH)
        if final not in blocks or (self.finalizing and by_depth.number > final.number):
            final = by_depth
        self.views.append(View(self, blocks, final))

    # What follows is the family's part, with defaults where two families agree.

    def is_skipped(self, number: int) -> bool:
        return False

    def next_number(self, parent: int) -> int:
        return parent + 1

    def steps(self, transfers: list[Transfer]) -> list:
        return transfers

    def credit_silently(self, address: str, units: int) -> None:
        """Changes a balance with no transfer to show for it."""
        with self.lock:
            block, key = self.mine(), (self.tokens[self.asset], address)
            block.state = block.state | {key: block.state.get(key, 0) + units}

    def parse(self, path: str, body: dict) -> Call:
        return Call(body["method"], body.get("params") or [], body["id"])

    def success(self, call: Call, result) -> Reply:
        return Reply({"jsonrpc": "2.0", "id": call.id, "result": result})

    def failure(self, call: Call, error: RpcError) -> Reply:
        return error.reply(call)

    def new_address(self) -> str:
        raise NotImplementedError

    def new_tx_hash(self) -> str:
        raise NotImplementedError

    def block_hash(self, number: int, entropy: bytes) -> str:
        raise NotImplementedError

    def execute(self, transaction: Transaction, block: Block) -> Mined:
        """Applies the transaction to `block.state`."""
        raise NotImplementedError

    def result(self, view: View, call: Call):
        """What an honest node with this view answers. Raises `RpcError` where it would refuse."""
        raise NotImplementedError
