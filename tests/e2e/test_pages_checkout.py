"""The checkout and the link page, as a payer meets them in Chromium."""

import io
import re
import time

import pytest
import zxingcpp
from PIL import Image
from playwright.sync_api import expect

from harness import erc20, wait
from harness.chromium import HOSTILE, PHONE, expect_heading, expect_inert_text, press
from harness.demo import PAIRS
from harness.shop import address_of

WALLET = """
window.wallet = { chain: "0x1", sent: [], onSwitch: "%s" };
window.ethereum = {
  async request({ method, params }) {
    if (method === "eth_requestAccounts") return ["0x" + "11".repeat(20)];
    if (method === "eth_chainId") return wallet.chain;
    if (method === "eth_sendTransaction") return wallet.sent.push([wallet.chain, ...params]) && "0x" + "ab".repeat(32);
    if (wallet.onSwitch === "refuse") throw { code: 4902, message: "unknown chain" };
    if (wallet.onSwitch === "wait") await new Promise((resolve) => (wallet.approve = resolve));
    if (wallet.onSwitch !== "pretend") wallet.chain = params[0].chainId;
    return null;
  },
};
"""


def open_checkout(page, demo, amount="25.00", **overrides):
    session = demo.checkout(amount, **overrides)
    page.goto(session.url)
    expect_heading(page, "Send your payment")
    return session


def expect_no_way_to_pay(page, session):
    expect(page.get_by_role("img", name="QR code")).to_have_count(0)
    markup = page.content().lower()
    assert not any(each.address.lower() in markup for each in session.payment_order.payment_instructions)


def test_a_payer_watches_a_reorg_pays_again_and_returns_with_no_referrer(page, demo):
    session = open_checkout(page, demo, success_url=f"{demo.url}/healthz")

    press(page, "Pay")
    expect(page.get_by_role("heading", name=re.compile("Payment (seen|confirmed)"))).to_be_visible()
    expect_no_way_to_pay(page, session)
    expect(page.get_by_role("link", name="Return to")).to_have_count(0)

    press(page, "Reorg")
    expect_heading(page, "The network undid your payment")
    expect_no_way_to_pay(page, session)
    press(page, "Pay the full amount")
    expect(page.get_by_role("img", name="QR code")).to_be_visible()

    with page.expect_response("**/simulate"):
        press(page, "Pay")
    demo.settle()
    expect_heading(page, "Payment complete")
    expect_no_way_to_pay(page, session)
    assert demo.shop.timeline(session.payment_order)[-4:] == ["reverted", "detected", "confirmed", "finalized"]

    page.get_by_role("link", name="Return to demo").click()
    page.wait_for_url("**/healthz")
    assert page.evaluate("document.referrer") == ""


def test_an_underpayment_is_explained_until_the_merchant_accepts_it(page, demo):
    session = open_checkout(page, demo)

    press(page, "Underpay")
    expect_heading(page, "A transfer did not pay this order")
    expect(page.get_by_role("status")).to_contain_text("less than the 25.00 due. Sending the difference will not")
    expect_no_way_to_pay(page, session)

    [exception] = wait.until(lambda: demo.exceptions(session.payment_order.id), "the exception")
    assert demo.shop.resolve(exception, "accept").is_success
    expect(page.get_by_role("status")).to_contain_text("demo accepted it as payment")
    expect(page.get_by_role("status")).not_to_contain_text("did not pay")


def test_the_qr_code_and_the_copy_buttons_give_each_familys_request(page, demo):
    page.emulate_media(color_scheme="dark")
    order = open_checkout(page, demo, "1234.500001").payment_order
    evm, tron, solana = demo.shop.get(f"/v1/payment-orders/{order.id}")["payment_instructions"]
    requests = [
        (evm, f"ethereum:{evm['contract']}@84532/transfer?address={evm['address']}&uint256=1234500001"),
        (tron, tron["address"]),
        (solana, f"solana:{solana['address']}?amount=1234.500001&spl-token={solana['contract']}"),
    ]

    def copied(what: str) -> str:
        page.get_by_role("button", name=f"Copy {what}").press("Enter")
        expect(page.get_by_role("button", name=f"Copy {what}")).to_have_text("Copied")
        return page.evaluate("navigator.clipboard.readText()")

    for instruction, request in requests:
        fold = str.lower if instruction is evm else str
        picture = page.get_by_role("img", name="QR code").screenshot()
        [code] = zxingcpp.read_barcodes(Image.open(io.BytesIO(picture)))
        assert fold(code.text).split("&label=")[0] == request
        links = [link.get_attribute("href") for link in page.get_by_role("link", name="wallet app").all()]
        assert links == ([] if instruction is tron else [code.text])
        assert (copied("amount"), fold(copied("address"))) == ("1234.500001", instruction["address"])
        page.get_by_role("radio", checked=True).press("ArrowRight")


