"""What only Solana has, in both modes."""

import itertools

import pytest

from harness import wait, xpub
from harness.networks import NETWORKS
from harness.nodes import spl
from harness.nodes.rig import Merchant
from harness.nodes.wire import Reply, RpcError
from harness.refusals import assert_refused, refused
from harness.shop import PAID, address_of, outlast

PRICE, UNITS = "25.00", 25_000_000


@pytest.fixture(params=["watch", "blocks"])
def node(request, rig):
    return rig.add("solana", mode=request.param, confirmed=None)


@pytest.fixture
def shop(rig, node) -> Merchant:
    return rig.shop(node)


class Purchase:
    """An order, a payer with money, and the parts of a payment."""

    def __init__(self, shop: Merchant, seconds: float = 900) -> None:
        self.chain, self.order = shop.chain, shop.order(PRICE, seconds)
        self.mint, self.merchant, self.payer = self.chain.tokens["USDC"], address_of(self.order), spl.new_key()
        self.source, self.destination = self.chain.funded(self.payer), spl.associated_account(self.merchant, self.mint)
        self.open = spl.open_associated(self.payer, self.merchant, self.mint)
        self.plain = spl.transfer(self.source, self.destination, self.payer, UNITS)
        self.checked = spl.transfer(self.source, self.destination, self.payer, UNITS, self.mint)

    def run(self, *steps: spl.Instruction, **options):
        return self.chain.run(self.payer, *steps, **options)


def test_the_mock_derives_an_associated_account_as_mainnet_did():
    mint = NETWORKS["solana"].tokens["USDC"]

    account = spl.associated_account("3UJQqKq8Xyx4aVRmHgEwpQZiW7toYRQCTy6Bgp1RdKnK", mint)

    assert account == "8dqL6jKduEJwfAem49yAvXB8YczkDPgVCgU88VPfTnAP"


def test_every_form_of_a_transfer_pays(shop):
    def to_a_stranger(it: Purchase) -> spl.Instruction:
        return spl.transfer(it.source, shop.chain.funded(spl.new_key()), it.payer, 5)

    def through_a_passing_account(it: Purchase):
        """That account is in neither list of balances."""
        passing = spl.new_key()
        return it.run(
            it.open,
            *spl.open_account(it.payer, passing, it.mint, it.payer),
            spl.transfer(it.source, passing, it.payer, UNITS),
            spl.transfer(passing, it.destination, it.payer, UNITS),
            spl.close_account(passing, it.payer),
        )

    forms = [
        lambda it: it.run(it.open, it.plain),
        lambda it: it.run(it.open, it.checked),
        lambda it: it.run(it.open, spl.through_a_program(to_a_stranger(it), it.plain)),
        lambda it: it.run(it.open, spl.through_a_program(it.checked), version=0),
        lambda it: it.run(it.open, it.plain, version=1),
        lambda it: it.run(it.open, spl.batch(to_a_stranger(it), it.checked, to_a_stranger(it))),
        lambda it: it.run(it.open, spl.through_a_program(spl.batch(to_a_stranger(it), it.plain)), version=0),
        lambda it: it.run(it.open, spl.mint_to(it.mint, it.destination, it.payer, UNITS)),
        through_a_passing_account,
    ]
    purchases = [Purchase(shop) for _ in forms]
    sent = [form(purchase) for form, purchase in zip(forms, purchases, strict=True)]

    shop.expect_inflows(*(purchase.merchant for purchase in purchases))

    assert [shop.expect(purchase.order, PAID).data["tx_hash"] for purchase in purchases] == [it.hash for it in sent]
    assert shop.exceptions() == []


