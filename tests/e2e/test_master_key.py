"""Rotating the master key."""

import json
import secrets

from harness import wait
from harness.server import MASTER_KEY
from harness.trade import online, succeeded
from harness.webhooks import Endpoint


def test_secrets_outlive_the_key_that_first_sealed_them(backend, rig):
    shop = rig.shop(rig.add("evm"))
    server, old, new = shop.server, MASTER_KEY, secrets.token_hex(32)
    # Its receiver goes on verifying with the earlier secret, which must be sealed again too.
    rotated, disabled = Endpoint(rig.deployment, shop), Endpoint(rig.deployment, shop)
    rotated.post("rotate-secret")
    disabled.post("disable")

    def refusal(keys: str) -> str:
        server.env["STABLEPIPE_MASTER_KEY"] = keys
        said = server.launch().refusal()
        assert old not in said and new not in said
        return said

    def expect_signed(*endpoints: Endpoint) -> None:
        order = shop.order()
        shop.expect(order, ["created"])
        for endpoint in endpoints:
            wait.until_equal(lambda endpoint=endpoint: endpoint.receiver.history(order), ["created"])
            endpoint.receiver.check_every_attempt()

    server.stop()
    for keys in new, f"{new},nonsense":
        assert "STABLEPIPE_MASTER_KEY" in refusal(keys)
    server.env["STABLEPIPE_MASTER_KEY"] = f"{new},{old}"
    server.start()
    added = Endpoint(rig.deployment, shop)
    expect_signed(rotated, added)
    server.stop()
    assert "STABLEPIPE_MASTER_KEY" in refusal(new), "the old key was let go before its secrets were sealed again"

    server.env["STABLEPIPE_MASTER_KEY"] = f"{new},{old}"
    server.start()
    assert json.loads(succeeded(online(server, "keys", "reseal", "--json")))["resealed"] >= 3
    assert server.admin("POST", "/reseal").is_success
    server.stop()

    assert "STABLEPIPE_MASTER_KEY" in refusal(old)
    server.env["STABLEPIPE_MASTER_KEY"] = new
    server.start()
    disabled.post("enable")
    expect_signed(rotated, added, disabled)
    assert server.problems() == ""
