// What the checkout and the link page share: the offer on one side, and the page's own work on the other.

import { fill, h, svg } from "./dom.js";
import { money } from "./format.js";
import { badge } from "./widgets.js";

/** @type {Record<Tone, string>} */
const ICONS = {
  good: "M7 12.5l3.5 3.5 6.5-7.5",
  busy: "M12 6.5V12l3.5 2",
  warn: "M12 7v6m0 4v.01",
  bad: "M8.5 8.5l7 7m0-7l-7 7",
  neutral: "M8 12h8",
};

/**
 * @param {Offer} offer
 * @param {Pair[]} pairs
 * @param {Child[]} children
 */
export function showFrame(offer, pairs, ...children) {
  const assets = [...new Set(pairs.map((pair) => pair.asset))].join(" or ");
  const isTest = offer.env !== "live";
  document.title = `Pay ${offer.merchant}`;
  const summary = h(
    "header",
    "offer",
    h("p", "merchant", h("b", {}, offer.merchant), isTest && badge("sandbox", "Test mode")),
    h("h1", {}, offer.title || `Pay ${offer.merchant}`),
    h("p", "price", money(offer.amount), " ", h("small", {}, assets)),
    offer.description && h("p", "description", offer.description),
    isTest && h("p", "small muted", "Test networks only. Send no real money."),
  );
  fill(document.body, h("div", "frame", summary, h("main", "stack", ...children)));
}

/** @typedef {{tone: Tone, title: string, text: string}} Verdict */

/** @param {Verdict} verdict */
export function verdictBox({ tone, title, text }) {
  const icon = svg(
    "svg",
    { viewBox: "0 0 24 24", class: tone, "aria-hidden": "true" },
    svg("path", { d: ICONS[tone] }),
  );
  return h("div", "verdict", icon, h("h2", {}, title), h("p", "muted", text));
}

/** @param {import("./http.js").RequestError} error */
export function showFailure({ status, message }) {
  const [title, text] =
    status === 404
      ? ["This payment page was not found", "Check that you have the whole link, or ask the seller for a new one."]
      : ["This payment page could not be loaded", message];
  fill(document.body, h("main", "alone", verdictBox({ tone: "bad", title, text })));
}
