import { transferNote } from "./checkout-words.js";
import { h } from "./dom.js";
import { chainName, money } from "./format.js";
import { badge, transactionLink } from "./widgets.js";

/** @type {Record<string, string>} */
const STEPS = { detected: "Seen", confirmed: "Confirmed", finalized: "Final" };

/** @param {OrderStatus} status */
export function steps(status) {
  const reached = Object.keys(STEPS).indexOf(status);
  const items = Object.values(STEPS).map((label, index) =>
    h("li", { className: index <= reached ? "done" : "", ariaCurrent: index === reached ? "step" : null }, label),
  );
  return reached >= 0 && h("ol", `steps ${status}`, ...items);
}

/**
 * @param {CheckoutTransfer} transfer
 * @param {Checkout} checkout
 */
export function transferCard(transfer, checkout) {
  const { amount, asset, chain, status } = transfer;
  const note = transferNote(transfer, checkout);
  // A green "Final" beside a transfer that paid nothing would mislead.
  const isStray = transfer.exception && transfer.resolution !== "accept" && status !== "reverted";
  const state = isStray ? badge("open", "Not counted") : badge(status, STEPS[status]);
  return h(
    "div",
    "transfer",
    h("p", "spread", h("span", {}, h("b", {}, money(amount, asset)), ` on ${chainName(chain)}`), state),
    transactionLink(transfer.tx_hash, transfer.explorer_url),
    note && h("p", "small", note),
  );
}
