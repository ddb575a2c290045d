// A payment link's page. It opens a checkout only on a click, so a link preview takes no address from the pool.

import { h } from "./dom.js";
import { pairName } from "./format.js";
import { field, form, submitButton } from "./forms.js";
import { RequestError, randomKey, request } from "./http.js";
import { showFailure, showFrame, verdictBox } from "./pay-frame.js";
import { badge } from "./widgets.js";

const path = location.pathname.replace(/^\/l\//, "/public/v1/links/");

/** @type {Record<PayerField, [string, Partial<HTMLInputElement>]>} */
const FIELDS = {
  name: ["Name", { autocomplete: "name", required: true }],
  email: ["Email", { autocomplete: "email", type: "email", required: true }],
  reference: ["Reference (optional)", {}],
  note: ["Note (optional)", {}],
};

/** @param {PublicLink} link */
function payerForm(link) {
  // A retry with the same details must find the same checkout.
  let key = randomKey();
  const fields = link.payer_fields.map((name) => field(FIELDS[name][0], name, { maxLength: 500, ...FIELDS[name][1] }));
  const pairs = h("div", "actions", ...link.accepted_assets.map((pair) => badge("pair", pairName(pair))));
  const element = form(
    [...fields, h("div", "field", h("span", {}, "You can pay with"), pairs)],
    [submitButton("Continue to payment", "primary wide")],
    async (values) => {
      const payer = Object.fromEntries(link.payer_fields.map((name) => [name, values.text(name)]));
      const options = { headers: { "idempotency-key": key }, body: fields.length ? { payer } : {} };
      const checkout = await request(`${path}/checkouts`, options).catch(reword);
      key = randomKey();
      location.assign(checkout.path);
    },
  );
  element.oninput = () => {
    key = randomKey();
  };
  return element;
}

/**
 * The server's words for these are meant for the merchant.
 * @param {RequestError} error
 */
function reword(error) {
  if (error.status === 429) error.message = "Too many payments were started just now. Try again in a minute.";
  if (error.status === 409) error.message = "This link cannot take a payment now. Try later, or ask the seller.";
  throw error;
}

try {
  /** @type {PublicLink} */
  const link = await request(path);
  const text = `It takes no more payments. Ask ${link.merchant} for a new one.`;
  const content = link.is_active
    ? [h("h2", {}, "Pay with stablecoins"), payerForm(link)]
    : [verdictBox({ tone: "neutral", title: "This link is closed", text })];
  showFrame(link, link.accepted_assets, ...content);
} catch (error) {
  showFailure(RequestError.from(error));
}
