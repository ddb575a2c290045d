// Pays an instruction from an EIP-1193 browser wallet.

import { chainName } from "./format.js";

const TRANSFER_SELECTOR = "0xa9059cbb";
const USER_REJECTED = 4001;

/**
 * Resolves to the transaction's hash. Rejects with words for the payer.
 * @param {NonNullable<Window["ethereum"]>} wallet
 * @param {Instruction} instruction
 * @param {() => Promise<boolean>} isStillDue Asked last, as the wallet's prompts may stay open for long.
 */
export async function payFromWallet(wallet, instruction, isStillDue) {
  const { address, amount_minor, chain, chain_id, contract } = instruction;
  const chainId = `0x${chain_id?.toString(16)}`;
  const wrongChain = `Your wallet did not switch to ${chainName(chain)}, so nothing was sent. Switch it and try again.`;
  const noAccount = "Your wallet shared no account, so nothing was sent.";
  const isOnChain = async () =>
    Number(await wallet.request({ method: "eth_chainId" }).catch(fail(wrongChain))) === chain_id;

  const accounts = await wallet.request({ method: "eth_requestAccounts" }).catch(fail(noAccount));
  if (!Array.isArray(accounts) || !accounts[0]) throw new Error(noAccount);
  if (!(await isOnChain())) {
    await wallet.request({ method: "wallet_switchEthereumChain", params: [{ chainId }] }).catch(fail(wrongChain));
  }
  const isDue = await isStillDue().catch(fail("The order could not be checked, so nothing was sent. Try again."));
  if (!isDue) throw new Error("This order takes no payment now, so nothing was sent.");
  // Some wallets report a switch that they did not make.
  if (!(await isOnChain())) throw new Error(wrongChain);

  const data = TRANSFER_SELECTOR + word(address) + word(amount_minor);
  const transaction = { from: accounts[0], to: contract, data, value: "0x0", chainId };
  const hash = await wallet.request({ method: "eth_sendTransaction", params: [transaction] }).catch((error) => {
    if (error?.code === USER_REJECTED) throw new Error("You declined in your wallet, so nothing was sent.");
    throw new Error(`Your wallet reported an error. Check its activity before you try again. ${error?.message ?? ""}`);
  });
  return String(hash);
}

/** @param {string} number */
function word(number) {
  return BigInt(number).toString(16).padStart(64, "0");
}

/** @param {string} message */
function fail(message) {
  return () => Promise.reject(new Error(message));
}
