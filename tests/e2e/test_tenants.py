"""Orgs and environments never mix."""

from concurrent.futures import ThreadPoolExecutor

from harness import http
from harness.anvil import new_address
from harness.shop import PAID, address_of


def claim(shop, *addresses):
    entries = [{"chain": shop.chain.name, "address": address} for address in addresses]
    return shop.request("POST", "/v1/addresses/import", json={"addresses": entries, "mode": "single"})


def test_an_org_sees_nothing_of_another(deployment, shop, chain):
    neighbour = deployment.open_shop(chain)
    order = shop.order("25.00", merchant_order_id="order-1")
    twin = neighbour.order("25.00", merchant_order_id="order-1")
    assert twin.id != order.id

    assert neighbour.request("GET", f"/v1/payment-orders/{order.id}").status_code == 404
    assert neighbour.request("POST", f"/v1/payment-orders/{order.id}/cancel").status_code == 404
    shop.expect_exception(shop.pay(order, "24.00"), kind="underpaid")
    shop.pay(order)
    chain.mine_to_final()
    shop.expect(order, PAID)

    assert neighbour.final_exceptions() == []
    neighbour.expect(twin, ["created"])
    assert neighbour.receiver.attempts(order) == shop.receiver.attempts(twin) == []
    assert [entry.id for entry in neighbour.sdk.payment_orders.list()] == [twin.id]


def test_an_address_stays_with_the_org_that_claimed_it_first(deployment, shop, chain, chains):
    address = shop.import_address()
    rival = deployment.open_shop(chain)
    unclaimed = new_address()

    refusal = claim(rival, unclaimed, "0x" + address[2:].upper())
    assert refusal.status_code == 409
    assert shop.org not in refusal.text
    assert rival.post_order(rival.order_fields()).status_code == 409, "half of the import was kept"
    assert rival.post_order(rival.order_fields(address=address)).is_client_error
    assert claim(deployment.open_shop(chains["bsc-testnet"]), address).status_code == 409

    assert claim(shop, address, unclaimed).json()["imported"] == 1


def test_of_simultaneous_claims_one_wins(deployment, chain):
    rivals = [deployment.open_shop(chain) for _ in range(6)]
    address = new_address()

    with ThreadPoolExecutor(len(rivals)) as pool:
        answers = list(pool.map(lambda rival: claim(rival, address), rivals))

    assert sorted(answer.status_code for answer in answers)[1:] == [409] * 5
    assert any(answer.is_success for answer in answers)


def test_test_money_pays_no_live_order(deployment, shop, chain, chains):
    live = deployment.open_shop(chains["base"], "live", shop.org)
    assert shop.key.startswith("sk_sandbox_")
    assert live.key.startswith("sk_live_")
    rehearsal = shop.order("25.00", merchant_order_id="order-1")
    live.import_address(address_of(rehearsal))
    real = live.order_from_pool("25.00", merchant_order_id="order-1")

    shop.pay(rehearsal)
    chain.mine_to_final()
    shop.expect(rehearsal, PAID)

    assert live.final_exceptions() == []
    live.expect(real, ["created"])
    assert live.receiver.attempts(rehearsal) == []
    assert shop.request("GET", f"/v1/payment-orders/{real.id}").status_code == 404


def test_a_key_reaches_only_the_networks_of_its_environment(deployment, chains, chain):
    for env, network in ("sandbox", "base"), ("live", "base-sepolia"):
        shop = deployment.open_shop(chains[network], env)
        for answer in claim(shop, new_address()), shop.post_order(shop.order_fields()):
            assert answer.status_code == 400
            assert network in answer.json()["message"]


def test_each_route_wants_its_own_kind_of_key(shop):
    def status(method, path, token):
        headers = {"authorization": f"Bearer {token}"} if token else {}
        body = {"org": "newcomer", "env": "live"} if method == "POST" else None
        return http.client.request(method, shop.server.url + path, headers=headers, json=body).status_code

    for token in None, "sk_sandbox_unknown", shop.key[:-1], shop.server.env["STABLEPIPE_ADMIN_TOKEN"]:
        assert status("GET", "/v1/exceptions", token) == 401
    for token in None, "not-the-admin-token", shop.key:
        assert status("POST", "/admin/v1/keys", token) == 401
