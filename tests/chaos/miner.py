"""The payers' side of the mock chain. Transfers share transactions, which keeps receipts few and the node cheap."""

import random
import time

from harness.nodes.chain import FINAL_DEPTH, Transaction
from harness.nodes.evm import EvmChain, bloom, logs_of

BLOCK_SECONDS = 0.5
TRANSFERS_PER_TRANSACTION = 200
TRANSFERS_PER_BLOCK = 2000
BLOCKS_BETWEEN_REORGS = (4, 16)


class Miner:
    def __init__(self, chain: EvmChain, seed: int) -> None:
        self.chain = chain
        self.reorgs = self.mined_again = 0
        self.canonical = {block.number: block.hash for block in chain.view.blocks}
        self._dice = random.Random(f"{seed} miner")
        self._lasting: list[tuple[str, str]] = []
        self._doomed: list[tuple[str, str]] = []
        # The lasting transactions since the fork point, while a reorg is coming.
        self._on_fork: list[Transaction] = []

    def pay(self, address: str, amount: str) -> None:
        with self.chain.lock:
            self._lasting.append((address, amount))

    def pay_in_a_doomed_block(self, address: str, amount: str) -> None:
        with self.chain.lock:
            self._doomed.append((address, amount))

    def run(self) -> None:
        while True:
            self._mine_for(self._dice.randint(*BLOCKS_BETWEEN_REORGS))
            with self.chain.lock:
                fork, self._on_fork = self.chain.head().number, []
                if self._doomed:
                    self.chain.send_many(self._doomed)
                    self._doomed = []
            # Deep enough, at times, to take confirmed payments. `mine` may be called from outside too.
            self._mine_for(self._dice.randint(1, FINAL_DEPTH - 3))
            with self.chain.lock:
                self.chain.reorg(self.chain.head().number - fork)
                self._note_new_blocks(fork)
                for transaction in self._on_fork:
                    self.chain.submit(transaction)
                    self.mined_again += len(transaction.steps)
                self.reorgs += 1

    def mine(self) -> None:
        with self.chain.lock:
            taken, self._lasting = self._lasting[:TRANSFERS_PER_BLOCK], self._lasting[TRANSFERS_PER_BLOCK:]
            for start in range(0, len(taken), TRANSFERS_PER_TRANSACTION):
                self._on_fork.append(self.chain.send_many(taken[start : start + TRANSFERS_PER_TRANSACTION]))
            self._note_new_blocks(self.chain.mine().number - 1)

    def is_final(self, number: int, block_hash: str) -> bool:
        return number <= self.chain.view.final.number and self.canonical.get(number) == block_hash

    def _mine_for(self, blocks: int) -> None:
        for _ in range(blocks):
            self.mine()
            time.sleep(BLOCK_SECONDS)

    def _note_new_blocks(self, after: int) -> None:
        for block in self.chain.view.blocks[after - self.chain.head().number :]:
            self.canonical[block.number] = block.hash
            # Or the node would work it out at each poll.
            block.overrides = {"logsBloom": bloom(logs_of(block, {}))}
