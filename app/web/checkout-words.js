// What the payer is told. Only `finalized` is ever called complete, and nothing promises a refund.

import { isPayable } from "./checkout-session.js";
import { chainName, money } from "./format.js";

/** @typedef {import("./pay-frame.js").Verdict} Verdict */

/**
 * Null while there is nothing to tell but how to pay.
 * @param {Checkout} checkout
 * @returns {Verdict | null}
 */
export function verdict(checkout) {
  const { merchant } = checkout;
  const stray = checkout.transfers.find((it) => it.exception && it.status !== "reverted" && !isSettled(it));
  const contact = `Contact ${merchant} with the transaction hash below.`;
  const ifSent = stray
    ? `A transfer arrived, but did not pay it. ${contact}`
    : `If you already did, contact ${merchant}.`;
  switch (checkout.status) {
    case "detected":
      return { tone: "busy", title: "Payment seen", text: "The network has yet to confirm it. Do not send it again." };
    case "confirmed":
      return {
        tone: "busy",
        title: "Payment confirmed, not yet final",
        text: "This takes from seconds to about half an hour, depending on the network. You can close this page.",
      };
    case "finalized":
      return { tone: "good", title: "Payment complete", text: `Your payment to ${merchant} is final.` };
    case "expired":
      return { tone: "neutral", title: "This checkout has expired", text: `Do not send anything. ${ifSent}` };
    case "canceled":
      return { tone: "neutral", title: "This order was canceled", text: `Do not send anything. ${ifSent}` };
    case "reverted":
      return {
        tone: "warn",
        title: "The network undid your payment",
        text: `Its block was replaced, so the order is unpaid for now. The transfer often returns by itself within minutes. ${
          isPayable(checkout) ? "Pay again only if your wallet shows it as failed." : "Time is up, so do not pay again."
        }`,
      };
    case "created":
      if (stray) {
        const text = `If it was yours, contact ${merchant} with the transaction hash below. If you have sent nothing, pay as usual.`;
        return { tone: "warn", title: "A transfer did not pay this order", text };
      }
      if (isPayable(checkout)) return null;
      return {
        tone: "busy",
        title: "Time is up",
        text: "Do not send anything now. If you paid in time, it will still count and will show here.",
      };
  }
}

/** @param {CheckoutTransfer} transfer */
function isSettled({ resolution }) {
  return resolution !== null && resolution !== "ticket";
}

/**
 * @param {CheckoutTransfer} transfer
 * @param {Checkout} checkout
 */
export function transferNote(transfer, { amount, merchant }) {
  if (transfer.status === "reverted") return "Its block was replaced. It counts for nothing unless it is mined again.";
  if (!transfer.exception) return null;
  /** @type {Record<ExceptionKind, string>} */
  const mistakes = {
    underpaid: `This is less than the ${money(amount)} due.`,
    overpaid: `This is more than the ${money(amount)} due.`,
    wrong_chain: `This came on ${chainName(transfer.chain)}, which is not the network for that address.`,
    wrong_asset: `This is ${transfer.asset}, which the order does not take there.`,
    late: "This came after the order had ended.",
    duplicate: "This came on top of the payment.",
    unmatched: "This could not be matched to the order.",
  };
  /** @type {Record<Resolution, string>} */
  const decisions = {
    accept: "accepted it as payment",
    refund: "has decided to refund it",
    credit: "has recorded it as a credit to you",
    ticket: "is looking into it",
  };
  const decision = transfer.resolution ? decisions[transfer.resolution] : "decides what becomes of it";
  const isShort = transfer.exception === "underpaid" && !isSettled(transfer);
  const warning = isShort ? " Sending the difference will not complete the order by itself." : "";
  return `${mistakes[transfer.exception]}${warning} ${merchant} ${decision}.`;
}
