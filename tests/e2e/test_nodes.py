"""RPC nodes that are absent, behind, slow, limited or on another network, and what reading them costs."""

import itertools
import time

import pytest

from harness import ports, wait
from harness.networks import NETWORKS, Network
from harness.nodes import evm
from harness.nodes.faults import OVER_TRONGRID_LIMIT, RANGE_ERRORS
from harness.nodes.rig import RAILS, new_chain
from harness.nodes.wire import HANG, Call, Reply, RpcError
from harness.shop import PAID, address_of

# For each rail: another network of its family, and the call that tells them apart.
OTHER_NETWORKS = {
    "evm": ("base-sepolia", "eth_chainId"),
    "tron": ("tron-nile", "wallet/getblock"),
    "solana-watch": ("solana-devnet", "getGenesisHash"),
}
# The producer looks at its other nodes every five seconds.
LONGER_THAN_A_FAILOVER = 7
HEAD_CALLS = [
    ("eth_getBlockByNumber", ["latest", False]),
    ("wallet/getblock", {"detail": False}),
    ("getSlot", [{"commitment": "confirmed"}]),
]


def width(call: Call) -> int:
    """How many blocks a call asks logs of."""
    if call.method != "eth_getLogs":
        return 0
    query = call.params[0]
    return 1 if "blockHash" in query else int(query["toBlock"], 16) - int(query["fromBlock"], 16) + 1


