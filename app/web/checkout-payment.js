// How to pay: the choice of network, and that network's instruction.

import { isPayable, load } from "./checkout-session.js";
import { fill, h, svg } from "./dom.js";
import { chainName, pairName, shorten } from "./format.js";
import { choices } from "./forms.js";
import { payFromWallet } from "./wallet.js";
import { button, copyButton, notice } from "./widgets.js";

const QUIET_MODULES = 4;

/**
 * Made once, as an order's instructions never change.
 * @param {Checkout} checkout
 */
export function paymentPanel({ amount, instructions }) {
  let chosen = instructions[0];
  const wallet = browserWallet();
  const details = h("div", "stack");
  const show = () => fill(details, ...(chosen ? instructionDetails(chosen, amount, wallet.buttonFor(chosen)) : []));
  const options = instructions.map(({ asset, chain }, index) => ({
    value: String(index),
    label: chainName(chain),
    hint: asset,
    checked: index === 0,
  }));
  const picker = choices("Network and token", "radio", "instruction", options);
  picker.onchange = ({ target }) => {
    chosen = instructions[Number(/** @type {HTMLInputElement} */ (target).value)];
    show();
  };
  show();
  const element = h("div", "stack", options.length > 1 && picker, details, wallet.outcome);
  return { element, chain: () => chosen?.chain, allowAnother: wallet.reset };
}

/**
 * @param {Instruction} instruction
 * @param {string} amount
 * @param {Child} walletButton
 */
function instructionDetails(instruction, amount, walletButton) {
  const { address, asset, contract, family, uri } = instruction;
  const isWalletLink = /^(ethereum|solana):/.test(uri);
  const scan = isWalletLink ? "Scan with your wallet" : "Scan, then enter the amount";
  const card = h(
    "div",
    "instruction",
    h("figure", {}, qrCode(instruction), h("figcaption", "small muted", scan)),
    h(
      "dl",
      {},
      // Not grouped: to much of the world, a comma is the decimal point.
      row("Send exactly", h("b", "due", `${amount} ${asset}`), copyButton("amount", amount)),
      row("On the network", h("b", {}, chainName(instruction.chain))),
      row("To the address", h("code", {}, address), copyButton("address", address)),
    ),
  );
  const className = walletButton ? "button wide" : "button wide primary";
  return [
    notice(
      "warn",
      h("p", {}, h("b", {}, `Send only ${pairName(instruction)}.`), " Anything else may be lost."),
      h(
        "p",
        {},
        `Exactly ${amount} must arrive, in one transfer. If you pay from an exchange, check that its fee is not taken out of that.`,
      ),
    ),
    card,
    isWalletLink && h("div", "actions", walletButton, h("a", { href: uri, className }, "Open in a wallet app")),
    h(
      "p",
      "small muted",
      `${asset} ${family === "solana" ? "mint" : "contract"} (do not send to it): `,
      h("code", { className: "unbroken", title: contract }, shorten(contract)),
    ),
  ];
}

/**
 * @param {string} term
 * @param {Child[]} value
 */
function row(term, ...value) {
  return h("div", {}, h("dt", "small muted", term), h("dd", "spread", ...value));
}

/**
 * Black on white in the dark theme too, as many scanners cannot read an inverted code.
 * @param {Instruction} instruction
 */
function qrCode(instruction) {
  const side = instruction.qr.size + 2 * QUIET_MODULES;
  const viewBox = `${-QUIET_MODULES} ${-QUIET_MODULES} ${side} ${side}`;
  const attributes = { class: "qr", viewBox, role: "img", "aria-label": `QR code for ${pairName(instruction)}` };
  return svg("svg", attributes, svg("path", { d: instruction.qr.path }));
}

/** One button for every network, so that choosing another cannot start a second payment. */
function browserWallet() {
  const outcome = h("div", { role: "alert" });
  const control = button("Pay with browser wallet", () => {}, "primary wide");

  /** @param {Instruction} instruction */
  function buttonFor(instruction) {
    const wallet = window.ethereum;
    if (!wallet || instruction.family !== "evm") return null;
    control.onclick = async () => {
      control.disabled = true;
      fill(outcome, notice("busy", "Continue in your wallet."));
      try {
        const hash = await payFromWallet(wallet, instruction, async () => isPayable(await load()));
        fill(outcome, notice("busy", `Your wallet sent ${shorten(hash)}. Do not pay again unless it fails there.`));
      } catch (error) {
        fill(outcome, notice("bad", /** @type {Error} */ (error).message));
        control.disabled = false;
      }
      outcome.scrollIntoView({ block: "nearest" });
    };
    return control;
  }

  function reset() {
    control.disabled = false;
    fill(outcome);
  }
  return { outcome, buttonFor, reset };
}
