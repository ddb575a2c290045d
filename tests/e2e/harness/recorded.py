"""Recorded mainnet data, as blocks of a mock chain. It lies beside the repository, as its sources' licences differ.

Every recorded block gets the present as its time, since no order could otherwise be in time for it, and the mock's
previous block as its parent. The first keeps its number, and later ones follow it directly. What a sample lacks is
filled in like this:

| The sample has | The mock adds |
|---|---|
| EVM logs | A successful receipt for each transaction, with its logs |
| One EVM receipt of a block | Receipts without logs for the other transactions, and a bloom that fits |
| A TRON block | An info for each transaction, with the `Transfer` log that a USDT call's data implies |
| TRON infos | For each, a block with that one transaction |
| TRON's `eth_` answers | The same block and logs in the form of the HTTP API |
| Solana transactions | For each, a block with that one transaction |

A Solana token account gets its first recorded balance from one made-up transaction, long before the start block.
Where it turns up again with another, the later balances are shifted to continue from the earlier ones, as the
transactions in between were not recorded.
"""

import gzip
import json
import os
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from harness.networks import NETWORKS
from harness.nodes import evm, solana, spl, tokens, tron
from harness.nodes.chain import Mined
from harness.nodes.rig import new_chain
from harness.services import REPOSITORY

DIRECTORY = Path(os.environ.get("STABLEPIPE_CHAIN_DATA", REPOSITORY.parent / "shared/chain-data"))
NAMES = sorted(str(path.parent.relative_to(DIRECTORY)) for path in DIRECTORY.glob("*/*/expected.json"))

LEAD_IN_BLOCKS = 20
# How many words of call data come before the recipient, for `transfer` and `transferFrom`.
TRC20_CALLS = {"a9059cbb": 0, "23b872dd": 1}


class RecordedBlock(NamedTuple):
    number: int
    hash: str | None
    mined: list[Mined]
    overrides: dict
    state: dict


class Expected(NamedTuple):
    """A transfer of `expected.json`, in the terms that stablepipe uses."""

    block: int
    tx_hash: str
    log_index: int
    asset: str
    sender: str
    to: str
    units: int
    contract: str
    path: str | None


