"""The topics as a public interface."""

import pytest

from harness import wait
from harness.shop import PAID, address_of

pytestmark = pytest.mark.kafka


def test_confluents_client_reads_events_and_orders_through_our_registry(deployment, shop):
    order = shop.sell("25.00")
    topics, server = deployment.topics, deployment.server

    def events():
        ours = [event for event in topics.values("payment.events", server) if event["org"] == shop.org]
        return [event for event in ours if event["type"] != "address.pool.low"]

    webhooks = [(webhook.event_id, webhook.type) for webhook in shop.receiver.inbox(order)]
    wait.until_equal(lambda: [(event["id"], event["type"]) for event in events()], webhooks)
    transfer = events()[-1]["transfer"]
    assert (transfer["address"], transfer["amount_minor"]) == (address_of(order), "25000000")

    [row] = [row for row in topics.table("payment.orders", server) if row["org"] == shop.org]
    assert (row["id"], row["status"], row["amount"]) == (order.id, "finalized", "25.00")
    assert [step["status"] for step in row["timeline"]] == PAID


def test_every_topic_decodes(own_deployment, own_shop):
    # Other tests write JSON and junk to the shared deployment's commands.
    deployment, shop = own_deployment, own_shop
    shop.sell()
    shop.order()
    shop.final_exceptions()

    filled = {name for name in deployment.topics.names() if deployment.topics.values(name, deployment.server)}

    assert {"payment.instructions", "payment.transfers", "payment.exceptions", "chain.raw.base-sepolia"} <= filled


def test_the_registry_answers_404_for_what_it_lacks(deployment):
    for path in "/schemas/ids/987654", "/subjects/unknown-value/versions/latest":
        answer = deployment.server.get("/registry" + path)
        assert answer.status_code == 404
        assert answer.json().keys() == {"error_code", "message"}
