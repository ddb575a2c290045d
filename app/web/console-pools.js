import { meter } from "./chart.js";
import { actionButton } from "./console-actions.js";
import { heading, readPage, section, statusTabs, table } from "./console-parts.js";
import { account, get, post } from "./console-session.js";
import { h } from "./dom.js";
import { chainName, count, words } from "./format.js";
import { choices, field, labelled } from "./forms.js";
import { badge, copyable, toneOf } from "./widgets.js";

/** @param {Pool} pool */
function level({ available, is_low }) {
  if (available === 0) return "empty";
  return is_low ? "low" : "healthy";
}

/** @type {View} */
export async function pools(place) {
  const { status, tabs } = statusTabs(place, ["all", "available", "allocated", "reserved", "disabled"]);
  const [levels, { items, pager }] = await Promise.all([
    get("/addresses/pools"),
    readPage("/addresses", place, { status }),
  ]);
  const summary = table(
    /** @type {Pool[]} */ (levels.pools),
    {
      Chain: (it) => chainName(it.chain),
      Status: (it) => badge(level(it)),
      Available: (it) => meter(it.available / (it.total || 1), toneOf(level(it)), `${it.available} of ${it.total}`),
      Allocated: (it) => String(it.allocated),
      "Low at": (it) => String(it.threshold),
    },
    "No addresses yet. An order needs one to be paid to.",
  );
  const addresses = table(
    /** @type {Address[]} */ (items),
    {
      Address: (it) => copyable("address", it.address),
      Chain: (it) => chainName(it.chain),
      Mode: (it) => words(it.mode),
      Status: (it) => badge(it.status),
      Label: (it) => it.label,
    },
    "No addresses here.",
  );
  return [
    heading("Address pools", null, xpubButton(), importButton()),
    summary,
    section("Addresses", tabs, addresses, pager),
  ];
}

function chainChoice() {
  const options = account.chains.map(({ chain }) => ({ value: chain, label: chainName(chain) }));
  return choices("Chain", "radio", "chain", options);
}

/** @param {{imported: number}} answer */
function outcome({ imported }) {
  return h("p", {}, `Added ${count(imported, "address", "addresses")}.`);
}

function importButton() {
  return actionButton("Import addresses", {
    title: "Import addresses",
    text: "Only addresses whose keys you hold. Never paste a private key or a seed phrase.",
    style: "primary",
    fields: () => [
      chainChoice(),
      labelled(
        "Addresses, one a line",
        h("textarea", { name: "addresses", required: true, rows: 5, spellcheck: false }),
      ),
      choices("Mode", "radio", "mode", [
        { value: "single", label: "Single", hint: "One open order at a time.", checked: true },
        { value: "shared", label: "Shared", hint: "Many orders, told apart by amount." },
      ]),
    ],
    run({ text }) {
      const addresses = text("addresses")
        ?.split(/\s*\n\s*/)
        .map((address) => ({ chain: text("chain"), address }));
      return post("/addresses/import", { addresses, mode: text("mode") }).then(outcome);
    },
  });
}

function xpubButton() {
  return actionButton("Add xpub", {
    title: "Fill a pool from an xpub",
    text: "Addresses are derived from it as they are needed. It replaces the chain's present xpub. Solana has none.",
    fields: () => [chainChoice(), field("Extended public key", "xpub", { required: true, spellcheck: false })],
    run: ({ text }) => post("/addresses/xpubs", { chain: text("chain"), xpub: text("xpub") }).then(outcome),
  });
}
