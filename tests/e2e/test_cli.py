"""The operator's commands. They only call the API, so the embedded back end is enough."""

import csv
import io
import json
import subprocess

import pytest

from harness import ports, process, wait
from harness.anvil import Anvil, new_address
from harness.deployment import Deployment
from harness.server import ADMIN_TOKEN
from harness.shop import PAID, address_of

CHAIN = "base-sepolia"
# The first three examples of EIP-55.
A, B, C = (
    "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed",
    "0xfB6916095ca1df60bB79Ce92cE3Ea74c37c5d359",
    "0xdbF03B407c01E7cD3CBea99509d93f8DDDC8C6FB",
)
LABELS = "Café", "till 2", "till 3"
SHEET = f"address,chain,label\n{A},{CHAIN},Café\n{B},{CHAIN},till 2\n{C},{CHAIN},till 3\n"
LIST = f"{A}\n{B}\n{C}\n"
# BIP-32's first test vector, at m/0H/1/2H.
XPUB = "xpub6D4BDPcP2GT577Vvch3R8wDkScZWzQzMMUm3PWbmWvVJrZwQY4VUNgqFJPMM3No2dFDFGTsxxpG5uJh7n7epu4trkrX7x7DogT5Uv6fcLW5"
PRIVATE_KEY = "4c" * 16 + "9d" * 16
SEED_PHRASE = " ".join(["abandon"] * 11 + ["about"])


class Cli:
    def __init__(self, **env: str) -> None:
        self.env = process.clean_environment() | env

    def run(self, *args) -> subprocess.CompletedProcess:
        command = [process.BINARY, *map(str, args)]
        run = subprocess.run(
            command, env=self.env, capture_output=True, encoding="utf-8", timeout=wait.PATIENCE_SECONDS
        )
        assert "panicked" not in run.stderr
        return run

    def text(self, *args) -> str:
        run = self.run(*args)
        assert run.returncode == 0, run.stderr
        assert "\x1b" not in run.stdout + run.stderr, "terminal codes in a pipe"
        return run.stdout

    def json(self, *args):
        return json.loads(self.text(*args, "--json"))

    def items(self, *args) -> list[dict]:
        return self.json(*args)["items"]

    def expect_ids(self, args: str, ids: list[str]) -> None:
        __tracebackhide__ = True
        wait.until_equal(lambda: [item["id"] for item in self.items(*args.split())], ids)

    def row(self, args: str, cell: str) -> str:
        """The one line of a table that has this cell."""
        [line] = wait.until(lambda: [it for it in self.text(*args.split()).splitlines() if cell in it], cell)
        assert "{" not in line
        return line

    def refusal(self, *args) -> str:
        run = self.run(*args)
        assert (run.returncode, run.stdout) == (1, ""), run.stderr
        return run.stderr


@pytest.fixture(scope="module")
def chain():
    with Anvil() as chain:
        yield chain


@pytest.fixture(scope="module")
def deployment(chain, tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("cli"), "embedded", chain.config()) as deployment:
        deployment.new_server().start()
        yield deployment


@pytest.fixture
def cli(shop):
    shop.chain.mine()
    return Cli(STABLEPIPE_URL=shop.server.url, STABLEPIPE_KEY=shop.key, STABLEPIPE_ADMIN_TOKEN=ADMIN_TOKEN)


@pytest.fixture
def offline():
    with ports.closed() as port:
        yield Cli(STABLEPIPE_URL=f"http://127.0.0.1:{port}")


@pytest.fixture
def saved(tmp_path):
    def save(content: str | bytes):
        file = tmp_path / "addresses.csv"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return file

    return save


def test_orgs_and_keys(cli):
    assert cli.json("orgs", "create", "acme")["org"] == "acme"
    cli.row("orgs list", "acme")
    assert "acme" in [item["org"] for item in cli.items("orgs", "list")]

    reader = cli.json("keys", "create", "acme", "--env", "sandbox", "--read-only", "--name", "audit")
    assert "sk_live_" in cli.text("keys", "create", "acme", "--env", "live")
    listed = {key["env"]: (key["name"], key["read_only"]) for key in cli.items("keys", "list", "--org", "acme")}
    assert listed == {"sandbox": ("audit", True), "live": (None, False)}
    assert "audit" in cli.row("keys list", reader["id"])
    assert reader["key"] not in cli.text("keys", "list")

    assert cli.items("orders", "list", "--key", reader["key"]) == []
    assert "read" in cli.refusal("settings", "--accept-late", "true", "--key", reader["key"])
    cli.text("keys", "revoke", reader["id"])
    assert reader["key"] not in cli.refusal("orders", "list", "--key", reader["key"])


