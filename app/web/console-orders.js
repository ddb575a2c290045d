import { actionButton } from "./console-actions.js";
import { offerFields, offerFrom, pageAddress } from "./console-offer.js";
import { heading, linkTo, readPage, statusTabs, table, time } from "./console-parts.js";
import { post, withQuery } from "./console-session.js";
import { h } from "./dom.js";
import { money } from "./format.js";
import { field } from "./forms.js";
import { badge } from "./widgets.js";

const STATUSES = ["all", "created", "detected", "confirmed", "finalized", "reverted", "expired", "canceled"];
// Under the sandbox's limit of 30, with room for a clock that is off.
const CHECKOUT_MINUTES = 20;

/** @type {View} */
export async function orders(place) {
  const { status, tabs } = statusTabs(place, STATUSES);
  const { items, pager } = await readPage("/payment-orders", place, { status });
  const list = table(
    /** @type {Order[]} */ (items),
    {
      Order: (it) => h("div", "clipped", linkTo("orders", it.id, it.merchant_order_id)),
      Amount: (it) => h("b", {}, money(it.amount, it.settlement_asset)),
      Status: (it) => badge(it.status),
      ID: (it) => linkTo("orders", it.id),
      Created: (it) => time(it.created_at),
    },
    "No orders here.",
  );
  return [heading("Orders", null, createButton()), tabs, list, pager];
}

function createButton() {
  return actionButton("Create checkout", {
    title: "New checkout",
    text: `One order, with a page on which to pay it within ${CHECKOUT_MINUTES} minutes.`,
    style: "primary",
    fields: () => [field("Your order ID", "merchant_order_id", { required: true }), ...offerFields()],
    async run(values) {
      const merchant_order_id = values.text("merchant_order_id");
      const expires_at = new Date(Date.now() + CHECKOUT_MINUTES * 60_000).toISOString();
      const { id, client_secret } = await post("/checkout-sessions", {
        ...offerFrom(values),
        merchant_order_id,
        expires_at,
      });
      return pageAddress(withQuery(`/c/${id}`, { client_secret }));
    },
  });
}
