"""What only TRON has."""

import pytest

from harness import wait, xpub
from harness.nodes.wire import Reply
from harness.refusals import refused
from harness.shop import PAID, address_of


@pytest.mark.parametrize("name", ["tron", "tron-nile"])
def test_three_blocks_confirm_and_only_the_solidity_mark_finalizes(rig, name):
    shop = rig.shop(rig.add(name, confirmed=None))
    chain, small, large = shop.chain, shop.order("9999.99"), shop.order("10000.00")
    chain.finalizing = False
    chain.send_trx()
    chain.send(address_of(large), large.amount)
    shop.pay(small)
    chain.mine()
    rig.catch_up(chain)
    shop.expect(small, ["created", "detected"])

    chain.mine()
    shop.expect(small, ["created", "detected", "confirmed"])
    chain.mine(40)
    rig.catch_up(chain)
    shop.expect(small, ["created", "detected", "confirmed"])
    shop.expect(large, ["created", "detected"])

    chain.finalize()
    chain.mine()
    shop.expect(small, PAID)
    shop.expect(large, PAID)


def test_an_xpub_gives_the_addresses_that_a_wallet_would(rig):
    shop = rig.shop(rig.add("tron"))

    shop.post("/v1/addresses/xpubs", chain="tron", xpub=xpub.TRON_VECTOR, keep_available=10)

    def by_label() -> list[str | None]:
        addresses = {entry["label"]: entry["address"] for entry in shop.get("/v1/addresses")["items"]}
        return [addresses.get(f"xpub 0/{index}") for index in range(2)]

    wait.until_equal(by_label, xpub.TRON_VECTOR_ADDRESSES)
    order = shop.order_from_pool()
    assert shop.expect_paid(order, shop.pay(order))["address"] == xpub.TRON_VECTOR_ADDRESSES[0]


def test_an_address_must_pass_its_checksum_and_be_no_token(rig):
    shop = rig.shop(rig.add("tron"))
    good = xpub.TRON_VECTOR_ADDRESSES[0]

    for bad in good[:-1] + "G", good.lower(), good[:-1], "41" + shop.chain.to_hex(good), shop.chain.tokens["USDT"]:
        with refused(400, "address"):
            shop.import_address(bad)

    assert shop.import_address(good) == good


def test_the_old_usdc_is_a_look_alike(rig):
    shop = rig.shop(rig.add("tron"))
    order = shop.order()

    transaction = shop.pay(order, token="old USDC")

    shop.expect_exception(transaction, kind="wrong_asset", contract=shop.chain.tokens["old USDC"])


def test_logs_of_a_call_that_did_not_succeed_pay_nothing(rig):
    node = rig.add("tron")
    shop = rig.shop(node)
    order = shop.order()
    with shop.chain.lock:
        node.freeze()
        spoiled = shop.pay(order)
        info = shop.chain.block_of(spoiled).mined[0].wire["info"]
        info |= {"result": "FAILED", "receipt": {"result": "OUT_OF_ENERGY"}}
        node.thaw()

    shop.expect_paid(order, shop.pay(order))

    assert shop.exceptions() == []


def test_no_infos_for_a_block_with_transactions_is_not_taken_for_an_empty_block(rig):
    node = rig.add("tron")
    shop = rig.shop(node)
    order, method = shop.order(), "wallet/gettransactioninfobyblocknum"
    rig.catch_up(shop.chain)
    node.edit = lambda call, result: [] if call.method == method else result
    transaction = shop.pay(order)
    shop.chain.mine_to_final()

    rig.expect_problem("tron")
    assert rig.progress(shop.chain)["published_block"] < shop.chain.block_of(transaction).number
    node.edit = lambda _, result: result

    shop.expect_paid(order, transaction)


def test_the_key_goes_in_its_header_and_the_final_mark_comes_from_the_solidity_url(rig):
    full = rig.add("tron")
    solidity, key = rig.node(full.chain), "key-in-the-header"
    rig.chains["tron"]["rpc"] = [{"url": full.url, "solidity_url": solidity.url + "/", "api_key": key}]
    for node in full, solidity:
        node.intercept = lambda call: None if call.headers["TRON-PRO-API-KEY"] == key else Reply(b"", 401)
    shop = rig.shop(full)

    shop.sell()

    assert {method.partition("/")[0] for method in full.counts()} == {"wallet"}
    assert {method.partition("/")[0] for method in solidity.counts()} == {"walletsolidity"}
    full.intercept = lambda _: Reply({"Error": f"ApiKey {key} does not exist"}, 401)
    assert key not in rig.expect_problem("tron") + rig.server.log + rig.server.get("/metrics").text
