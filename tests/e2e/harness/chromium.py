"""Headless Chromium that can reach only loopback, and pages that fail their test if they misbehave."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, Page, expect, sync_playwright

from harness import process, wait

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PHONE = {"width": 360, "height": 740}
HOSTILE = "<img src=x onerror=alert(1)>\"'</p><script>alert(2)</script>"

# The page's own policy cannot report: it may connect to nothing else.
REPORT_VIOLATIONS = """
addEventListener("securitypolicyviolation", (event) => reportViolation(`${event.violatedDirective} ${event.sample}`));
"""


@contextmanager
def launch() -> Iterator[Browser]:
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "Chromium is not on PATH: install the package `chromium`"
    expect.set_options(timeout=wait.PATIENCE_SECONDS * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS, env=process.clean_environment())
        yield browser
        browser.close()


@contextmanager
def watched_page(browser: Browser, origin: str, **options) -> Iterator[Page]:
    """Fails on a script error, an alert, a breach of the content policy, a referrer or a request to another host."""
    faults: list[str] = []

    def check(request) -> None:
        if not request.url.removeprefix("blob:").startswith(f"{origin}/"):
            faults.append(f"a request to {request.url}")
        if request.headers.get("referer"):
            faults.append(f"a referrer sent to {request.url}")

    def refuse(dialog) -> None:
        faults.append(f"a dialog: {dialog.message}")
        dialog.dismiss()

    with browser.new_context(base_url=origin, permissions=["clipboard-read", "clipboard-write"], **options) as context:
        context.set_default_timeout(wait.PATIENCE_SECONDS * 1000)
        context.expose_function("reportViolation", lambda what: faults.append(f"a violation of {what}"))
        context.add_init_script(REPORT_VIOLATIONS)
        context.on("request", check)
        context.on("dialog", refuse)
        context.on("weberror", lambda error: faults.append(f"a script error: {error.error}"))
        yield context.new_page()
    assert faults == []


def press(scope, name: str) -> None:
    scope.get_by_role("button", name=name, exact=True).click()


def expect_heading(page: Page, text: str) -> None:
    expect(page.get_by_role("heading", name=text, exact=True)).to_be_visible()


def expect_inert_text(page: Page, times: int = 1) -> None:
    """`HOSTILE` is on show, letter for letter, and has made no element and no sideways scroll."""
    wait.until(lambda: page.locator("body").inner_text().count(HOSTILE) >= times, "the hostile text")
    assert page.locator("body script, img[onerror]").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
