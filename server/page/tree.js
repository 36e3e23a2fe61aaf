// A chat is a tree of messages. One branch of it is shown, and part of that is sent to the model.

/** @import { Change, Chat, Ending, Message, Said } from "./chat.js" */

/** A tab that writes a reply shows that it lives far more often. */
const SILENCE_MS = 8000;

/** @returns {string} */
export function newId() {
  return crypto.getRandomValues(new Uint32Array(2)).join("-");
}

/**
 * @param {string} chat
 * @param {string} parent
 * @param {Said} said
 * @returns {Message}
 */
export function newMessage(chat, parent, said) {
  return { id: newId(), chat, parent, created: Date.now(), said };
}

/**
 * The change that adds `messages`, each the parent of the next, and shows their branch.
 * @param {Chat | undefined} chat Absent if they start one.
 * @param {Message[]} messages
 * @returns {Change}
 */
export function addition(chat, messages) {
  const { chat: id, id: leaf } = messages[messages.length - 1];
  const header = { leaf, updated: Date.now() };
  if (chat) return { chat: id, header, messages };
  const first = messages.find(({ said }) => said.role === "user") ?? messages[0];
  const title = [...first.said.content.trim().slice(0, 160)].slice(0, 80).join("") || "Untitled";
  return { chat: id, creates: { id, title, ...header }, messages };
}

/**
 * @param {Chat | undefined} chat
 * @param {string} [last] By default, the end of the branch that is shown.
 * @returns {Message[]} From the first message on.
 */
export function branch(chat, last = chat?.header.leaf ?? "") {
  const messages = [];
  for (let message = chat?.messages.get(last); message; message = chat?.messages.get(message.parent)) messages.push(message);
  return messages.reverse();
}

/**
 * @param {Chat | undefined} chat
 * @returns {Map<string, Message[]>} By their parent, the oldest first.
 */
export function children(chat) {
  const messages = [...(chat?.messages.values() ?? [])].sort((a, b) => a.created - b.created);
  /** @type {Map<string, Message[]>} */
  const byParent = new Map(messages.map(({ parent }) => [parent, []]));
  for (const message of messages) byParent.get(message.parent)?.push(message);
  return byParent;
}

/**
 * The change that shows the newest branch through a message.
 * @param {Chat} chat
 * @param {string} leaf
 * @returns {Change}
 */
export function showing(chat, leaf) {
  const byParent = children(chat);
  for (let next; (next = byParent.get(leaf)?.at(-1)); ) leaf = next.id;
  return { chat: chat.header.id, header: { leaf } };
}

/**
 * @param {Message | undefined} message
 * @returns {Ending | undefined} Also for a reply whose tab has crashed.
 */
export function endingOf(message) {
  const isAbandoned = message?.ending === "writing" && Date.now() - (message.heartbeat ?? 0) > SILENCE_MS;
  return isAbandoned ? "interrupted" : message?.ending;
}

/**
 * @param {Message | undefined} message
 * @returns {boolean} Whether it is a reply that came to nothing.
 */
export function isFailure(message) {
  if (message?.said.role !== "assistant" || endingOf(message) === "writing") return false;
  return message.ending === "failed" || (message.said.content === "" && !message.said.tool_calls?.length);
}

/**
 * What the model is sent of a branch. A question goes with its failed reply, since templates want roles by turns.
 * @param {Message[]} messages
 * @param {string} [start] See `Header.start`.
 * @returns {Message[]}
 */
export function history(messages, start) {
  const first = messages.findIndex(({ id }) => id === start);
  return messages.filter((message, index) => {
    const { role } = message.said;
    const hasFailed = isFailure(message) || (role === "user" && isFailure(messages[index + 1]));
    return role === "system" || (index >= first && !hasFailed);
  });
}

/**
 * Where to start a history so that at most half of its text is left, or else just its last question.
 * @param {Message[]} sent
 * @returns {string | undefined} Absent if there is nothing to leave out.
 */
export function laterStart(sent) {
  const turns = sent.filter(({ said }) => said.role !== "system");
  let left = turns.reduce((sum, { said }) => sum + said.content.length, 0) / 2;
  let start;
  for (const [index, { id, said }] of turns.entries()) {
    if (index > 0 && said.role === "user") start = id;
    if (start === id && left <= 0) break;
    left -= said.content.length;
  }
  return start;
}
