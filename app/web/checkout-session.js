// The one session that this page's secret opens, and the server's clock.

import { request } from "./http.js";

const path = location.pathname.replace(/^\/c\//, "/public/v1/checkouts/");
// Encoded, as a mangled link may hold characters that no header can.
const headers = {
  "x-client-secret": encodeURIComponent(new URLSearchParams(location.search).get("client_secret") ?? ""),
};
let serverAheadMs = 0;

/** @returns {Promise<Checkout>} */
export async function load() {
  const checkout = await request(path, { headers, timeoutMs: 10_000 });
  serverAheadMs = Date.parse(checkout.now) - Date.now();
  return checkout;
}

/** @param {Checkout} checkout */
export function secondsLeft(checkout) {
  return Math.max(0, Math.floor((Date.parse(checkout.expires_at) - Date.now() - serverAheadMs) / 1000));
}

/**
 * An order outlives its deadline until the chains have passed it, but a transfer begun then would be late.
 * @param {Checkout} checkout
 */
export function isPayable(checkout) {
  return ["created", "reverted"].includes(checkout.status) && secondsLeft(checkout) > 0;
}

/**
 * @param {string} action
 * @param {string} chain
 * @returns {Promise<{message: string}>}
 */
export function simulate(action, chain) {
  return request(`${path}/simulate`, { headers, body: { action, chain } });
}
