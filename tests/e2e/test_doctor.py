"""`stablepipe doctor`: each mistake is found, named, and given its cure."""

import json
import time
from typing import NamedTuple

import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from harness import config_file, ports, wait
from harness.nodes import spl
from harness.nodes.rig import RAILS, Rig, new_chain, run_command
from harness.nodes.wire import RpcError
from harness.server import ADMIN_TOKEN, MASTER_KEY
from harness.topics import BROKERS

SECRETS = {"STABLEPIPE_ADMIN_TOKEN": ADMIN_TOKEN, "STABLEPIPE_MASTER_KEY": MASTER_KEY}
FAMILIES = ["evm", "tron", "solana-watch"]


class Report(NamedTuple):
    exit_code: int
    lines: list[dict]

    def of(self, level: str) -> list[tuple[str, str]]:
        return sorted({(line["subject"], line["check"]) for line in self.lines if line["level"] == level})

    def says(self, level: str, check: str, subject: str = "") -> str:
        found = [it for it in self.lines if (it["level"], it["check"]) == (level, check) and subject in it["subject"]]
        assert found, self.lines
        assert self.exit_code == int(bool(self.of("fail")))
        return " ".join(line["message"] for line in found)


def run_doctor(rig: Rig, *args: str, env: dict = SECRETS, **settings):
    directory = rig.deployment.directory
    file = directory / "doctor.toml"
    file.write_text(config_file.render({"data_dir": str(directory / "data")} | rig.deployment.config | settings))
    return run_command("doctor", "--config", file, *args, **env)


def doctor(rig: Rig, **options) -> Report:
    done = run_doctor(rig, "--json", **options)
    assert done.stdout, done.stderr
    return Report(done.returncode, [json.loads(line) for line in done.stdout.splitlines()])


def test_a_sound_configuration_passes_and_nothing_is_created(rig, tmp_path):
    for rail in RAILS:
        node = rig.add(rail)
        rig.add_spare(node)
        node.chain.mine(130)
        node.chain.send(node.chain.new_address(), "1.00")
        node.chain.mine()

    report = doctor(rig)

    assert (report.exit_code, report.of("fail"), report.of("warn")) == (0, [], [])
    for name in rig.chains:
        for index in 0, 1:
            checks = {check for subject, check in report.of("ok") if subject == f"chains.{name}.rpc[{index}]"}
            assert checks >= {"chain_id", "finality", "clock", "decimals", "blocks"}
    assert "128" in report.says("ok", "log_limits", "base")
    assert [line[:5] for line in run_doctor(rig).stdout.splitlines()] == ["ok   "] * len(report.lines)
    assert [path.name for path in tmp_path.iterdir()] == ["doctor.toml"]


def test_a_node_of_another_network(rig):
    for rail, other in zip(FAMILIES, ["base-sepolia", "tron-nile", "solana-devnet"], strict=True):
        rig.add_spare(rig.add(rail)).chain = new_chain(other)

    report = doctor(rig)

    assert report.of("fail") == [(f"chains.{name}.rpc[1]", "chain_id") for name in sorted(rig.chains)]
    assert all(id in report.says("fail", "chain_id", "base") for id in ("8453", "84532"))
    assert "EtWTRABZ" in report.says("fail", "chain_id", "solana")


def test_an_unreachable_node_is_named_by_its_label(rig):
    with ports.closed() as port:
        url = f"http://me:key-1@127.0.0.1:{port}/key-2?token=key-3"
        rig.chains |= {"base": {"rpc": [url]}, "tron": {"rpc": [{"url": url, "api_key": "key-4"}]}}

        done = run_doctor(rig)

    failures = [line for line in done.stdout.splitlines() if line.startswith("FAIL")]
    assert done.returncode == 1
    assert [["chains.base.rpc[0]" in line, "chains.tron.rpc[0]" in line] for line in failures] == [[1, 0], [0, 1]]
    assert "key-" not in done.stdout + done.stderr


def test_a_node_without_a_final_mark(rig):
    unknown = RpcError(-32602, "invalid argument 0: hex string without 0x prefix")
    rig.add("base").intercept = lambda call: unknown.reply(call) if "finalized" in call.params else None
    rig.add("tron").unsupported = {"walletsolidity/getblock"}

    report = doctor(rig)

    assert "finalized" in report.says("fail", "finality", "base")
    assert "solidity_url" in report.says("fail", "finality", "tron")


@pytest.mark.parametrize(("seconds", "level"), [(120, "fail"), (-120, "warn"), (-900, "fail")])
def test_a_head_that_is_far_from_our_clock(rig, seconds, level):
    for rail in FAMILIES:
        rig.add(rail).chain.mine(timestamp=int(time.time()) + seconds)

    report = doctor(rig)

    for name in rig.chains:
        assert "clock" in report.says(level, "clock", name)