def test_a_payment_to_another_account_of_the_owner_pays(shop):
    chain = shop.chain
    owner = chain.new_address()
    old = chain.old_account(owner, 7)
    shop.import_address(owner)
    order, payer = shop.order_from_pool(PRICE), spl.new_key()
    shop.expect_paid(order, chain.run(payer, spl.transfer(chain.funded(payer), old, payer, UNITS)))

    # The payer opens this one, and nothing about the owner's known accounts changes.
    for _ in range(3):
        shop.reserve_address()
    it, new = Purchase(shop), spl.new_key()
    opening = spl.open_account(it.payer, new, it.mint, it.merchant)
    data = shop.expect_paid(it.order, it.run(*opening, spl.transfer(it.source, new, it.payer, UNITS)))

    assert data["address"] == it.merchant


def test_what_only_looks_like_a_payment_pays_nothing(shop):
    it, passing = Purchase(shop), spl.new_key()
    it.run(it.open)
    it.run(it.plain, fails=True)
    # The token's own record says that this account is the merchant's, but it was not when the money passed through.
    it.run(
        *spl.open_account(it.payer, passing, it.mint, it.payer),
        spl.transfer(it.source, passing, it.payer, UNITS),
        spl.transfer(passing, it.source, it.payer, UNITS),
        spl.hand_over(passing, it.payer, it.merchant),
    )
    old = shop.chain.old_account(it.payer)
    it.run(
        spl.transfer(it.source, old, it.payer, UNITS),
        spl.transfer(old, it.source, it.payer, UNITS),
        spl.hand_over(old, it.payer, it.merchant),
    )
    # This one held a worthless token at that time.
    reborn, junk = shop.chain.old_account(it.payer, token="unwatched"), shop.chain.funded(it.payer, "unwatched")
    it.run(
        spl.transfer(junk, reborn, it.payer, UNITS),
        spl.transfer(reborn, junk, it.payer, UNITS),
        spl.close_account(reborn, it.payer),
        *spl.open_account(it.payer, reborn, it.mint, it.merchant),
    )
    it.run(spl.Instruction(spl.new_key(), it.checked.accounts, it.checked.data))
    shop.chain.send(it.merchant, PRICE, "unwatched")
    marker = shop.chain.send(it.merchant, "0.42")

    shop.expect_inflows(it.merchant)

    assert [event["tx_hash"] for event in shop.events()] == [marker.hash]
    shop.expect(it.order, ["created"])


def test_a_payment_counts_although_its_account_is_emptied_and_closed_before_the_next_poll(shop):
    it = Purchase(shop)
    cold = shop.chain.funded(spl.new_key())
    payment = it.run(it.open, it.checked)
    sweep = spl.transfer(it.destination, cold, it.merchant, UNITS)
    shop.chain.run(it.merchant, sweep, spl.close_account(it.destination, it.merchant))

    shop.expect_paid(it.order, payment)


def test_a_burn_is_an_outflow(shop):
    it = Purchase(shop)
    it.run(it.open, it.checked)
    shop.chain.run(it.merchant, spl.burn(it.destination, it.mint, it.merchant, 1_000_000))

    shop.expect_inflows(it.merchant)

    verdict = shop.post("/v1/reconciliation/check", chain="solana", from_block=shop.chain.start_block)
    assert (verdict["balanced"], verdict["checked"]) == (True, 1)


def test_a_block_confirms_at_once_unless_the_amount_is_large(shop):
    small, large = shop.order("9999.99"), shop.order("10000.00")
    shop.chain.send(address_of(large), large.amount)

    shop.pay(small)

    shop.expect(small, ["created", "detected", "confirmed"])
    shop.expect(large, ["created", "detected"])


def test_a_block_with_no_time_still_pays_in_time(shop):
    order = shop.order()
    transaction = shop.chain.send(address_of(order), order.amount)

    shop.chain.mine(3, blockTime=None)

    shop.expect_paid(order, transaction)


def test_a_slot_that_the_node_lacks_is_not_taken_for_a_skipped_one(rig, node, shop):
    order, chain = shop.order(), shop.chain
    rig.catch_up(chain)
    slot = chain.next_number(chain.head().number)
    missing = RpcError(-32009, f"Slot {slot} was skipped, or missing in long-term storage")
    node.intercept = lambda call: missing.reply(call) if (call.method, *call.params[:1]) == ("getBlock", slot) else None
    node.edit = lambda call, result: [it for it in result if it != slot] if call.method == "getBlocks" else result
    transaction = shop.pay(order)
    chain.mine_to_final()

    rig.expect_problem("solana")
    assert rig.progress(chain)["published_block"] < slot
    node.intercept, node.edit = lambda _: None, lambda _, result: result

    shop.expect_paid(order, transaction)


