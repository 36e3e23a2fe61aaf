// Moves chats of format 1, each a list under one key of `localStorage`, into the database.

import { keysUnder, read, write } from "./local.js";
import { addition, children } from "./tree.js";

/** @import { Chat, Message } from "./chat.js" */
/** @import { Chats } from "./chats.js" */
/** @typedef {{ role: string, content: string, reasoning?: string, summary?: string }} Turn */

const PREFIX = "sconce.chat.";

/**
 * A key goes only once its chat is stored. One that is damaged is left alone.
 * @param {Chats} chats
 * @returns {Promise<unknown>}
 */
export function migrate(chats) {
  const move = async (/** @type {string} */ key) => {
    const id = key.slice(PREFIX.length);
    const { version, turns, updated = 0 } = read(key) ?? {};
    const isSound = Array.isArray(turns) && turns.length > 0 && turns.every((turn) => typeof turn?.content === "string");
    if (version !== 1 || !isSound) return;
    const change = addition(chats.all.get(id), graft(chats.all.get(id), id, turns, updated));
    if (await chats.change({ ...change, header: { ...change.header, updated } })) write(key, null);
  };
  return Promise.all(keysUnder(PREFIX).map(move));
}

/**
 * A tab with the old page may have written the key again, so what differs becomes a branch.
 * @param {Chat | undefined} chat
 * @param {string} id
 * @param {Turn[]} turns
 * @param {number} updated
 * @returns {Message[]}
 */
function graft(chat, id, turns, updated) {
  const known = children(chat);
  let parent = "";
  return turns.map(({ role, content, reasoning, summary }, index) => {
    // Two tabs that migrate at once make the same ids.
    const message = known.get(parent)?.find(({ said }) => said.content === content) ?? {
      id: `${id}.${updated}.${index}`,
      chat: id,
      parent,
      created: updated,
      said: { role, content, reasoning_content: reasoning || undefined },
      ...(summary === "failed" ? { ending: /** @type {const} */ ("failed") } : { summary }),
    };
    parent = message.id;
    return message;
  });
}
