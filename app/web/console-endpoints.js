import { actionButton, shownOnce } from "./console-actions.js";
import { deadLettersButton, deliveryList } from "./console-deliveries.js";
import { facts, heading, linkTo, readPage, section, table, time } from "./console-parts.js";
import { call, get, post } from "./console-session.js";
import { h } from "./dom.js";
import { choices, field } from "./forms.js";
import { badge, copyable } from "./widgets.js";

const EXCEPTION_EVENTS = ["opened", "finalized", "reverted", "resolved"].map((name) => `exception.${name}`);

/** @param {Endpoint} it */
function state({ disabled_reason }) {
  return disabled_reason ? badge("failed", `Disabled: ${disabled_reason}`) : badge("enabled");
}

/** @type {View} */
export async function endpoints(place) {
  const { items, pager } = await readPage("/webhook-endpoints", place);
  const list = table(
    /** @type {Endpoint[]} */ (items),
    {
      URL: (it) => linkTo("endpoints", it.id, it.url),
      Description: (it) => it.description,
      Status: state,
      Created: (it) => time(it.created_at),
    },
    "No endpoints yet. Add one to be told of payments.",
  );
  return [heading("Webhook endpoints", null, addButton()), list, pager];
}

function addButton() {
  return actionButton("Add endpoint", {
    title: "New webhook endpoint",
    text: "It gets the events of orders, refunds and pools from now on.",
    style: "primary",
    fields: () => [
      field("URL", "url", { type: "url", required: true, placeholder: "https://shop.example/webhooks" }),
      field("Description (optional)", "description"),
      choices("Options", "checkbox", "options", [
        { value: "exceptions", label: "Send exception events", hint: "The StableOps SDK does not know them." },
        { value: "redact", label: "Redact metadata", hint: "Orders' metadata is sent as null." },
      ]),
    ],
    async run({ text, all }) {
      const { secret } = await post("/webhook-endpoints", {
        url: text("url"),
        description: text("description"),
        extra_events: all("options").includes("exceptions") ? EXCEPTION_EVENTS : [],
        redact_metadata: all("options").includes("redact"),
      });
      return shownOnce("signing secret", secret);
    },
  });
}

/** @type {View} */
export async function endpoint(place) {
  /** @type {[Endpoint, Child[]]} */
  const [it, deliveries] = await Promise.all([get(`/webhook-endpoints/${place.id}`), deliveryList(place, place.id)]);
  const events = it.enabled_events.length ? it.enabled_events : ["All but the opt-in types"];
  const details = facts({
    URL: copyable("URL", it.url),
    Description: it.description,
    Events: [...events, ...it.extra_events].join(", "),
    Metadata: it.redact_metadata && "Redacted",
    ID: copyable("endpoint ID", it.id),
    Created: time(it.created_at),
  });
  return [
    heading("Endpoint", state(it), ...controls(it)),
    details,
    section("Deliveries", h("div", "actions", deadLettersButton(it.id)), ...deliveries),
  ];
}

/** @param {Endpoint} it */
function controls({ id, disabled_reason }) {
  const path = `/webhook-endpoints/${id}`;
  return [
    actionButton("Send ping", {
      title: "Send a test event?",
      text: "The endpoint gets one signed webhook.ping.",
      async run() {
        location.hash = `#/deliveries/${(await post(`${path}/ping`)).deliveryId}`;
      },
    }),
    actionButton("Rotate secret", {
      title: "Rotate the signing secret?",
      text: "The old secret goes on signing too for a while, 24 hours by default.",
      run: async () => shownOnce("signing secret", (await post(`${path}/rotate-secret`)).secret),
    }),
    disabled_reason
      ? actionButton("Enable", {
          title: "Enable this endpoint?",
          text: "It gets new events only. Replay its dead letters to send what it missed.",
          run: () => post(`${path}/enable`),
        })
      : actionButton("Disable", {
          title: "Disable this endpoint?",
          text: "All that it is owed becomes a dead letter, which you can replay later.",
          style: "danger",
          run: () => post(`${path}/disable`),
        }),
    actionButton("Delete", {
      title: "Delete this endpoint?",
      text: "This cannot be undone. Its deliveries stay on record.",
      style: "danger",
      async run() {
        await call(path, { method: "DELETE" });
        location.hash = "#/endpoints";
      },
    }),
  ];
}
