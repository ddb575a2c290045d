"""What the tests stand on: stablepipe as a black box, and the chains, merchants and servers around it."""

import pytest

pytest.register_assert_rewrite(
    "harness.nodes.rig", "harness.process", "harness.receiver", "harness.refusals", "harness.shop", "harness.trade"
)
