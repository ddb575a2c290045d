import { facts, heading, linkTo, readPage, section, statusTabs, table, time, transaction } from "./console-parts.js";
import { resolveButton } from "./console-resolve.js";
import { get } from "./console-session.js";
import { h } from "./dom.js";
import { chainName, money, words } from "./format.js";
import { badge, copyable, notice } from "./widgets.js";

/** @type {Record<ExceptionKind, string>} */
const MEANINGS = {
  unmatched: "No one order could be meant by this transfer.",
  duplicate: "The order was already paid.",
  late: "The transfer came after the order had ended.",
  wrong_chain: "The order does not use this address on this chain.",
  wrong_asset: "The order does not take this token there.",
  underpaid: "The transfer is less than the order asked for.",
  overpaid: "The transfer is more than the order asked for.",
};

/** @param {PaymentException} it */
function state({ status, resolution }) {
  return badge(status, status === "resolved" ? `Resolved: ${resolution}` : undefined);
}

/** @type {View} */
export async function exceptions(place) {
  const { status, tabs } = statusTabs(place, ["open", "resolved", "reverted", "all"]);
  const { items, pager } = await readPage("/exceptions", place, { status });
  const list = table(
    /** @type {PaymentException[]} */ (items),
    {
      Kind: (it) => linkTo("exceptions", it.id, words(it.kind)),
      Received: (it) => h("b", {}, money(it.amount, it.asset)),
      Chain: (it) => chainName(it.chain),
      Order: (it) => linkTo("orders", it.payment_order_id),
      Status: state,
      Seen: (it) => time(it.created_at),
      "": resolveButton,
    },
    status === "open" ? "Nothing waits for a decision." : "No exceptions here.",
  );
  return [heading("Exceptions"), tabs, list, pager];
}

/** @type {View} */
export async function exception({ id }) {
  /** @type {PaymentException} */
  const it = await get(`/exceptions/${id}`);
  /** @type {Order | null} */
  const order = it.payment_order_id ? await get(`/payment-orders/${it.payment_order_id}`) : null;
  const transfer = facts({
    Received: h("b", {}, money(it.amount, it.asset)),
    Due: order && money(order.amount),
    Order: order && h("span", "actions", linkTo("orders", order.id, order.merchant_order_id), badge(order.status)),
    Chain: chainName(it.chain),
    Transaction: h("span", "actions", transaction(it), badge(it.transfer_status)),
    From: copyable("sender", it.from_address),
    To: copyable("address", it.address),
    Seen: time(it.created_at),
    ID: copyable("exception ID", it.id),
  });
  const decision =
    it.resolution &&
    facts({ Decision: words(it.resolution), By: it.resolved_by, At: time(it.resolved_at), Note: it.note });
  return [
    heading(words(it.kind), state(it), resolveButton(it)),
    notice("neutral", MEANINGS[it.kind]),
    section("Transfer", transfer),
    decision && section("Resolution", decision),
  ];
}
