"""The dashboard, the alert rules and docs/monitoring.md, against the metrics of a server that has had some trouble."""

import json
import re
import subprocess
from collections import defaultdict

import httpx
import pytest
import yaml

from harness import http, ports, services, wait
from harness.anvil import Anvil
from harness.services import REPOSITORY
from harness.webhooks import Endpoint, tuned

PROMETHEUS = REPOSITORY / "compose/prometheus"
MANUAL = (REPOSITORY / "docs/monitoring.md").read_text()
DASHBOARD = json.loads((REPOSITORY / "compose/grafana/dashboards/stablepipe.json").read_text())
QUERIES = [target for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]
RULES = [rule for group in yaml.safe_load((PROMETHEUS / "alerts.yml").read_text())["groups"] for rule in group["rules"]]

METRIC = r"stablepipe_[a-z_]+"
LABEL_VALUE = r'(\w+)!?="([^"]*)"'

Metrics = dict[str, dict[str, set[str]]]


def scrape(server) -> Metrics:
    """The values of each label of each series."""
    metrics: Metrics = {}
    for name, labels in re.findall(r"^(\w+)(\S*) ", server.get("/metrics").text, re.M):
        values = metrics.setdefault(name, defaultdict(set))
        for label, value in re.findall(LABEL_VALUE, labels):
            values[label].add(value)
    return {name: dict(values) for name, values in metrics.items()}


def documented() -> dict[str, set[str]]:
    rows = re.findall(rf"^\| `({METRIC})` \| \w+ \|([^|]*)\|", MANUAL, re.M)
    return {name: set(re.findall(r"`(\w+)`", labels)) for name, labels in rows}


@pytest.fixture(scope="module")
def server(backend, tmp_path_factory):
    directory = tmp_path_factory.mktemp("monitored")
    with Anvil() as chain, tuned(backend, directory, chain, retry_schedule=["100ms"]) as deployment:
        shop = deployment.open_shop(chain)
        failing = Endpoint(deployment, shop, lambda _: 500, enabled_events=["payment.finalized"])
        shop.sell()
        failing.expect("dead_letter")
        stray = chain.send(shop.import_address(), "0.42")
        chain.mine()
        chain.mine_to_final()
        shop.expect_exception(stray, status="open")
        gauge = f'stablepipe_open_exceptions{{org="{shop.org}",env="sandbox"}} 1\n'
        wait.until(lambda: gauge in deployment.server.get("/metrics").text, "the gauge to count the exception")
        yield deployment.server


@pytest.fixture
def ask_prometheus(server, tmp_path):
    """A real Prometheus on compose's configuration, but for the target and the pace."""
    config = yaml.safe_load((PROMETHEUS / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(PROMETHEUS / name) for name in config["rule_files"]]
    [job] = config["scrape_configs"]
    job["static_configs"] = [{"targets": [server.config["listen"]]}]
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    listen = f"127.0.0.1:{ports.free()}"

    def ask(query: str) -> list[dict]:
        assert child.poll() is None, "Prometheus exited"
        try:
            answer = http.client.get(f"http://{listen}/api/v1/query", params={"query": query})
        except httpx.TransportError:
            return []
        assert answer.status_code in (200, 503), answer.text
        return [series["metric"] for series in answer.json()["data"]["result"]] if answer.is_success else []

    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={listen}"]
    with subprocess.Popen([services.program("prometheus"), *options], cwd=tmp_path) as child:
        try:
            yield ask
        finally:
            child.kill()


def test_the_manual_has_just_the_metrics_and_labels_that_are_served(server):
    served = {
        re.sub(r"_(bucket|sum|count)$", "", name): set(labels) - {"le"} for name, labels in scrape(server).items()
    }

    assert documented() == served


def test_the_manual_has_just_the_metrics_in_the_source():
    files = [file for crate in ("app", "connectors", "pipeline") for file in (REPOSITORY / crate / "src").rglob("*.rs")]

    assert set(documented()) == {name for file in files for name in re.findall(f'"({METRIC})"', file.read_text())}
    assert set(re.findall(METRIC, MANUAL)) == set(documented())


def test_rules_and_panels_use_only_metrics_labels_and_values_that_exist(server):
    metrics = scrape(server) | {"up": {"job": {"stablepipe"}}}
    uses = [(rule["expr"], re.findall(r"\$labels\.(\w+)", rule["annotations"]["summary"])) for rule in RULES]
    uses += [(query["expr"], re.findall(r"{{(\w+)}}", query.get("legendFormat", ""))) for query in QUERIES]

    for expression, shown in uses:
        selectors = re.findall(rf"\b({METRIC}|up)\b({{[^}}]*}})?", expression)
        grouped = re.findall(r"\w+", " ".join(re.findall(r"\b(?:by|on) \(([^)]*)\)", expression)))
        assert selectors, expression
        for name, matchers in selectors:
            assert name in metrics, expression
            assert {*shown, *grouped} <= {*metrics[name], "instance"}, expression
            for label, value in re.findall(LABEL_VALUE, matchers):
                assert value in metrics[name].get(label, ()), expression


def test_prometheus_fills_every_panel_and_sees_the_trouble(ask_prometheus):
    for query in QUERIES:
        expression = query["expr"].replace("$__rate_interval", "1m")
        found = wait.until(lambda expression=expression: ask_prometheus(expression), expression)
        assert set(re.findall(r"{{(\w+)}}", query.get("legendFormat", ""))) <= set(found[0]), expression

    assert ask_prometheus('stablepipe_job_healthy{job="engine.0"} == 1')
    expected = {"StablepipeOpenExceptions", "StablepipePoolLow"}
    wait.until(lambda: expected <= {alert["alertname"] for alert in ask_prometheus("ALERTS")}, f"alerts {expected}")


@pytest.mark.parametrize("command", ["check config prometheus.yml", "test rules alerts.test.yml"])
def test_promtool_passes(command):
    command = [services.program("promtool"), *command.split()]

    result = subprocess.run(command, cwd=PROMETHEUS, capture_output=True, text=True)

    assert result.returncode == 0, result.stdout + result.stderr


def test_every_alert_is_tested_and_documented_and_has_a_runbook_entry():
    names = {rule["alert"] for rule in RULES}
    assert set(re.findall(r"Stablepipe\w+", (PROMETHEUS / "alerts.test.yml").read_text())) == names
    assert set(re.findall(r"Stablepipe\w+", MANUAL)) == names

    for rule in RULES:
        page, anchor = rule["annotations"]["runbook"].split("#")
        headings = re.findall(r"^#+ (.*)", (REPOSITORY / page).read_text(), re.M)
        assert anchor in [heading.lower().replace(" ", "-") for heading in headings], rule["alert"]
