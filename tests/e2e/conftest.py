"""Fixtures. A test that asks for a deployment or a shop runs once on each back end.

Creating tables is slow, so tests share `deployment`, each as a new org. One that stops or reconfigures
stablepipe takes `own_deployment`.
"""

import os

import pytest

from harness import chromium, process, services
from harness.anvil import Anvil
from harness.demo import Demo
from harness.deployment import Deployment
from harness.nodes.rig import Rig

LOG_TAIL_CHARACTERS = 4000

# The SDK and the registry client would send loopback requests to a proxy.
os.environ["NO_PROXY"] = os.environ["no_proxy"] = "127.0.0.1"


def pytest_sessionstart():
    if not process.BINARY.is_file():
        raise pytest.UsageError(f"{process.BINARY} does not exist: run tests/run, or set STABLEPIPE_BIN")


def pytest_collection_modifyitems(config, items):
    def is_pointless(item) -> bool:
        return bool(item.get_closest_marker("kafka")) and item.callspec.params["backend"] != "kafka"

    config.hook.pytest_deselected(items=[item for item in items if is_pointless(item)])
    items[:] = [item for item in items if not is_pointless(item)]


def pytest_runtest_logstart():
    process.logs.clear()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        shared = getattr(item, "funcargs", {}).get("deployment")
        for log in shared.directory.glob("*/*.log") if shared else process.logs:
            report.sections.append((str(log), log.read_text(errors="replace")[-LOG_TAIL_CHARACTERS:]))
    return report


@pytest.fixture(scope="session", params=["embedded", "kafka"])
def backend(request):
    if request.param == "kafka" and not services.is_up("kafka", "cassandra"):
        pytest.fail("run `tests/services up kafka cassandra` first", pytrace=False)
    return request.param


@pytest.fixture(scope="session")
def chains(backend):
    with Anvil("base-sepolia") as testnet, Anvil("bsc-testnet") as other_testnet, Anvil("base") as mainnet:
        yield {chain.name: chain for chain in (testnet, other_testnet, mainnet)}


@pytest.fixture(scope="session")
def deployment(backend, chains, tmp_path_factory):
    config = {name: chain.config()[name] for name, chain in chains.items()}
    with Deployment(tmp_path_factory.mktemp("shared"), backend, config) as deployment:
        deployment.new_server().start()
        yield deployment


@pytest.fixture
def chain(chains):
    # A chain that stood still since an earlier test would count as stalled.
    for each in chains.values():
        each.mine()
    return chains["base-sepolia"]


@pytest.fixture
def shop(deployment, chain):
    return deployment.open_shop(chain)


@pytest.fixture
def own_chain():
    with Anvil() as chain:
        yield chain


@pytest.fixture
def own_deployment(backend, own_chain, tmp_path):
    """Has no server yet, so that the test can change `config` first."""
    with Deployment(tmp_path, backend, own_chain.config()) as deployment:
        yield deployment


@pytest.fixture
def own_shop(own_deployment, own_chain):
    own_deployment.new_server().start()
    return own_deployment.open_shop(own_chain)


@pytest.fixture
def rig(request, tmp_path):
    """Embedded, unless the test also asks for `backend`."""
    backend = request.getfixturevalue("backend") if "backend" in request.fixturenames else "embedded"
    with Rig(tmp_path, backend) as rig:
        yield rig


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with Demo.run(tmp_path_factory.mktemp("demo")) as demo:
        yield demo


# Not for the session: while Playwright runs, its event loop is in the way of any other.
@pytest.fixture(scope="module")
def browser():
    with chromium.launch() as browser:
        yield browser


@pytest.fixture
def page(browser, demo):
    with chromium.watched_page(browser, demo.url) as page:
        yield page
