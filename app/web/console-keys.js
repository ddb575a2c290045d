import { actionButton, shownOnce } from "./console-actions.js";
import { heading, readPage, table, time } from "./console-parts.js";
import { account, post } from "./console-session.js";
import { h } from "./dom.js";
import { shorten } from "./format.js";
import { choices, field } from "./forms.js";
import { badge } from "./widgets.js";

/** @type {View} */
export async function keys(place) {
  const { items, pager } = await readPage("/keys", place);
  const list = table(
    /** @type {Key[]} */ (items),
    {
      Name: (it) => h("span", "actions", it.name || "Unnamed", it.id === account.key_id && badge("this_session")),
      ID: (it) => h("code", { title: it.id }, shorten(it.id)),
      Access: (it) => (it.read_only ? "Read only" : "Full"),
      Status: (it) => badge(it.revoked_at ? "revoked" : "active"),
      Created: (it) => time(it.created_at),
      "": (it) => !it.revoked_at && revokeButton(it),
    },
    "No keys here.",
  );
  return [heading("API keys", null, createButton()), list, pager];
}

function createButton() {
  return actionButton("Create key", {
    title: "New API key",
    text: `For ${account.org}, in ${account.env}.`,
    style: "primary",
    fields: () => [
      field("Name", "name", { required: true }),
      choices("Access", "radio", "access", [
        { value: "read", label: "Read only", hint: "Sees everything, changes nothing.", checked: true },
        { value: "full", label: "Full", hint: "Can also import addresses and make keys." },
      ]),
    ],
    async run({ text }) {
      const { key } = await post("/keys", { name: text("name"), read_only: text("access") === "read" });
      return shownOnce("key", key);
    },
  });
}

/** @param {Key} key */
function revokeButton({ id, name }) {
  const own = id === account.key_id ? " It is the key of this session, so you will be signed out." : "";
  return actionButton("Revoke", {
    title: `Revoke ${name || "this key"}?`,
    text: `Whatever uses it stops working. This cannot be undone.${own}`,
    style: "danger",
    run: () => post(`/keys/${id}/revoke`),
  });
}
