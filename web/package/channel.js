// A worker, and the calls that wait for it.

import { SconceError } from "./errors.js";

/** @import { Report } from "./messages.js" */
/** @typedef {{ resolve: (value: any) => void, reject: (reason: unknown) => void, onChunk?: (chunk: any) => void }} Waiting */

export class Channel {
  // Bundlers find the worker by this very form.
  #worker = new Worker(new URL("./worker/main.js", import.meta.url), { type: "module" });
  /** @type {Map<number, Waiting>} */
  #waiting = new Map();
  #calls = 0;
  /** @type {unknown} */
  #ending;

  /** @param {(message: string) => void} [warn] */
  constructor(warn = console.warn) {
    /** @param {string} cause */
    const crash = (cause) => {
      this.close(new SconceError("crashed", `The engine stopped (${cause}). Load the model again, or a smaller one.`));
    };
    this.#worker.onerror = (event) => crash(event.message ?? "its script could not be fetched");
    this.#worker.onmessage = (/** @type {MessageEvent<Report>} */ { data }) => {
      if ("warning" in data) return warn(data.warning);
      if ("crash" in data) return crash(data.crash);
      for (const [id, update] of data.updates) {
        const waiting = this.#waiting.get(id);
        if ("done" in update) waiting?.resolve(update.done);
        else if ("error" in update) waiting?.reject(new SconceError(update.error.code, update.error.message, update.error.param));
        else tolerate(() => waiting?.onChunk?.(update.chunk));
      }
    };
  }

  /**
   * @param {string} method
   * @param {unknown} [argument]
   * @param {AbortSignal} [signal]
   * @param {Waiting["onChunk"]} [onChunk]
   * @returns {Promise<any>}
   */
  async call(method, argument, signal, onChunk) {
    signal?.throwIfAborted();
    if (this.#ending) throw this.#ending;
    const id = this.#calls++;
    const abort = () => {
      this.#worker.postMessage({ id, method: "cancel" });
      this.#waiting.get(id)?.reject(signal?.reason);
      this.#waiting.delete(id);
    };
    signal?.addEventListener("abort", abort);
    try {
      this.#worker.postMessage({ id, method, argument });
      return await new Promise((resolve, reject) => this.#waiting.set(id, { resolve, reject, onChunk }));
    } finally {
      this.#waiting.delete(id);
      signal?.removeEventListener("abort", abort);
    }
  }

  /**
   * A call without which the worker is of no use. Ending the worker also ends its downloads and locks.
   * @type {Channel["call"]}
   */
  lead = (...call) =>
    this.call(...call).catch((reason) => {
      this.close();
      throw reason;
    });

  /**
   * @param {unknown} reason
   * @returns {void}
   */
  close(reason = new SconceError("closed", "The model has been closed. Load it again.")) {
    this.#ending ??= reason;
    this.#worker.terminate();
    for (const { reject } of this.#waiting.values()) reject(this.#ending);
  }
}

/**
 * A caller's callback that throws must not lose other calls their updates.
 * @param {() => void} callback
 * @returns {void}
 */
function tolerate(callback) {
  try {
    callback();
  } catch (error) {
    reportError(error);
  }
}
