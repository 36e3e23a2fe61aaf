// The page's Markdown parser, as a WebAssembly module of its own that needs no model.

/** @import { Parsed } from "./page/transport.js" */
/** @typedef {{ memory: WebAssembly.Memory, resize(length: number): number, parse(): number }} Parser */

/** @type {Promise<Parser> | undefined} */
let loading;

/** @returns {Promise<Parser>} */
async function load() {
  const response = await fetch(new URL("markup.wasm", import.meta.url));
  const { instance } = await WebAssembly.instantiate(await response.arrayBuffer());
  return /** @type {Parser} */ (/** @type {unknown} */ (instance.exports));
}

/**
 * @param {string} text
 * @returns {Promise<Parsed>}
 */
export async function markup(text) {
  try {
    const { memory, resize, parse } = await (loading ??= load());
    /** @type {(length: number) => Uint8Array} */
    const buffer = (length) => {
      // Before `memory.buffer` is read, as growing the memory replaces that.
      const address = resize(length);
      return new Uint8Array(memory.buffer, address, length);
    };
    const bytes = new TextEncoder().encode(text);
    buffer(bytes.length).set(bytes);
    return JSON.parse(new TextDecoder().decode(buffer(parse())));
  } catch (error) {
    // The next call starts afresh, after a failed download or a trap.
    loading = undefined;
    throw error;
  }
}
