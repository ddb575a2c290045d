"""stablepipe on mock nodes, with a merchant for each chain."""

import subprocess
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from stableops.types import PaymentOrder

from harness import process, wait
from harness.deployment import SHOP_EVENTS, Deployment
from harness.networks import NETWORKS, Network
from harness.nodes.chain import Chain, Transaction
from harness.nodes.evm import EvmChain
from harness.nodes.node import Node
from harness.nodes.solana import SolanaChain
from harness.nodes.tron import TronChain
from harness.server import ADMIN_TOKEN, Server
from harness.shop import PAID, Shop, address_of

FAMILIES = {"evm": EvmChain, "tron": TronChain, "solana": SolanaChain}
# Every way to read a chain. The networks differ, so that one deployment can have them all.
RAILS = {
    "evm": ("base", {}),
    "tron": ("tron", {}),
    "solana-watch": ("solana", {}),
    "solana-blocks": ("solana-devnet", {"mode": "blocks"}),
}


class Inflow(NamedTuple):
    block: int
    tx_hash: str
    log_index: int
    asset: str
    sender: str
    to: str
    units: int


def new_chain(name: str, network: Network | None = None, **options) -> Chain:
    network = network or NETWORKS[name]
    return FAMILIES[network.family](name, network, **options)


def run_command(*args, **env: str) -> subprocess.CompletedProcess:
    command, env = [process.BINARY, *map(str, args)], process.clean_environment() | env
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=wait.PATIENCE_SECONDS)
    assert "panicked" not in done.stderr
    return done


class Merchant(Shop):
    """A shop on a chain of any family."""

    chain: Chain

    def import_address(self, address: str | None = None, mode: str = "single") -> str:
        return super().import_address(address or self.chain.new_address(), mode)

    def reserve_address(self) -> str:
        [entry] = self.sdk.addresses.import_addresses(self.chain.name, [self.chain.new_address()])["addresses"]
        return self.sdk.addresses.update(entry["id"], status="reserved")["address"]

    def order_fields(self, amount: str = "25.00", seconds: float = 900, **overrides) -> dict:
        assets = {"accepted_assets": [{"chain": self.chain.name, "asset": self.chain.asset}]}
        return super().order_fields(amount, seconds, **(assets | overrides))

    def pay(self, order: PaymentOrder, amount: str | None = None, token: str | None = None) -> Transaction:
        transaction = self.chain.send(address_of(order), amount or order.amount, token)
        self.chain.mine()
        return transaction

    def expect_paid(self, order: PaymentOrder, transaction: Transaction) -> dict:
        """Makes the transaction final. Returns the data of the last webhook."""
        __tracebackhide__ = True
        self.chain.mine_to_final()
        data = self.expect(order, PAID).data
        assert data["tx_hash"] == transaction.hash
        return data

    def events(self, **query) -> list[dict]:
        query = {"chain": self.chain.name, "limit": 200} | query
        query, events = {name: value for name, value in query.items() if value}, []
        while len(page := self.get("/v1/events", offset=len(events), **query)["items"]) == 200:
            events += page
        return events + page

    def final_inflows(self) -> list[Inflow]:
        fields = ("tx_hash", "log_index", "asset", "from_address", "to_address")
        return sorted(
            Inflow(int(event["block_number"]), *(event[name] for name in fields), int(event["amount"]))
            for event in self.events()
            if event["status"] == "finalized"
        )

    def true_inflows(self, addresses) -> list[Inflow]:
        """What the model says that these addresses got in final blocks."""
        view = self.chain.view
        assets = {contract: name for name, contract in self.chain.tokens.items() if name != "unwatched"}
        return sorted(
            Inflow(block.number, mined.hash, each.log_index, assets[each.contract], each.sender, each.to, each.units)
            for block in view.blocks
            for mined in block.mined
            for each in mined.transfers
            if block.number <= view.final.number and each.to in addresses and each.contract in assets
        )

    def expect_inflows(self, *addresses: str) -> None:
        """Makes all that is mined final, and waits until exactly the true transfers are on record."""
        __tracebackhide__ = True
        self.chain.mine_to_final()
        assert self.true_inflows(addresses)
        wait.until_equal(self.final_inflows, self.true_inflows(addresses))


class Rig:
    def __init__(self, directory: Path, backend: str = "embedded") -> None:
        self._cleanup = ExitStack()
        self._nodes = self._cleanup.enter_context(ExitStack())
        self.chains: dict[str, dict] = {}
        self.deployment = self._cleanup.enter_context(Deployment(directory, backend, self.chains))

    def __enter__(self) -> "Rig":
        return self

    def __exit__(self, *_) -> None:
        self._cleanup.close()

    @property
    def server(self) -> Server:
        return self.deployment.server

    def node(self, chain: Chain) -> Node:
        """One that the configuration does not name yet."""
        return self._nodes.enter_context(Node(chain))

    def add(self, chain: Chain | str, **settings) -> Node:
        """Configures a chain, a network or a rail on one node. A setting of None is left out."""
        if isinstance(chain, str):
            name, defaults = RAILS.get(chain, (chain, {}))
            chain, settings = new_chain(name), defaults | settings
        node = self.node(chain)
        settings = {
            "rpc": [node.url],
            "poll_interval": "50ms",
            "start_block": chain.start_block,
            "confirmed": [{"blocks": 3}],
            "tokens": {"USDC.e": {"contract": chain.tokens["USDC.e"], "decimals": chain.network.decimals}},
        } | settings
        self.chains[chain.name] = {key: value for key, value in settings.items() if value is not None}
        return node

    def add_spare(self, node: Node) -> Node:
        """A further node of the same chain."""
        spare = self.node(node.chain)
        self.chains[node.chain.name]["rpc"].append(spare.url)
        return spare

    def shop(self, node: Node, org: str | None = None) -> Merchant:
        """Starts stablepipe, if this is the first."""
        if not self.deployment.servers:
            self.deployment.new_server().start()
        shop = Merchant(self.server, node.chain, node.chain.network.env, org)
        shop.receiver = shop.subscribe(self.deployment.new_receiver(), enabled_events=SHOP_EVENTS)
        return shop

    def progress(self, chain: Chain) -> dict:
        return self.server.get("/readyz").json()["chains"].get(chain.name) or {}

    def catch_up(self, chain: Chain) -> None:
        __tracebackhide__ = True
        wait.until_equal(lambda: self.progress(chain).get("published_block"), chain.head().number)

    def expect_problem(self, *words: str) -> str:
        __tracebackhide__ = True

        def naming() -> str | None:
            text = self.server.problems()
            return text if all(word in text for word in words) else None

        return wait.until(naming, f"/readyz to say {words}")

    def metric(self, name: str, *labels: str) -> float:
        """The sum of the series that have these label values."""
        lines = [line for line in self.server.get("/metrics").text.splitlines() if line.startswith(name + "{")]
        values = [float(line.rpartition(" ")[2]) for line in lines if all(f'"{each}"' in line for each in labels)]
        assert values, f"no {name} for {labels}"
        return sum(values)

    def command(self, *args) -> subprocess.CompletedProcess:
        return run_command(*args, STABLEPIPE_URL=self.server.url, STABLEPIPE_ADMIN_TOKEN=ADMIN_TOKEN)
