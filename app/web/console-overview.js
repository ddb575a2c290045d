import { barChart, meter } from "./chart.js";
import { heading, section, table } from "./console-parts.js";
import { get } from "./console-session.js";
import { h } from "./dom.js";
import { chainName, count, duration } from "./format.js";
import { badge, notice, toneOf } from "./widgets.js";

const PERIODS = [7, 14, 30, 90];
const BEHIND_SECONDS = 120;
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", timeZone: "UTC" });
const COMPACT = new Intl.NumberFormat("en", { notation: "compact" });
const DOLLARS = new Intl.NumberFormat("en", { style: "currency", currency: "USD" });

/** @type {View} */
export async function overview({ query }) {
  const period = Number(query.get("days")) || 14;
  /** @type {[Overview, Account, {pools: Pool[]}]} */
  const [figures, { chains }, { pools }] = await Promise.all([
    get("/overview", { days: period }),
    get("/account"),
    get("/addresses/pools"),
  ]);
  const periods = PERIODS.map((days) =>
    h("a", { href: `#/overview?days=${days}`, ariaCurrent: days === period ? "true" : null }, `${days} days`),
  );
  const lowPools = pools.filter((pool) => pool.is_low).length;
  return [
    heading("Overview", null, h("nav", { className: "tabs", ariaLabel: "Period" }, ...periods)),
    figures.is_partial && notice("warn", "The charts cover only the newest 100,000 orders."),
    h(
      "div",
      "tiles",
      tile("Open exceptions", figures.open_exceptions, "#/exceptions"),
      tile("Dead letters", figures.dead_letters, "#/deliveries?status=dead_letter"),
      tile("Low pools", lowPools, "#/pools"),
    ),
    h("div", "charts", ...charts(figures.days)),
    section("Chains", chainTable(chains)),
  ];
}

/**
 * @param {string} label
 * @param {number} number
 * @param {string} href
 */
function tile(label, number, href) {
  const className = `card tile ${number ? "warn" : ""}`;
  return h("a", { href, className }, h("span", "muted", label), h("b", "figure", number.toLocaleString("en")));
}

/** @param {Overview["days"]} days */
function charts(days) {
  /** @typedef {(day: Overview["days"][number]) => number | null} Measure */
  /** @param {Measure} measure */
  const sum = (measure) => days.reduce((total, day) => total + (measure(day) ?? 0), 0);
  /**
   * @param {Measure} measure
   * @param {(value: number) => string} format
   */
  const points = (measure, format) =>
    days.map((day) => {
      const value = measure(day);
      return { label: DAY.format(new Date(day.date)), value, text: value === null ? "none" : format(value) };
    });
  /** @param {number} share */
  const percent = (share) => `${Math.round(100 * share)}%`;
  const [orders, finalized] = [sum((day) => day.orders), sum((day) => day.finalized)];
  const latest = days.findLast((day) => day.median_seconds_to_final !== null)?.median_seconds_to_final ?? null;
  const [unit, unitName] = days.some((day) => (day.median_seconds_to_final ?? 0) > 100) ? [60, "min"] : [1, "s"];
  return [
    barChart({
      title: "Finalized volume",
      headline: DOLLARS.format(sum((day) => Number(day.volume))),
      points: points((day) => Number(day.volume), DOLLARS.format),
      tick: COMPACT.format,
    }),
    barChart({
      title: `Conversion: ${finalized.toLocaleString("en")} of ${count(orders, "order")} paid`,
      headline: orders ? percent(finalized / orders) : "–",
      points: points((day) => (day.orders ? day.finalized / day.orders : null), percent),
      tick: percent,
      top: 1,
    }),
    barChart({
      title: "Median time to final, latest day",
      headline: latest === null ? "–" : duration(latest),
      points: points(
        (day) => day.median_seconds_to_final && day.median_seconds_to_final / unit,
        (value) => duration(value * unit),
      ),
      tick: (value) => `${value} ${unitName}`,
    }),
  ];
}

/** @param {ChainState} chain */
function health({ is_halted, lag_seconds }) {
  if (is_halted) return "halted";
  if (lag_seconds === null) return "unread";
  return lag_seconds > BEHIND_SECONDS ? "behind" : "healthy";
}

/** @param {ChainState[]} chains */
function chainTable(chains) {
  return table(
    chains,
    {
      Chain: (it) => chainName(it.chain),
      Status: (it) => badge(health(it)),
      Lag: (it) =>
        it.lag_seconds !== null &&
        meter(0.03 + it.lag_seconds / BEHIND_SECONDS, toneOf(health(it)), duration(it.lag_seconds)),
      Head: (it) => it.head?.toLocaleString("en"),
      Final: (it) => it.finalized?.toLocaleString("en"),
    },
    "No chain is configured for this environment.",
  );
}
