// From what `load` was given to files that can be read.

import { announce, Entry, totalSize } from "../cache.js";
import { SconceError } from "../errors.js";
import { download } from "./download.js";
import { ggufName, remote } from "./remote.js";

/** @import { Manifest, RemoteFile, Wanted } from "../messages.js" */

/** How often other tabs hear that a download has grown. */
const ANNOUNCEMENT_MS = 1000;

/**
 * @param {File[]} files
 * @returns {[name: string, names: string[], blobs: Blob[]]}
 */
export function local(files) {
  if (files.length === 0 || !files.every((file) => file instanceof Blob)) {
    throw new SconceError("invalid_value", "That is no model. Give a hub name, a URL or files.");
  }
  const names = files.map(({ name = "model" }) => (files.length === 1 && !name.endsWith(".safetensors") ? ggufName(name) : name));
  return [names.toSorted().find((name) => /\.(gguf|safetensors)$/.test(name) && !/mmproj/i.test(name)) ?? names[0], names, files];
}

/**
 * Whether a download of `earlier` can go on as one of `files`. Without versions, nobody can tell.
 * @param {Manifest | undefined} earlier
 * @param {RemoteFile[]} files
 * @returns {boolean}
 */
export function isResumable(earlier, files) {
  /** @type {(files: RemoteFile[]) => string} */
  const identity = (files) => JSON.stringify(files.map(({ name, size, version }) => [name, size, version]));
  return files.every(({ version }) => version) && identity(earlier?.files ?? []) === identity(files);
}

/**
 * Gives `open` the model's files. A download counts as complete only once that has succeeded, and is dropped if it
 * turns out to be no sound model.
 * @template T
 * @param {Wanted} wanted
 * @param {{ onWait: () => void, onProgress: (loaded: number, total: number) => void }} listeners
 * @param {(name: string, names: string[], blobs: Blob[]) => T} open
 * @returns {Promise<T>}
 */
export async function withFiles(wanted, { onWait, onProgress }, open) {
  if (typeof wanted.source !== "string") return open(...local(wanted.source));
  const { name, source, address, headers, list } = remote(wanted.source, wanted);
  const entry = await Entry.of(address);
  if ((await navigator.locks.query()).held?.some((lock) => lock.name === entry.lock)) onWait();
  return navigator.locks.request(entry.lock, async () => {
    const cached = await entry.read();
    const files = cached.complete && cached.manifest ? cached.manifest.files : await list();
    /** @type {Manifest} */
    const manifest = { version: 1, source, files, complete: false };
    if (!cached.complete) {
      if (!isResumable(cached.manifest, files)) await entry.delete();
      await entry.write(manifest);
      let announced = performance.now();
      for (const [index, file] of files.entries()) {
        const before = totalSize(files.slice(0, index));
        await download(file, headers, await entry.handle(index, true), (bytes) => {
          onProgress(before + bytes, totalSize(files));
          if (performance.now() - announced < ANNOUNCEMENT_MS) return;
          announced = performance.now();
          announce();
        });
      }
    }
    let opened;
    try {
      opened = open(name, files.map((file) => file.name), (await entry.read()).blobs);
    } catch (error) {
      if (/** @type {any} */ (error)?.code === "invalid_model") await entry.delete();
      throw error;
    }
    if (!cached.complete) await entry.write({ ...manifest, complete: true });
    return opened;
  });
}
