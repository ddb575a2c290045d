"""Recorded mainnet blocks. They lie beside the repository, as their sources' licences differ."""

import gzip
import json
import os
from pathlib import Path

from harness.services import REPOSITORY

DIRECTORY = Path(os.environ.get("STABLEPIPE_CHAIN_DATA", REPOSITORY.parent / "shared/chain-data"))

WHOLE_EVM_BLOCKS = [
    "ethereum/block-21925176",
    "ethereum/block-18000000",
    "ethereum/blocks-17173049-17173050",
    "ethereum/block-16899757",
    "polygon/block-38102393",
    "polygon/block-20000000",
    "optimism/block-107353722",
    "arbitrum/block-150000000",
]


class Sample:
    def __init__(self, name: str) -> None:
        self._folder = DIRECTORY / name
        expected = self._read("expected")
        self.chain: str = expected["chain"]
        self.transfers: list[dict] = expected["transfers"]
        self.blocks: list[dict] = self._read("blocks") or [self._read("block")]
        self.receipts: list[dict] | None = self._read("receipts")
        self.logs: list[dict] = self._read("logs") or [log for receipt in self.receipts for log in receipt["logs"]]

    def _read(self, stem: str):
        for path in self._folder.glob(f"{stem}.json*"):
            content = path.read_bytes()
            return json.loads(gzip.decompress(content) if path.suffix == ".gz" else content)
        return None
