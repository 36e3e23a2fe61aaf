// `create`, as OpenAI's client has it.

/** @import { Channel } from "./channel.js" */
/** @import { Abortable, Endpoint, Stream } from "./index.js" */

/**
 * @param {Channel} channel
 * @param {string} route
 * @returns {Endpoint<any, any, any>}
 */
export function endpoint(channel, route) {
  return {
    /** @type {(request: any, options?: Abortable) => Promise<any>} */
    async create(request, { signal } = {}) {
      const argument = { route, body: JSON.stringify(request ?? null) };
      if (!request?.stream) return channel.call("submit", argument, signal);
      return stream((signal, onChunk) => channel.call("submit", argument, signal, onChunk), signal);
    },
  };
}

/**
 * Resolves with the first chunk, so that a request which is refused rejects. The engine never waits for a reader.
 * @param {(signal: AbortSignal, onChunk: (chunk: unknown) => void) => Promise<unknown>} call
 * @param {AbortSignal} [outer]
 * @returns {Promise<Stream<unknown>>}
 */
async function stream(call, outer) {
  const controller = new AbortController();
  const signal = AbortSignal.any(outer ? [outer, controller.signal] : [controller.signal]);
  /** @type {unknown[]} */
  const unread = [];
  /** @type {(value?: unknown) => void} */
  let wake = () => {};
  const change = () => new Promise((resolve) => (wake = resolve));
  let ended = false;
  const outcome = call(signal, (chunk) => wake(unread.push(chunk)));
  outcome.catch(() => {}).then(() => wake((ended = true)));
  await change();
  if (unread.length === 0) await outcome;
  return {
    controller,
    async *[Symbol.asyncIterator]() {
      try {
        while (unread.length > 0 || !ended) {
          signal.throwIfAborted();
          if (unread.length > 0) yield unread.shift();
          else await change();
        }
        await outcome;
      } finally {
        controller.abort();
      }
    },
  };
}