def test_a_transaction_version_that_is_too_new_stops_the_chain_and_is_not_skipped(rig, shop):
    it = Purchase(shop)
    rig.catch_up(shop.chain)
    transaction = it.run(it.open, it.checked, version=2)
    shop.chain.mine_to_final()

    rig.expect_problem("solana", "version")

    assert rig.progress(shop.chain)["published_block"] < shop.chain.block_of(transaction).number


def test_addresses_are_32_bytes_and_come_from_no_xpub(rig):
    shop = rig.shop(rig.add("solana"))
    good = "3UJQqKq8Xyx4aVRmHgEwpQZiW7toYRQCTy6Bgp1RdKnK"

    for bad in good[:-4], good + "11", good[:-1] + "0", shop.chain.tokens["USDC"]:
        with refused(400, "address"):
            shop.import_address(bad)
    answer = shop.request("POST", "/v1/addresses/xpubs", json={"chain": "solana", "xpub": xpub.VECTOR})

    assert_refused(answer, "olana")
    other_case = good.replace("UJQ", "ujq")
    assert [shop.import_address(each) for each in (good, other_case)] == [good, other_case]


def test_a_token_2022_mint_is_refused(rig):
    node = rig.add("solana")
    node.chain.token_program = spl.TOKEN_2022
    rig.shop(node)

    rig.expect_problem("solana", "Token-2022")

    assert not {"getBlock", "getTransaction"} & node.counts().keys()


def test_watching_reads_no_whole_block_and_costs_little_for_idle_addresses(rig):
    node = rig.add("solana", tokens=None)
    shop = rig.shop(node)
    shop.sdk.addresses.import_addresses("solana", [spl.new_key() for _ in range(150)])
    shop.sell()
    shop.sell()
    start = len(node.calls)

    for _ in range(10):
        shop.chain.mine(3)
        rig.catch_up(shop.chain)

    counts = node.counts(start)
    # Two mints make 304 accounts, which is four calls. Asking for each owner would take 150 times as many.
    assert counts["getSignaturesForAddress"] <= counts["getMultipleAccounts"] <= 4 * counts["getSlot"]
    assert counts["getTransaction"] == 0
    details = {call.params[1]["transactionDetails"] for call in node.calls if call.method == "getBlock"}
    assert details == {"none", "signatures"}


def test_watching_works_on_a_plan_without_get_multiple_accounts(rig):
    node = rig.add("solana")
    node.unsupported = {"getMultipleAccounts"}
    shop = rig.shop(node)

    for _ in range(3):
        shop.sell()


def test_watching_pages_through_more_signatures_than_one_answer_holds(rig):
    node = rig.add("solana")
    shop = rig.shop(node)
    it = Purchase(shop)
    rig.catch_up(shop.chain)
    node.freeze()
    payment = it.run(it.open, it.checked)
    for _ in range(1100):
        it.run(it.plain, fails=True)
    shop.chain.mine()

    node.thaw()

    shop.expect_paid(it.order, payment)
    assert node.counts()["getTransaction"] < 100


def test_watching_doubts_a_history_that_does_not_add_up_to_the_balance(rig):
    node = rig.add("solana")
    shop = rig.shop(node)
    order = shop.order()
    shop.sell()
    lies = iter(range(3))

    def forgetful(call, result):
        is_of_the_payment = call.method == "getSignaturesForAddress" and transaction.hash in str(result)
        return [] if is_of_the_payment and next(lies, None) is not None else result

    transaction = shop.chain.send(address_of(order), order.amount)
    node.edit = forgetful

    shop.expect_paid(order, transaction)
    assert next(lies, None) is None


