// Bar charts. Coordinates are percentages, so a chart fits any width while its text keeps its size.

import { h, svg } from "./dom.js";

/** @typedef {{label: string, value: number | null, text: string}} Point A null value has no bar. */

/** @param {number} share */
const percent = (share) => `${(100 * share).toFixed(2)}%`;

/** @param {number} value */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return ([1, 2, 4, 6, 8].find((step) => step * unit >= value) ?? 10) * unit;
}

/**
 * @param {{title: string, headline: string, points: Point[], tick: (value: number) => string, top?: number}} chart
 */
export function barChart({ title, headline, points, tick, top }) {
  const highest = top ?? roundUp(Math.max(2, ...points.map((point) => point.value ?? 0)));
  const width = 1 / points.length;
  const lines = [0, 0.5, 1].map((share) => svg("line", { x2: "100%", y1: percent(share), y2: percent(share) }));
  const bars = points.map(({ label, value, text }, index) => {
    const share = value !== null ? Math.max(0.01, value / highest) : 0;
    const column = { x: percent((index + 0.15) * width), width: percent(0.7 * width) };
    return svg(
      "g",
      {},
      svg("title", {}, `${label}: ${text}`),
      svg("rect", { ...column, class: "column", height: "100%" }),
      svg("rect", { ...column, y: percent(1 - share), height: percent(share), rx: 2 }),
    );
  });
  const spoken = points.filter((point) => point.value).map(({ label, text }) => `${label}: ${text}`);
  return h(
    "figure",
    "card chart",
    h("figcaption", {}, h("span", "muted", title), h("b", "figure", headline)),
    h("div", "scale", ...[highest, highest / 2, 0].map((value) => h("span", {}, tick(value)))),
    svg("svg", { role: "img", "aria-label": `${title}. ${spoken.join("; ")}` }, ...lines, ...bars),
    h("div", "spread dates", h("span", {}, points[0]?.label), h("span", {}, points.at(-1)?.label)),
  );
}

/**
 * One bar on its side, for a table's cell.
 * @param {number} share
 * @param {Tone} tone
 * @param {string} text
 */
export function meter(share, tone, text) {
  const bar = svg("rect", { width: percent(Math.min(1, share)), height: "100%", rx: 3 });
  return h("span", "meter", svg("svg", { class: tone, "aria-hidden": "true" }, bar), text);
}
