"""Orgs and their keys."""

import secrets

from harness.refusals import assert_refused, refused
from harness.shop import Shop


def test_an_org_is_created_and_listed(deployment):
    server, org = deployment.server, "org-" + secrets.token_hex(4)

    answer = server.admin("POST", "/orgs", json={"org": org})

    assert (answer.status_code, answer.json()["org"]) == (201, org)
    assert answer.json() in server.admin("GET", "/orgs").json()["items"]
    assert_refused(server.admin("POST", "/orgs", json={"org": "no spaces"}), "org")


def test_a_revoked_key_stops_working_and_the_orgs_others_go_on(shop, chain):
    server, order = shop.server, shop.order()
    laptop = Shop(server, chain, org=shop.org, name="laptop", read_only=True)
    assert laptop.timeline(order) == ["created"]

    def keys() -> dict:
        answer = server.admin("GET", "/keys", params={"org": shop.org})
        assert not any(key in answer.text for key in (shop.key, laptop.key))
        return {entry["name"]: entry for entry in answer.json()["items"]}

    before = keys()
    assert {name: (entry["read_only"], entry["revoked_at"]) for name, entry in before.items()} == {
        None: (False, None),
        "laptop": (True, None),
    }

    assert server.admin("POST", f"/keys/{before['laptop']['id']}/revoke").status_code == 200

    with refused(401):
        laptop.timeline(order)
    assert shop.timeline(order) == ["created"]
    assert keys()["laptop"]["revoked_at"]
    assert_refused(server.admin("POST", "/keys/unknown/revoke"), status=404)
