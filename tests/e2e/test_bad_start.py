"""A start that cannot work ends with an error that names the setting."""

import socket

import pytest

from harness import config_file, ports
from harness.process import Process
from harness.server import Server
from harness.topics import Topics


@pytest.fixture
def closed_port():
    with ports.closed() as port:
        yield port


@pytest.fixture
def server(tmp_path, closed_port):
    chains = {"base-sepolia": {"rpc": [f"http://127.0.0.1:{closed_port}/v2/key-in-the-path"]}}
    with Server(tmp_path / "server", {"chains": chains}) as server:
        yield server


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("lisen", "a typo"),
        ("listen", "no port"),
        ("orders/grase", "60s"),
        ("orders/grace", "soon"),
        ("orders/quarantine", -1),
        ("webhooks/allow_networks", ["127.0.0.0/33"]),
        ("webhooks/retry_schedule", ["5 parsecs"]),
        ("chains/base-sepolia/poll_intervall", "1s"),
        ("chains/base-sepolia/rpc", []),
        ("chains/base-sepolia/rpc", ["/v2/key-in-the-path"]),
        ("chains/base-sepolia/rpc", "/v2/key-in-the-path"),
        ("chains/base-sepolia/confirmed", [{"mark": "certain"}]),
        ("chains/base-sepolia/confirmed", [{"blocks": 2, "mark": "safe"}]),
        ("chains/base-sepolia/confirmed", [{"blocks": 2}, {"from_amount": "lots", "blocks": 3}]),
        ("chains/base-sepolia/tokens", {"USDC": {"contract": "0x1234", "decimals": 6}}),
    ],
    ids=lambda value: str(value)[-28:],
)
def test_a_bad_setting(server, setting, value):
    *tables, key = setting.split("/")
    table = server.config
    for name in tables:
        table = table.setdefault(name, {})
    table[key] = value

    message = server.launch().refusal()

    assert key in message
    assert "key-in-the-path" not in message
    assert not server.data_dir.exists()


def test_an_unknown_chain(server):
    server.config["chains"] = {"base-sepolla": server.config["chains"]["base-sepolia"]}

    assert "base-sepolla" in server.launch().refusal()


def test_broken_toml_is_located_but_not_quoted(server):
    text = config_file.render(server.config).replace('key-in-the-path"]', "key-in-the-path]")

    message = server.launch(text).refusal()

    assert "line" in message
    assert "key-in-the-path" not in message


def test_a_missing_file(tmp_path):
    with Process(["serve", "--config", "absent.toml"], tmp_path / "log") as process:
        assert "absent.toml" in process.refusal()


def test_an_unknown_role(server):
    server.role = "api,cashier"

    assert "cashier" in server.launch().refusal()


def test_a_port_that_is_taken(server, closed_port):
    server.config["listen"] = f"127.0.0.1:{closed_port}"

    assert "listen" in server.launch().refusal()


def test_a_data_directory_that_is_in_use(server, tmp_path):
    server.start()

    with Server(tmp_path / "second", {"chains": server.config["chains"], "data_dir": str(server.data_dir)}) as second:
        assert "data_dir" in second.launch().refusal()

    server.new_key("still-working", "sandbox")


def test_kafka_without_scylla(server, closed_port):
    server.config["kafka"] = {"brokers": f"127.0.0.1:{closed_port}"}

    assert "scylla" in server.launch().refusal()


@pytest.mark.parametrize(
    ("name", "value"), [("STABLEPIPE_MASTER_KEY", "not-hex-at-all"), ("STABLEPIPE_ADMIN_TOKEN", "2short")]
)
def test_a_bad_secret(server, name, value):
    server.env[name] = value

    message = server.launch().refusal()

    assert name in message
    assert value not in message


def test_another_master_key_than_the_data_was_written_with(own_shop):
    server = own_shop.server
    server.stop()
    server.env["STABLEPIPE_MASTER_KEY"] = "ab" * 32

    assert "STABLEPIPE_MASTER_KEY" in server.launch().refusal()


@pytest.mark.kafka
@pytest.mark.parametrize("name", ["STABLEPIPE_MASTER_KEY", "STABLEPIPE_ADMIN_TOKEN"])
def test_a_cluster_without_a_secret(own_deployment, name):
    server = own_deployment.new_server()
    del server.env[name]

    assert name in server.launch().refusal()
    assert own_deployment.topics.names() == []


@pytest.mark.kafka
def test_a_second_topic_prefix_on_a_used_keyspace(deployment, tmp_path):
    with (
        Topics(deployment.topics.prefix + "_second") as topics,
        Server(tmp_path / "second", deployment.config | {"kafka": topics.config()}) as second,
    ):
        message = second.launch().refusal()

    assert "scylla.keyspace" in message
    assert "kafka.topic_prefix" in message


@pytest.mark.kafka
def test_an_unknown_librdkafka_property(own_deployment):
    own_deployment.config["kafka"]["properties"] = {"security.protocoll": "SSL"}

    assert "security.protocoll" in own_deployment.new_server().launch().refusal()


@pytest.mark.kafka
def test_an_unreachable_broker(own_deployment, closed_port):
    own_deployment.config["kafka"]["brokers"] = f"127.0.0.1:{closed_port}"

    message = own_deployment.new_server().launch().refusal()

    assert "kafka.brokers" in message
    assert f"127.0.0.1:{closed_port}" in message


@pytest.mark.kafka
def test_an_unreachable_store(own_deployment, closed_port):
    own_deployment.config["scylla"]["nodes"] = [f"127.0.0.1:{closed_port}"]

    message = own_deployment.new_server().launch().refusal()

    assert "scylla.nodes" in message
    assert f"127.0.0.1:{closed_port}" in message


@pytest.mark.kafka
def test_a_store_that_never_answers(own_deployment):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        own_deployment.config["scylla"]["nodes"] = [f"127.0.0.1:{silent.getsockname()[1]}"]

        assert "scylla.nodes" in own_deployment.new_server().launch().refusal()
