"""compose/ and the Dockerfile, as far as they can be checked without a Docker engine."""

import json
import re
import secrets
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from harness import config_file, ports, services, wait
from harness.process import BINARY, clean_environment
from harness.services import REPOSITORY

SECRETS = {
    name: secrets.token_hex(32) for name in ("STABLEPIPE_ADMIN_TOKEN", "STABLEPIPE_MASTER_KEY", "GRAFANA_PASSWORD")
}
DOCKERFILE = (REPOSITORY / "Dockerfile").read_text()
CONFIGURATION = (REPOSITORY / "compose/stablepipe.example.toml").read_text()


@pytest.fixture
def project(tmp_path) -> Path:
    """A copy of compose/, set up as the manual says but for `.env`, and without the developer's own files."""
    copy = shutil.copytree(REPOSITORY / "compose", tmp_path / "compose", ignore=shutil.ignore_patterns(".env"))
    (copy / "stablepipe.toml").write_text(CONFIGURATION)
    return copy


def compose_config(project: Path, variables: dict[str, str], *options: str) -> subprocess.CompletedProcess:
    (project / ".env").write_text("".join(f"{name}={value}\n" for name, value in variables.items()))
    command = [services.program("compose"), *options, "config", "--format", "json"]
    return subprocess.run(command, cwd=project, env={"HOME": str(project)}, capture_output=True, text=True)


@pytest.fixture
def containers(project) -> dict:
    result = compose_config(project, SECRETS, "--profile", "monitoring")
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)["services"]


def source_of(container: dict, path: str) -> Path:
    """The host's file behind a path in the container."""
    [mount] = [each for each in container["volumes"] if Path(path).is_relative_to(each["target"])]
    return Path(mount["source"], Path(path).relative_to(mount["target"]))


def test_monitoring_is_optional(project, containers):
    plain = json.loads(compose_config(project, SECRETS).stdout)["services"]

    assert set(plain) == {"stablepipe", "kafka", "scylla"}
    assert set(containers) - set(plain) == {"prometheus", "grafana"}


@pytest.mark.parametrize("name", SECRETS)
@pytest.mark.parametrize("is_empty", [False, True])
def test_it_refuses_to_go_on_without_a_secret(project, name, is_empty):
    others = {other: value for other, value in SECRETS.items() if other != name}

    result = compose_config(project, others | ({name: ""} if is_empty else {}))

    assert result.returncode != 0
    assert name in result.stderr
    assert "openssl rand -hex 32" in result.stderr


def test_the_manual_makes_every_secret_and_never_replaces_one(project):
    script = re.search(r"^\(umask.*?\.env\)$", (REPOSITORY / "docs/deploying.md").read_text(), re.M | re.S)[0]
    subprocess.run(["sh", "-c", script], cwd=project, check=True)
    first = (project / ".env").read_text()

    subprocess.run(["sh", "-c", script], cwd=project, capture_output=True)

    assert (project / ".env").read_text() == first
    assert re.findall(r"^(\w+)=[0-9a-f]{64}$", first, re.M) == list(SECRETS)


def test_every_container_is_pinned_checked_kept_and_private(containers):
    for name, container in containers.items():
        assert "build" in container or re.search(r":v?\d+\.\d+\.\d+$", container["image"]), name
        assert container["healthcheck"]["test"], name
        assert any(mount["type"] == "volume" for mount in container["volumes"]), name
        assert all(port["host_ip"] == "127.0.0.1" for port in container.get("ports", [])), name
        for mount in container["volumes"]:
            assert mount["type"] == "volume" or (mount["read_only"] and Path(mount["source"]).exists()), mount


def test_the_containers_name_each_other_rightly(containers):
    stablepipe, kafka, prometheus, grafana = map(containers.get, ("stablepipe", "kafka", "prometheus", "grafana"))

    def read(container: dict, path: str) -> dict:
        return yaml.safe_load(source_of(container, path).read_text())

    command = json.loads(re.search(r"^CMD (.*)", DOCKERFILE, re.M)[1])
    assert source_of(stablepipe, command[-1]).read_text() == CONFIGURATION
    port = stablepipe["ports"][0]["target"]
    assert f'listen = "0.0.0.0:{port}"' in CONFIGURATION
    broker = re.search(r"INTERNAL://([^,]+)", kafka["environment"]["KAFKA_ADVERTISED_LISTENERS"])[1]
    assert f'brokers = "{broker}"' in CONFIGURATION

    [scrape] = read(prometheus, "/etc/prometheus/prometheus.yml")["scrape_configs"]
    assert scrape["static_configs"] == [{"targets": [f"stablepipe:{port}"]}]
    [source] = read(grafana, "/etc/grafana/provisioning/datasources/prometheus.yaml")["datasources"]
    assert source["url"] == f"http://prometheus:{prometheus['ports'][0]['target']}"
    [provider] = read(grafana, "/etc/grafana/provisioning/dashboards/stablepipe.yaml")["providers"]
    home = source_of(grafana, grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert home in source_of(grafana, provider["options"]["path"]).iterdir()


def test_the_build_context_has_the_whole_workspace():
    members = json.loads(re.search(r"^members = (\[.*?\])", (REPOSITORY / "Cargo.toml").read_text(), re.M | re.S)[1])
    admitted = re.findall(r"^!(.*)", (REPOSITORY / ".dockerignore").read_text(), re.M)

    assert set(admitted) == {*members, "Cargo.toml", "Cargo.lock", "LICENSE"}


def test_the_image_builds_with_the_rust_that_the_workspace_names():
    version = re.search(r'rust-version = "(.*)"', (REPOSITORY / "Cargo.toml").read_text())[1]

    assert f"FROM rust:{version}-" in DOCKERFILE


@pytest.mark.kafka
def test_the_binary_is_healthy_and_takes_a_payment_on_the_configuration(containers, own_deployment, own_chain):
    server, container = own_deployment.new_server(), containers["stablepipe"]
    server.env = container["environment"]
    # Only what points outwards is replaced.
    text = CONFIGURATION + config_file.render({"webhooks": server.config["webhooks"]})
    for old, new in {
        "0.0.0.0:8080": server.config["listen"],
        '[kafka]\nbrokers = "kafka:19092"\n': config_file.render({"kafka": server.config["kafka"]}),
        '[scylla]\nnodes = ["scylla:9042"]\n': config_file.render({"scylla": server.config["scylla"]}),
        '[chains.base-sepolia]\nrpc = ["https://node.example/KEY"]\n': config_file.render(
            {"chains": own_chain.config()}
        ),
    }.items():
        assert text.count(old) == 1, old
        text = text.replace(old, new)

    def is_healthy(url: str) -> bool:
        _, _, *arguments = container["healthcheck"]["test"]
        env = clean_environment() | server.env | {"STABLEPIPE_URL": url}
        return subprocess.run([BINARY, *arguments], env=env, capture_output=True).returncode == 0

    server.launch(text)
    server.wait_until_ready()

    wait.until(lambda: is_healthy(server.url), "the health check to pass")
    with ports.closed() as port:
        assert not is_healthy(f"http://127.0.0.1:{port}")
    own_chain.mine()
    shop = own_deployment.open_shop(own_chain)
    assert shop.timeline(shop.sell())[-1] == "finalized"
    assert any("listening" in json.loads(line)["message"] for line in server.log.splitlines())
    assert server.data_dir.is_dir(), "the data must lie under the working directory, which is the image's volume"
