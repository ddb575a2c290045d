"""Data directories that earlier releases wrote. tests/formats/save makes one in the present format."""

import hashlib
import json
import tarfile
import tempfile
from pathlib import Path

from harness import wait
from harness.networks import NETWORKS
from harness.nodes.chain import Transaction, Transfer
from harness.nodes.evm import EvmChain
from harness.nodes.rig import Rig
from harness.services import REPOSITORY
from harness.trade import Trade, books

DIRECTORY = REPOSITORY / "tests/formats"
MASTER_KEY = "5a" * 32
NETWORK = "base-sepolia"


class SavedChain(EvmChain):
    """Can be built again block for block. While `now` is set, new blocks bear that time."""

    def __init__(self, blocks: list[dict] | None = None) -> None:
        self.now = blocks[0]["timestamp"] if blocks else None
        super().__init__(NETWORK, NETWORKS[NETWORK])
        for block in blocks or []:
            if block["number"] > self.head().number:
                for tx_hash, transfers in block["transactions"].items():
                    steps = [Transfer(*transfer) for transfer in transfers]
                    self.submit(Transaction(tx_hash, steps[0].sender, steps))
                self.now = block["timestamp"]
                self.mine()

    def block_hash(self, number: int, entropy: bytes) -> str:
        return "0x" + hashlib.sha256(str(number).encode()).hexdigest()

    def mine(self, blocks: int = 1, timestamp: int | None = None, **overrides):
        return super().mine(blocks, timestamp or self.now, **overrides)

    def saved(self) -> list[dict]:
        return [
            {
                "number": block.number,
                "timestamp": block.timestamp,
                "transactions": {mined.hash: [transfer[:4] for transfer in mined.transfers] for mined in block.mined},
            }
            for block in self.view.blocks
        ]


def save(file: Path) -> None:
    with tempfile.TemporaryDirectory() as directory, Rig(Path(directory)) as rig:
        chain = SavedChain()
        node = rig.add(chain, tokens=None)
        server = rig.deployment.new_server()
        server.env["STABLEPIPE_MASTER_KEY"] = MASTER_KEY
        server.start()
        shop, imported_late = rig.shop(node, "acme"), chain.new_address()
        missed = chain.send(imported_late, "4.20")
        trade = Trade(rig.deployment, shop)
        shop.import_address(imported_late)
        # Another program may have the receivers' ports by the time that the directory is opened.
        for endpoint in shop.get("/v1/webhook-endpoints")["items"]:
            shop.post(f"/v1/webhook-endpoints/{endpoint['id']}/disable")
        trade.failing.expect("dead_letter")
        rig.catch_up(chain)
        wait.until_equal(lambda: len(shop.sdk.refunds.list()), 1)
        manifest = {
            "key": shop.key,
            "paid": trade.paid.id,
            "open": {"id": trade.open.id, "fields": trade.open_fields, "idempotency_key": trade.open_key},
            "missed": missed.hash,
            "books": books(shop),
            "blocks": chain.saved(),
        }
        server.stop()

        (server.directory / "manifest.json").write_text(json.dumps(manifest, indent=1))
        with tarfile.open(file, "w:gz") as archive:
            for name in "manifest.json", "data":
                archive.add(server.directory / name, name)


def unpack(file: Path, directory: Path) -> dict:
    """Puts `data` in the directory, and returns the manifest."""
    with tarfile.open(file) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(directory)
    return json.loads((directory / "manifest.json").read_text())
