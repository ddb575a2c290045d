/** @type {Record<string, string>} */
const CHAIN_WORDS = { bsc: "BNB Smart Chain", tron: "TRON" };

/** @param {string} name Such as `dead_letter`. */
export function words(name) {
  return name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");
}

/** @param {string} chain */
export function chainName(chain) {
  return chain.replace(/[^-]+/g, (word) => CHAIN_WORDS[word] ?? words(word)).replaceAll("-", " ");
}

/** @param {Pair} pair */
export function pairName({ asset, chain }) {
  return `${asset} on ${chainName(chain)}`;
}

/**
 * Groups the thousands as text: a float would round an exact amount.
 * @param {string} decimal
 * @param {string | null} [asset]
 */
export function money(decimal, asset) {
  const [whole = "", fraction = ""] = decimal.split(".");
  return `${whole.replace(/\B(?=(\d{3})+$)/g, ",")}.${fraction.padEnd(2, "0")}${asset ? ` ${asset}` : ""}`;
}

/** @param {string} hash */
export function shorten(hash) {
  return hash.length > 20 ? `${hash.slice(0, 10)}…${hash.slice(-6)}` : hash;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 1) return "< 1 s";
  if (seconds < 120) return `${Math.round(seconds)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

/**
 * @param {number} number
 * @param {string} noun
 */
export function count(number, noun, plural = `${noun}s`) {
  return `${number.toLocaleString("en")} ${number === 1 ? noun : plural}`;
}
