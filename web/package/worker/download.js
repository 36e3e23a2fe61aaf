// One file's way into the cache. Its length there is how far the download has come.

import { Checksum } from "../engine/engine.js";
import { SconceError } from "../errors.js";
import { Postponed, broken, get } from "./http.js";

/** @import { RemoteFile } from "../messages.js" */

/** Before each further attempt that gains nothing. */
const PAUSES_MS = [250, 1000, 3000];
const CHUNK_BYTES = 4 << 20;

/**
 * @param {RemoteFile} file
 * @param {HeadersInit} headers
 * @param {FileSystemFileHandle} handle
 * @param {(bytes: number) => void} onProgress
 * @returns {Promise<void>}
 */
export async function download(file, headers, handle, onProgress) {
  const target = await handle.createSyncAccessHandle();
  try {
    if (target.getSize() > file.size) target.truncate(0);
    for (let failures = 0, furthest = target.getSize(); target.getSize() < file.size; ) {
      try {
        await append(file, headers, target, onProgress);
      } catch (error) {
        if (target.getSize() > furthest) [furthest, failures] = [target.getSize(), 0];
        const mayPass = error instanceof SconceError && error.code === "network" && !(error instanceof Postponed);
        if (!mayPass || failures === PAUSES_MS.length) throw error;
        await new Promise((resolve) => setTimeout(resolve, PAUSES_MS[failures++]));
      }
    }
    target.flush();
    if (file.sha256 && checksum(target) !== file.sha256) {
      target.truncate(0);
      throw new SconceError("network", `${file.name} arrived damaged: its checksum is not the hub's. Try again.`);
    }
  } finally {
    target.close();
  }
}

/**
 * @param {RemoteFile} file
 * @param {HeadersInit} headers
 * @param {FileSystemSyncAccessHandle} target
 * @param {(bytes: number) => void} onProgress
 * @returns {Promise<void>}
 */
async function append({ url, size }, headers, target, onProgress) {
  const { response, chunks, close } = await get(url, headers, target.getSize());
  // A server that knows no ranges sends it all again.
  let at = response.status === 206 ? target.getSize() : 0;
  const length = response.headers.get("Content-Length");
  const changed = () => new SconceError("invalid_model", `${url} is not the file that was announced. Try again, and sign in to the network if it asks.`);
  if (response.status === 206 && length !== null && at + Number(length) !== size) {
    close();
    throw changed();
  }
  target.truncate(at);
  for await (const chunk of chunks) {
    if (at + chunk.length > size) throw changed();
    // When the disk is full, a write may fall short or give nonsense instead of throwing.
    if (target.write(chunk, { at }) !== chunk.length) {
      target.truncate(at);
      throw new DOMException("the disk is full", "QuotaExceededError");
    }
    onProgress((at += chunk.length));
  }
  if (at < size) throw broken(url);
}

/**
 * @param {FileSystemSyncAccessHandle} file
 * @returns {string}
 */
function checksum(file) {
  const sum = new Checksum();
  const buffer = new Uint8Array(CHUNK_BYTES);
  for (let at = 0, length; (length = file.read(buffer, { at })) > 0; at += length) sum.add(buffer.subarray(0, length));
  return sum.finish();
}
