// Every change goes through a dialog from here, so that none is offered to a read-only key.

import { account } from "./console-session.js";
import { fill, h } from "./dom.js";
import { form, submitButton } from "./forms.js";
import { button, copyable, notice } from "./widgets.js";

/** Sent on `window` when a dialog has closed, as what is on show may have changed. */
export const CHANGED = "stablepipe:changed";

/**
 * @typedef {object} Action
 * @property {string} title
 * @property {string} [text]
 * @property {() => Child[] | Promise<Child[]>} [fields]
 * @property {"primary" | "danger"} [style]
 * @property {(values: import("./forms.js").Values) => Promise<unknown>} run A node that it gives is shown.
 */

/**
 * @param {string} label
 * @param {Action} action
 */
export function actionButton(label, action) {
  return (
    !account.read_only && button(label, () => openDialog(label, action), action.style === "primary" ? "primary" : "")
  );
}

/**
 * @param {string} label
 * @param {Action} action
 */
async function openDialog(label, { title, text, fields, style, run }) {
  const content = (await fields?.()) ?? [];
  // A double click comes here twice.
  if (document.querySelector("dialog")) return;
  const body = h("div", "stack");
  const dialog = h("dialog", { ariaLabel: title }, h("div", "stack", h("h2", {}, title), body));
  const close = () => dialog.close();
  const buttons = [button("Close", close), submitButton(label, style)];
  const actionForm = form([text && h("p", "muted", text), ...content], buttons, async (values) => {
    const result = await run(values);
    if (!(result instanceof Node)) return close();
    const done = button("Done", close, "primary");
    fill(body, result, h("div", "actions", done));
    // Closed while the request was under way, it would lose a secret that is shown once.
    if (!dialog.open) show();
    done.focus();
  });
  function show() {
    document.body.append(dialog);
    dialog.showModal();
  }
  dialog.onclose = () => {
    dialog.remove();
    dispatchEvent(new Event(CHANGED));
  };
  fill(body, actionForm);
  show();
}

/**
 * @param {string} what
 * @param {string} secret
 */
export function shownOnce(what, secret) {
  return h("div", "stack", notice("warn", `Copy the ${what} now. It is not shown again.`), copyable(what, secret));
}
