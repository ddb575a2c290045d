"""The OpenAPI document: valid, committed, and true of the running server."""

import json
import secrets
import subprocess
import sys
from pathlib import Path

import schemathesis
from openapi_spec_validator import validate

from harness import process, services
from harness.anvil import new_address
from harness.server import ADMIN_TOKEN

COMMITTED = services.REPOSITORY / "docs/openapi.json"
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
SETTINGS = """
seed = 20270101
max-redirects = 0

[generation]
max-examples = 8
database = "none"

[checks.not_a_server_error]
expected-statuses = ["2xx", "3xx", "4xx", "501"]

# Without these, hardly a request would get past validation.
[dictionaries]
chains.values = ["base-sepolia"]
assets.values = ["USDC"]

[parameters]
"body.chain" = { dictionary = "chains", probability = 0.9 }
"body.addresses[*].chain" = { dictionary = "chains", probability = 0.9 }
"body.accepted_assets[*].chain" = { dictionary = "chains", probability = 0.9 }
"body.accepted_assets[*].asset" = { dictionary = "assets", probability = 0.9 }

# The server would dial whatever URL is made up.
[[operations]]
include-name = "POST /v1/webhook-endpoints"
enabled = false
"""


def test_the_document_is_valid_and_the_committed_one_is_current(deployment):
    served = deployment.server.get("/openapi.json").json()

    validate(served)

    refresh = "docs/openapi.json is out of date: start a server, and run `curl URL/openapi.json >docs/openapi.json`"
    is_current = COMMITTED.is_file() and json.loads(COMMITTED.read_text()) == served
    assert is_current, refresh


def test_no_request_gets_a_500_or_an_answer_that_breaks_its_schema(own_shop, tmp_path):
    use_everything(own_shop)
    (tmp_path / "schemathesis.toml").write_text(SETTINGS)

    fuzz(own_shop.server, "^/v1/", own_shop.key, tmp_path)
    # Last, as it may revoke the shop's key.
    fuzz(own_shop.server, "^/admin/", ADMIN_TOKEN, tmp_path)

    endpoints = own_shop.request("GET", "/v1/webhook-endpoints")
    assert endpoints.status_code == 401 or endpoints.json()["total"] <= 1
    assert own_shop.server.get("/readyz").status_code == 200


def use_everything(shop) -> None:
    """Checks the answers that made-up requests seldom earn, and fills the lists: an empty page fits any schema."""
    document = schemathesis.openapi.from_dict(shop.server.get("/openapi.json").json())

    def call(method: str, route: str, id: str = "", **options) -> dict:
        answer = shop.request(method, route.format(id=id), secrets.token_hex(8), **options)
        assert answer.is_success, answer.text
        operation = document[route][method]
        assert str(answer.status_code) in operation.definition.raw["responses"], f"{method} {route}"
        operation.validate_response(answer)
        return answer.json()

    chain, sold = shop.chain.name, shop.sell()
    underpayment = shop.pay(shop.order(), "1.00")
    [exception] = shop.final_exceptions()
    call("POST", "/v1/exceptions/{id}/resolve", exception["id"], json={"resolution": "ticket", "by": "ana"})
    call("GET", "/v1/exceptions/{id}", exception["id"])
    call("GET", "/v1/explain", params={"q": underpayment.hash})
    call("GET", "/v1/events/{id}", call("GET", "/v1/events")["items"][0]["id"])
    call("POST", "/v1/rescan", json={"chain": chain, "from_block": 1, "to_block": 5})
    call("POST", "/v1/reconciliation/check", json={"chain": chain})

    addresses = [{"chain": chain, "address": new_address()} for _ in range(2)]
    spare, _ = call("POST", "/v1/addresses/import", json={"addresses": addresses, "mode": "shared"})["addresses"]
    call("PATCH", "/v1/addresses/{id}", spare["id"], json={"label": "spare"})
    call("DELETE", "/v1/addresses/{id}", spare["id"])

    for ending in "cancel", "expire":
        order = call("POST", "/v1/payment-orders", json=shop.order_fields(amount_mode="auto", metadata={"cart": 7}))
        call("POST", "/v1/payment-orders/{id}/" + ending, order["id"])
    call("GET", "/v1/payment-orders/{id}", sold.id)

    refund = {"payment_order_id": sold.id, "amount": "1.00", "destination_address": new_address()}
    submitted, canceled = (call("POST", "/v1/refunds", json=refund)["id"] for _ in range(2))
    call("POST", "/v1/refunds/{id}/submit", submitted, json={"tx_hash": underpayment.hash})
    call("POST", "/v1/refunds/{id}/cancel", canceled)
    call("GET", "/v1/refunds/{id}", canceled)

    fields = shop.order_fields(amount_mode="auto")
    call("GET", "/v1/checkout-sessions/{id}", call("POST", "/v1/checkout-sessions", json=fields)["id"])
    tea = {"title": "Tea", "amount": "4.00", "accepted_assets": fields["accepted_assets"]}
    link = call("POST", "/v1/payment-links", json=tea)["id"]
    call("POST", "/v1/payment-links/{id}/checkouts", link, json={})
    call("PATCH", "/v1/payment-links/{id}", link, json={"title": "Green tea"})
    call("GET", "/v1/payment-links/{id}/orders", link)
    call("POST", "/v1/keys/{id}/revoke", call("POST", "/v1/keys", json={"name": "spare"})["id"])

    route, endpoint = "/v1/webhook-endpoints/{id}", call("GET", "/v1/webhook-endpoints")["items"][0]["id"]
    webhook = shop.receiver.inbox(sold)[0]
    call("PATCH", route, endpoint, json={"description": "till"})
    for action in "rotate-secret", "disable", "ping", "enable":
        call("POST", f"{route}/{action}", endpoint)
    call("GET", route, endpoint)
    call("POST", f"{route}/replay", endpoint, json={"event_id": webhook.event_id})
    call("POST", f"{route}/replay-range", endpoint, json={"from": sold.created_at})
    call("GET", "/v1/webhook-deliveries/{id}", webhook.delivery_id)
    call("POST", "/v1/webhook-deliveries/{id}/replay", webhook.delivery_id)
    call("POST", "/v1/webhook-deliveries/replay-dead-letters")
    call("GET", "/v1/webhook-events", params={"after": 0})


def fuzz(server, paths: str, bearer: str, directory: Path) -> None:
    command = [
        *(Path(sys.executable).with_name("schemathesis"), "--no-color", "run", f"{server.url}/openapi.json"),
        *("--url", server.url, "--include-path-regex", paths, "--header", f"Authorization: Bearer {bearer}"),
        *("--phases", "examples,fuzzing", "--checks", CHECKS, "--suppress-health-check", "all"),
        *("--exclude-name", "POST /v1/webhook-endpoints"),
        # It could revoke the bearer, and leave the rest to test nothing.
        *("--exclude-name", "POST /v1/keys/{id}/revoke"),
        # A long poll: each made-up cursor would wait its 20 seconds.
        *("--exclude-name", "GET /v1/webhook-events"),
    ]
    run = subprocess.run(command, cwd=directory, env=process.clean_environment(), capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
