// Requests, with failures in plain words.

import { SconceError } from "../errors.js";

/** A connection that stays silent for so long counts as broken. */
const PATIENCE_MS = 30_000;
/** How long and how often it waits when a server asks it to. A page shows no progress meanwhile. */
const LONGEST_WAIT_MS = 60_000;
const MOST_WAITS = 3;
const WEB_PAGE = "gave a web page, not a model. Use the address of the file itself, and sign in to the network if it asks.";

/** @typedef {{ response: Response, chunks: AsyncGenerator<Uint8Array<ArrayBuffer>>, close: () => void }} Reply */

/** The server says when to ask again, so no other pause will do. */
export class Postponed extends SconceError {
  /**
   * @param {string} url
   * @param {number} waitMs
   */
  constructor(url, waitMs) {
    super("network", `${new URL(url).host} is busy, or limits the rate of requests. Try again in ${Math.ceil(waitMs / 1000)} s.`);
    this.waitMs = waitMs;
  }
}

/**
 * Asks for a file from `start` on. A range also keeps servers from compressing it, which would hide its size.
 * @param {string} url
 * @param {HeadersInit} headers
 * @param {number} [start]
 * @returns {Promise<Reply>}
 */
export async function get(url, headers, start) {
  for (let waits = 0; ; waits++) {
    try {
      return await getOnce(url, headers, start);
    } catch (error) {
      if (!(error instanceof Postponed) || error.waitMs > LONGEST_WAIT_MS || waits === MOST_WAITS) throw error;
      const { waitMs } = error;
      await new Promise((resolve) => setTimeout(resolve, waitMs));
    }
  }
}

/** @type {typeof get} */
async function getOnce(url, headers, start) {
  const controller = new AbortController();
  /** @type {<T>(promise: Promise<T>) => Promise<T>} */
  const patiently = (promise) => {
    const timer = setTimeout(() => controller.abort(), PATIENCE_MS);
    return promise.finally(() => clearTimeout(timer));
  };
  const range = start === undefined ? {} : { Range: `bytes=${start}-` };
  const init = { headers: Object.assign(range, headers), cache: /** @type {const} */ ("no-store"), signal: controller.signal };
  const response = await patiently(fetch(url, init)).catch(async () => Promise.reject(await unreachable(url)));
  const close = () => controller.abort();
  if (!response.ok || response.headers.get("Content-Type")?.startsWith("text/html")) {
    close();
    throw response.ok ? new SconceError("invalid_model", `${url} ${WEB_PAGE}`) : refused(url, response);
  }
  async function* chunks() {
    try {
      for (const reader = response.body?.getReader(); reader; ) {
        const { value } = await patiently(reader.read()).catch(() => Promise.reject(broken(url)));
        if (!value) return;
        yield value;
      }
    } finally {
      close();
    }
  }
  return { response, chunks: chunks(), close };
}

/**
 * @param {Reply} reply
 * @param {number} [enough] It stops reading once it has so many bytes.
 * @returns {Promise<Blob>}
 */
export async function collect({ chunks }, enough = Infinity) {
  const parts = [];
  for await (const chunk of chunks) {
    parts.push(chunk);
    if ((enough -= chunk.length) <= 0) break;
  }
  return new Blob(parts);
}

/**
 * @param {string} url
 * @returns {SconceError}
 */
export function broken(url) {
  return new SconceError("network", `The connection to ${new URL(url).host} broke. Try again: the download will go on from where it stopped.`);
}

/**
 * The browser gives one error for both causes. But a request whose answer stays unread needs no CORS.
 * @param {string} url
 * @returns {Promise<SconceError>}
 */
async function unreachable(url) {
  const { host } = new URL(url);
  const probe = fetch(url, { method: "HEAD", mode: "no-cors", cache: "no-store", signal: AbortSignal.timeout(5000) });
  return probe.then(
    () => new SconceError("cors", `${host} does not let other sites read this file (CORS). Download it yourself and open it here, or use a host that does.`),
    () => new SconceError("network", `${host} cannot be reached. Check the address and the connection, or use a stored model.`),
  );
}

/**
 * @param {string} url
 * @param {Response} response
 * @returns {SconceError}
 */
function refused(url, { status, headers }) {
  // In seconds, or a date. Another site's header shows only if that site exposes it.
  const after = headers.get("Retry-After") ?? "";
  const waitMs = /^\d+$/.test(after) ? 1000 * Number(after) : Date.parse(after) - Date.now();
  if ((status >= 500 || status === 429) && waitMs > 0) return new Postponed(url, waitMs);
  if (status >= 500 || status === 429) return new SconceError("network", `${url} answered with status ${status}. Try again later.`);
  return new SconceError("not_found", `${url} does not exist, or is private or gated (status ${status}). Check the name, or download the file yourself and open it here.`);
}
