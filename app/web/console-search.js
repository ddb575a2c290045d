import { heading } from "./console-parts.js";
import { get, withQuery } from "./console-session.js";
import { transferCard } from "./console-transfers.js";
import { h } from "./dom.js";
import { notice } from "./widgets.js";

/** @type {Record<string, string>} */
const ROUTES_BY_PREFIX = { exc: "exceptions", whd: "deliveries", we: "endpoints", pl: "links" };

export function searchBox() {
  const input = h("input", {
    type: "search",
    ariaLabel: "Search",
    placeholder: "Search by order ID, hash, address or link",
  });
  const element = h("form", { role: "search" }, input);
  element.onsubmit = (event) => {
    event.preventDefault();
    const q = quoted(input.value.trim());
    if (q) location.hash = withQuery("#/search", { q });
  };
  return element;
}

/**
 * A link to a checkout or an explorer ends in what it is about. The rest may hold a secret, and is dropped.
 * @param {string} text
 */
function quoted(text) {
  return /^https?:\/\/[^?]*\/(\w{20,})\/?(?:[?#]|$)/.exec(text)?.[1] ?? text;
}

/** @type {View} */
export async function search({ query }) {
  const q = query.get("q") ?? "";
  /** @type {Explanation} */
  const { kind, order, summary, transfers } = await get("/explain", { q });
  const route = order ? `orders/${order.id}` : kind === "unknown" && (await routeOf(q));
  if (route) {
    location.replace(`#/${route}`);
    return [];
  }
  return [
    heading("Search"),
    h("code", "muted", q),
    transfers.length !== 1 && notice("neutral", summary),
    ...transfers.map((transfer) => transferCard(transfer)),
  ];
}

/** @param {string} id */
async function routeOf(id) {
  const prefix = /^([a-z]+)_\w{20,}$/.exec(id)?.[1] ?? "";
  if (prefix === "cs") return `orders/${(await get(`/checkout-sessions/${id}`)).payment_order.id}`;
  return Object.hasOwn(ROUTES_BY_PREFIX, prefix) && `${ROUTES_BY_PREFIX[prefix]}/${id}`;
}
