"""A real EVM chain that moves only when a test mines."""

import secrets
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

from harness import erc20, http, ports, services, wait
from harness.networks import NETWORKS

SAFE_DEPTH = 4
FINAL_DEPTH = 8
# On every chain: a look-alike that only the configuration names, and a token that nobody watches.
LOOK_ALIKE = "0x" + "1e" * 20
UNWATCHED = "0x" + "2f" * 20


def new_address() -> str:
    return "0x" + secrets.token_hex(20)


@dataclass(frozen=True)
class Transaction:
    hash: str
    sender: str
    request: dict


@dataclass(frozen=True)
class Block:
    number: int
    hash: str
    timestamp: int


class Anvil:
    def __init__(self, name: str = "base-sepolia") -> None:
        self.name = name
        self.network = NETWORKS[name]
        self.tokens = self.network.tokens | {"USDC.e": LOOK_ALIKE, "unwatched": UNWATCHED}
        self.port = ports.free()
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self) -> "Anvil":
        self._process = subprocess.Popen(
            [
                services.program("anvil"),
                *("--host", "127.0.0.1", "--port", str(self.port), "--chain-id", str(self.network.id)),
                *("--slots-in-an-epoch", str(SAFE_DEPTH), "--base-fee", "0", "--order", "fifo"),
                *("--no-mining", "--auto-impersonate", "--silent"),
            ]
        )
        try:
            wait.until(lambda: ports.answers(self.port), "anvil to listen")
            for contract in self.tokens.values():
                self.rpc("anvil_setCode", contract, erc20.runtime_code())
            self.mine(FINAL_DEPTH + 2)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_) -> None:
        self._process.kill()
        self._process.wait()

    def config(self, **overrides) -> dict:
        """This chain's entry under `[chains]`."""
        settings = {
            "rpc": [self.url],
            "poll_interval": "50ms",
            "confirmed": [{"blocks": 2}],
            "tokens": {"USDC.e": {"contract": LOOK_ALIKE, "decimals": self.network.decimals}},
        }
        return {self.name: settings | overrides}

    def send(self, to: str, amount: str, token: str = "USDC", sender: str | None = None) -> Transaction:
        """Puts a transfer in the pool, for the next block."""
        return self.call(erc20.transfer(to, self.units(amount)), token, sender)

    def call(self, data: str, token: str = "USDC", sender: str | None = None) -> Transaction:
        # A new sender each time, so that no nonce ties one transaction to another across a reorg.
        sender = sender or new_address()
        request = {"from": sender, "to": self.tokens[token], "data": data, "gas": hex(1_000_000), "gasPrice": "0x0"}
        return Transaction(self.rpc("eth_sendTransaction", request), sender, request)

    def send_again(self, transaction: Transaction) -> None:
        assert self.rpc("eth_sendTransaction", transaction.request) == transaction.hash

    def mine(self, blocks: int = 1, timestamp: int | None = None) -> Block:
        for _ in range(blocks):
            # Orders are dated by the wall clock, and anvil's own drifts from it after a rollback.
            self.rpc("evm_mine", timestamp or max(int(time.time()), self.head().timestamp))
        return self.head()

    def mine_to_final(self) -> None:
        """Makes the present head final."""
        self.mine(FINAL_DEPTH)

    def mine_until(self, condition: Callable[[], object], what: str) -> None:
        wait.until(condition, what, meanwhile=self.mine)

    def drop_block_of(self, transaction: Transaction) -> int:
        """Drops the transaction's block and all after it, and returns how many those were."""
        depth = self.head().number - int(self.receipt(transaction)["blockNumber"], 16) + 1
        assert depth <= FINAL_DEPTH, "the test would revert a final block"
        self.rpc("anvil_rollback", depth)
        return depth

    def reorg_out(self, transaction: Transaction) -> None:
        """Replaces the transaction's block, and all after it, with a longer run of empty ones."""
        self.mine(self.drop_block_of(transaction) + 1)

    def head(self) -> Block:
        block = self.rpc("eth_getBlockByNumber", "latest", False)
        return Block(int(block["number"], 16), block["hash"], int(block["timestamp"], 16))

    def receipt(self, transaction: Transaction) -> dict:
        return self.rpc("eth_getTransactionReceipt", transaction.hash)

    def balance(self, address: str, token: str = "USDC") -> int:
        return int(self.rpc("eth_call", {"to": self.tokens[token], "data": erc20.balance_of(address)}, "latest"), 16)

    def units(self, amount: str) -> int:
        return int(Decimal(amount).scaleb(self.network.decimals))

    def rpc(self, method: str, *params):
        answer = http.client.post(self.url, json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).json()
        assert "error" not in answer, f"{method}: {answer['error']}"
        return answer["result"]