def test_orders(cli, shop):
    paid, canceled, expired = shop.sell("7.77"), shop.order(), shop.order()

    assert cli.json("orders", "cancel", canceled.id)["status"] == "canceled"
    assert "expired" in cli.text("orders", "expire", expired.id)

    cli.expect_ids("orders list", [expired.id, canceled.id, paid.id])
    cli.expect_ids("orders list --limit 1", [expired.id])
    cli.expect_ids("orders list --status canceled", [canceled.id])
    assert all(cell in cli.row("orders list --status finalized", paid.id) for cell in ("7.77", paid.merchant_order_id))
    assert cli.json("orders", "show", paid.id) == shop.request("GET", f"/v1/payment-orders/{paid.id}").json()
    assert all(word in cli.text("orders", "show", paid.id) for word in (address_of(paid), *PAID))
    assert "finalized" in cli.refusal("orders", "cancel", paid.id)


def test_a_merchants_text_cannot_drive_the_terminal(cli, shop):
    shop.import_address()
    order = shop.post_order(shop.order_fields(merchant_order_id="red\x1b[31m")).json()

    wait.until(lambda: "red" in cli.text("orders", "list"), "the list")
    cli.text("orders", "show", order["id"])
    cli.text("explain", order["id"])


def test_addresses(cli, saved):
    file = saved(SHEET)

    assert cli.json("addresses", "import", file, "--mode", "shared")["imported"] == 3
    assert cli.json("addresses", "import", file)["imported"] == 0

    wait.until(lambda: len(cli.items("addresses", "list", "--chain", CHAIN)) == 3, "the list")
    listed = {item["address"]: item for item in cli.items("addresses", "list")}
    first, second, third = (listed[address.lower()] for address in (A, B, C))
    assert (first["label"], first["mode"]) == ("Café", "shared")
    assert "Café" in cli.row("addresses list", A.lower())
    [pool] = [pool for pool in cli.json("addresses", "pools")["pools"] if pool["chain"] == CHAIN]
    assert pool["total"] == 3
    assert "3" in cli.row("addresses pools", CHAIN)

    changed = cli.json("addresses", "set", second["id"], "--label", "safe", "--mode", "single", "--status", "disabled")
    assert (changed["label"], changed["mode"], changed["status"]) == ("safe", "single", "disabled")
    assert cli.json("addresses", "set", second["id"], "--mode", "shared")["label"] == "safe"
    cli.text("addresses", "delete", third["id"])
    cli.expect_ids("addresses list --status disabled", [second["id"]])
    cli.expect_ids("addresses list --status available", [first["id"]])


def test_a_file_larger_than_one_request(cli, saved):
    file = saved("".join(f"{new_address()}\n" for _ in range(10_001)))

    assert cli.json("addresses", "import", file, "--chain", CHAIN)["imported"] == 10_001


def test_an_xpub(cli):
    answer = cli.json("addresses", "xpub", CHAIN, XPUB, "--keep-available", 10)

    assert answer["imported"] == 10
    assert {item["label"] for item in answer["addresses"]} == {f"xpub 0/{index}" for index in range(10)}
    assert PRIVATE_KEY not in cli.refusal("addresses", "xpub", CHAIN, PRIVATE_KEY)


def test_exceptions(cli, shop):
    order = shop.order("25.00")
    parts = shop.pay(order, "10.00"), shop.pay(order, "15.00")
    stray = shop.chain.send(shop.import_address(), "3.00")
    shop.chain.mine()
    shop.chain.mine_to_final()
    first, second, other = (shop.expect_exception(it, transfer_status="finalized")["id"] for it in (*parts, stray))
    cli.expect_ids("exceptions list --kind underpaid", [second, first])
    assert "unmatched" in cli.row("exceptions list --status open", other)

    resolved = cli.json("exceptions", "resolve", first, "accept", "--by", "ana", "--note", "in two", "--with", second)

    assert (resolved["resolution"], resolved["resolved_by"], resolved["note"]) == ("accept", "ana", "in two")
    shop.expect(order, PAID)
    cli.expect_ids("exceptions list --status open", [other])
    unpaid = shop.order("3.00")
    cli.text("exceptions", "resolve", other, "accept", "--by", "ana", "--order", unpaid.id)
    shop.expect(unpaid, PAID)


