"""A JSON-RPC node whose chain is empty blocks, and recorded ones when a test says so."""

import json
import secrets
import time

from harness import http
from harness.recorded import Sample

FINAL_DEPTH = 2
LEAD_IN_BLOCKS = 5


class RpcError(Exception):
    pass


class MockNode(http.Listener):
    def __init__(self, chain_id: int, sample: Sample | None = None) -> None:
        super().__init__()
        self.chain_id = chain_id
        self.methods_called: list[str] = []
        self._sample = sample
        self._blocks: list[dict] = []
        self._first = int(sample.blocks[0]["number"], 16) - LEAD_IN_BLOCKS if sample else 100
        self.start_block = self._first + 1
        self.mine(LEAD_IN_BLOCKS)
        if sample:
            self._blocks[-1]["hash"] = sample.blocks[0]["parentHash"]

    def mine(self, blocks: int = 1) -> None:
        for _ in range(blocks):
            self._append(
                {
                    "number": hex(self._first + len(self._blocks)),
                    "hash": "0x" + secrets.token_hex(32),
                    "parentHash": self._blocks[-1]["hash"] if self._blocks else "0x" + secrets.token_hex(32),
                    "logsBloom": "0x" + "00" * 256,
                    "transactions": [],
                }
            )

    def mine_the_sample(self) -> None:
        for block in self._sample.blocks:
            hashes = [entry if isinstance(entry, str) else entry["hash"] for entry in block["transactions"]]
            self._append(block | {"transactions": hashes})

    def _append(self, block: dict) -> None:
        self._blocks.append(block | {"timestamp": hex(int(time.time()))})

    def answer(self, headers, body):
        calls = json.loads(body)
        answers = [self._call(call) for call in calls] if isinstance(calls, list) else self._call(calls)
        return 200, json.dumps(answers).encode()

    def _call(self, call: dict) -> dict:
        self.methods_called.append(call["method"])
        try:
            outcome = {"result": self._result(call["method"], call.get("params") or [])}
        except RpcError as error:
            outcome = {"error": {"code": error.args[0], "message": error.args[1]}}
        return {"jsonrpc": "2.0", "id": call["id"]} | outcome

    def _result(self, method: str, params: list):
        match method:
            case "eth_chainId":
                return hex(self.chain_id)
            case "eth_getBlockByNumber":
                return self._find(params[0])
            case "eth_getLogs":
                return self._filtered_logs(params[0])
            case "eth_getBlockReceipts":
                return self._receipts(self._require(params[0]))
        raise RpcError(-32601, f"the method {method} does not exist")

    def _find(self, name: str) -> dict | None:
        if name == "latest":
            return self._blocks[-1]
        if name in ("safe", "finalized"):
            return self._blocks[-1 - FINAL_DEPTH]
        return next((block for block in self._blocks if name in (block["number"], block["hash"])), None)

    def _require(self, name: str | dict) -> dict:
        if block := self._find(name["blockHash"] if isinstance(name, dict) else name):
            return block
        raise RpcError(-32000, "unknown block")

    def _logs(self, block: dict) -> list[dict]:
        return [log for log in self._sample.logs if log["blockHash"] == block["hash"]] if self._sample else []

    def _filtered_logs(self, query: dict) -> list[dict]:
        def allows(wanted: str | list[str] | None, value: str | None) -> bool:
            options = [wanted] if isinstance(wanted, str) else wanted
            return not options or value in (option.lower() for option in options)

        return [
            log
            for log in self._logs(self._require(query))
            if allows(query.get("address"), log["address"].lower())
            and all(map(allows, query.get("topics", []), [*log["topics"], None, None, None, None]))
        ]

    def _receipts(self, block: dict) -> list[dict]:
        if self._sample and self._sample.receipts:
            return [receipt for receipt in self._sample.receipts if receipt["blockHash"] == block["hash"]]
        # Some samples were recorded as logs alone.
        logs = self._logs(block)
        return [
            {
                "blockHash": block["hash"],
                "transactionHash": transaction,
                "status": "0x1",
                "logs": [log for log in logs if log["transactionHash"] == transaction],
            }
            for transaction in block["transactions"]
        ]
