"""The console, as an operator meets it in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from harness import wait
from harness.anvil import new_address
from harness.chromium import HOSTILE, PHONE, expect_heading, expect_inert_text, press
from harness.receiver import Answer, Receiver, at_first
from harness.shop import address_of


@pytest.fixture
def console(page, demo):
    page.goto(demo.printed("Console"))
    expect_heading(page, "Overview")
    return page


def act(page, label: str, fields: dict | None = None, checks: tuple = ()):
    """Opens an action's dialog, fills it in and submits it."""
    press(page, label)
    dialog = page.get_by_role("dialog")
    for name in checks:
        dialog.get_by_label(re.compile(f"^{name}")).first.check()
    for name, value in (fields or {}).items():
        dialog.get_by_role("textbox", name=name).fill(value)
    press(dialog, label)
    return dialog


def shown_once(dialog) -> str:
    text = dialog.locator("code").inner_text()
    press(dialog, "Done")
    return text


def sign_in(page, key: str) -> None:
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")


def test_the_printed_link_opens_the_overview_and_leaves_no_key_behind(console, demo):
    assert "sk_" not in console.url
    expect(console.get_by_role("img", name="Finalized volume")).to_have_accessible_name(re.compile(r"\$\d"))
    expect(console.get_by_role("row", name="TRON Nile")).to_contain_text("Healthy")

    console.reload()
    press(console, "Sign out")
    sign_in(console, "sk_sandbox_wrong")
    expect(console.get_by_role("alert")).to_contain_text("wrong, or was revoked")
    assert console.evaluate("sessionStorage.length + localStorage.length") == 0
    sign_in(console, demo.shop.key)
    expect_heading(console, "Overview")


def test_search_finds_an_order_by_all_that_a_customer_might_quote(console, demo):
    session = demo.checkout("31.25")
    order = session.payment_order
    tx_hash = demo.control("pay", order.id).split(" by ")[1].split(",")[0]
    wait.until(lambda: demo.shop.get("/v1/events", tx_hash=tx_hash)["items"], "the transfer")

    def with_an_explorer(route):
        account = route.fetch().json()
        chains = [each | {"explorer": "https://explorer.example/tx/{}?net=test"} for each in account["chains"]]
        route.fulfill(json=account | {"chains": chains})

    # Simulated chains have none.
    console.route("**/v1/account", with_an_explorer, times=1)
    console.reload()

    def search(text: str) -> None:
        console.get_by_role("link", name="Export").click()
        expect_heading(console, "Export")
        console.get_by_role("searchbox").fill(text)
        console.keyboard.press("Enter")

    for quoted in order.id, order.merchant_order_id, session.url:
        search(quoted)
        expect_heading(console, "31.25 USDC")
    for quoted in tx_hash, f"https://explorer.example/tx/{tx_hash}", address_of(order):
        search(quoted)
        console.get_by_role("link", name="View order").first.click()
        expect_heading(console, "31.25 USDC")

    explorer = console.get_by_role("link", name=tx_hash[:10]).first
    expect(explorer).to_have_attribute("href", f"https://explorer.example/tx/{tx_hash}?net=test")
    demo.settle()
    expect(console.locator(".timeline b")).to_have_text(["Created", "Detected", "Confirmed", "Finalized"])
    expect(console.get_by_role("row", name="payment.finalized")).to_contain_text("Succeeded")
    search("nothing of the kind")
    expect(console.get_by_text("No order has this id")).to_be_visible()


def test_two_parts_are_accepted_together_from_the_queue(console, demo):
    session = demo.checkout("30.00")
    demo.underpay(session, "19.00", "11.00")

    console.get_by_role("link", name="Exceptions", exact=True).click()
    press(console.get_by_role("row", name="19.00 USDC"), "Resolve")
    dialog = console.get_by_role("dialog")
    dialog.get_by_role("radio", name="Accept").check()
    dialog.get_by_role("checkbox", name="11.00 USDC").check()
    dialog.get_by_label("Your name").fill("support")
    press(dialog, "Resolve")

    expect(console.get_by_role("row", name=re.compile("(19|11).00 USDC"))).to_have_count(0)
    decided = [(each["resolution"], each["resolved_by"]) for each in demo.exceptions(session.payment_order.id)]
    assert decided == [("accept", "support")] * 2
    assert "detected" in demo.shop.timeline(session.payment_order)


def test_a_ticket_can_be_replaced_and_a_refund_or_credit_cannot(console, demo):
    exceptions = demo.underpay(demo.checkout(), "1.00", "2.00")

    for exception, resolutions in zip(exceptions, [("Ticket", "Refund"), ("Credit",)], strict=True):
        console.goto(f"/console#/exceptions/{exception['id']}")
        expect(console.get_by_text(exception["id"])).to_be_visible()
        for resolution in resolutions:
            act(console, "Resolve", {"Your name": "support"}, (resolution,))
            expect(console.get_by_text(f"Resolved: {resolution.lower()}")).to_be_visible()
        expect(console.get_by_role("button", name="Resolve")).to_have_count(0)


