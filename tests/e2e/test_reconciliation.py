"""Closing the books: the export, and the check against the chain's balances."""

import csv
import io
import json
import time
from collections import Counter
from datetime import datetime, timezone
from decimal import Decimal
from typing import NamedTuple

from harness import erc20, wait
from harness.anvil import FINAL_DEPTH, Anvil, Transaction, new_address
from harness.refusals import assert_refused
from harness.shop import PAID, Shop, address_of

DAYS = 30


class Entry(NamedTuple):
    """The columns that a test can foresee."""

    chain: str
    asset: str
    outcome: str
    tx_hash: str
    amount_minor: str
    exception_kind: str = ""
    resolution: str = ""


def export(shop, form: str, **period) -> list[dict]:
    """Rows of text, whichever the form."""
    answer = shop.request("GET", "/v1/reconciliation", params={"format": form} | period)
    assert answer.status_code == 200, answer.text
    if form == "csv":
        return list(csv.DictReader(io.StringIO(answer.text, newline="")))
    rows = map(json.loads, answer.text.rstrip("\n").split("\n") if answer.text else [])
    return [{name: "" if value is None else str(value) for name, value in row.items()} for row in rows]


def transfers(rows: list[dict]) -> list[dict]:
    return [row for row in rows if row["record"] == "transfer"]


def entries(rows: list[dict]) -> list[Entry]:
    return sorted(Entry(*(row[name] for name in Entry._fields)) for row in transfers(rows))


def check(shop, chain: Anvil, **fields) -> dict:
    return shop.post("/v1/reconciliation/check", chain=chain.name, **fields)


class Month:
    """Trades on one chain and token, and keeps books of its own."""

    def __init__(self, shop: Shop, token: str) -> None:
        self.shop, self.chain, self.token = shop, shop.chain, token
        self.books: list[Entry] = []
        self.orders_paid: list[str] = []
        self.refunds: list[str] = []
        self.safe = shop.reserve_address()
        self.tills = [shop.import_address() for _ in range(4)]
        self.opening = self.holdings()

    def holdings(self) -> int:
        return sum(self.chain.balance(address, self.token) for address in (self.safe, *self.tills))

    def trade(self, day: int) -> None:
        stories = [
            self.sale,
            self.reorg,
            self.overpayment,
            self.refund,
            self.stray,
            self.lost_in_a_reorg,
            self.duplicate,
        ]
        # To the token's last digit.
        price = Decimal(100 + day) + Decimal(day).scaleb(-self.chain.network.decimals)
        order = self.shop.order_from_pool(str(price), accepted_assets=[{"chain": self.chain.name, "asset": self.token}])
        stories[day % len(stories)](order)
        self.receive(address_of(order), "0.000001", "dust")
        self.chain.mine(1 + FINAL_DEPTH)
        wait.until(lambda: self.shop.timeline(order)[-1] in ("finalized", "expired"), "the order to close")

    def sale(self, order) -> Transaction:
        self.orders_paid.append(order.id)
        return self.receive(address_of(order), order.amount, "payment")

    def reorg(self, order) -> None:
        transfer = self.sale(order)
        self.lose(order, transfer)
        self.chain.send_again(transfer)

    def lost_in_a_reorg(self, order) -> None:
        self.chain.send(new_address(), "7.00", self.token, sender=self.safe)
        self.chain.send(self.safe, "8.00", self.token)
        self.lose(order, self.chain.send(address_of(order), order.amount, self.token))
        wait.until(lambda: self.shop.timeline(order)[-1] == "reverted", "the reorg to be seen")
        self.shop.post(f"/v1/payment-orders/{order.id}/expire")

    def overpayment(self, order) -> None:
        transfer = self.receive(address_of(order), str(Decimal(order.amount) + 1), "exception", "overpaid", "accept")
        self.chain.mine()
        assert self.shop.resolve(self.shop.expect_exception(transfer, kind="overpaid"), "accept").is_success

    def duplicate(self, order) -> None:
        self.sale(order)
        self.receive(address_of(order), order.amount, "exception", "duplicate")

    def refund(self, order) -> None:
        payer = self.sale(order).sender
        self.chain.mine(1 + FINAL_DEPTH)
        self.shop.expect(order, PAID)
        self.repay(address_of(order), payer, "33.333333", payment_order_id=order.id)
        sweep = self.chain.send(self.safe, "50.00", self.token, sender=address_of(order))
        self.book(sweep, "50.00", "internal")
        self.book(sweep, "50.00", "outflow")

    def stray(self, order) -> None:
        self.sale(order)
        transfer = self.receive(self.safe, "4.20", "exception", "unmatched", "refund")
        self.chain.mine(1 + FINAL_DEPTH)
        exception = self.shop.expect_exception(transfer, transfer_status="finalized")
        self.repay(self.safe, transfer.sender, "4.20", exception_id=exception["id"])

    def lose(self, order, transfer: Transaction) -> None:
        self.chain.mine()
        self.shop.expect(order, ["created", "detected"])
        self.chain.reorg_out(transfer)

    def receive(self, address: str, amount: str, *columns: str) -> Transaction:
        transfer = self.chain.send(address, amount, self.token)
        self.book(transfer, amount, *columns)
        return transfer

    def repay(self, source: str, payer: str, amount: str, **subject) -> None:
        refund = self.shop.post("/v1/refunds", amount=amount, destination_address=payer, **subject)
        transfer = self.chain.send(payer, amount, self.token, sender=source)
        self.chain.mine()
        self.refunds.append(self.shop.sdk.refunds.submit(refund["id"], transfer.hash).id)
        self.book(transfer, amount, "outflow")

    def book(self, transfer: Transaction, amount: str, outcome: str, *columns: str) -> None:
        units = str(self.chain.units(amount))
        self.books.append(Entry(self.chain.name, self.token, outcome, transfer.hash, units, *columns))


