"""`webhooks.retention`. That of the topics is measured in days, so only its settings are tested, in test_topics.py."""

from harness import wait
from harness.shop import PAID
from harness.trade import sound_audit
from harness.webhooks import Endpoint


def test_old_deliveries_go_but_never_one_that_waits(backend, rig):
    rig.deployment.config["webhooks"]["retention"] = "2s"
    node = rig.add("evm")
    patient, shop = rig.shop(node), rig.shop(node)
    down = Endpoint(rig.deployment, patient, lambda _: 503, enabled_events=["payment_order.created"])
    # Older than all that follows, so the sweep that takes those has passed it by.
    owed = patient.order()
    fields, key = shop.order_fields(), "a key of its own"
    shop.import_address()
    order = shop.sdk.payment_orders.retrieve(shop.post_order(fields, key).json()["id"])
    shop.expect_paid(order, shop.pay(order))
    delivered = shop.receiver.attempts(order)[-1]

    wait.until_equal(lambda: shop.get("/v1/webhook-deliveries")["items"], [])

    assert shop.get("/v1/webhook-deliveries")["total"] == 0
    assert shop.request("GET", f"/v1/webhook-deliveries/{delivered.delivery_id}").status_code == 404
    if keyspace := rig.deployment.keyspace:
        count = "SELECT count(*) FROM {keyspace}.%s WHERE owner = %%s AND bucket = 0"
        [endpoint] = shop.sdk.webhooks.list_endpoints()
        wait.until_equal(lambda: keyspace.execute(count % "webhook_deliveries", f"{endpoint.id}/events")[0][0], 0)
    down.expect("failed")
    assert sound_audit(shop.server)["waiting"] == 1

    shop.server.stop()
    shop.server.start()
    down.receiver.policy = lambda _: 200
    wait.until_equal(lambda: down.receiver.history(owed), ["created"])
    shop.sell()
    assert len(shop.receiver.attempts(order)) == len(PAID)
    assert shop.timeline(order) == PAID
    assert shop.post_order(fields, key).json()["id"] == order.id
    assert shop.post_order(shop.order_fields(), key).status_code == 409
    assert shop.server.problems() == ""
    sound_audit(shop.server)
