import { isPayable, simulate } from "./checkout-session.js";
import { h } from "./dom.js";
import { RequestError } from "./http.js";
import { button } from "./widgets.js";

/**
 * Stands in for a wallet and for the network, on simulated chains.
 * @param {() => string | undefined} chosenChain
 */
export function sandboxPanel(chosenChain) {
  /** @type {string | undefined} */
  let unsettledChain;
  const outcome = h("p", { className: "small", role: "alert" });
  /**
   * @param {string} label
   * @param {string} action
   */
  const control = (label, action, chain = chosenChain) =>
    button(label, async () => {
      outcome.textContent = "";
      await simulate(action, chain() ?? "").catch((error) => {
        outcome.textContent = RequestError.from(error).message;
      });
    });
  const pay = control("Pay", "pay");
  const underpay = control("Underpay", "underpay");
  const reorg = control("Reorg", "reorg", () => unsettledChain);
  const title = h("p", "small", h("b", {}, "Sandbox. "), "The chains are simulated, so these stand in for a wallet.");
  const element = h("aside", "sandbox", title, h("div", "actions", pay, underpay, reorg), outcome);

  /** @param {Checkout} checkout */
  function follow(checkout) {
    unsettledChain = checkout.transfers.find(({ status }) => status === "detected" || status === "confirmed")?.chain;
    pay.disabled = underpay.disabled = !isPayable(checkout);
    reorg.disabled = !unsettledChain;
    element.hidden = pay.disabled && reorg.disabled;
  }
  return { element, follow };
}
