// Every chat, the same in every tab. A change is shown here at once, then stored, and then told to the other tabs.

import { commit, openDatabase, readAll } from "./database.js";
import { keysUnder, read, write } from "./local.js";

/** @import { Change, Chat } from "./chat.js" */

/** The changes that a tab had not stored when it closed. */
const RESCUED = "sconce.rescued.";

export class Chats {
  /** @type {Map<string, Chat>} */
  all = new Map();
  /** @type {Set<(change: Change) => void>} */
  listeners = new Set();
  #channel = new BroadcastChannel("sconce-chats");
  /** @type {IDBDatabase | undefined} */
  #database;
  /** @type {Set<Change>} */
  #unstored = new Set();
  #onUnstored;

  /** @param {() => void} onUnstored Hears of each change that the browser would not store. */
  constructor(onUnstored) {
    this.#onUnstored = onUnstored;
  }

  /** @returns {Promise<void>} */
  async load() {
    /** @type {Change[]} */
    const early = [];
    this.#channel.onmessage = ({ data }) => early.push(data);
    try {
      this.#database = await openDatabase();
      const [headers, messages] = await readAll(this.#database);
      for (const header of headers) this.all.set(header.id, { header, messages: new Map() });
      for (const message of messages) this.all.get(message.chat)?.messages.set(message.id, message);
    } catch {
      this.#onUnstored();
    }
    for (const change of early) this.show(change);
    this.#channel.onmessage = ({ data }) => this.show(data);
    addEventListener("storage", ({ key, newValue }) => key?.startsWith(RESCUED) && newValue && this.#recover());
    this.#recover();
  }

  /**
   * Applies a change in this tab alone.
   * @param {Change} change
   * @returns {void}
   */
  show(change) {
    const { chat: id, creates, header, messages = [], removes } = change;
    const chat = this.all.get(id) ?? (creates && { header: creates, messages: new Map() });
    if (!chat) return;
    chat.header = { ...chat.header, ...header };
    for (const message of messages) chat.messages.set(message.id, message);
    if (removes) this.all.delete(id);
    else this.all.set(id, chat);
    for (const listener of this.listeners) listener(change);
  }

  /**
   * @param {Change} change
   * @returns {Promise<boolean>} Whether it was stored.
   */
  async change(change) {
    this.#unstored.add(change);
    this.show(change);
    try {
      if (!this.#database) throw new Error("there is no database");
      await commit(this.#database, change);
      this.#channel.postMessage(change);
      return true;
    } catch {
      this.#onUnstored();
      return false;
    } finally {
      this.#unstored.delete(change);
    }
  }

  /**
   * For a page that closes, whose transactions may never finish.
   * @returns {void}
   */
  rescue() {
    if (this.#unstored.size > 0) write(RESCUED + Date.now() + Math.random(), [...this.#unstored]);
  }

  /** @returns {void} */
  #recover() {
    for (const key of keysUnder(RESCUED).sort()) {
      const changes = /** @type {Change[]} */ (read(key) ?? []);
      Promise.all(changes.map((change) => this.change(change))).then((stored) => stored.every(Boolean) && write(key, null));
    }
  }
}