def test_tokens_with_other_decimals_or_no_contract(rig):
    for rail in FAMILIES:
        chain = rig.add(rail).chain
        rig.chains[chain.name]["tokens"] = {
            "USDC.e": {"contract": chain.tokens["USDC.e"], "decimals": 18},
            "USDX": {"contract": chain.new_address(), "decimals": 6},
        }

    report = doctor(rig)

    assert report.of("fail") == [(f"chains.{name}.rpc[0]", "decimals") for name in sorted(rig.chains)]
    for name in rig.chains:
        assert all(word in report.says("fail", "decimals", name) for word in ("USDC.e", "18", "6", "USDX"))


def test_a_token_2022_mint(rig):
    rig.add("solana").chain.token_program = spl.TOKEN_2022

    assert "Token-2022" in doctor(rig).says("fail", "decimals")


def test_a_node_that_serves_no_transfers(rig):
    on_base, on_tron, on_solana = nodes = [rig.add(rail) for rail in ("evm", "tron", "solana-blocks")]
    on_base.unsupported = {"eth_getBlockReceipts", "eth_getLogs"}
    on_tron.unsupported = {"wallet/gettransactioninfobyblocknum"}
    refusal = RpcError(-32011, "Transaction history is not available from this node")
    on_solana.intercept = lambda call: refusal.reply(call) if "'full'" in str(call.params) else None
    for node in nodes:
        node.chain.send(node.chain.new_address(), "1.00")
        node.chain.mine()

    report = doctor(rig)

    assert [subject for subject, check in report.of("fail") if check == "blocks"] == [
        f"chains.{name}.rpc[0]" for name in sorted(rig.chains)
    ]


def test_log_limits_missing_receipts_and_a_single_node_are_only_noted(rig):
    def limited(call):
        query = call.params[0] if call.method == "eth_getLogs" else {}
        is_wide = "toBlock" in query and int(query["toBlock"], 16) - int(query["fromBlock"], 16) >= 10
        return RpcError(-32600, "up to a 10 block range").reply(call) if is_wide else None

    rig.add("base").intercept = limited
    rig.add("base-sepolia").unsupported = {"eth_getBlockReceipts"}

    report = doctor(rig)

    assert (report.exit_code, report.of("fail")) == (0, [])
    [limit] = [it["message"] for it in report.lines if it["check"] == "log_limits" and "base.rpc" in it["subject"]]
    assert "8 blocks" in limit
    assert "eth_getBlockReceipts" in report.says("warn", "log_limits", "base-sepolia")
    assert [subject for subject, check in report.of("warn") if check == "nodes"] == ["chains.base"]


def test_a_bad_secret_and_a_data_directory_that_cannot_be_one(rig, tmp_path):
    rig.add("base-sepolia")
    (tmp_path / "a-file").touch()

    report = doctor(rig, env={"STABLEPIPE_MASTER_KEY": "not-hex-at-all"}, data_dir=str(tmp_path / "a-file/data"))

    assert "STABLEPIPE_MASTER_KEY" in report.says("fail", "secrets")
    assert "not-hex-at-all" not in str(report)
    assert "a-file" in report.says("fail", "data_dir")


def test_a_file_that_cannot_be_read_as_a_configuration(rig):
    done = run_doctor(rig, lisen="a typo")

    assert done.returncode == 1
    assert "lisen" in done.stdout + done.stderr


@pytest.mark.kafka
def test_a_cluster_is_checked_before_and_after_its_first_start(backend, rig):
    rig.add("base-sepolia")

    before = doctor(rig)
    assert (before.exit_code, rig.deployment.topics.names()) == (0, [])
    assert before.says("ok", "brokers")
    assert before.says("ok", "store")
    rig.deployment.new_server().start()
    after = doctor(rig)

    assert after.exit_code == 0
    assert after.says("ok", "topics")
    assert after.of("warn") == [("kafka", "replication"), ("scylla", "replication")]
    assert "STABLEPIPE_ADMIN_TOKEN" in doctor(rig, env={"STABLEPIPE_MASTER_KEY": MASTER_KEY}).says("fail", "secrets")


@pytest.mark.kafka
def test_topics_with_the_wrong_settings(backend, rig):
    rig.add("base-sepolia")
    prefix, admin = rig.deployment.topics.prefix, AdminClient({"bootstrap.servers": BROKERS})
    uncompacted = {
        "cleanup.policy": "delete",
        "message.timestamp.type": "LogAppendTime",
        "max.message.bytes": "8388608",
    }
    mistakes = {
        "cleanup.policy": NewTopic(f"{prefix}.payment.orders", 2, config=uncompacted),
        "partitions": NewTopic(f"{prefix}.payment.events", 5),
    }

    for setting, topic in mistakes.items():
        admin.create_topics([topic])[topic.topic].result()
        wait.until(lambda topic=topic: topic.topic in admin.list_topics(timeout=30).topics, "the topic to be listed")

        message = doctor(rig).says("fail", "topics")

        assert topic.topic in message
        assert setting in message


def test_a_cluster_that_cannot_be_reached(rig):
    rig.add("base-sepolia")
    with ports.closed() as port:
        report = doctor(rig, kafka={"brokers": f"127.0.0.1:{port}"}, scylla={"nodes": [f"127.0.0.1:{port}"]})

    assert "kafka.brokers" in report.says("fail", "brokers")
    assert "scylla.nodes" in report.says("fail", "store")
