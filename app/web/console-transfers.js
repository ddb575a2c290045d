import { linkTo, transaction } from "./console-parts.js";
import { h } from "./dom.js";
import { chainName, money } from "./format.js";
import { badge } from "./widgets.js";

/**
 * @param {ExplainedTransfer} transfer
 * @param {string} [onOrder] The order on whose page it is shown.
 */
export function transferCard(transfer, onOrder) {
  const { amount_decimal, asset, chain, status, outcome, explanation, payment_order_id, exception_id } = transfer;
  return h(
    "div",
    "card section",
    h(
      "p",
      "spread",
      h("span", {}, h("b", {}, money(amount_decimal, asset)), ` on ${chainName(chain)}`),
      h("span", "actions", outcome !== "payment" && badge(outcome), badge(status)),
    ),
    h("p", "small muted", explanation),
    h(
      "div",
      "references small",
      transaction(transfer),
      payment_order_id !== onOrder && linkTo("orders", payment_order_id, "View order"),
      linkTo("exceptions", exception_id, "View exception"),
    ),
  );
}