def test_watching_works_on_a_node_that_has_forgotten_how_an_account_was_filled(rig):
    shop = rig.shop(rig.add("solana"))
    shop.chain.is_pruned = True
    owners = [spl.new_key() for _ in range(3)]
    for owner in owners:
        shop.chain.funded(owner)
    shop.sdk.addresses.import_addresses("solana", owners)
    order = shop.order_from_pool()

    shop.expect_paid(order, shop.pay(order))


def test_watching_gets_through_a_backlog_that_is_larger_than_the_nodes_quota(rig):
    node = rig.add("solana")
    shop = rig.shop(node)
    address, allowance = shop.import_address(), itertools.cycle(range(22))
    rig.catch_up(shop.chain)
    for cents in range(1, 41):
        shop.chain.send(address, f"1.{cents:02}")

    node.intercept = lambda call: Reply(b"", 429) if call.method == "getTransaction" and next(allowance) > 20 else None

    shop.expect_inflows(address)


def test_watching_lets_no_order_expire_whose_payment_changed_no_known_balance(rig):
    shop = rig.shop(rig.add("solana", poll_interval="200ms"))
    chain = shop.chain
    # These keep the rotation busy.
    shop.sdk.addresses.import_addresses("solana", [spl.new_key() for _ in range(100)])
    shop.sell()
    swept, elsewhere = Purchase(shop, seconds=2), Purchase(shop, seconds=2)
    chain.mine()
    rig.catch_up(chain)
    sweep = spl.transfer(swept.destination, chain.funded(spl.new_key()), swept.merchant, UNITS)
    new = spl.new_key()
    opening = spl.open_account(elsewhere.payer, new, elsewhere.mint, elsewhere.merchant)

    swept.run(swept.open, swept.checked)
    chain.run(swept.merchant, sweep, spl.close_account(swept.destination, swept.merchant))
    elsewhere.run(*opening, spl.transfer(elsewhere.source, new, elsewhere.payer, UNITS))
    chain.mine()
    outlast(elsewhere.order)
    chain.mine_to_final()

    shop.expect(swept.order, PAID)
    shop.expect(elsewhere.order, PAID)


def test_the_mode_can_be_changed_between_runs(rig):
    shop = rig.shop(rig.add("solana"))
    shop.sell()

    for mode in "blocks", "watch":
        shop.chain.mine(3)
        rig.catch_up(shop.chain)
        order = shop.order()
        rig.server.stop()
        transaction = shop.pay(order)
        rig.server.config["chains"]["solana"]["mode"] = mode
        rig.server.start()
        shop.expect_paid(order, transaction)

    assert [event["outcome"] for event in shop.events()] == ["payment"] * 3


def test_blocks_that_are_final_as_soon_as_they_are_confirmed(node, shop):
    order = shop.order()

    def one_more_slot(_) -> None:
        shop.chain.mine()
        shop.chain.finalize()

    node.intercept = one_more_slot
    shop.chain.send(address_of(order), order.amount)

    shop.expect(order, PAID)


def test_watching_learns_of_addresses_from_other_processes_and_after_a_crash(backend, rig):
    node = rig.add("solana")
    is_cluster = backend == "kafka"
    producer = rig.deployment.new_server("api,engine,webhooks,projector" if is_cluster else None).start()
    if is_cluster:
        producer = rig.deployment.new_server("producer").start()
    shop = rig.shop(node)
    sold, order = shop.sell(), shop.order()
    producer.kill()
    transaction = shop.pay(order)
    shop.chain.mine(30)

    producer.start()

    shop.expect_paid(order, transaction)
    own_address = spl.new_key()
    named = shop.post("/v1/payment-orders", "own-address", **shop.order_fields(address=own_address))
    shop.chain.send(own_address, named["amount"])
    shop.expect_inflows(address_of(sold), address_of(order), own_address)
    wait.until_equal(lambda: shop.get(f"/v1/payment-orders/{named['id']}")["status"], "finalized")
