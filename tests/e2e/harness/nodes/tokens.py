"""The token contract that EVM chains and TRON have in common. Hex is without `0x` here."""

from harness.nodes.chain import Block, Transaction

TRANSFER = "ddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"
APPROVAL = "8c5be1e5ebec7d5bd14f71427d1e84f3dd0314c0f7b2291e5b200ac8c7c3b925"
SELECTORS = {"balanceOf(address)": "70a08231", "decimals()": "313ce567"}


def word(value: int | str) -> str:
    return f"{value:064x}" if isinstance(value, int) else value.rjust(64, "0")


def run(transaction: Transaction, block: Block, to_hex, first_index: int) -> tuple[list, list[dict]]:
    """Moves the balances, and returns the transfers and logs.

    An `Approval` of the same amount goes before each `Transfer`, so that a reader must mind topics and positions.
    """
    transfers, logs = [], []
    for transfer in [] if transaction.fails else transaction.steps:
        contract, sender, to, units, _ = transfer
        for holder, change in (sender, -units), (to, units):
            block.state[contract, holder] = max(0, block.state.get((contract, holder), 0) + change)
        for topic in APPROVAL, TRANSFER:
            topics = [topic, word(to_hex(sender)), word(to_hex(to))]
            logs.append({"address": to_hex(contract), "topics": topics, "data": word(units)})
        transfers.append(transfer._replace(log_index=first_index + len(logs) - 1))
    return transfers, logs


def call(chain, block: Block, contract: str, data: str) -> str | None:
    """The word that a read returns, or None if there is no such contract."""
    known = next((each for each in chain.tokens.values() if chain.to_hex(each) == contract), None)
    if known is None:
        return None
    if data[:8] == SELECTORS["decimals()"]:
        return word(chain.decimals)
    assert (data[:8], len(data)) == (SELECTORS["balanceOf(address)"], 72), data
    return word(block.state.get((known, chain.from_hex(data[-40:])), 0))
