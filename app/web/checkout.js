// The checkout page: polls its session, and shows either how to pay or what became of the payment.

import { paymentPanel } from "./checkout-payment.js";
import { steps, transferCard } from "./checkout-progress.js";
import { sandboxPanel } from "./checkout-sandbox.js";
import { isPayable, load, secondsLeft } from "./checkout-session.js";
import { verdict } from "./checkout-words.js";
import { fill, h, update } from "./dom.js";
import { RequestError } from "./http.js";
import { showFailure, showFrame, verdictBox } from "./pay-frame.js";
import { button, notice, outsideLink } from "./widgets.js";

const POLL_MS = 1500;
// An ended order still changes when a transfer comes late, or is accepted.
const ENDED_POLL_MS = 5000;
const TICK_MS = 250;
const HURRY_SECONDS = 120;

/** @param {Checkout} checkout */
function openPage(checkout) {
  let isOffline = false;
  /** The transfers that the payer had been told of on asking to pay again. One more closes the form again. */
  let acknowledged = "";
  const story = () => checkout.transfers.map((it) => it.tx_hash + (it.status === "reverted")).join();

  const payment = paymentPanel(checkout);
  const sandbox = checkout.is_simulated ? sandboxPanel(payment.chain) : null;
  const connection = h("div", { role: "alert" });
  const status = h("div", { className: "stack", role: "status" });
  const timer = h("span", { role: "timer" });
  const heading = h("h2", { tabIndex: -1 }, "Send your payment");
  const howToPay = h("section", "stack", h("div", "spread", heading, timer), payment.element);
  const slot = h("div");
  const exit = h("div", "centred");
  const payAgain = button("Pay the full amount", reopen, "wide");
  const reference = h("p", "small muted centred", "Reference ", h("code", {}, checkout.id));
  showFrame(checkout, checkout.instructions, connection, status, slot, sandbox?.element, exit, reference);

  function reopen() {
    acknowledged = story();
    payment.allowAnother();
    draw();
    heading.focus();
  }

  function draw() {
    const told = verdict(checkout);
    const cards = checkout.transfers.map((transfer) => transferCard(transfer, checkout));
    update(status, told && verdictBox(told), steps(checkout.status), ...cards);
    update(connection, isOffline && notice("warn", "The connection is lost, so this page may be out of date."));
    update(exit, exitLink(checkout));
    document.title = told?.title ?? `Pay ${checkout.merchant}`;
    sandbox?.follow(checkout);
    tick();
  }

  function tick() {
    const needsSecondThought = verdict(checkout) && acknowledged !== story();
    const wanted = isPayable(checkout) ? (needsSecondThought ? payAgain : howToPay) : null;
    if (slot.firstChild !== wanted) {
      fill(slot, wanted);
      draw();
    }
    const left = secondsLeft(checkout);
    timer.className = `badge ${left < HURRY_SECONDS ? "warn" : "neutral"}`;
    update(timer, `${clock(left)} left`);
  }

  draw();
  setInterval(tick, TICK_MS);
  /** @param {Checkout | null} latest Null if the server gave no answer. */
  return (latest) => {
    isOffline = !latest;
    checkout = latest ?? checkout;
    draw();
  };
}

/** @param {Checkout} checkout */
function exitLink({ status, merchant, success_url, cancel_url }) {
  const label = `Return to ${merchant}`;
  if (status === "finalized") return outsideLink(success_url, label, { className: "button primary wide" });
  return status !== "detected" && status !== "confirmed" && outsideLink(cancel_url, label);
}

/** @param {number} seconds Under 25 hours. */
function clock(seconds) {
  const [hours, rest] = [Math.floor(seconds / 3600), new Date(seconds * 1000).toISOString().slice(14, 19)];
  return hours ? `${hours}:${rest}` : rest;
}

/**
 * A hidden page waits until it is shown, and then no longer.
 * @param {number} ms
 */
function pause(ms) {
  return new Promise((resolve) => {
    const wake = () => document.hidden || resolve(undefined);
    document.onvisibilitychange = wake;
    setTimeout(wake, ms);
  });
}

async function poll() {
  /** @type {ReturnType<typeof openPage> | undefined} */
  let show;
  for (;;) {
    try {
      const checkout = await load();
      show ??= openPage(checkout);
      show(checkout);
      await pause(["finalized", "expired", "canceled"].includes(checkout.status) ? ENDED_POLL_MS : POLL_MS);
    } catch (thrown) {
      const error = RequestError.from(thrown);
      if (error.status === 404) return showFailure(error);
      if (show) show(null);
      else showFailure(error);
      await pause(Math.max(POLL_MS, error.retryAfterSeconds * 1000));
    }
  }
}

await poll();
