"""An EVM chain, served as geth serves it."""

import functools
import secrets

from Crypto.Hash import keccak

from harness.nodes import tokens
from harness.nodes.chain import SAFE_DEPTH, Block, Chain, Mined, Transaction, View
from harness.nodes.wire import Call, RpcError, no_such_method

ZERO_BLOOM = "0x" + "00" * 256


class EvmChain(Chain):
    """`Mined.wire` is the receipt."""

    def new_address(self) -> str:
        return "0x" + secrets.token_hex(20)

    def new_tx_hash(self) -> str:
        return "0x" + secrets.token_hex(32)

    def block_hash(self, number: int, entropy: bytes) -> str:
        return "0x" + entropy.hex()

    @staticmethod
    def to_hex(address: str) -> str:
        return address[2:].lower()

    @staticmethod
    def from_hex(digits: str) -> str:
        return "0x" + digits

    def execute(self, transaction: Transaction, block: Block) -> Mined:
        first_index = sum(len(each.wire["logs"]) for each in block.mined)
        transfers, bare_logs = tokens.run(transaction, block, self.to_hex, first_index)
        logs = [
            {
                "address": "0x" + log["address"],
                "topics": ["0x" + topic for topic in log["topics"]],
                "data": "0x" + log["data"],
                "logIndex": hex(index),
                "removed": False,
            }
            for index, log in enumerate(bare_logs, first_index)
        ]
        receipt = receipt_for(logs, transaction.fails) | {"from": transaction.sender}
        return Mined(transaction.hash, transfers, receipt)

    def result(self, view: View, call: Call):
        params = call.params
        match call.method:
            case "eth_chainId":
                return hex(self.network.id)
            case "eth_blockNumber":
                return hex(view.head.number)
            case "eth_getBlockByNumber" | "eth_getBlockByHash":
                block = self._named(view, params[0])
                return block and header(block)
            case "eth_getBlockReceipts":
                block = self._named(view, params[0])
                return block and receipts(block)
            case "eth_getTransactionReceipt":
                found = view.find(params[0].lower())
                return found and receipts(found[0])[found[0].mined.index(found[1])]
            case "eth_getLogs":
                return [log for block in self._span(view, params[0]) for log in logs_of(block, params[0])]
            case "eth_call":
                if not (block := self._named(view, params[1])):
                    raise RpcError(-32000, "header not found")
                data = params[0].get("input") or params[0]["data"]
                return "0x" + (tokens.call(self, block, self.to_hex(params[0]["to"]), data[2:]) or "")
        raise no_such_method(call)

    def _named(self, view: View, name: str | dict) -> Block | None:
        if isinstance(name, dict):
            name = name.get("blockHash") or name["blockNumber"]
        if name in ("latest", "finalized"):
            return view.head if name == "latest" else view.final
        if name == "safe":
            return max(view.final, self.mark(view.blocks, SAFE_DEPTH), key=lambda block: block.number)
        if len(name) == 66:
            return next((block for block in reversed(view.blocks) if block.hash == name), None) or self._by_hash(name)
        return view.block(int(name, 16))

    def _by_hash(self, block_hash: str) -> Block | None:
        recent = map(self.ancient, range(self.start_block - 1, max(0, self.start_block - 200), -1))
        return next((block for block in recent if block.hash == block_hash), None)

    def _span(self, view: View, query: dict) -> list[Block]:
        if "blockHash" in query:
            if block := self._named(view, query):
                return [block]
            raise RpcError(-32000, "unknown block")
        first, last = int(query["fromBlock"], 16), int(query["toBlock"], 16)
        if first > last:
            raise RpcError(-32602, "invalid block range params")
        if last > view.head.number:
            raise RpcError(-32602, "block range extends beyond current head block")
        return [block for block in view.blocks if first <= block.number <= last]

    @staticmethod
    def subscription(request: dict, block: Block) -> tuple[object, dict]:
        """The answer to a request to subscribe, and its notice of a block."""
        assert (request["method"], request["params"]) == ("eth_subscribe", ["newHeads"])
        result = {name: value for name, value in header(block).items() if name != "transactions"}
        return "0x5ab", {"method": "eth_subscription", "params": {"subscription": "0x5ab", "result": result}}


def receipt_for(logs: list[dict], failed: bool = False) -> dict:
    return {"type": "0x2", "status": "0x0" if failed else "0x1", "logs": logs, "logsBloom": bloom(logs)}


def header(block: Block) -> dict:
    fields = {} if "logsBloom" in block.overrides else {"logsBloom": bloom(logs_of(block, {}))}
    fields |= {"transactions": [each.hash for each in block.mined]} | block.overrides
    return fields | {
        "number": hex(block.number),
        "hash": block.hash,
        "parentHash": block.parent_hash,
        "timestamp": hex(block.timestamp),
    }


def receipts(block: Block) -> list[dict]:
    answer = []
    for index, mined in enumerate(block.mined):
        place = {
            "blockHash": block.hash,
            "blockNumber": hex(block.number),
            "transactionHash": mined.hash,
            "transactionIndex": mined.wire.get("transactionIndex", hex(index)),
        }
        answer.append(mined.wire | place | {"logs": [log | place for log in mined.wire["logs"]]})
    return answer


def logs_of(block: Block, query: dict) -> list[dict]:
    def allows(wanted: str | list[str] | None, value: str | None) -> bool:
        options = [wanted] if isinstance(wanted, str) else wanted
        return not options or value in (option.lower() for option in options)

    return [
        log
        for receipt in receipts(block)
        for log in receipt["logs"]
        if allows(query.get("address"), log["address"].lower())
        and all(map(allows, query.get("topics", []), [*log["topics"], None, None, None, None]))
    ]


def bloom(logs: list[dict]) -> str:
    bits = 0
    for log in logs:
        for item in log["address"], *log["topics"]:
            bits |= _bloom_bits(item)
    return f"0x{bits:0512x}"


@functools.cache
def _bloom_bits(item: str) -> int:
    digest = keccak.new(digest_bits=256, data=bytes.fromhex(item[2:])).digest()
    return sum({1 << int.from_bytes(digest[at : at + 2], "big") % 2048 for at in (0, 2, 4)})