def test_refunds(cli, shop):
    order, payer = shop.order("20.00"), new_address()
    shop.pay(order)
    stray = shop.chain.send(shop.import_address(), "3.00")
    shop.chain.mine()
    shop.chain.mine_to_final()
    shop.expect(order, PAID)
    exception = shop.expect_exception(stray, transfer_status="finalized")

    refund = cli.json("refunds", "create", "--order", order.id, "--amount", "5.00", "--to", payer)
    unwanted = cli.json("refunds", "create", "--exception", exception["id"], "--amount", "3.00", "--to", payer)
    assert cli.json("refunds", "cancel", unwanted["id"])["status"] == "canceled"
    transaction = shop.chain.send(payer, "5.00")
    shop.chain.mine()
    assert "submitted" in cli.text("refunds", "submit", refund["id"], transaction.hash)

    shop.chain.mine_until(lambda: "confirmed" in cli.row("refunds list", refund["id"]), "the refund to be confirmed")
    cli.expect_ids("refunds list", [unwanted["id"], refund["id"]])
    cli.refusal("refunds", "create", "--order", order.id, "--amount", "15.01", "--to", payer)


def test_settings(cli):
    assert cli.json("settings") == {"accept_late": False, "accept_overpaid": False}

    cli.text("settings", "--accept-late", "true")

    assert cli.json("settings", "--accept-overpaid", "true") == {"accept_late": True, "accept_overpaid": True}
    assert cli.json("settings", "--accept-late", "false") == {"accept_late": False, "accept_overpaid": True}


def test_explain(cli, shop):
    order = shop.order(merchant_order_id="invoice #7 & 8/9+%")
    transaction = shop.pay(order, "24.00")
    shop.expect_exception(transaction, kind="underpaid")

    for query in transaction.hash, address_of(order), order.id, order.merchant_order_id:
        answer = wait.until(lambda query=query: (it := cli.json("explain", query))["transfers"] and it, query)
        [transfer] = answer["transfers"]
        assert transfer["tx_hash"] == transaction.hash
        assert transfer["explanation"] in cli.text("explain", query)


def test_check_finds_a_missed_transfer_and_rescan_mends_it(cli, shop):
    address, before = new_address(), shop.chain.head().number
    missed = shop.chain.send(address, "9.00")
    block = shop.chain.mine().number
    shop.final_exceptions()
    shop.import_address(address)
    shop.final_exceptions()

    unbalanced = cli.run("check", CHAIN, "--from-block", before)
    assert unbalanced.returncode == 1
    assert address in unbalanced.stdout

    # Further than one request may reach.
    assert cli.json("rescan", CHAIN, 1, block + 2500)["found"] == 1
    shop.expect_exception(missed, kind="unmatched")
    wait.until(lambda: cli.run("check", CHAIN, "--from-block", before).returncode == 0, "the books to balance")
    assert cli.json("check", CHAIN)["balanced"] is True


def test_export(cli, shop):
    order = shop.sell("7.77")

    def records(*args) -> list[tuple]:
        return [(row["record"], row["amount_minor"]) for row in csv.DictReader(io.StringIO(cli.text("export", *args)))]

    wait.until_equal(records, [("transfer", "7770000"), ("total", "7770000")])
    assert records("--from", "2020-01-01T00:00:00+02:00", "--to", "2020-02-01T00:00:00Z") == []
    transfer, _total = map(json.loads, cli.text("export", "--format", "jsonl").splitlines())
    assert transfer["payment_order_id"] == order.id


def test_mistakes_are_named(cli, offline, shop):
    assert offline.env["STABLEPIPE_URL"] in offline.refusal("orders", "list", "--key", shop.key)
    assert "STABLEPIPE_KEY" in offline.run("orders", "list", "--url", shop.server.url).stderr
    assert "STABLEPIPE_ADMIN_TOKEN" in offline.run("orgs", "list", "--url", shop.server.url).stderr
    assert "absent.csv" in cli.refusal("addresses", "import", "absent.csv")
    assert "status" in cli.run("orders", "list", "--status", "paid").stderr
    cli.refusal("orders", "show", "po_unknown", "--json")


def test_help_shows_no_secret(cli, shop):
    shown = cli.text("orders", "list", "--help") + cli.text("keys", "list", "--help")

    assert shop.key not in shown
    assert ADMIN_TOKEN not in shown


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completions(offline, shell):
    script = offline.text("completions", shell)

    assert all(word in script for word in ("exceptions", "rescan", "dry-run"))
    if shell == "bash":
        subprocess.run(["bash", "-n"], input=script, text=True, check=True)


def read(cli: Cli, file, *args) -> list[tuple]:
    entries = cli.json("addresses", "import", file, "--dry-run", *args)["addresses"]
    return [(entry["address"].lower(), entry["chain"], entry.get("label")) for entry in entries]


