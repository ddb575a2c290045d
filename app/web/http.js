const TIMEOUT_MS = 30_000;

export class RequestError extends Error {
  /**
   * @param {string} message
   * @param {number} status 0 if no answer came.
   */
  constructor(message, status, retryAfterSeconds = 0) {
    super(message);
    this.status = status;
    this.retryAfterSeconds = retryAfterSeconds;
  }

  /**
   * Any other error is a bug in the page, and is thrown on.
   * @param {unknown} error
   */
  static from(error) {
    if (error instanceof RequestError) return error;
    throw error;
  }
}

/** @typedef {{method?: string, headers?: Record<string, string>, body?: object, timeoutMs?: number}} Options */

/**
 * Resolves only on a 2xx answer, and to what `read` makes of it.
 * @param {string} path
 * @param {Options} options
 * @param {(answer: Response) => Promise<any>} read
 */
export async function request(path, options = {}, read = (answer) => answer.json()) {
  const { body, headers, method = body ? "POST" : "GET", timeoutMs = TIMEOUT_MS } = options;
  /** @returns {never} */
  const unreachable = () => {
    throw new RequestError("The server could not be reached. Check your connection.", 0);
  };
  const answer = await fetch(path, {
    method,
    headers: { "content-type": "application/json", ...headers },
    body: body && JSON.stringify(body),
    cache: "no-store",
    signal: AbortSignal.timeout(timeoutMs),
  }).catch(unreachable);
  if (answer.ok) return read(answer).catch(unreachable);
  const { message = `The server answered ${answer.status}.` } = await answer.json().catch(() => ({}));
  throw new RequestError(message, answer.status, Number(answer.headers.get("retry-after")) || 0);
}

/** Not `crypto.randomUUID`, which plain HTTP lacks. */
export function randomKey() {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}