def backlog(shop, node, blocks: int, every: int = 1) -> str:
    """Mines transfers to a new address while the node shows none of them, and returns that address."""
    address = shop.import_address()
    node.freeze()
    for index in range(blocks // every):
        shop.chain.send(address, f"{index + 1}.00")
        shop.chain.mine(every)
    shop.chain.mine_to_final()
    return address


def test_an_unreachable_node_is_reported_and_stops_no_other_chain(own_deployment, own_chain):
    with ports.closed() as port:
        own_deployment.config["chains"]["polygon-amoy"] = {"rpc": [f"http://127.0.0.1:{port}/v2/key-in-the-path"]}
        server = own_deployment.new_server().start()

        wait.until(lambda: "polygon-amoy" in server.problems(), "/readyz to name the chain")
        own_deployment.open_shop(own_chain).sell()

        assert server.get("/readyz").status_code == 200
        assert "polygon-amoy" in server.log
        assert "key-in-the-path" not in server.log + server.problems()
        server.stop()


@pytest.mark.parametrize("rail", RAILS)
def test_a_dead_node_is_passed_over_for_the_next(rig, rail):
    first = rig.add(rail)
    second, name = rig.add_spare(first), first.chain.name
    shop = rig.shop(first)
    shop.sell()
    assert rig.progress(shop.chain)["node"] == f"chains.{name}.rpc[0]"

    first.down = True
    shop.sell()
    assert rig.progress(shop.chain)["node"] == f"chains.{name}.rpc[1]"

    first.down, second.down = False, True
    shop.sell()
    assert 0 < rig.metric("stablepipe_rpc_calls_total", f"chains.{name}.rpc[1]") <= len(second.calls)


def test_a_node_that_answers_but_stands_still_is_left_for_one_that_is_ahead(rig):
    nodes = [rig.add(rail) for rail in RAILS]
    for node in nodes:
        rig.add_spare(node)
    shops = [rig.shop(node) for node in nodes]
    orders = [shop.order() for shop in shops]
    for node, shop, order in zip(nodes, shops, orders, strict=True):
        rig.catch_up(shop.chain)
        node.freeze()
        shop.pay(order)
        shop.chain.mine_to_final()

    for shop, order in zip(shops, orders, strict=True):
        shop.expect(order, PAID)


@pytest.mark.parametrize("rail", RAILS)
def test_a_node_that_is_still_syncing_is_lag_and_no_reorg(rig, rail):
    node = rig.add(rail)
    shop = rig.shop(node)
    sold, order = shop.sell(), shop.order()
    shop.chain.mine(10)
    transaction = shop.pay(order)
    shop.expect(order, ["created", "detected"])

    node.freeze(shop.chain.view.behind(25))
    start = len(node.calls)
    wait.until(lambda: len(node.calls) > start + 12, "several polls")
    assert rig.progress(shop.chain)["published_block"] == shop.chain.head().number
    node.thaw()

    shop.expect_paid(order, transaction)
    shop.expect(sold, PAID)
    assert rig.server.admin("GET", "/chains").json()["items"][0]["halts"] == []


@pytest.mark.parametrize("has_receipts", [True, False])
@pytest.mark.parametrize("blocks_behind", [0, 40])
def test_no_bloom_hides_a_transfer_or_holds_up_the_chain(rig, has_receipts, blocks_behind):
    node = rig.add("polygon", tokens=None)
    node.unsupported = set() if has_receipts else {"eth_getBlockReceipts"}
    shop = rig.shop(node)
    chain, address = shop.chain, shop.import_address()
    rig.catch_up(chain)
    node.freeze()
    chain.send(address, "1.00")
    chain.mine(logsBloom=evm.ZERO_BLOOM)
    # A false positive: the token's address and the topic are there, but in different logs.
    chain.send(address, "2.00", "unwatched")
    chain.send(address, "0")
    node.chain.mine().mined[1].wire["logs"].pop()
    chain.head().mined[1].transfers.clear()
    # Bridge logs were once left out of the bloom.
    chain.send(chain.new_address(), "3.00", "unwatched")
    chain.send(address, "4.00")
    block = chain.mine()
    block.overrides["logsBloom"] = block.mined[0].wire["logsBloom"]
    chain.mine(1 + blocks_behind)

    node.thaw()

    rig.catch_up(chain)
    shop.expect_inflows(address)


def test_without_block_receipts_an_empty_answer_that_the_bloom_doubts_is_not_believed(rig):
    node = rig.add("base")
    node.unsupported = {"eth_getBlockReceipts"}
    node.edit = lambda call, result: [] if call.method == "eth_getLogs" else result
    shop = rig.shop(node)

    shop.sell()

    assert node.counts()["eth_getTransactionReceipt"]


def test_a_range_that_is_refused_is_split_and_widened_again_later(rig):
    node = rig.add("base")
    shop = rig.shop(node)
    errors = itertools.cycle(RANGE_ERRORS)
    node.intercept = lambda call: next(errors).reply(call) if width(call) > 10 else None
    address = backlog(shop, node, 200, every=2)
    node.thaw()
    shop.expect_inflows(address)
    assert any(1 < width(call) <= 10 for call in node.calls)

    node.intercept, start = lambda _: None, len(node.calls)
    later = backlog(shop, node, 1500, every=10)
    node.thaw()

    shop.expect_inflows(address, later)
    assert max(map(width, node.calls[start:])) >= 32


def test_a_range_that_is_cut_short_loses_nothing(rig):
    node = rig.add("base")
    shop = rig.shop(node)
    node.edit = lambda call, result: result[1:8] if width(call) > 1 else result
    address = shop.import_address()
    node.freeze()
    for index in range(50):
        shop.chain.send_many([(address, f"{index + 1}.00")] * 3)
        shop.chain.mine()

    node.thaw()

    shop.expect_inflows(address)
    assert max(map(width, node.calls)) > 1


def test_a_node_with_logs_switched_off_still_catches_up(rig):
    node = rig.add("bsc")
    node.intercept = lambda call: RpcError(-32005, "limit exceeded").reply(call) if width(call) else None
    shop = rig.shop(node)
    address = backlog(shop, node, 60, every=3)

    node.thaw()

    shop.expect_inflows(address)


def test_a_block_that_is_refused_holds_the_chain_there_with_an_alert(rig):
    node = rig.add("base")
    shop = rig.shop(node)
    order, chain = shop.order(), shop.chain
    rig.catch_up(chain)
    node.freeze()
    transaction = shop.pay(order)
    block = chain.head()
    chain.mine(30)

    def refusing(call: Call) -> Reply | None:
        is_about_it = call.method != "eth_getBlockByNumber" and transaction.hash in str(node.honest_reply(call).body)
        return RANGE_ERRORS[-2].reply(call) if is_about_it else None

    node.intercept = refusing
    node.thaw()

    rig.expect_problem("base", "too large")
    assert rig.progress(chain)["published_block"] < block.number
    node.intercept = lambda _: None
    shop.expect_paid(order, transaction)


@pytest.mark.parametrize("rail", OTHER_NETWORKS)
def test_nothing_is_read_from_a_node_of_another_network(rig, rail):
    node = rig.add(rail)
    other, id_call = OTHER_NETWORKS[rail]
    ours, node.chain = node.chain, new_chain(other)
    rig.deployment.new_server().start()

    text = rig.expect_problem(ours.name)
    wait.until(lambda: len(node.calls) > 1, "the node to be tried again")

    assert set(node.counts()) == {id_call}
    for id in ours.network.id, node.chain.network.id:
        spellings = [id[:8]] if isinstance(id, str) else [str(id), hex(id)]
        assert any(each in text and each in rig.server.log for each in spellings), text


@pytest.mark.parametrize("rail", OTHER_NETWORKS)
def test_a_url_that_comes_to_reach_another_network_reverts_nothing(rig, rail):
    node = rig.add(rail)
    shop = rig.shop(node)
    order = shop.order()
    transaction = shop.pay(order)
    shop.expect(order, ["created", "detected"])
    other = new_chain(OTHER_NETWORKS[rail][0])
    other.mine(30)

    node.chain = other
    rig.expect_problem(shop.chain.name, "chains." + shop.chain.name + ".rpc[0]")
    assert rig.progress(shop.chain)["published_block"] == shop.chain.head().number
    node.chain = shop.chain

    shop.expect_paid(order, transaction)


def test_a_provider_that_hangs_shows_as_lag_and_is_resumed_unaided(rig):
    nodes = [rig.add(rail, timeout="300ms") for rail in RAILS]
    healthy = rig.add("ethereum")
    for node in nodes:
        rig.chains[node.chain.name]["rpc"] = [node.url.replace("//", "//me:key-1@") + "/key-2?token=key-3"]
    shops = [rig.shop(node) for node in nodes]
    orders = [shop.order() for shop in shops]
    for node, shop, order in zip(nodes, shops, orders, strict=True):
        rig.catch_up(shop.chain)
        node.intercept = lambda _: HANG
        shop.pay(order)
        shop.chain.mine_to_final()

    said = rig.expect_problem(*(f"chains.{node.chain.name}.rpc[0]" for node in nodes))
    rig.shop(healthy).sell()
    for shop in shops:
        wait.until(lambda shop=shop: rig.progress(shop.chain)["lag_seconds"] >= 2, "the lag to show")
        assert rig.metric("stablepipe_chain_lag_seconds", shop.chain.name) >= 1
        said += shop.get("/v1/explain", q=shop.chain.new_tx_hash())["summary"]
        said += shop.request("POST", "/v1/reconciliation/check", json={"chain": shop.chain.name}).text
    said += rig.server.get("/metrics").text + rig.server.admin("GET", "/chains").text

    for node in nodes:
        node.intercept = lambda _: None
    for shop, order in zip(shops, orders, strict=True):
        shop.expect(order, PAID)
        rig.catch_up(shop.chain)
        assert rig.metric("stablepipe_chain_blocks_behind", shop.chain.name) == 0
    wait.until_equal(rig.server.problems, "")
    assert "key-" not in said + rig.server.log


def test_a_node_that_asks_for_a_pause_gets_it(rig):
    throttles = {
        "evm": lambda _: Reply(b"Too Many Requests", 429, {"retry-after": "2"}),
        "tron": lambda _: Reply({"Error": OVER_TRONGRID_LIMIT["Error"].replace("1s", "2s")}, 403),
        "solana-blocks": lambda _: Reply(b"", 429, {"retry-after": "2"}),
    }
    nodes = [rig.add(rail) for rail in throttles]
    shops = [rig.shop(node) for node in nodes]
    throttled_at = {}
    for node, throttle in zip(nodes, throttles.values(), strict=True):
        rig.catch_up(node.chain)

        def once(call: Call, node=node, throttle=throttle) -> Reply | None:
            return throttle(call) if throttled_at.setdefault(node, call.at) == call.at else None

        node.intercept = once
    wait.until_equal(lambda: len(throttled_at), len(nodes))

    for node, shop in zip(nodes, shops, strict=True):
        shop.sell()
        # Calls that were already on their way do not count.
        assert [call.method for call in node.calls if 0.5 < call.at - throttled_at[node] < 1.9] == []


@pytest.mark.parametrize("is_for_the_node", [False, True])
def test_a_request_budget_holds_also_while_catching_up(rig, is_for_the_node):
    budget = {"requests_per_second": 30}
    node = rig.add("base")
    rig.chains["base"] |= {"rpc": [{"url": node.url} | budget]} if is_for_the_node else budget
    node.chain.mine(70)
    rig.shop(node)

    rig.catch_up(node.chain)

    assert len(node.calls) > 60
    # One second's worth may go at once.
    assert len(node.calls) <= 30 * (node.calls[-1].at - node.calls[0].at + 1.1)


@pytest.mark.parametrize("rail", ["evm", "solana-blocks"])
def test_a_websocket_wakes_a_slow_poll_and_is_opened_again_when_it_drops(rig, rail):
    node = rig.add(rail, poll_interval="1h")
    rig.chains[node.chain.name]["rpc"] = [{"url": node.url, "ws": node.ws_url + "/key-in-the-path"}]
    shop = rig.shop(node)

    for _ in range(2):
        wait.until(lambda: node.subscribers, "a subscription")
        shop.sell()
        node.subscribers.clear()

    assert "key-in-the-path" not in rig.server.log


def test_a_websocket_that_cannot_be_reached_leaves_the_poll_working(rig):
    with ports.closed() as port:
        node = rig.add("base")
        rig.chains["base"]["rpc"] = [{"url": node.url, "ws": f"ws://127.0.0.1:{port}/key-in-the-path"}]

        rig.shop(node).sell()

        assert "key-in-the-path" not in rig.server.log + rig.server.problems()


@pytest.mark.parametrize("rail", RAILS)
def test_with_a_second_opinion_a_block_that_only_one_node_has_is_never_final(rig, rail):
    first = rig.add(rail, second_opinion=True)
    second = rig.add_spare(first)
    shop = rig.shop(first)
    chain, order = shop.chain, shop.order()
    shop.sell()
    second.freeze()
    forged = shop.pay(order)
    shop.expect(order, PAID[:2])
    chain.mine_to_final()
    rig.catch_up(chain)
    shop.expect(order, PAID[:3])

    first.freeze()
    chain.reorg_out(forged, below_final=True)
    second.thaw()
    start = len(second.calls)
    wait.until(lambda: len(second.calls) > start + 3, "the second node to be asked")
    assert "finalized" not in shop.timeline(order)
    first.thaw()
    honest = shop.pay(order)
    chain.mine_to_final()

    assert shop.expect(order, [*PAID[:3], "reverted", *PAID[1:]]).data["tx_hash"] == honest.hash


def test_with_a_second_opinion_a_payment_waits_for_the_slower_node_and_no_longer(rig):
    firsts = [rig.add(rail, second_opinion=True) for rail in RAILS]
    seconds = [rig.add_spare(node) for node in firsts]
    shops = [rig.shop(node) for node in firsts]
    orders = [shop.order() for shop in shops]
    for second, shop, order in zip(seconds, shops, orders, strict=True):
        rig.catch_up(shop.chain)
        second.freeze()
        shop.chain.send(address_of(order), order.amount)
        shop.chain.mine_to_final()
    time.sleep(LONGER_THAN_A_FAILOVER)
    assert [shop.timeline(order)[-1] for shop, order in zip(shops, orders, strict=True)].count("finalized") == 0

    for second, shop in zip(seconds, shops, strict=True):
        second.thaw()
        shop.chain.mine()

    for shop, order in zip(shops, orders, strict=True):
        shop.expect(order, PAID)
    assert "do not add up" not in rig.server.log


def test_with_a_second_opinion_a_transfer_that_one_node_hides_is_found(rig):
    first = rig.add("solana-blocks", second_opinion=True)
    rig.add_spare(first)
    hidden = []

    def hiding(call: Call, result):
        """Nothing in a Solana block shows that a transaction is missing from it."""
        if call.method == "getBlock" and result.get("transactions") and not hidden:
            hidden.extend(result["transactions"])
            return result | {"transactions": []}
        return result

    first.edit = hiding
    shop = rig.shop(first)
    order = shop.order()

    shop.expect_paid(order, shop.pay(order))
    assert hidden


def test_two_nodes_that_never_agree_hold_the_chain_and_flood_no_merchant(rig):
    first = rig.add("solana-blocks", second_opinion=True)
    second = rig.add_spare(first)
    second.edit = lambda call, result: result | {"transactions": []} if call.method == "getBlock" else result
    shop = rig.shop(first)
    order = shop.order()
    shop.pay(order)
    shop.chain.mine_to_final()

    rig.expect_problem("disagree")
    start = len(first.calls + second.calls)
    wait.until(lambda: len(first.calls + second.calls) > start + 50, "several polls")

    # The nodes change places after each disagreement, and then the first must not vouch for its own blocks.
    def polls() -> int:
        return sum(call.method == "getSlot" and "confirmed" in str(call.params) for call in second.calls)

    polled = polls()
    wait.until(lambda: polls() > polled + 2, "the second node's turns")

    assert "finalized" not in shop.timeline(order)
    assert shop.timeline(order).count("reverted") <= 1
    second.edit = lambda _, result: result
    wait.until(lambda: shop.timeline(order)[-1] == "finalized", "the nodes to agree")


@pytest.mark.parametrize(("rail", "most"), [("evm", 4), ("tron", 4), ("solana-blocks", 6)])
def test_a_block_at_the_head_costs_few_calls(rig, rail, most):
    node = rig.add(rail, poll_interval="10ms")
    chain = rig.shop(node).chain
    rig.catch_up(chain)
    polls = []

    def mining_a_block_for_each_poll(call: Call) -> None:
        if (call.method, call.params) in HEAD_CALLS and len(polls) <= 20:
            polls.append(len(node.calls))
            chain.send(chain.new_address(), "1.00")
            chain.mine()

    node.intercept = mining_a_block_for_each_poll

    wait.until(lambda: len(polls) > 20, "20 polls")
    assert polls[20] - polls[0] <= most * 20, node.counts(polls[0])
    rig.catch_up(chain)


def test_catching_up_reads_ranges_in_parallel_and_shows_its_progress(rig):
    node = rig.add("arbitrum")
    shop = rig.shop(node)
    rig.catch_up(shop.chain)
    address = backlog(shop, node, 600, every=4)
    node.latency, start = 0.05, len(node.calls)

    node.thaw()

    wait.until(lambda: 0 < rig.progress(shop.chain)["blocks_behind"] < 600, "progress to show")
    rig.catch_up(shop.chain)
    calls = node.calls[start:]
    assert len(calls) < 1.3 * 600
    ranges = [call.at for call in calls if width(call) > 1]
    assert min(later - earlier for earlier, later in itertools.pairwise(sorted(ranges))) < node.latency
    shop.expect_inflows(address)


def test_four_blocks_a_second_are_kept_up_with_over_a_100_ms_round_trip(rig):
    nodes = [rig.add(rail, poll_interval="1s") for rail in ("arbitrum", "solana-watch", "solana-blocks")]
    shops = [rig.shop(node) for node in nodes]
    addresses = [shop.import_address() for shop in shops]
    for node in nodes:
        rig.catch_up(node.chain)
        node.latency = 0.1
    lags, start = {node.chain.name: [] for node in nodes}, time.monotonic()

    for tick in range(40):
        time.sleep(max(0, start + tick / 4 - time.monotonic()))
        for shop, address in zip(shops, addresses, strict=True):
            shop.chain.send(address if tick % 4 == 0 else shop.chain.new_address(), "1.00")
            head = shop.chain.mine().number
            lags[shop.chain.name].append(head - rig.progress(shop.chain)["published_block"])

    # The lag is a sawtooth, so compare its low points. A reader at half the speed would lose 10 blocks between them.
    assert all(min(lag[-12:]) <= min(lag[8:20]) + 6 and max(lag) < 30 for lag in lags.values()), lags
    for shop, address in zip(shops, addresses, strict=True):
        shop.expect_inflows(address)


def test_a_new_evm_network_is_a_few_lines_of_configuration(rig):
    contract = NETWORKS["bsc"].tokens["USDC"]
    chain = new_chain("my-rollup-2", Network(777_001, 8, {"USDT": contract}, env="sandbox"))
    settings = {"id": 777_001, "env": "sandbox", "tokens": {"USDT": {"contract": contract, "decimals": 8}}}
    shop = rig.shop(rig.add(chain, confirmed=None, **settings))
    # The SDK knows only its own list of chains.
    address = chain.new_address()
    shop.post("/v1/addresses/import", addresses=[{"chain": chain.name, "address": address}])
    order = shop.post("/v1/payment-orders", "first", **shop.order_fields("1.00000001"))

    def status() -> str:
        return shop.get(f"/v1/payment-orders/{order['id']}")["status"]

    chain.send(address, order["amount"])
    chain.mine(7)
    rig.catch_up(chain)
    wait.until_equal(status, "detected")
    shop.expect_inflows(address)
    assert (status(), shop.events()[0]["amount"]) == ("finalized", "100000001")


@pytest.mark.parametrize(
    ("name", "settings", "naming"),
    [
        ("my-rollup", {"env": "live", "tokens": {"USDC": {"contract": "0x" + "1e" * 20, "decimals": 6}}}, "id"),
        ("my-rollup", {"id": 777, "tokens": {"USDC": {"contract": "0x" + "1e" * 20, "decimals": 6}}}, "env"),
        ("my-rollup", {"id": 777, "env": "live"}, "tokens"),
        ("My_Rollup", {"id": 777, "env": "live"}, "My_Rollup"),
        ("base", {"mode": "watch"}, "mode"),
        ("solana", {"mode": "both"}, "mode"),
        ("solana", {"id": 1}, "id"),
        ("base", {"second_opinion": True}, "second_opinion"),
        ("base", {"requests_per_second": 0}, "requests_per_second"),
        ("base", {"timeout": "soon"}, "timeout"),
        ("base", {"node": {"api_key": "key-in-the-file"}}, "api_key"),
        ("base", {"node": {"solidity_url": "http://127.0.0.1/key-in-the-file"}}, "solidity_url"),
        ("base", {"node": {"ws": "ftp://127.0.0.1/key-in-the-file"}}, "ws"),
        ("base", {"node": {"apikey": "key-in-the-file"}}, "apikey"),
        ("tron", {"node": {"ws": "ws://127.0.0.1/key-in-the-file"}}, "ws"),
        ("solana", {"node": {"ws": "ws://127.0.0.1/key-in-the-file"}}, "ws"),
        ("tron", {"tokens": {"USDT": {"contract": "0x" + "1e" * 20, "decimals": 6}}}, "tokens"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_setting_that_does_not_suit_the_chain_is_refused_by_name(rig, name, settings, naming):
    with ports.closed() as port:
        url, settings = f"127.0.0.1:{port}", dict(settings)
        node = {key: value.replace("127.0.0.1", url) for key, value in settings.pop("node", {}).items()}
        rig.chains[name] = {"rpc": [{"url": f"http://{url}"} | node]} | settings

        message = rig.deployment.new_server().launch().refusal()

    assert naming in message
    assert "key-in-the-file" not in message