SHEETS = {
    "clean": SHEET,
    "semicolons": SHEET.replace(",", ";"),
    "tabs": SHEET.replace(",", "\t"),
    "spaces after commas": SHEET.replace(",", ", "),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in SHEET.splitlines()),
    "BOM": SHEET.encode("utf-8-sig"),
    "UTF-16 with tabs": SHEET.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": ("\ufeff" + SHEET).encode("utf-16-be"),
    "CRLF": SHEET.replace("\n", "\r\n"),
    "CR": SHEET.replace("\n", "\r"),
    "no last newline": SHEET.rstrip(),
    "title rows": "Deposit addresses, March\nExported by finance,,\n\n" + SHEET,
    "title rows and semicolons": "Deposit addresses, March\n\n" + SHEET.replace(",", ";"),
    "blank rows": "\n" + SHEET.replace("\n", "\n\n,,\n"),
    "header case": SHEET.replace("address,chain,label", "Address , CHAIN,Label"),
    "other column order": "".join(",".join(line.split(",")[::-1]) + "\n" for line in SHEET.splitlines()),
    "more columns": "".join(f"{number or 'no'},{line},\n" for number, line in enumerate(SHEET.splitlines())),
    "a duplicate": SHEET + f"{A.lower()},{CHAIN},Café\n",
}
LISTS = {
    "clean": LIST,
    "with a header": "Address\n" + LIST,
    "BOM": LIST.encode("utf-8-sig"),
    "UTF-16": LIST.replace("\n", "\r\n").encode("utf-16"),
    "padded": LIST.replace("\n", " \u00a0\n\n\t"),
    "lower case": LIST.lower(),
    "a duplicate": LIST + A,
}


@pytest.mark.parametrize("name", SHEETS)
def test_a_sheet_as_people_save_it(offline, saved, name):
    expected = [(address.lower(), CHAIN, label) for address, label in zip((A, B, C), LABELS, strict=True)]

    assert read(offline, saved(SHEETS[name])) == expected


@pytest.mark.parametrize("name", LISTS)
def test_a_list_as_people_save_it(offline, saved, name):
    expected = [(address.lower(), CHAIN, None) for address in (A, B, C)]

    assert read(offline, saved(LISTS[name]), "--chain", CHAIN) == expected


FAULTY = {
    "checksum": (SHEET.replace(B, B.replace("fB", "fb")), "line 3", "checksum"),
    "checksum below a title": ("Title\r\n\r\n" + SHEET.replace(C, C.replace("dbF", "dbf")), "line 6", "checksum"),
    "checksum among blank lines": (f"{A}\r\n\r\n\r\n{B.replace('fB', 'fb')}\r\n", "line 4", "checksum"),
    "checksum on the first line": (LIST.replace("5aA", "5aa"), "line 1", "checksum"),
    "first line cut short": (LIST.replace(A, A[:-1]), "line 1", ""),
    "first line without 0x": (LIST.replace(A, A[2:]), "line 1", ""),
    "made a number by a spreadsheet": (SHEET.replace(B, "1.43529E+48"), "line 3", ""),
    "a row without its address": (SHEET.replace(B, ""), "line 3", ""),
    "first row made a number": (SHEET.replace(A, "5.17705E+47"), "line 2", ""),
    "first row with a name for an address": (SHEET.replace(A, "shop.eth"), "line 2", ""),
    "empty": ("", "no line holds an address", ""),
    "only a header": ("address,chain,label\n", "no line holds an address", ""),
}


@pytest.mark.parametrize("name", FAULTY)
def test_a_faulty_file_is_refused_by_its_line(offline, saved, name):
    content, *words = FAULTY[name]

    message = offline.refusal("addresses", "import", saved(content), "--chain", CHAIN, "--dry-run")

    assert all(word in message for word in words), message


def test_a_list_needs_a_chain(offline, saved):
    assert "--chain" in offline.refusal("addresses", "import", saved(LIST), "--dry-run")


SECRETS = {
    "a key in a list": (f"{A}\n0x{PRIVATE_KEY}\n", "line 2"),
    "a key on the first line": (f"{PRIVATE_KEY}\n{A}\n", "line 1"),
    "a key as a label": (SHEET.replace("till 2", PRIVATE_KEY), "line 3"),
    "a key in a further column": (f"address,key\n{A},0x{PRIVATE_KEY}\n", "line 2"),
    "a seed phrase as a title": (f"{SEED_PHRASE}\n{SHEET}", "line 1"),
}


@pytest.mark.parametrize("name", SECRETS)
def test_a_secret_is_refused_before_it_is_sent_and_never_shown(offline, saved, name):
    content, line = SECRETS[name]

    message = offline.refusal("addresses", "import", saved(content), "--chain", CHAIN, "--key", "sk_sandbox_unused")

    assert line in message
    assert PRIVATE_KEY[:12] not in message
    assert "abandon" not in message
