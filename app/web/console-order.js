import { actionButton } from "./console-actions.js";
import { deliveryTable } from "./console-deliveries.js";
import { facts, heading, json, readPage, section, table, time, transaction } from "./console-parts.js";
import { get, post } from "./console-session.js";
import { transferCard } from "./console-transfers.js";
import { h } from "./dom.js";
import { money, pairName, words } from "./format.js";
import { badge, copyable, toneOf } from "./widgets.js";

/** @type {Record<string, string>} */
const REASONS = {
  order_created: "The payer was given an instruction",
  deposit_detected: "A matching transfer is in a block",
  threshold_reached: "Its block met the threshold",
  block_finalized: "Its block is final: safe to ship",
  chain_reorg: "Its block was replaced",
  deadline_passed: "The window ended unpaid",
  manual_cancel: "The merchant withdrew it",
  accepted: "An exception was accepted as payment",
  operator_expired: "An operator ended it",
};

/** @type {View} */
export async function order(place) {
  const payment_order_id = place.id;
  /** @type {[Order, Explanation, Page<Refund>, Page<Delivery> & {pager: Child}]} */
  const [it, { transfers }, refunds, deliveries] = await Promise.all([
    get(`/payment-orders/${place.id}`),
    get("/explain", { q: place.id }),
    get("/refunds", { payment_order_id }),
    readPage("/webhook-deliveries", place, { payment_order_id, extra_events: true }),
  ]);
  const cards = transfers.map((transfer) => transferCard(transfer, it.id));
  return [
    heading(money(it.amount, it.settlement_asset), badge(it.status), ...endings(it)),
    h("div", "columns", section("Timeline", timeline(it)), section("Details", details(it))),
    section("Transfers", ...cards, !cards.length && h("p", "card empty", "No transfer is tied to this order.")),
    refunds.total > 0 && section("Refunds", refundTable(refunds.items)),
    section("Webhook deliveries", deliveryTable(deliveries.items, "Endpoint"), deliveries.pager),
    section(
      "Instructions",
      table(it.payment_instructions, { Token: pairName, Address: ({ address }) => copyable("address", address) }, ""),
    ),
    it.metadata && Object.keys(it.metadata).length > 0 && section("Metadata", json(it.metadata)),
  ];
}

/** @param {Order} it */
function timeline(it) {
  const entries = (it.timeline ?? []).map(({ at, to, reason }) =>
    h("li", toneOf(to), h("b", {}, words(to)), time(at), h("p", "small muted", REASONS[reason] ?? words(reason))),
  );
  return h("ol", "card timeline", ...entries);
}

/** @param {Order} it */
function details(it) {
  return facts({
    ID: copyable("order ID", it.id),
    "Your order ID": copyable("merchant order ID", it.merchant_order_id),
    Requested: it.requested_amount !== it.amount && money(it.requested_amount),
    Created: time(it.created_at),
    Deadline: time(it.expires_at),
  });
}

/** @param {Refund[]} refunds */
function refundTable(refunds) {
  return table(
    refunds,
    {
      Amount: (it) => money(it.amount, it.asset),
      Status: (it) => badge(it.status),
      To: (it) => copyable("address", it.destination_address),
      Transaction: transaction,
    },
    "",
  );
}

/** @param {Order} it */
function endings({ id, status }) {
  const late = "A transfer that is on its way will become an exception.";
  return [
    status === "created" &&
      actionButton("Cancel order", {
        title: "Cancel this order?",
        text: late,
        style: "danger",
        run: () => post(`/payment-orders/${id}/cancel`),
      }),
    (status === "created" || status === "reverted") &&
      actionButton("Expire now", {
        title: "Expire this order?",
        text: `This is for an order that a stalled chain holds open. ${late}`,
        style: "danger",
        run: () => post(`/payment-orders/${id}/expire`),
      }),
  ];
}