def test_a_dead_letter_shows_its_attempt_and_is_replayed(console, demo):
    with Receiver() as receiver:
        receiver.policy = at_first(Answer(410, body=HOSTILE.encode()))
        console.get_by_role("link", name="Endpoints").click()
        receiver.secret = shown_once(act(console, "Add endpoint", {"URL": receiver.url, "Description": HOSTILE}))
        expect_inert_text(console)
        order = demo.checkout().payment_order
        wait.until(receiver.attempts, "the first attempt")

        console.get_by_role("link", name=receiver.url).click()
        expect(console.get_by_text("Disabled: gone")).to_be_visible()
        endpoint_page = console.url
        console.get_by_role("link", name="Dead letter", exact=True).click()
        console.get_by_role("link", name="payment_order.created").click()
        expect(console.get_by_role("row", name="HTTP 410")).to_be_visible()
        expect_inert_text(console)
        act(console, "Replay")

        expect(console.get_by_text("Replay of")).to_be_visible()
        expect(console.get_by_role("row", name="HTTP 200")).to_be_visible()
        assert receiver.history(order) == ["created"]
        receiver.check_every_attempt()

        console.goto(endpoint_page)
        act(console, "Delete")
        expect_heading(console, "Webhook endpoints")
        expect(console.get_by_role("link", name=receiver.url)).to_have_count(0)


def test_a_read_only_key_is_offered_no_change_and_is_signed_out_when_revoked(console, demo):
    session = demo.checkout()
    demo.underpay(session, "3.00")
    endpoint = demo.shop.get("/v1/webhook-endpoints")["items"][0]["id"]
    delivery = demo.shop.get("/v1/webhook-deliveries")["items"][0]["id"]
    console.get_by_role("link", name="API keys").click()
    key = shown_once(act(console, "Create key", {"Name": "auditor"}))

    console.goto(f"/console#key={key}")
    expect(console.get_by_text("Read only")).to_be_visible()
    lists = ["orders", "exceptions", "links", "endpoints", "deliveries", "pools", "keys"]
    singles = [f"orders/{session.payment_order.id}", f"endpoints/{endpoint}", f"deliveries/{delivery}"]
    for route in *lists, *singles, f"links/{demo.link()['id']}":
        with console.expect_response("**/v1/**"):
            console.goto(f"/console#/{route}")
        expect(console.locator(".view:not([inert]) h1")).to_be_visible()
        assert set(console.get_by_role("main").get_by_role("button").all_inner_texts()) <= {"Copy"}, route

    [made] = (each for each in demo.shop.get("/v1/keys")["items"] if each["name"] == "auditor")
    demo.shop.post(f"/v1/keys/{made['id']}/revoke")
    console.goto("/console#/orders")
    expect_heading(console, "Sign in to the console")


def test_an_operator_imports_makes_a_link_and_a_checkout_and_exports(console, demo):
    console.get_by_role("link", name="Pools", exact=True).click()
    dialog = act(console, "Import addresses", {"Addresses": "0x12"}, ("Base",))
    expect(dialog.get_by_role("alert")).to_contain_text("address")
    dialog.get_by_role("textbox").fill(f"{new_address()}\n\n{new_address()}\n")
    press(dialog, "Import addresses")
    expect(dialog).to_contain_text("Added 2 addresses")
    press(dialog, "Done")

    console.get_by_role("link", name="Payment links").click()
    act(console, "Create link", {"Title": "Coffee", "Amount": "3.50"})
    expect_heading(console, "Coffee")
    link = console.get_by_role("link", name="Open the page").get_attribute("href")

    console.get_by_role("link", name="Orders").click()
    checkout = shown_once(act(console, "Create checkout", {"Your order ID": "cake-1", "Title": "Cake", "Amount": "6"}))
    console.get_by_role("link", name="cake-1").click()
    act(console, "Cancel order")
    expect(console.locator(".timeline b")).to_have_text(["Created", "Canceled"])

    console.get_by_role("link", name="Export").click()
    with console.expect_download() as download:
        press(console, "Download")
    assert download.value.suggested_filename == "demo_sandbox.csv"
    assert re.search(r"^transfer,.*,payment,40\.00,", download.value.path().read_text(), re.MULTILINE)

    for url, heading in (link, "Coffee"), (checkout, "This order was canceled"):
        console.goto(url)
        expect_heading(console, heading)


def test_hostile_text_stays_text_on_every_page_of_a_phone(console, demo):
    shop = demo.shop
    session = demo.checkout(merchant_order_id=HOSTILE, metadata={"note": HOSTILE})
    [exception] = demo.underpay(session, "5.00")
    assert shop.resolve(exception, "ticket", by=HOSTILE, note=HOSTILE).is_success
    link = demo.link(title=HOSTILE, description=HOSTILE, payer_fields=["note"])["id"]
    shop.post(f"/v1/payment-links/{link}/checkouts", "once", payer={"note": HOSTILE})
    shop.post("/v1/keys", name=HOSTILE)
    shop.post("/v1/addresses/import", addresses=[{"chain": "base-sepolia", "address": new_address(), "label": HOSTILE}])
    console.set_viewport_size(PHONE)

    for route, times in {
        "orders": 1,
        f"orders/{session.payment_order.id}": 2,
        f"exceptions/{exception['id']}": 3,
        "links": 1,
        f"links/{link}": 3,
        "keys": 1,
        "pools": 1,
        f"search?q=x{HOSTILE}": 1,
    }.items():
        with console.expect_response("**/v1/**"):
            console.goto(f"/console#/{route}")
        expect(console.locator(".view:not([inert]) h1")).to_be_visible()
        expect_inert_text(console, times)
