// The fields that a new checkout and a new payment link share.

import { account } from "./console-session.js";
import { h } from "./dom.js";
import { pairName } from "./format.js";
import { choices, field } from "./forms.js";
import { copyable } from "./widgets.js";

export function offerFields() {
  const pairs = account.chains.flatMap(({ chain, assets }) => assets.map((asset) => ({ chain, asset })));
  const options = pairs.map((pair) => ({ value: JSON.stringify(pair), label: pairName(pair), checked: true }));
  return [
    field("Title", "title", { required: true }),
    field("Description (optional)", "description"),
    field("Amount", "amount", { required: true, inputMode: "decimal", placeholder: "25.00" }),
    choices("Accept", "checkbox", "pairs", options),
  ];
}

/** @param {import("./forms.js").Values} values */
export function offerFrom({ text, all }) {
  return {
    title: text("title"),
    description: text("description"),
    amount: text("amount"),
    // Lets payers share an address; with single addresses it changes nothing.
    amount_mode: "auto",
    accepted_assets: all("pairs").map((pair) => JSON.parse(pair)),
  };
}

/** @param {string} path Of a page for payers. */
export function pageAddress(path) {
  const href = location.origin + path;
  return h("div", {}, copyable("link", href), h("a", { href, target: "_blank" }, "Open the page"));
}
