import { h } from "./dom.js";
import { shorten, words } from "./format.js";

const COPIED_MS = 1500;

/** @type {[Tone, string[]][]} */
const TONES = [
  ["good", ["finalized", "succeeded", "resolved", "active", "enabled", "available", "healthy"]],
  ["busy", ["detected", "confirmed", "pending", "allocated", "submitted"]],
  ["warn", ["reverted", "open", "exception", "low", "behind", "sandbox"]],
  ["bad", ["failed", "dead_letter", "halted", "empty"]],
];

/** @param {string} status */
export function toneOf(status) {
  return TONES.find(([, statuses]) => statuses.includes(status))?.[0] ?? "neutral";
}

/** @param {string} status */
export function badge(status, label = words(status)) {
  return h("span", `badge ${toneOf(status)}`, label);
}

/**
 * @param {Tone} tone
 * @param {Child[]} children
 */
export function notice(tone, ...children) {
  return h("div", `notice ${tone}`, ...children);
}

/**
 * @param {string} label
 * @param {() => unknown} onclick
 */
export function button(label, onclick, className = "") {
  return h("button", { type: "button", className: `button ${className}`, onclick }, label);
}

/**
 * Null unless the URL is http(s): a `javascript:` one would run in this page.
 * @param {string | null | undefined} url
 * @param {string} label
 * @param {Partial<HTMLAnchorElement>} properties
 */
export function outsideLink(url, label, properties = {}) {
  if (!url || !/^https?:\/\//i.test(url)) return null;
  return h("a", { href: url, rel: "noreferrer", ...properties }, label);
}

/**
 * @param {string} hash
 * @param {string | null | undefined} explorerUrl
 */
export function transactionLink(hash, explorerUrl) {
  const label = shorten(hash);
  const shown = outsideLink(explorerUrl, label, { target: "_blank" }) ?? label;
  return h("span", "copyable", h("code", { title: hash }, shown), copyButton("transaction hash", hash));
}

/**
 * @param {string} what
 * @param {string} text
 */
export function copyable(what, text) {
  return h("span", "copyable", h("code", {}, text), copyButton(what, text));
}

/**
 * @param {string} what
 * @param {string} text
 */
export function copyButton(what, text) {
  const control = button("Copy", copy, "copy");
  async function copy() {
    try {
      await navigator.clipboard.writeText(text);
      control.textContent = "Copied";
      setTimeout(() => control.replaceChildren("Copy"), COPIED_MS);
    } catch {
      // Plain HTTP has no clipboard, and a browser may refuse it.
      prompt(`Copy the ${what}:`, text);
    }
  }
  return Object.assign(control, { ariaLabel: `Copy ${what}`, ariaLive: "polite" });
}
