// Whether a model fits, from as little of it as will tell.

import { Entry, totalSize } from "../cache.js";
import { fit } from "../engine/engine.js";
import { humanBytes } from "../errors.js";
import { isResumable, local } from "./files.js";
import { broken, collect, get } from "./http.js";
import { remote } from "./remote.js";

/** @import { Fit } from "../index.js" */
/** @import { Wanted } from "../messages.js" */

const FIRST_BYTES = 1 << 20;
const GROWTH = 4;
/** A folder's other files are its tokenizer, which takes nothing of the device. */
const NEEDED = /^(adapter_)?config\.json$|\.(gguf|safetensors|index\.json)$/;

/**
 * @param {Wanted} wanted
 * @returns {Promise<Fit>}
 */
export async function check(wanted) {
  /** @type {(names: string[], starts: Blob[], whole: { size: number }[]) => Promise<any>} */
  const measure = async (names, starts, whole) =>
    JSON.parse(await fit(names, starts, Float64Array.from(whole, ({ size }) => size), wanted.settings));
  /** @type {(name: string, names: string[], blobs: Blob[]) => Promise<Fit>} */
  const ofWhole = (name, names, blobs) => verdict(name, 0, () => measure(names, blobs, blobs));
  if (typeof wanted.source !== "string") return ofWhole(...local(wanted.source));
  const { name, address, headers, list } = remote(wanted.source, wanted);
  const { manifest, blobs, complete } = await (await Entry.of(address)).read();
  if (manifest && complete) return ofWhole(name, manifest.files.map((file) => file.name), blobs);

  const all = await list();
  const files = all.filter((file) => NEEDED.test(file.name));
  /** @type {(index: number, bytes: number) => Promise<Blob>} */
  const startOf = async (index, bytes) => {
    const start = await collect(await get(files[index].url, headers, 0), bytes);
    if (start.size < Math.min(bytes, files[index].size)) throw broken(files[index].url);
    return start;
  };
  return verdict(name, totalSize(all) - (isResumable(manifest, all) ? totalSize(blobs) : 0), async () => {
    const starts = await Promise.all(files.map((_, index) => startOf(index, FIRST_BYTES)));
    for (;;) {
      const needs = await measure(files.map((file) => file.name), starts, files);
      if (needs.tooShort === undefined) return needs;
      starts[needs.tooShort] = await startOf(needs.tooShort, GROWTH * starts[needs.tooShort].size);
    }
  });
}

/**
 * @param {string} name
 * @param {number} downloadBytes
 * @param {() => Promise<{ device: string, context: number, memoryBytes: number }>} measure
 * @returns {Promise<Fit>}
 */
async function verdict(name, downloadBytes, measure) {
  try {
    const needs = await measure();
    const { quota = Infinity, usage = 0 } = downloadBytes > 0 ? await navigator.storage.estimate() : {};
    if (downloadBytes <= quota - usage) return { name, downloadBytes, fits: true, ...needs };
    const reason = `the download takes ${humanBytes(downloadBytes)}, and the browser has room for ${humanBytes(Math.max(quota - usage, 0))}. Delete a stored model, or download the file yourself and open it here`;
    return { name, downloadBytes, fits: false, reason };
  } catch (/** @type {any} */ error) {
    if (!["out_of_memory", "unsupported", "device"].includes(error?.code)) throw error;
    return { name, downloadBytes, fits: false, reason: error.message };
  }
}
