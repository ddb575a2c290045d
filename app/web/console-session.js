// The signed-in key, and the API as that key sees it. The key lasts as long as the tab.

import { RequestError, randomKey, request } from "./http.js";

const STORED_AS = "stablepipe.key";

/** @type {Account} Set before any view runs. */
export let account;

export function storedKey() {
  return sessionStorage.getItem(STORED_AS);
}

/** @param {string} key */
export async function signIn(key) {
  const refused = new RequestError("That key is wrong, or was revoked.", 401);
  // Anything else could not be sent in a header.
  if (!/^[!-~]+$/.test(key)) throw refused;
  account = await request("/v1/account", { headers: { authorization: `Bearer ${key}` } }).catch((error) => {
    throw error.status === 401 ? refused : error;
  });
  sessionStorage.setItem(STORED_AS, key);
}

export function signOut() {
  sessionStorage.clear();
  location.reload();
}

/** @type {typeof request} */
export async function call(path, options = {}, read = undefined) {
  const headers = { authorization: `Bearer ${storedKey()}`, ...options.headers };
  return request(`/v1${path}`, { ...options, headers }, read).catch((error) => {
    if (error.status === 401) signOut();
    throw error;
  });
}

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query Blank values are left out. */

/**
 * @param {string} path
 * @param {Query} query
 */
export function withQuery(path, query) {
  const pairs = Object.entries(query).flatMap(([name, value]) => (value ? [[name, String(value)]] : []));
  return pairs.length ? `${path}?${new URLSearchParams(pairs)}` : path;
}

/**
 * @param {string} path
 * @param {Query} query
 */
export function get(path, query = {}) {
  return call(withQuery(path, query));
}

/**
 * @param {string} path
 * @param {object} body
 */
export function post(path, body = {}) {
  return call(path, { body, headers: { "idempotency-key": randomKey() } });
}
