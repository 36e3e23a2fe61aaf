// The list of chats, with its search.

import { element, find, quietButton } from "./dom.js";
import { branch } from "./tree.js";

/** @import { Chat, Message } from "./chat.js" */

/**
 * @typedef {object} Actions
 * @property {(chat: Chat, found?: Message) => void} open `found` matches the search, in a branch that is not shown.
 * @property {(chat: Chat, title: string) => void} rename
 * @property {(chat: Chat) => void} remove
 */

const menu = find("#menu", HTMLElement);
const search = find("#search", HTMLInputElement);
const [list, none] = ["#conversations", "#no-match"].map((selector) => find(selector, HTMLElement));

export class Sidebar {
  #chats;
  #actions;
  #current = "";

  /**
   * @param {Map<string, Chat>} chats
   * @param {Actions} actions
   */
  constructor(chats, actions) {
    this.#chats = chats;
    this.#actions = actions;
    menu.onclick = () => (menu.ariaExpanded = String(menu.ariaExpanded !== "true"));
    search.oninput = () => this.show(this.#current);
  }

  /**
   * On a phone it covers the conversation.
   * @returns {void}
   */
  close() {
    menu.ariaExpanded = "false";
  }

  /**
   * @param {string} current
   * @returns {void}
   */
  show(current) {
    this.#current = current;
    const wanted = folded(search.value.trim());
    const says = (/** @type {Message} */ { said }) => folded(said.content).includes(wanted);
    const latestFirst = [...this.#chats.values()].sort((a, b) => b.header.updated - a.header.updated);
    const items = latestFirst.flatMap((chat) => {
      if (folded(chat.header.title).includes(wanted) || branch(chat).some(says)) return this.#item(chat);
      const found = [...chat.messages.values()].find(says);
      return found ? this.#item(chat, found) : [];
    });
    list.replaceChildren(...items);
    none.hidden = wanted === "" || items.length > 0;
  }

  /**
   * @param {Chat} chat
   * @param {Message} [found]
   * @returns {HTMLElement}
   */
  #item(chat, found) {
    const { id, title } = chat.header;
    const choose = quietButton(title, () => this.#actions.open(chat, found), "title");
    const rename = quietButton("✎", () => {
      const name = prompt("Name of this chat", title)?.trim();
      if (name) this.#actions.rename(chat, name);
    });
    const discard = quietButton("×", () => confirm(`Delete “${title}”?`) && this.#actions.remove(chat));
    choose.ariaCurrent = String(id === this.#current);
    rename.ariaLabel = `Rename ${title}`;
    discard.ariaLabel = `Delete ${title}`;
    return element("li", {}, [choose, rename, discard]);
  }
}

/**
 * @param {string} text
 * @returns {string}
 */
function folded(text) {
  return text.normalize().toLowerCase();
}
