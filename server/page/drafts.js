// What has been typed and not sent: for each chat, and for each message that is being edited.

import { read, write } from "./local.js";

const PREFIX = "sconce.draft.";
/** @type {Map<string, string | null>} Those that the browser would not store. */
const unstored = new Map();

/**
 * @param {string} owner The id of a chat or a message. A chat that has not begun has the empty one.
 * @returns {string | null}
 */
export function draftOf(owner) {
  return unstored.get(owner) ?? read(PREFIX + owner);
}

/**
 * @param {string} owner
 * @param {string | null} text
 * @returns {void}
 */
export function keepDraft(owner, text) {
  unstored.set(owner, write(PREFIX + owner, text) ? null : text);
}

/**
 * @param {(owner: string, before: string) => void} listener Hears of typing in other tabs.
 * @returns {void}
 */
export function watchDrafts(listener) {
  addEventListener("storage", ({ key, oldValue }) => {
    if (key?.startsWith(PREFIX)) listener(key.slice(PREFIX.length), JSON.parse(oldValue ?? '""'));
  });
}
