"""`stablepipe sandbox`, driven by the very commands that it prints."""

import json
import re
import subprocess

import pytest
from stableops import StableOps

from harness import http, ports, wait
from harness.process import Process, clean_environment
from harness.shop import PAID, in_seconds

ASSETS = {"base-sepolia": "USDC", "tron-nile": "USDT", "solana-devnet": "USDC"}


class Sandbox:
    def __init__(self, process: Process, url: str) -> None:
        self.process = process
        self.url = url
        wait.until(lambda: "sandbox skip" in process.output or not process.running, "the commands to be printed")
        assert process.running, process.output
        key = re.search(r"sk_sandbox_[\w-]+", process.output)[0]
        self.key = key
        self.orders = StableOps(api_key=key, base_url=url).payment_orders

    def command(self, containing: str) -> str:
        indented = re.findall(r"^[ \t]+(\S.*)$", self.process.output.replace("\\\n", " "), re.MULTILINE)
        command = next(line for line in indented if containing in line)
        assert self.url in command
        return command

    def paste(self, containing: str, extra: str = "") -> subprocess.CompletedProcess:
        command = re.sub(r"\s+#.*$", "", self.command(containing))
        return subprocess.run(
            ["bash", "-c", f"{command} {extra}"], env=clean_environment(), capture_output=True, text=True, timeout=60
        )

    def run(self, containing: str, extra: str = "") -> str:
        done = self.paste(containing, extra)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def create_order(self) -> str:
        return json.loads(self.run("/v1/payment-orders"))["id"]

    def order_on_every_chain(self, name: str):
        assets = [{"chain": chain, "asset": asset} for chain, asset in ASSETS.items()]
        return self.orders.create(
            merchant_order_id=name, amount="12.50", accepted_assets=assets, expires_at=in_seconds(900)
        )

    def events(self, **query) -> list[dict]:
        headers = {"authorization": f"Bearer {self.key}"}
        return http.client.get(f"{self.url}/v1/events", params=query, headers=headers).json()["items"]

    def timeline(self, order: str) -> list[str]:
        return [entry.to for entry in self.orders.retrieve(order).timeline]

    def wait_for(self, order: str, status: str) -> None:
        wait.until(lambda: status in self.timeline(order), f"the order to be {status}")


@pytest.fixture
def sandbox(tmp_path):
    listen = f"127.0.0.1:{ports.free()}"
    with Process(["sandbox", "--listen", listen, "--data-dir", tmp_path / "data"], tmp_path / "log") as process:
        yield Sandbox(process, f"http://{listen}")
        process.stop()


def test_once_shows_a_payment_and_a_reorg_and_leaves_nothing_behind(tmp_path):
    with Process(["sandbox", "--once", "--listen", f"127.0.0.1:{ports.free()}"], tmp_path / "log") as process:
        assert process.exit_code() == 0

    assert re.search("created.*detected.*confirmed.*finalized.*reverted.*finalized", process.output, re.DOTALL)
    assert [path.name for path in tmp_path.iterdir()] == ["log"]


def test_once_runs_again_on_the_same_data_directory(tmp_path):
    args = ["sandbox", "--once", "--listen", f"127.0.0.1:{ports.free()}", "--data-dir", tmp_path / "data"]
    for run in "first", "second":
        with Process(args, tmp_path / f"{run}.log") as process:
            assert process.exit_code() == 0


def test_the_printed_commands_pay_an_order_through_a_reorg(sandbox):
    order = sandbox.create_order()

    sandbox.run("sandbox pay")
    sandbox.wait_for(order, "detected")
    sandbox.run("sandbox reorg", "" if "--remine" in sandbox.command("sandbox reorg") else "--remine")
    sandbox.wait_for(order, "finalized")

    assert sandbox.timeline(order)[-4:] == ["reverted", "detected", "confirmed", "finalized"]


def test_skipping_time_expires_an_order_and_spoils_no_later_one(sandbox):
    unpaid = sandbox.create_order()

    sandbox.run("sandbox skip")
    sandbox.wait_for(unpaid, "expired")

    later = sandbox.create_order()
    assert later != unpaid
    sandbox.run("sandbox pay", later)
    sandbox.wait_for(later, "confirmed")


def test_a_payment_is_simulated_on_each_family(sandbox):
    orders = {chain: sandbox.order_on_every_chain(chain) for chain in ASSETS}

    for chain, order in orders.items():
        sandbox.run("sandbox pay", f"{order.id} --chain {chain}")
    sandbox.wait_for(order.id, "detected")
    sandbox.run("sandbox reorg", "" if "--remine" in sandbox.command("sandbox reorg") else "--remine")

    for chain, order in orders.items():
        sandbox.wait_for(order.id, "finalized")
        events = sandbox.events(payment_order_id=order.id)
        assert [(event["chain"], event["asset"]) for event in events] == [(chain, ASSETS[chain])]
    *untouched, last = (sandbox.timeline(order.id) for order in orders.values())
    assert (untouched, last[-4:]) == ([PAID, PAID], ["reverted", *PAID[1:]])


def test_an_address_picks_its_chain_and_skipping_time_moves_them_all(sandbox):
    order = sandbox.order_on_every_chain("never-paid")

    for instruction in order.payment_instructions:
        sandbox.run("sandbox pay", f"--to {instruction.address} --amount 3.00")

    def strays() -> list[str]:
        return sorted(event["chain"] for event in sandbox.events() if event["amount"] == "3000000")

    wait.until_equal(strays, sorted(ASSETS))
    sandbox.run("sandbox skip")
    sandbox.wait_for(order.id, "expired")


def test_paying_on_a_chain_that_the_order_lacks_is_an_error(sandbox):
    order = sandbox.order_on_every_chain("any")

    done = sandbox.paste("sandbox pay", f"{order.id} --chain ethereum")

    assert done.returncode > 0
    assert "no instruction" in done.stderr


def test_paying_an_unknown_order_is_an_error(sandbox):
    done = sandbox.paste("sandbox pay", "po_unknown")

    assert done.returncode > 0
    assert "no payment order" in done.stderr


def test_a_command_without_a_sandbox_names_the_url(tmp_path):
    with ports.closed() as port:
        url = f"http://127.0.0.1:{port}"
        with Process(["sandbox", "pay", "--url", url], tmp_path / "log") as process:
            assert url in process.refusal()
