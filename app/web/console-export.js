import { heading } from "./console-parts.js";
import { account, call, withQuery } from "./console-session.js";
import { h } from "./dom.js";
import { choices, field, form, submitButton } from "./forms.js";

const DAY_MS = 86_400_000;
const TIMEOUT_MS = 600_000;
const KEEP_FILE_MS = 60_000;

/** @type {View} */
export async function exportBooks() {
  const fields = [
    h(
      "p",
      "muted",
      "Every final transfer with what became of it, then totals. Days are in UTC; leave them blank for all time.",
    ),
    h("div", "choices", field("First day", "from", { type: "date" }), field("Last day", "to", { type: "date" })),
    choices("Format", "radio", "format", [
      { value: "csv", label: "CSV", checked: true },
      { value: "jsonl", label: "JSON Lines" },
    ]),
  ];
  return [heading("Export"), h("div", "card narrow", form(fields, [submitButton("Download")], download))];
}

/** @param {import("./forms.js").Values} values */
async function download({ text }) {
  const [first, last, format] = [text("from"), text("to"), text("format")];
  const from = first && new Date(first).toISOString();
  const to = last && new Date(Date.parse(last) + DAY_MS).toISOString();
  const path = withQuery("/reconciliation", { from, to, format });
  const href = URL.createObjectURL(await call(path, { timeoutMs: TIMEOUT_MS }, (answer) => answer.blob()));
  const name = [account.org, account.env, first, last].filter(Boolean).join("_");
  h("a", { href, download: `${name}.${format}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEEP_FILE_MS);
}