def test_a_wallet_is_switched_to_the_chain_and_asked_once_for_the_exact_transfer(page, demo):
    page.add_init_script(WALLET % "switch")
    order = open_checkout(page, demo, "25.000001").payment_order
    contract = demo.shop.get(f"/v1/payment-orders/{order.id}")["payment_instructions"][0]["contract"]

    page.get_by_role("button", name="browser wallet").dblclick()

    expect(page.get_by_text("Your wallet sent 0xabab")).to_be_visible()
    [(chain, sent)] = page.evaluate("wallet.sent")
    assert (chain, sent["chainId"], sent["to"].lower()) == (hex(84532), hex(84532), contract)
    assert sent["data"] == erc20.transfer(address_of(order), 25_000_001)
    page.get_by_role("radio", name="TRON").check()
    expect(page.get_by_role("button", name="browser wallet")).to_have_count(0)
    page.get_by_role("radio", name="Base").check()
    expect(page.get_by_role("button", name="browser wallet")).to_be_disabled()


@pytest.mark.parametrize("on_switch", ["refuse", "pretend"])
def test_a_wallet_that_stays_on_another_chain_sends_nothing(page, demo, on_switch):
    page.add_init_script(WALLET % on_switch)
    open_checkout(page, demo)

    press(page, "Pay with browser wallet")

    expect(page.get_by_text("did not switch to Base Sepolia")).to_be_visible()
    assert page.evaluate("wallet.sent") == []


def test_a_cancel_takes_the_address_away_and_stops_a_wallet_that_was_waiting(page, demo):
    page.add_init_script(WALLET % "wait")
    session = open_checkout(page, demo)
    press(page, "Pay with browser wallet")

    demo.shop.sdk.payment_orders.cancel(session.payment_order.id)
    expect_heading(page, "This order was canceled")
    with page.expect_response("**/public/**"):
        page.evaluate("wallet.approve()")
    page.wait_for_timeout(200)

    expect_no_way_to_pay(page, session)
    assert page.evaluate("wallet.sent") == []


def test_the_countdown_follows_the_server_and_ends_the_offer_before_the_order_expires(page, demo):
    page.clock.set_system_time(time.time() + 86_400)
    open_checkout(page, demo, seconds=600)
    expect(page.get_by_role("timer")).to_have_text(re.compile(r"09:\d\d left"))

    session = demo.checkout(seconds=2)
    page.goto(session.url)
    expect_heading(page, "Time is up")
    expect_no_way_to_pay(page, session)

    demo.settle()
    expect_heading(page, "This checkout has expired")
    expect_no_way_to_pay(page, session)


def test_a_lost_connection_is_told_and_mended(page, demo):
    open_checkout(page, demo)

    page.context.set_offline(True)
    expect(page.get_by_text("The connection is lost")).to_be_visible()
    page.context.set_offline(False)
    expect(page.get_by_text("The connection is lost")).to_have_count(0)


def test_a_wrong_secret_shows_nothing_and_the_printed_one_opens(page, demo):
    page.goto(demo.checkout().url + "x")
    expect_heading(page, "This payment page was not found")

    page.goto(demo.printed("Checkout"))
    expect(page.get_by_text("Test mode")).to_be_visible()


def test_a_link_opens_a_checkout_by_keyboard_and_keeps_hostile_text_inert(page, demo):
    page.set_viewport_size(PHONE)
    texts = {"title": HOSTILE, "description": HOSTILE + "w" * 300, "cancel_url": f"{demo.url}/{HOSTILE}"}
    link = demo.link(payer_fields=["name", "email", "note"], accepted_assets=PAIRS[:1], **texts)
    page.goto(link["path"])
    expect_inert_text(page, times=2)
    assert demo.shop.get(f"/v1/payment-links/{link['id']}")["checkout_count"] == 0

    for text in HOSTILE, "payer@shop.example":
        page.keyboard.press("Tab")
        page.keyboard.insert_text(text)
    page.keyboard.press("Enter")

    expect_heading(page, "Send your payment")
    expect_inert_text(page, times=2)
    [order] = wait.until(lambda: demo.shop.get(f"/v1/payment-links/{link['id']}/orders")["items"], "the order")
    assert order["payer"] == {"name": HOSTILE, "email": "payer@shop.example"}

    demo.shop.request("PATCH", f"/v1/payment-links/{link['id']}", json={"status": "inactive"})
    page.goto(link["path"])
    expect_heading(page, "This link is closed")
    expect(page.get_by_role("button")).to_have_count(0)


def test_only_http_urls_become_links(page, demo):
    """The API refuses any other, so the answer is changed on its way."""

    def tamper(route):
        script = "javascript:alert(1)"
        transfer = PAIRS[0] | {"amount": "25.00", "tx_hash": "0x1", "status": "finalized", "explorer_url": script}
        route.fulfill(
            json=route.fetch().json() | {"status": "finalized", "success_url": script, "transfers": [transfer]}
        )

    page.route("**/public/**", tamper, times=1)
    page.goto(demo.checkout().url)

    expect_heading(page, "Payment complete")
    assert page.get_by_role("link").count() == 0
