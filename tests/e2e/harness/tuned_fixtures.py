"""Fixtures for a module whose tests share a deployment with its `SETTINGS` under `[webhooks]`."""

import pytest

from harness.anvil import Anvil
from harness.shop import Shop
from harness.webhooks import tuned

__all__ = ["chain", "deployment", "shop"]


@pytest.fixture(scope="module")
def chain():
    with Anvil() as chain:
        yield chain


@pytest.fixture(scope="module")
def deployment(request, backend, chain, tmp_path_factory):
    with tuned(backend, tmp_path_factory.mktemp("webhooks"), chain, **request.module.SETTINGS) as deployment:
        yield deployment


@pytest.fixture
def shop(deployment, chain):
    chain.mine()
    return Shop(deployment.server, chain)
