"""TRON, served as java-tron's HTTP API serves it: with no field that is zero or empty."""

import secrets

from harness import base58
from harness.nodes import tokens
from harness.nodes.chain import Block, Chain, Mined, Transaction, View
from harness.nodes.wire import Call, Reply, RpcError


class TronChain(Chain):
    """`Mined.wire` has the `transaction` and its `info`."""

    def new_address(self) -> str:
        return self.from_hex(secrets.token_hex(20))

    def new_tx_hash(self) -> str:
        return secrets.token_hex(32)

    def block_hash(self, number: int, entropy: bytes) -> str:
        tail = entropy[8:] if number else entropy[8:28] + self.network.id.to_bytes(4, "big")
        return f"{number:016x}{tail.hex()}"

    @staticmethod
    def to_hex(address: str) -> str:
        return base58.decode_checked(address)[1:].hex()

    @staticmethod
    def from_hex(digits: str) -> str:
        return base58.encode_checked(b"\x41" + bytes.fromhex(digits))

    def send_trx(self) -> Transaction:
        """Calls no contract, so its info has no `receipt.result`."""
        return self.submit(Transaction(self.new_tx_hash(), self.new_address(), []))

    def execute(self, transaction: Transaction, block: Block) -> Mined:
        transfers, logs = tokens.run(transaction, block, self.to_hex, 0)
        value = {"owner_address": "41" + self.to_hex(transaction.sender)}
        outcome = "REVERT" if transaction.fails else "SUCCESS"
        if transaction.steps:
            kind, first = "TriggerSmartContract", transaction.steps[0]
            contract = "41" + self.to_hex(first.contract)
            data = "a9059cbb" + tokens.word("41" + self.to_hex(first.to)) + tokens.word(first.units)
            value |= {"contract_address": contract, "data": data}
            info = contract_info(contract, outcome, logs)
        else:
            kind, info = "TransferContract", plain_info()
            value |= {"to_address": "41" + secrets.token_hex(20), "amount": 1}
        parameter = {"value": value, "type_url": f"type.googleapis.com/protocol.{kind}"}
        wire = {"ret": [{"contractRet": outcome}], "raw_data": {"contract": [{"parameter": parameter, "type": kind}]}}
        return Mined(transaction.hash, transfers, {"transaction": wire, "info": info})

    def parse(self, path: str, body: dict) -> Call:
        return Call("/".join(path.partition("?")[0].split("/")[-2:]), body)

    def success(self, call: Call, result) -> Reply:
        return Reply(result)

    def failure(self, call: Call, error: RpcError) -> Reply:
        return Reply(b"<html>Not Found</html>", 404) if error.code == -32601 else Reply({"Error": error.message})

    def result(self, view: View, call: Call):
        service, _, method = call.method.partition("/")
        top = view.final if service == "walletsolidity" else view.head
        params = call.params

        def numbered(number: int) -> Block | None:
            return view.block(number) if number <= top.number else None

        match method:
            case "getblock":
                block = numbered(int(params["id_or_num"])) if "id_or_num" in params else top
                return block_json(block, params.get("detail", False)) if block else {}
            case "getnowblock":
                return block_json(top, True)
            case "getblockbynum":
                block = numbered(params.get("num", 0))
                return block_json(block, True) if block else {}
            case "gettransactioninfobyblocknum":
                if params.get("num", 0) <= 0:
                    return {}
                block = numbered(params["num"])
                return [info_json(block, each) for each in block.mined] if block else []
            case "gettransactioninfobyid":
                found = view.find(params["value"].lower())
                return info_json(*found) if found and found[0].number <= top.number else {}
            case "triggerconstantcontract":
                return self._constant_call(top, params)
        raise RpcError(-32601, "no such path")

    def _constant_call(self, block: Block, params: dict) -> dict:
        if not params.get("owner_address"):
            return _refusal("OTHER_ERROR", "owner_address isn't set.")
        selector = params.get("function_selector")
        data = tokens.SELECTORS[selector] + params.get("parameter", "") if selector else params["data"]
        if answer := tokens.call(self, block, params["contract_address"].lower().removeprefix("41"), data):
            return {"result": {"result": True}, "constant_result": [answer], "transaction": {"ret": [{}]}}
        return _refusal("CONTRACT_VALIDATE_ERROR", "Smart contract is not exist.")


def plain_info() -> dict:
    return {"contractResult": [""], "receipt": {"net_usage": 265}}


def contract_info(contract: str, outcome: str, logs: list[dict]) -> dict:
    # USDT's `transfer` returns false when it works.
    info = {"contractResult": [tokens.word(0)], "contract_address": contract, "receipt": {"result": outcome}}
    return info | ({"log": logs} if logs else {}) | ({} if outcome == "SUCCESS" else {"result": "FAILED"})


def block_json(block: Block, with_transactions: bool) -> dict:
    header = block.overrides.get("block_header", {})
    root = block.hash[::-1] if block.mined else tokens.word(0)
    raw = {"txTrieRoot": root} | header.get("raw_data", {}) | {"parentHash": block.parent_hash}
    if block.number:
        raw |= {"number": block.number, "timestamp": block.timestamp * 1000}
    answer = {"blockID": block.hash, "block_header": header | {"raw_data": raw}}
    if with_transactions and block.mined:
        answer["transactions"] = [each.wire["transaction"] | {"txID": each.hash} for each in block.mined]
    return answer


def info_json(block: Block, mined: Mined) -> dict:
    place = {"id": mined.hash, "blockNumber": block.number, "blockTimeStamp": block.timestamp * 1000}
    return mined.wire["info"] | place


def _refusal(code: str, message: str) -> dict:
    return {"result": {"code": code, "message": message.encode().hex()}}
