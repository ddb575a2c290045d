"""The manual: its examples run against a sandbox, its configurations load, its commands parse and its links resolve."""

import functools
import io
import json
import os
import re
import shlex
import subprocess
from contextlib import redirect_stdout
from pathlib import Path
from typing import NamedTuple

import pytest
import standardwebhooks

from harness import wait
from harness.anvil import new_address
from harness.process import BINARY, clean_environment
from harness.receiver import Receiver
from harness.services import REPOSITORY
from harness.xpub import new_xpub

PAGES = sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")])
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"(?:^|[;&|(] *|exec stablepipe )stablepipe +(.*?)(?= +[#>|&;]|\)|$)", re.MULTILINE)

# They never end, start a server of their own, or need a stopped one or a halted chain. Other files test them.
NOT_FOR_A_SANDBOX = re.compile(r"(sandbox$|listen|serve|drill|chains resume)|.*--config")
# Lists and the chain can trail, so these are repeated until they print what the page shows.
ONLY_READS = re.compile(r"stablepipe (explain|\w+ list).*\n")


class Block(NamedTuple):
    language: str
    text: str


def blocks(page: Path | str) -> list[Block]:
    return [Block(*match) for match in FENCE.findall((REPOSITORY / page).read_text())]


def texts(page: Path | str, language: str) -> list[str]:
    return [block.text for block in blocks(page) if block.language == language]


def prose(page: Path) -> str:
    return FENCE.sub("", page.read_text())


def commands(page: Path | str) -> list[str]:
    """The arguments of each `stablepipe` in its shell blocks."""
    return [found for text in texts(page, "sh") for found in COMMAND.findall(text.replace("\\\n", " "))]


def each_page(has):
    return pytest.mark.parametrize("doc", [page for page in PAGES if has(page)], ids=lambda page: page.name)


def stablepipe(*args, cwd: Path | None = None) -> subprocess.CompletedProcess:
    return subprocess.run([BINARY, *args], cwd=cwd, env=clean_environment(), capture_output=True, text=True)


def shows(printed: str, expected: str) -> bool:
    """Whether the lines are in there. `...` stands for any part of a line, and columns may have any width."""
    pattern = ".*".join(re.escape(part) for part in re.sub(" +", " ", expected).strip().split("..."))
    return bool(re.search(f"^{pattern}$", re.sub(" +", " ", printed), re.MULTILINE))


