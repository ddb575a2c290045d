// What the console's views are laid out with.

import { account, get, withQuery } from "./console-session.js";
import { h } from "./dom.js";
import { count, shorten, words } from "./format.js";
import { transactionLink } from "./widgets.js";

const PAGE_SIZE = 25;
const TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

/**
 * @param {string} title
 * @param {Child} state
 * @param {Child[]} actions
 */
export function heading(title, state = null, ...actions) {
  return h("header", "heading", h("h1", {}, title), state, h("div", "actions", ...actions));
}

/**
 * @param {string} title
 * @param {Child[]} children
 */
export function section(title, ...children) {
  return h("section", "section", h("h2", {}, title), ...children);
}

/** @param {Record<string, Child>} entries Blank ones are left out. */
export function facts(entries) {
  const rows = Object.entries(entries).map(
    ([term, value]) => value && h("div", {}, h("dt", {}, term), h("dd", {}, value)),
  );
  return h("dl", "facts card", ...rows);
}

/**
 * @template Item
 * @param {Item[]} items
 * @param {Record<string, (item: Item) => Child>} columns By title. That of the buttons is "".
 * @param {string} whenEmpty
 */
export function table(items, columns, whenEmpty) {
  if (!items.length) return h("p", "card empty", whenEmpty);
  const cells = Object.entries(columns);
  const head = h("tr", {}, ...cells.map(([title]) => h(title ? "th" : "td", {}, title)));
  const rows = items.map((item) => {
    const row = cells.map(([title, cell]) => {
      const element = h("td", {}, h("div", title ? "" : "actions", cell(item)));
      // A phone has no room for the head, and shows this instead.
      element.dataset.title = title;
      return element;
    });
    return h("tr", {}, ...row);
  });
  return h("div", "card rows", h("table", {}, h("thead", {}, head), h("tbody", {}, ...rows)));
}

/**
 * Reads the page that the address asks for, and makes the links to its neighbours.
 * @param {string} path
 * @param {Place} place
 * @param {import("./console-session.js").Query} filter
 */
export async function readPage(path, place, filter = {}) {
  const offset = Number(place.query.get("offset")) || 0;
  const page = await get(path, { ...filter, limit: PAGE_SIZE, offset });
  /**
   * @param {string} label
   * @param {number} to
   */
  const turn = (label, to) => h("a", { className: "button", href: here(place, { offset: Math.max(0, to) }) }, label);
  const turns = h(
    "div",
    "actions",
    offset > 0 && turn("Newer", offset - PAGE_SIZE),
    page.has_more && turn("Older", offset + PAGE_SIZE),
  );
  const range = page.items.length < page.total ? `${offset + 1}–${offset + page.items.length} of ` : "";
  const pager =
    page.total > 0 && h("div", "spread small", h("span", "muted", range + count(page.total, "result")), turns);
  return { ...page, pager };
}

/**
 * @param {Place} place
 * @param {import("./console-session.js").Query} changes
 */
function here(place, changes) {
  return withQuery(location.hash.split("?")[0] ?? "", { ...Object.fromEntries(place.query), ...changes });
}

/**
 * @param {Place} place
 * @param {string[]} statuses With "all" among them. The first is the default.
 */
export function statusTabs(place, statuses) {
  const chosen = place.query.get("status") ?? statuses[0];
  const links = statuses.map((status) =>
    h("a", { href: here(place, { status, offset: 0 }), ariaCurrent: status === chosen ? "true" : null }, words(status)),
  );
  return {
    status: chosen === "all" ? null : chosen,
    tabs: h("nav", { className: "tabs", ariaLabel: "Status" }, ...links),
  };
}

/**
 * @param {string} kind The first part of the route, such as `orders`.
 * @param {string | null} id
 * @param {string} [label]
 */
export function linkTo(kind, id, label) {
  return id && h("a", { href: `#/${kind}/${id}`, title: id }, label || h("code", {}, shorten(id)));
}

/** @param {{chain: string, tx_hash: string | null}} transfer */
export function transaction({ chain, tx_hash }) {
  const explorer = account.chains.find((it) => it.chain === chain)?.explorer;
  return tx_hash && transactionLink(tx_hash, explorer?.replace("{}", tx_hash));
}

/** @param {string | null} at */
export function time(at) {
  return at && h("time", { dateTime: at, title: at }, TIME.format(new Date(at)));
}

/** @param {object} value */
export function json(value) {
  return h("pre", "card", JSON.stringify(value, null, 2));
}
