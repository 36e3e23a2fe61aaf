// Downloaded models, in the origin's private file system: a folder for each.

import { SconceError } from "./errors.js";

/** @import { CachedModel } from "./index.js" */
/** @import { Manifest } from "./messages.js" */

const ROOT = "sconce-models";
const MANIFEST = "manifest.json";

/** @returns {Promise<FileSystemDirectoryHandle>} */
async function root() {
  try {
    return await (await navigator.storage.getDirectory()).getDirectoryHandle(ROOT, { create: true });
  } catch (error) {
    if (isNamed(error, "QuotaExceededError")) throw error;
    const remedy = "Open the page over HTTPS outside a private window, or download the file yourself and open that.";
    throw new SconceError("storage", `The browser gives this page no storage for models. ${remedy}`);
  }
}

/**
 * @param {unknown} error
 * @param {string} name
 * @returns {boolean}
 */
export function isNamed(error, name) {
  return error instanceof DOMException && error.name === name;
}

/**
 * @param {unknown} error
 * @returns {undefined}
 */
function absent(error) {
  if (!isNamed(error, "NotFoundError")) throw error;
}

export class Entry {
  /** @param {string} id */
  constructor(id) {
    this.id = id;
    /** Held by whoever downloads or deletes it, in any tab. */
    this.lock = `${ROOT}/${id}`;
  }

  /**
   * @param {string} address
   * @returns {Promise<Entry>}
   */
  static async of(address) {
    await root();
    const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", new TextEncoder().encode(address)));
    return new Entry(Array.from(digest.slice(0, 12), (byte) => byte.toString(16).padStart(2, "0")).join(""));
  }

  /**
   * @param {string | number} name
   * @param {boolean} [create]
   * @returns {Promise<FileSystemFileHandle>}
   */
  async handle(name, create = false) {
    return (await (await root()).getDirectoryHandle(this.id, { create })).getFileHandle(String(name), { create });
  }

  /**
   * @param {string | number} name
   * @returns {Promise<Blob>} Empty if there is none.
   */
  async file(name) {
    return (await this.handle(name).then((handle) => handle.getFile()).catch(absent)) ?? new Blob();
  }

  /**
   * What it holds. A damaged manifest counts as none, and an entry that has lost bytes as incomplete.
   * @returns {Promise<{ manifest?: Manifest, blobs: Blob[], complete: boolean }>}
   */
  async read() {
    /** @type {Manifest | undefined} */
    const manifest = await new Response(await this.file(MANIFEST)).json().catch(() => undefined);
    if (manifest?.version !== 1 || !Array.isArray(manifest.files)) return { blobs: [], complete: false };
    const blobs = await Promise.all(manifest.files.map((_, index) => this.file(index)));
    return { manifest, blobs, complete: manifest.complete && manifest.files.every(({ size }, index) => blobs[index].size === size) };
  }

  /**
   * @param {Manifest} manifest
   * @returns {Promise<void>}
   */
  async write(manifest) {
    const writable = await (await this.handle(MANIFEST, true)).createWritable();
    await writable.write(JSON.stringify(manifest));
    await writable.close();
    announce();
  }

  /** @returns {Promise<void>} */
  async delete() {
    await (await root()).removeEntry(this.id, { recursive: true }).catch(absent);
    announce();
  }
}

/**
 * Tells every tab that the list of models has changed.
 * @returns {void}
 */
export function announce() {
  const channel = new BroadcastChannel(ROOT);
  channel.postMessage(null);
  channel.close();
}

/** @type {typeof import("./index.js").watchCached} */
export function watchCached(onChange) {
  const channel = new BroadcastChannel(ROOT);
  channel.onmessage = () => onChange();
  return () => channel.close();
}

/**
 * @param {{ size: number }[]} files
 * @returns {number}
 */
export function totalSize(files) {
  return files.reduce((sum, { size }) => sum + size, 0);
}

/** @returns {Promise<CachedModel[]>} */
export async function listCached() {
  const models = [];
  for await (const id of (await root()).keys()) {
    const { manifest, blobs, complete } = await new Entry(id).read();
    const source = manifest?.source ?? "(damaged)";
    models.push({ id, source, bytes: totalSize(blobs), totalBytes: totalSize(manifest?.files ?? []), complete });
  }
  return models.sort((a, b) => a.source.localeCompare(b.source));
}

/**
 * @param {string} id
 * @returns {Promise<void>}
 */
export async function deleteCached(id) {
  const entry = new Entry(id);
  await navigator.locks.request(entry.lock, { ifAvailable: true }, (lock) => {
    if (!lock) throw new SconceError("storage", "This model is being downloaded. Cancel that first, also in other tabs.");
    return entry.delete();
  });
}