class Reader:
    """Pastes examples, with the sandbox and a loopback receiver in place of the hosts that they name."""

    def __init__(self, demo, receiver: Receiver, directory: Path) -> None:
        self.demo, self.receiver, self.directory = demo, receiver, directory
        self.names: dict = {}
        self.printed = ""
        (directory / "stablepipe").symlink_to(BINARY)
        self.env = clean_environment() | {
            "PATH": f"{directory}{os.pathsep}{os.environ['PATH']}",
            "STABLEPIPE_URL": demo.url,
            "STABLEPIPE_KEY": demo.shop.key,
            "STABLEPIPE_ADMIN_TOKEN": demo.printed("Admin token"),
        }

    def localised(self, code: str) -> str:
        code = code.replace("http://127.0.0.1:8080", self.demo.url).replace("https://shop.example", self.receiver.url)
        assert set(re.findall(r"https?://[\w.:-]+", code)) <= {self.demo.url, self.receiver.url}
        assert code.count("StableOps(") == len(re.findall(r"\bbase_url=", code)), "the SDK's default host is not ours"
        return code.replace("sk_sandbox_...", self.demo.shop.key)

    def sh(self, code: str) -> str:
        command = ["bash", "-euo", "pipefail", "-c", self.localised(code)]
        done = subprocess.run(command, cwd=self.directory, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, f"{code}\n{done.stdout}{done.stderr}"
        return done.stdout

    def python(self, code: str) -> str:
        with redirect_stdout(io.StringIO()) as printed:
            exec(self.localised(code), self.names)
        return printed.getvalue()

    def follow(self, page: str) -> None:
        """Runs the page from top to bottom. A `text` block is what the example before it must print."""
        found = blocks(page)
        for (language, code), after in zip(found, [*found[1:], Block("", "")], strict=True):
            if language == "python" or (language == "sh" and code != "stablepipe sandbox\n" and "npm" not in code):
                self.paste(getattr(self, language), code, after.text if after.language == "text" else "...")

    def paste(self, run, code: str, expected: str) -> None:
        if "EXCEPTION_ID" in code:
            code = code.replace("EXCEPTION_ID", re.search(r"exc_\w+", self.printed)[0])

        def attempt() -> str:
            self.printed = run(code)
            return expected if shows(self.printed, expected) else self.printed

        if ONLY_READS.fullmatch(code):
            wait.until_equal(attempt, expected)
        else:
            assert attempt() == expected


@pytest.fixture
def reader(demo, tmp_path):
    with Receiver() as receiver:
        yield Reader(demo, receiver, tmp_path)
        # Its port may soon be another program's.
        for endpoint in demo.shop.get("/v1/webhook-endpoints")["items"]:
            if endpoint["url"].startswith(receiver.url):
                demo.shop.request("DELETE", f"/v1/webhook-endpoints/{endpoint['id']}")


def test_the_readme_starts_the_sandbox_that_it_describes(demo):
    assert commands("README.md") == ["sandbox"]
    assert "Both orders were finalized" in demo.process.output
    assert demo.printed("Checkout").startswith(f"{demo.url}/c/")
    assert demo.printed("Console").startswith(f"{demo.url}/console")


def test_the_quickstart_goes_through_a_reorg_and_an_acceptance(reader, demo):
    reader.follow("docs/quickstart.md")

    order = re.search(r"po_\w+", reader.printed)[0]
    heard = ["created", "detected", "reverted", "detected", "confirmed", "finalized"]
    wait.until_equal(lambda: re.findall(rf"<- \w+\.(\w+) +{order}", demo.process.output), heard)


def test_the_shop_of_the_guide_is_paid_and_verifies_its_webhook(reader, demo):
    reader.follow("docs/accepting.md")
    demo.control("pay", reader.names["order"].id)
    demo.control("skip", "1m")
    [webhook] = wait.until(lambda: reader.receiver.of_type("payment.finalized"), "the webhook")

    [verify] = texts("docs/receiving.md", "python")
    reader.names |= {"raw_body": webhook.body, "headers": webhook.headers | {"X-Product-Signature": webhook.signature}}
    reader.python(verify)
    assert reader.names["is_valid"]
    assert reader.names["event"]["data"]["merchant_order_id"] == "order-1001"

    reader.names["raw_body"] += b" "
    with pytest.raises(standardwebhooks.WebhookVerificationError):
        reader.python(verify)
    assert not reader.names["is_valid"]


def test_the_checkout_example_prints_a_page_of_ours(reader, demo):
    reader.follow("docs/pages.md")

    assert reader.printed.startswith(f"{demo.url}/c/cs_")
    assert demo.shop.request("GET", reader.printed.strip().removeprefix(demo.url)).status_code == 200


def test_the_stableops_client_reads_our_orders(reader):
    reader.follow("docs/from-stableops.md")

    assert reader.printed == "finalized\n"


def test_the_error_example_is_the_real_answer(demo):
    [example] = texts("docs/api.md", "json")

    assert demo.shop.request("GET", "/v1/payment-orders?limit=0").json() == json.loads(example)


def stand_ins(reader: Reader, command: str) -> dict:
    """What makes something for each placeholder of an operator's command to name."""
    demo, shop = reader.demo, reader.demo.shop

    def order() -> str:
        if "refunds" in command:
            return shop.get("/v1/payment-orders", status="finalized")["items"][-1]["id"]
        return demo.checkout().payment_order.id

    def exception() -> str:
        return demo.underpay(demo.checkout(), "12.50")[0]["id"]

    def refund() -> str:
        return shop.post("/v1/refunds", payment_order_id=order(), amount="1", destination_address=new_address())["id"]

    def address() -> str:
        return shop.sdk.addresses.import_addresses("base-sepolia", [new_address()])["addresses"][0]["id"]

    return {
        "ADDRESS:USDT:2500000": lambda: shop.get("/v1/addresses", chain="tron-nile")["items"][0]["address"] + ":USDT:0",
        "ADDRESS_ID": address,
        "ADDRESS": new_address,
        "ENDPOINT_ID": lambda: shop.post("/v1/webhook-endpoints", url=f"{reader.receiver.url}/webhooks")["id"],
        "EXCEPTION_ID": exception,
        "KEY_ID": lambda: shop.post("/v1/keys")["id"],
        "ORDER_ID": order,
        "OTHER_ID": exception,
        "REFUND_ID": refund,
        "TX_HASH": lambda: "0x" + "ab" * 32,
        "XPUB": new_xpub,
        "base": lambda: "base-sepolia",
        "tron": lambda: "tron-nile",
        "21000000": lambda: "1",
        "21005000": lambda: "5",
    }


@pytest.mark.parametrize("doc", ["operations.md", "webhooks.md", "recovery.md"])
def test_the_operators_commands_succeed(reader, doc):
    [table] = texts("docs/operations.md", "csv")
    (reader.directory / "addresses.csv").write_text(table)
    (reader.directory / "list.txt").write_text(new_address())
    runnable = [command for command in commands(f"docs/{doc}") if not NOT_FOR_A_SANDBOX.match(command)]

    assert runnable
    for command in runnable:
        make = stand_ins(reader, command)
        words = [make[word]() if word in make else word for word in shlex.split(command)]
        assert reader.sh(shlex.join(["stablepipe", *words])).strip(), f"{command} printed nothing"


def complaint_about(config: str, directory: Path) -> str:
    """`import` loads the file and then finds nothing to import, so no host in it is contacted."""
    (directory / "stablepipe.toml").write_text(config)
    said = stablepipe("import", "--config", "stablepipe.toml", "--from", "nowhere", cwd=directory).stderr
    return "" if re.search(r"it must have \[kafka\]|nowhere is not a data directory", said) else said or "nothing"


@each_page(lambda page: texts(page, "toml"))
def test_configurations_load(doc, tmp_path):
    for config in texts(doc, "toml"):
        if config.startswith("confirmed"):
            config = f"[chains.base]\n{config}"
        if "[kafka" in config or "[scylla" in config:
            required = {"[kafka]": 'brokers = "127.0.0.1:1"', "[scylla]": 'nodes = ["127.0.0.1:1"]'}
            config += "".join(f"{section}\n{key}\n" for section, key in required.items() if section not in config)

        assert complaint_about(config, tmp_path) == ""
        assert "mistake" in complaint_about(f"{config}\n[mistake]", tmp_path)


# For the placeholders whose values are parsed.
SAMPLES = {"SHELL": "bash", "SPAN": "1h", "URL": "http://127.0.0.1:1", "N": "1", "A": "1", "ADDRESS": "0x" + "11" * 20}


@functools.cache
def help_after(*words: str) -> subprocess.CompletedProcess:
    """The words are parsed before `--help` is reached, and nothing runs."""
    return stablepipe(*words, "--help")


def mentions(page: Path) -> list[str]:
    """Commands within a sentence or a table, where the program's name and required arguments may be left out."""
    names = "|".join(re.findall(r"^  (\w+)  ", help_after().stdout, re.MULTILINE))
    spans = re.findall(r"`([^`]+)`", prose(page))
    return [found[1] for span in spans if (found := re.fullmatch(rf"(?:stablepipe |(?=(?:{names}) [^=]))(.+)", span))]


def missing_from(words: list[str], help_text: str) -> list[str]:
    """The required options and arguments of the usage line that the words lack."""
    usage = re.search(r"^Usage: \S+(.*)", help_text, re.MULTILINE)[1]
    options = re.findall(r" (--[\w-]+) <\w+>", usage)
    positions = re.sub(r"--[\w-]+ <\w+>|\[.*?\]|<--.*>", "", usage).split()
    with_value = set(re.findall(r"(--[\w-]+) <", help_text))
    pairs = zip(["", *words], words, strict=False)
    given = [word for before, word in pairs if not word.startswith("--") and before not in with_value]
    return [option for option in options if option not in words] + positions[len(given) :]


@each_page(lambda page: commands(page) or "`stablepipe " in prose(page))
def test_commands_parse(doc):
    for command in commands(doc) + mentions(doc):
        words = [SAMPLES.get(word, word) for word in shlex.split(re.sub(r"[\[\]]", "", command))]
        done = help_after(*words)

        assert done.returncode == 0, f"{command}: {done.stderr}"
        if command in commands(doc):
            assert not missing_from(words, done.stdout), command


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page: Path) -> list[str]:
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in link]


@each_page(links)
def test_links_resolve(doc):
    def resolves(link: str) -> bool:
        path, _, anchor = link.partition("#")
        target = doc.parent / path if path else doc
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(doc) if not resolves(link)] == []


def test_the_readme_leads_to_every_page():
    names = {str(page.relative_to(REPOSITORY)) for page in PAGES}

    assert names - set(links(REPOSITORY / "README.md")) == {"README.md"}
