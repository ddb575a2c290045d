import { actionButton } from "./console-actions.js";
import { offerFields, offerFrom, pageAddress } from "./console-offer.js";
import { facts, heading, linkTo, readPage, section, table, time } from "./console-parts.js";
import { call, post } from "./console-session.js";
import { h } from "./dom.js";
import { count, money, pairName, words } from "./format.js";
import { choices } from "./forms.js";
import { badge, copyButton } from "./widgets.js";

const PAYER_FIELDS = ["name", "email", "reference", "note"];

/** @type {View} */
export async function links(place) {
  const { items, pager } = await readPage("/payment-links", place);
  const list = table(
    /** @type {PaymentLink[]} */ (items),
    {
      Title: (it) => linkTo("links", it.id, it.title),
      Amount: (it) => h("b", {}, money(it.amount)),
      Status: (it) => badge(it.status),
      Checkouts: (it) => String(it.checkout_count),
      "": (it) => copyButton("link", location.origin + it.path),
    },
    "No payment links yet. A link is a page on which anyone can pay one price.",
  );
  return [heading("Payment links", null, createButton()), list, pager];
}

function createButton() {
  const asked = PAYER_FIELDS.map((value) => ({ value, label: words(value) }));
  return actionButton("Create link", {
    title: "New payment link",
    style: "primary",
    fields: () => [...offerFields(), choices("Ask the payer for", "checkbox", "payer_fields", asked)],
    async run(values) {
      const { id } = await post("/payment-links", { ...offerFrom(values), payer_fields: values.all("payer_fields") });
      location.hash = `#/links/${id}`;
    },
  });
}

/** @type {View} */
export async function link(place) {
  /** @type {Page<LinkOrder> & {link: PaymentLink, completed: number, pager: Child}} */
  const { link: it, completed, items, pager } = await readPage(`/payment-links/${place.id}/orders`, place);
  const details = facts({
    Page: pageAddress(it.path),
    Amount: money(it.amount),
    Description: it.description,
    Accepts: it.accepted_assets.map(pairName).join(", "),
    Paid: `${completed} of ${count(it.checkout_count, "checkout")}`,
  });
  const orders = table(
    items,
    {
      Order: (order) => linkTo("orders", order.id),
      Amount: (order) => money(order.amount),
      Status: (order) => badge(order.status),
      Payer: (order) => Object.values(order.payer ?? {}).join(" · "),
      Created: (order) => time(order.created_at),
    },
    "No one has opened a checkout from it yet.",
  );
  return [heading(it.title, badge(it.status), statusButton(it)), details, section("Orders", orders, pager)];
}

/** @param {PaymentLink} it */
function statusButton({ id, status }) {
  const [label, next] = status === "active" ? ["Deactivate", "inactive"] : ["Activate", "active"];
  return actionButton(label, {
    title: `${label} this link?`,
    text: "Only an active link opens new checkouts. Those that are open already can still be paid.",
    run: () => call(`/payment-links/${id}`, { method: "PATCH", body: { status: next } }),
  });
}