class Sample:
    def __init__(self, name: str, is_filled: bool = True) -> None:
        """Unless `is_filled`, an EVM block with one receipt stays as it was recorded."""
        self._folder = DIRECTORY / name
        self._is_filled = is_filled
        self._opening: dict[str, spl.Account] = {}
        expected = self._read("expected")
        self._blocks: list[RecordedBlock] = getattr(self, f"_{NETWORKS[expected['chain']].family}_blocks")()
        self.chain = new_chain(expected["chain"], first=self._blocks[0].number - LEAD_IN_BLOCKS)
        self.chain.opening = self._opening
        self._numbers = {block.number: self._blocks[0].number + index for index, block in enumerate(self._blocks)}
        self.transfers = sorted(map(self._expected, expected["transfers"]), key=lambda transfer: transfer.block)

    def mine(self) -> None:
        while self.chain.next_number(self.chain.head().number) < self._blocks[0].number:
            self.chain.mine()
        for block in self._blocks:
            self.chain.mine_recorded(*block._replace(number=self._numbers[block.number]))

    def _expected(self, entry: dict) -> Expected:
        if "slot" in entry:
            [wire] = [each.wire for block in self._blocks for each in block.mined if each.hash == entry["tx"]]
            number, index = entry["slot"], _execution_order(wire).index(entry["path"])
            sender, to, contract = entry["from_owner"] or entry["mint"], entry["to_owner"], entry["mint"]
        else:
            number, index = entry["block"], entry.get("log_index", entry.get("position_in_tx", 0))
            sender, to, contract = entry["from"], entry["to"], entry["contract"]
        place = self._numbers[number], entry["tx"], index
        return Expected(*place, entry["token"], sender, to, int(entry["amount"]), contract, entry.get("path"))

    def _evm_blocks(self) -> list[RecordedBlock]:
        receipts = {receipt["transactionHash"]: receipt for receipt in self._read("receipts") or []}
        logs = defaultdict(list)
        for log in self._read("logs") or []:
            logs[log["blockHash"], log["transactionHash"]].append(log)
        blocks = []
        for header in self._read("blocks") or [self._read("block")]:
            hashes = [entry if isinstance(entry, str) else entry["hash"] for entry in header["transactions"]]
            header = header | {"transactions": hashes}
            is_partial = bool(receipts) and not receipts.keys() >= set(hashes)
            if is_partial and self._is_filled:
                del header["logsBloom"]
            elif is_partial:
                hashes = [each for each in hashes if each in receipts]
            # A system transaction may have logs and yet be missing from the header.
            hashes = dict.fromkeys(hashes + [tx_hash for block, tx_hash in logs if block == header["hash"]])
            mined = [Mined(it, [], receipts.get(it) or evm.receipt_for(logs[header["hash"], it])) for it in hashes]
            blocks.append(RecordedBlock(int(header["number"], 16), header["hash"], mined, header, {}))
        return sorted(blocks, key=lambda block: block.number)

    def _tron_blocks(self) -> list[RecordedBlock]:
        def mined(tx_hash: str, info: dict) -> Mined:
            transaction = {"ret": [{"contractRet": info["receipt"].get("result", "SUCCESS")}]}
            return Mined(tx_hash, [], {"transaction": transaction, "info": info})

        if infos := self._read("infos"):
            by_block = defaultdict(list)
            for info in infos:
                by_block[info["blockNumber"]].append(mined(info["id"], info))
            return [RecordedBlock(number, None, by_block[number], {}, {}) for number in sorted(by_block)]
        block = self._read("block")
        if receipts := self._read("receipts"):
            entries = [mined(receipt["transactionHash"][2:], _info_from_receipt(receipt)) for receipt in receipts]
            return [RecordedBlock(int(block["number"], 16), block["hash"][2:], entries, {}, {})]
        entries = [
            Mined(each["txID"], [], {"transaction": each, "info": _info_from_call(each)})
            for each in block["transactions"]
        ]
        header = block["block_header"]
        return [RecordedBlock(header["raw_data"]["number"], block["blockID"], entries, {"block_header": header}, {})]

    def _solana_blocks(self) -> list[RecordedBlock]:
        if block := self._read("block"):
            slots = {int(self._folder.name.rpartition("-")[2]): block["transactions"]}
        else:
            slots = defaultdict(list)
            for wire in sorted(self._read("transactions"), key=lambda wire: wire["slot"]):
                del wire["blockTime"]
                slots[wire.pop("slot")].append(wire)
        state: dict[str, spl.Account | None] = {}
        blocks = []
        for slot, wires in slots.items():
            for wire in wires:
                self._carry_balances(wire, state)
            mined = [Mined(wire["transaction"]["signatures"][0], [], wire) for wire in wires]
            blocks.append(RecordedBlock(slot, block and block["blockhash"], mined, {}, dict(state)))
        return blocks

    def _carry_balances(self, wire: dict, state: dict) -> None:
        keys, shifts = solana.account_keys(wire), defaultdict(int)

        def shifted(balance: dict) -> spl.Account:
            amount = balance["uiTokenAmount"]
            amount["amount"] = str(int(amount["amount"]) + shifts[balance["accountIndex"]])
            return spl.Account(balance["mint"], balance["owner"], int(amount["amount"]))

        def watched(balances: list[dict]) -> list[dict]:
            return [balance for balance in balances if balance["mint"] in NETWORKS["solana"].tokens.values()]

        for balance in watched(wire["meta"]["preTokenBalances"]):
            index = balance["accountIndex"]
            if earlier := state.get(keys[index]):
                shifts[index] = earlier.units - int(balance["uiTokenAmount"]["amount"])
            self._opening.setdefault(keys[index], shifted(balance))
            state[keys[index]] = None
        for balance in watched(wire["meta"]["postTokenBalances"]):
            self._opening.setdefault(keys[balance["accountIndex"]], None)
            state[keys[balance["accountIndex"]]] = account = shifted(balance)
            assert account.units >= 0

    def _read(self, stem: str):
        for path in self._folder.glob(f"{stem}.json*"):
            content = path.read_bytes()
            return json.loads(gzip.decompress(content) if path.suffix == ".gz" else content)
        return None


def _execution_order(wire: dict) -> list[str]:
    inner = {entry["index"]: len(entry["instructions"]) for entry in wire["meta"]["innerInstructions"]}
    tops = range(len(wire["transaction"]["message"]["instructions"]))
    return [path for top in tops for path in (str(top), *(f"{top}.{at}" for at in range(inner.get(top, 0))))]


def _info_from_receipt(receipt: dict) -> dict:
    logs = [
        {"address": log["address"][2:], "topics": [topic[2:] for topic in log["topics"]], "data": log["data"][2:]}
        for log in receipt["logs"]
    ]
    return tron.contract_info("41" + receipt["to"][2:], "SUCCESS" if receipt["status"] == "0x1" else "REVERT", logs)


def _info_from_call(transaction: dict) -> dict:
    [contract] = transaction["raw_data"]["contract"]
    if contract["type"] != "TriggerSmartContract":
        return tron.plain_info()
    call, outcome, logs = contract["parameter"]["value"], transaction["ret"][0]["contractRet"], []
    address, data = call["contract_address"][2:], call.get("data", "")
    is_watched = tron.TronChain.from_hex(address) in NETWORKS["tron"].tokens.values()
    if is_watched and outcome == "SUCCESS" and data[:8] in TRC20_CALLS:
        words = [call["owner_address"], *(data[at : at + 64] for at in range(8, len(data), 64))]
        sender, to, units = words[TRC20_CALLS[data[:8]] :][:3]
        topics = [tokens.TRANSFER, tokens.word(sender[-40:]), tokens.word(to[-40:])]
        logs = [{"address": address, "topics": topics, "data": units}]
    return tron.contract_info(call["contract_address"], outcome, logs)
