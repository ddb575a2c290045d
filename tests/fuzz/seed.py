"""Cuts the recorded samples into inputs of one transaction each."""

import gzip
import json
import sys
from pathlib import Path
from typing import Any

SEEDS_PER_SAMPLE = 20


def read(name: str) -> Any:
    path = Path(sys.argv[1], name)
    return json.loads(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())


def save(family: str, stem: str, inputs: list[Any]) -> None:
    folder = Path("corpus", family)
    folder.mkdir(parents=True, exist_ok=True)
    for index, value in enumerate(inputs[:SEEDS_PER_SAMPLE]):
        (folder / f"{stem}-{index}").write_text(json.dumps(value, separators=(",", ":")))


block, receipts = read("ethereum/block-21925176/block.json"), read("ethereum/block-21925176/receipts.json.gz")
header = {key: block[key] for key in ("number", "hash", "parentHash", "timestamp", "logsBloom")}
with_usdt = [it for it in receipts if "dac17f958d2ee523" in json.dumps(it["logs"])]
save("evm", "usdt", [[header | {"transactions": [it["transactionHash"]]}, [it], it["logs"]] for it in with_usdt])

tron = []
for info in read("tron/transaction-infos/infos.json"):
    raw = {"raw_data": {"number": info["blockNumber"], "timestamp": info["blockTimeStamp"]}}
    tron.append([{"blockID": info["id"], "block_header": raw, "transactions": [{"txID": info["id"]}]}, [info]])
save("tron", "infos", tron)

parsed = [it for it in read("solana/block-110360000/block.json.gz")["transactions"] if "EPjFWdd5" in json.dumps(it)]
plain = read("solana/transactions-json/transactions.json.gz") + read("solana/transactions-wallet/transactions.json.gz")
for stem, transactions in (("parsed", parsed), ("json", plain)):
    for transaction in transactions:
        transaction["meta"].pop("logMessages", None)
    slot = {"blockhash": "a", "previousBlockhash": "b", "parentSlot": 0}
    save("solana", stem, [slot | {"transactions": [it]} for it in transactions])
