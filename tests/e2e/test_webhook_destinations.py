"""Where a request must not go. Every address here is the test's own listener."""

import pytest

from harness import ports, wait
from harness.receiver import Answer, at_first
from harness.shop import Shop
from harness.webhooks import Endpoint, answers, delivery


def test_a_private_address_is_refused_unless_allowed(own_deployment, own_chain):
    del own_deployment.config["webhooks"]["allow_networks"]
    shop = Shop(own_deployment.new_server().start(), own_chain)
    listener = own_deployment.new_receiver()
    spellings = ["127.0.0.1", "[::ffff:127.0.0.1]", "2130706433", "localhost"]

    with ports.held_on_ipv6(listener.server_port):
        for origin in "http://127.0.0.1", *(f"https://{host}" for host in spellings):
            answer = shop.request("POST", "/v1/webhook-endpoints", json={"url": f"{origin}:{listener.server_port}/"})
            assert answer.status_code == 400, origin
            assert "allow_networks" in answer.json()["message"]

    assert listener.connections == 0


@pytest.mark.parametrize("origin", ["http://127.0.0.1", "https://localhost"], ids=["address", "name"])
def test_the_allowance_is_checked_again_at_each_delivery(own_deployment, own_chain, origin):
    own_deployment.config["webhooks"]["allow_networks"].append("::1/128")
    server = own_deployment.new_server().start()
    shop = Shop(server, own_chain)
    listener = own_deployment.new_receiver()

    with ports.held_on_ipv6(listener.server_port):
        shop.sdk.webhooks.create_endpoint(f"{origin}:{listener.server_port}/")
        server.stop()
        allowed = server.config["webhooks"].pop("allow_networks")
        server.start()

        shop.order()
        # For the name, this is an error of the resolver, which must be retried like any other.
        refusal = wait.until(lambda: shop.sdk.webhooks.list_deliveries(status="failed"), "an attempt to fail")[0]
        assert refusal.response_status is None
        assert "allow_networks" in refusal.error_message
        server.stop()
        assert listener.connections == 0

        server.config["webhooks"]["allow_networks"] = allowed
        server.start()
        wait.until(lambda: listener.connections, "the retry to connect")
        server.stop()


def test_a_redirect_is_a_failure_and_is_not_followed(deployment, shop):
    elsewhere = deployment.new_receiver()
    statuses = [301, 302, 307, 308]
    endpoint = Endpoint(deployment, shop, at_first(*(Answer(each, {"location": elsewhere.url}) for each in statuses)))

    shop.order()

    [sent] = endpoint.expect("succeeded")
    assert answers(delivery(shop, sent["id"], "succeeded")) == [*statuses, 200]
    assert elsewhere.connections == 0
