// The console's frame and router. A view is a function from a place to nodes, run again to stay current.

import { CHANGED } from "./console-actions.js";
import { deliveries, delivery } from "./console-deliveries.js";
import { endpoint, endpoints } from "./console-endpoints.js";
import { exception, exceptions } from "./console-exceptions.js";
import { exportBooks } from "./console-export.js";
import { keys } from "./console-keys.js";
import { link, links } from "./console-links.js";
import { brand, keyInAddress, logIn } from "./console-login.js";
import { order } from "./console-order.js";
import { orders } from "./console-orders.js";
import { overview } from "./console-overview.js";
import { heading } from "./console-parts.js";
import { pools } from "./console-pools.js";
import { search, searchBox } from "./console-search.js";
import { account, signOut } from "./console-session.js";
import { fill, h, update } from "./dom.js";
import { RequestError } from "./http.js";
import { badge, button, notice } from "./widgets.js";

const REFRESH_MS = 3000;
// Lists trail a change by a moment.
const AFTER_CHANGE_MS = 400;

/** @type {Record<string, {label?: string, list: View, one?: View, refreshMs?: number}>} */
const ROUTES = {
  overview: { label: "Overview", list: overview, refreshMs: 15_000 },
  orders: { label: "Orders", list: orders, one: order },
  exceptions: { label: "Exceptions", list: exceptions, one: exception },
  links: { label: "Payment links", list: links, one: link },
  endpoints: { label: "Endpoints", list: endpoints, one: endpoint },
  deliveries: { label: "Deliveries", list: deliveries, one: delivery },
  pools: { label: "Pools", list: pools },
  keys: { label: "API keys", list: keys },
  export: { label: "Export", list: exportBooks, refreshMs: 0 },
  // A search may ask the chains' nodes.
  search: { list: search, refreshMs: 0 },
};

const menu = h("nav", { ariaLabel: "Console" });
const problem = h("div", { role: "alert" });
const content = h("div", { className: "view", tabIndex: -1 });
let turn = 0;
let timer = 0;

function locate() {
  // An id goes into API paths, so it may hold nothing but word characters.
  const [, name = "overview", id = "", query] = /^#\/(\w+)(?:\/(\w+))?(?:\?(.*))?$/.exec(location.hash) ?? [];
  const route = Object.hasOwn(ROUTES, name) ? ROUTES[name] : undefined;
  const view = (id ? route?.one : route?.list) ?? (async () => [heading("There is no such page")]);
  return { name, view, place: { id, query: new URLSearchParams(query) }, refreshMs: route?.refreshMs ?? REFRESH_MS };
}

async function draw() {
  const { view, place, refreshMs } = locate();
  const ownTurn = ++turn;
  const result = await view(place).catch(RequestError.from);
  if (ownTurn !== turn) return;
  const hasFailed = result instanceof RequestError;
  update(problem, hasFailed && notice("bad", result.message));
  // A failed refresh leaves what was on show, but a failed move must not leave another page's.
  if (!hasFailed) update(content, ...result);
  else if (content.inert) fill(content);
  if (content.inert) {
    content.inert = false;
    content.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  document.title = `${content.querySelector("h1")?.textContent ?? "Console"} · ${account.org}`;
  if (refreshMs) refreshIn(refreshMs);
}

/** @param {number} ms */
function refreshIn(ms) {
  clearTimeout(timer);
  timer = setTimeout(() => {
    const isInUse = document.querySelector("dialog") || getSelection()?.toString();
    if (document.hidden || isInUse) refreshIn(ms);
    else draw();
  }, ms);
}

function move() {
  const { name } = locate();
  const entries = Object.entries(ROUTES).map(
    ([path, { label }]) => label && h("a", { href: `#/${path}`, ariaCurrent: path === name ? "page" : null }, label),
  );
  fill(menu, ...entries);
  clearTimeout(timer);
  content.inert = true;
  draw();
}

addEventListener("hashchange", () => keyInAddress() !== null && location.reload());
await logIn();
const tenant = h("p", "actions", h("b", {}, account.org), badge(account.env), account.read_only && badge("read_only"));
fill(
  document.body,
  h(
    "div",
    "shell",
    h("aside", {}, brand(), tenant, menu, button("Sign out", signOut)),
    h("main", "stack", searchBox(), problem, content),
  ),
);
addEventListener("hashchange", () => keyInAddress() === null && move());
addEventListener(CHANGED, () => refreshIn(AFTER_CHANGE_MS));
move();
