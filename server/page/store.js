// Conversations, kept in the browser. Each has a key of its own, so that tabs do not overwrite each other.

/**
 * @typedef {object} Turn
 * @property {"user" | "assistant"} role
 * @property {string} content
 * @property {string} [reasoning]
 * @property {string} [summary] Its length and speed, and why it ended early.
 */

/** @typedef {{ version: number, id: string, updated: number, turns: Turn[] }} Conversation */

const VERSION = 1;
const PREFIX = "sconce.chat.";

/** @returns {Conversation} */
export function newConversation() {
  const id = crypto.getRandomValues(new Uint32Array(2)).join("-");
  return { version: VERSION, id, updated: Date.now(), turns: [] };
}

/**
 * What is damaged, or cannot be read because the browser blocks storage, counts as absent and is left alone.
 * @param {string} key
 * @returns {any}
 */
export function read(key) {
  try {
    return JSON.parse(localStorage.getItem(key) ?? "null");
  } catch {
    return null;
  }
}

/**
 * @param {string} key
 * @param {unknown} value
 * @returns {boolean} Whether there was room.
 */
export function write(key, value) {
  try {
    localStorage.setItem(key, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}

/**
 * @param {string} id
 * @returns {Conversation | undefined}
 */
export function load(id) {
  const stored = read(PREFIX + id);
  return stored?.version === VERSION && typeof stored.turns?.[0]?.content === "string" ? stored : undefined;
}

/** @returns {Conversation[]} The latest first. */
export function loadAll() {
  try {
    const keys = Object.keys(localStorage).filter((key) => key.startsWith(PREFIX));
    return keys.flatMap((key) => load(key.slice(PREFIX.length)) ?? []).sort((a, b) => b.updated - a.updated);
  } catch {
    return [];
  }
}

/**
 * @param {Conversation} conversation
 * @returns {boolean} Whether there was room.
 */
export function save(conversation) {
  return write(PREFIX + conversation.id, { ...conversation, updated: Date.now() });
}

/**
 * @param {string} id
 * @returns {void}
 */
export function remove(id) {
  localStorage.removeItem(PREFIX + id);
}
