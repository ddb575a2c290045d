import { actionButton } from "./console-actions.js";
import { facts, heading, json, linkTo, readPage, section, statusTabs, table, time } from "./console-parts.js";
import { get, post } from "./console-session.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { badge, copyable } from "./widgets.js";

/**
 * @param {Delivery[]} items
 * @param {"Order" | "Endpoint"} related The one to link to.
 */
export function deliveryTable(items, related) {
  return table(
    items,
    {
      Event: (it) => h("span", "actions", linkTo("deliveries", it.id, it.event_type), it.replay_of && badge("replay")),
      Status: (it) => badge(it.status),
      Attempts: (it) => `${it.attempts}${it.response_status ? ` (HTTP ${it.response_status})` : ""}`,
      [related]: (it) =>
        related === "Order" ? linkTo("orders", it.payment_order_id) : linkTo("endpoints", it.webhook_endpoint_id),
      Created: (it) => time(it.created_at),
    },
    "No deliveries here.",
  );
}

/**
 * @param {Place} place
 * @param {string} [endpoint_id]
 */
export async function deliveryList(place, endpoint_id) {
  const { status, tabs } = statusTabs(place, ["all", "pending", "failed", "succeeded", "dead_letter"]);
  const { items, pager } = await readPage("/webhook-deliveries", place, { status, endpoint_id, extra_events: true });
  return [tabs, deliveryTable(items, "Order"), pager];
}

/** @param {string} [endpoint_id] */
export function deadLettersButton(endpoint_id) {
  return actionButton("Replay dead letters", {
    title: "Replay the dead letters?",
    text: "Each is sent again as a new delivery, oldest first. Those that were replayed before are skipped.",
    async run() {
      const { replayed, has_more } = await post("/webhook-deliveries/replay-dead-letters", { endpoint_id });
      return h(
        "p",
        {},
        `Queued ${count(replayed, "delivery", "deliveries")}.`,
        has_more && " More are left: repeat this.",
      );
    },
  });
}

/** @type {View} */
export async function deliveries(place) {
  return [heading("Deliveries", null, deadLettersButton()), ...(await deliveryList(place))];
}

/** @type {View} */
export async function delivery({ id }) {
  /** @type {Delivery} */
  const it = await get(`/webhook-deliveries/${id}`);
  const replay = actionButton("Replay", {
    title: "Send this event again?",
    text: "The endpoint gets the same body, with the same event ID, as a new delivery.",
    async run() {
      location.hash = `#/deliveries/${(await post(`/webhook-deliveries/${id}/replay`)).deliveryId}`;
    },
  });
  const details = facts({
    ID: copyable("delivery ID", it.id),
    Event: copyable("event ID", it.event_id),
    Endpoint: linkTo("endpoints", it.webhook_endpoint_id),
    Order: linkTo("orders", it.payment_order_id),
    "Replay of": linkTo("deliveries", it.replay_of),
    Created: time(it.created_at),
    "Next retry": time(it.next_retry_at),
    Error: it.error_message,
  });
  const attempts = table(
    it.attempt_log ?? [],
    {
      At: (attempt) => time(attempt.at),
      Answer: ({ response_status: status }) =>
        badge(status && status >= 200 && status < 300 ? "succeeded" : "failed", status ? `HTTP ${status}` : "None"),
      Took: (attempt) => `${attempt.duration_ms} ms`,
      Response: (attempt) => attempt.detail && h("code", {}, attempt.detail),
    },
    "No attempt is on record yet.",
  );
  return [
    heading(it.event_type, badge(it.status), replay),
    details,
    section("Attempts", attempts),
    section("Body", json(it.payload)),
  ];
}
