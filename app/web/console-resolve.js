// The dialog in which an operator decides an exception.

import { actionButton } from "./console-actions.js";
import { get, post } from "./console-session.js";
import { h } from "./dom.js";
import { chainName, money, shorten, words } from "./format.js";
import { choices, field } from "./forms.js";
import { notice } from "./widgets.js";

const NAME_STORED_AS = "stablepipe.operator";

const RESOLUTIONS = [
  { value: "accept", label: "Accept", hint: "It pays the order, whatever its amount." },
  { value: "refund", label: "Refund", hint: "Records the decision. You send the money yourself." },
  { value: "credit", label: "Credit", hint: "Records that you credited the payer elsewhere." },
  { value: "ticket", label: "Ticket", hint: "Someone is looking into it. Can be replaced later." },
];

/** @param {PaymentException} it */
export function resolveButton(it) {
  if (it.status === "reverted" || (it.status === "resolved" && it.resolution !== "ticket")) return null;
  return actionButton("Resolve", {
    title: `${words(it.kind)}: ${money(it.amount, it.asset)} on ${chainName(it.chain)}`,
    fields: () => fields(it),
    async run({ text, all }) {
      const [resolution, by] = [text("resolution"), text("by") ?? ""];
      const paying = resolution === "accept" && { payment_order_id: text("order"), with: all("with") };
      await post(`/exceptions/${it.id}/resolve`, { resolution, by, note: text("note"), ...paying });
      sessionStorage.setItem(NAME_STORED_AS, by);
    },
  });
}

/** @param {PaymentException} it */
async function fields({ id, payment_order_id, transfer_status }) {
  // These only inform the choice, which can be made without them.
  /** @type {[Order, Page<PaymentException>] | []} */
  const [order, open] = payment_order_id
    ? await Promise.all([
        get(`/payment-orders/${payment_order_id}`),
        get("/exceptions", { payment_order_id, status: "open" }),
      ]).catch(() => [])
    : [];
  const others = (open?.items ?? [])
    .filter((other) => other.id !== id)
    .map((other) => ({ value: other.id, label: money(other.amount, other.asset), hint: shorten(other.tx_hash) }));
  return [
    order &&
      h(
        "p",
        "muted",
        `Order ${order.merchant_order_id} asks for ${money(order.amount)}. Its status is ${order.status}.`,
      ),
    transfer_status !== "finalized" && notice("warn", "This transfer is not final yet. Send no refund until it is."),
    choices("Resolution", "radio", "resolution", RESOLUTIONS),
    h(
      "div",
      "stack if-accepted",
      field("Order that it pays", "order", { value: payment_order_id ?? "", placeholder: "po_…" }),
      others.length > 0 && choices("Accept together with", "checkbox", "with", others),
    ),
    field("Your name", "by", { required: true, value: sessionStorage.getItem(NAME_STORED_AS) ?? "" }),
    field("Note (optional)", "note"),
  ];
}
