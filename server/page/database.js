// The chats in IndexedDB: a record for each chat, and one for each message.

/** @import { Change, Header, Message } from "./chat.js" */

const STORES = ["chats", "messages"];

/** @returns {Promise<IDBDatabase>} */
export async function openDatabase() {
  const request = indexedDB.open("sconce-chats", 1);
  request.onupgradeneeded = () => {
    request.result.createObjectStore("chats", { keyPath: "id" });
    request.result.createObjectStore("messages", { keyPath: ["chat", "id"] });
  };
  const database = await result(request);
  // A later version of the page, in another tab, must not wait for this one.
  database.onversionchange = () => database.close();
  return database;
}

/**
 * @param {IDBDatabase} database
 * @returns {Promise<[Header[], Message[]]>}
 */
export function readAll(database) {
  const transaction = database.transaction(STORES);
  return Promise.all([result(transaction.objectStore("chats").getAll()), result(transaction.objectStore("messages").getAll())]);
}

/**
 * Writes all of a change, or nothing.
 * @param {IDBDatabase} database
 * @param {Change} change
 * @returns {Promise<void>}
 */
export function commit(database, { chat, creates, header, messages = [], removes }) {
  const transaction = database.transaction(STORES, "readwrite");
  const [chats, nodes] = STORES.map((name) => transaction.objectStore(name));
  const lookup = chats.get(chat);
  lookup.onsuccess = () => {
    const stored = lookup.result ?? creates;
    if (removes) {
      chats.delete(chat);
      nodes.delete(IDBKeyRange.bound([chat], [chat, []]));
    } else if (stored) {
      chats.put({ ...stored, ...header });
      for (const message of messages) nodes.put(message);
    }
  };
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve();
    transaction.onabort = () => reject(transaction.error);
  });
}

/**
 * @template Value
 * @param {IDBRequest<Value>} request
 * @returns {Promise<Value>}
 */
function result(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}
