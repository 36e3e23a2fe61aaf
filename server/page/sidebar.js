// The list of saved conversations.

import { element, find, quietButton } from "./dom.js";
import { loadAll, remove } from "./store.js";

const menu = find("#menu", HTMLElement);
menu.onclick = () => (menu.ariaExpanded = String(menu.ariaExpanded !== "true"));

/**
 * On a phone it covers the conversation.
 * @returns {void}
 */
export function closeSidebar() {
  menu.ariaExpanded = "false";
}

/**
 * @param {string} current
 * @param {(id: string) => void} open Opens a new conversation for an id that is not saved.
 * @returns {void}
 */
export function showConversations(current, open) {
  const items = loadAll().map(({ id, turns }) => {
    const title = turns[0].content.trim().slice(0, 80);
    const choose = quietButton(title, () => open(id), "title");
    const discard = quietButton("×", () => {
      if (!confirm(`Delete “${title}”?`)) return;
      // Leaving a conversation saves it, so that comes first.
      if (id === current) open("");
      remove(id);
      showConversations(id === current ? "" : current, open);
    });
    choose.ariaCurrent = String(id === current);
    discard.ariaLabel = `Delete ${title}`;
    return element("li", {}, [choose, discard]);
  });
  find("#conversations", HTMLElement).replaceChildren(...items);
}