def test_a_month_of_trade_reconciles_to_the_last_base_unit(deployment, shop, chains):
    months = [Month(shop, "USDC"), Month(deployment.open_shop(chains["bsc-testnet"], org=shop.org), "USDT")]

    for day in range(1, DAYS + 1):
        months[day % 2].trade(day)

    books = sorted(entry for month in months for entry in month.books)
    wait.until_equal(lambda: entries(export(shop, "jsonl")), books)
    sums, counts = Counter(), Counter()
    for entry in books:
        sums[entry[:3]] += int(entry.amount_minor)
        counts[entry[:3]] += 1
    for form in "csv", "jsonl":
        rows = export(shop, form)
        assert entries(rows) == books
        totals = [row for row in rows if row["record"] == "total"]
        assert sorted(
            (row["chain"], row["asset"], row["outcome"], int(row["amount_minor"]), int(row["count"])) for row in totals
        ) == sorted((*group, sums[group], counts[group]) for group in sums)
        assert all(chains[row["chain"]].units(row["amount"]) == int(row["amount_minor"]) for row in rows)
        paid = [row["payment_order_id"] for row in transfers(rows) if row["outcome"] == "payment"]
        assert sorted(paid) == sorted(order for month in months for order in month.orders_paid)

    for month in months:
        ours = {outcome: units for (chain, _, outcome), units in sums.items() if chain == month.chain.name}
        assert ours.keys() == {"payment", "exception", "dust", "internal", "outflow"}
        assert month.opening - ours.pop("outflow") + sum(ours.values()) == month.holdings()
        verdict = check(shop, month.chain)
        assert (verdict["balanced"], verdict["differences"], verdict["has_more"]) == (True, [], False)
        assert verdict["checked"] == verdict["total"] >= 5
        assert verdict["to_block"] == month.chain.head().number - FINAL_DEPTH
    refunds = sorted(refund for month in months for refund in month.refunds)
    wait.until_equal(lambda: sorted(refund.id for refund in shop.sdk.refunds.list(status="confirmed")), refunds)


def test_the_check_names_an_address_whose_balance_changed_behind_our_back(shop, chain):
    shop.sell("10.00")
    address = shop.import_address()
    start, opening = chain.head().number, chain.balance(address)
    chain.mine()
    chain.send(address, "5.00")
    chain.send(new_address(), "2.00", sender=address)
    chain.call(erc20.credit_silently(address, 1))
    after = chain.mine().number
    shop.final_exceptions()
    # Not final, so on neither side of the sum.
    pending = chain.send(address, "9.00")
    chain.mine()
    shop.expect_exception(pending, transfer_status="detected")

    verdict = check(shop, chain, from_block=start)

    expected = opening + 3_000_000
    amounts = {
        "opening": opening,
        "inflows": 5_000_000,
        "outflows": 2_000_000,
        "expected": expected,
        "actual": expected + 1,
    }
    [difference] = verdict["differences"]
    assert not verdict["balanced"]
    assert (difference["address"], difference["asset"], int(difference["from_block"])) == (address, "USDC", start)
    assert {name: difference[name] for name in amounts} == {name: str(units) for name, units in amounts.items()}
    assert [entry["address"] for entry in check(shop, chain)["differences"]] == [address]
    assert check(shop, chain, from_block=after)["balanced"]

    pages = [check(shop, chain, offset=offset, limit=2) for offset in (0, 2)]
    assert [(page["checked"], page["total"], page["has_more"]) for page in pages] == [(2, 3, True), (1, 3, False)]
    assert [entry["address"] for page in pages for entry in page["differences"]] == [address]


def test_an_export_holds_the_final_transfers_of_its_period(shop, chain):
    address = shop.reserve_address()
    first = chain.send(address, "1.00")
    boundary = chain.mine().timestamp + 1
    wait.until(lambda: time.time() >= boundary, "the next second")
    second = chain.send(address, "2.00")
    chain.mine(timestamp=boundary)
    not_final = chain.send(address, "3.00")
    chain.mine(FINAL_DEPTH)
    shop.expect_exception(not_final, transfer_status="confirmed")

    def exported(**period) -> list[str]:
        return [row["tx_hash"] for row in transfers(export(shop, "csv", **period))]

    wait.until_equal(lambda: sorted(exported()), sorted([first.hash, second.hash]))
    moment = datetime.fromtimestamp(boundary, timezone.utc).isoformat()
    assert exported(to=moment) == [first.hash]
    assert exported(**{"from": moment}) == [second.hash]
    assert export(shop, "csv", to="2020-01-01T00:00:00Z") == []
    for field, value in ("from", "last month"), ("format", "xlsx"):
        assert_refused(shop.request("GET", "/v1/reconciliation", params={field: value}), field)


def test_a_merchants_text_stays_text_in_a_spreadsheet(shop, chain):
    formulas = ["=1+1", "+1", "-1", "@SUM(A1)", '=CONCAT("a","b")']
    plain = ['tea, "green"', "Grüße 🛒"]
    address = shop.import_address(mode="shared")
    for price, text in enumerate(formulas + plain, 1):
        # The SDK puts the id in a header, where it must be ASCII.
        assert shop.post_order(shop.order_fields(f"{price}.00", merchant_order_id=text)).status_code == 201
        chain.send(address, f"{price}.00")
    chain.mine(1 + FINAL_DEPTH)

    def texts(form: str) -> list[str]:
        return sorted(row["merchant_order_id"] for row in transfers(export(shop, form)))

    wait.until_equal(lambda: texts("jsonl"), sorted(formulas + plain))
    assert texts("csv") == sorted(["'" + text for text in formulas] + plain)
