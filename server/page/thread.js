// The branch of a chat that is shown. A message's view lasts while it does, and with it an edit or a selection.

import { find } from "./dom.js";
import { branch, children, endingOf, history, isFailure, laterStart } from "./tree.js";
import { TurnView } from "./turn.js";

/** @import { Chat } from "./chat.js" */
/** @import { Transport } from "./transport.js" */
/** @import { Actions } from "./turn.js" */

const list = find("#messages", HTMLElement);
const scroller = find("#scroller", HTMLElement);

export class Thread {
  #actions;
  #transport;
  /** @type {Map<string, TurnView>} */
  #views = new Map();
  #draws = 0;
  /** Until the reader scrolls up, the end stays in view. */
  #follows = true;

  /**
   * @param {Actions} actions
   * @param {Transport} transport
   */
  constructor(actions, transport) {
    this.#actions = actions;
    this.#transport = transport;
    let top = 0;
    scroller.onscroll = () => {
      const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
      this.#follows = isAtEnd || (this.#follows && scroller.scrollTop >= top);
      top = scroller.scrollTop;
    };
    new ResizeObserver(() => this.#follows && this.follow()).observe(list);
  }

  /** @returns {void} */
  follow() {
    this.#follows = true;
    scroller.scrollTop = scroller.scrollHeight;
  }

  /**
   * Makes the next `show` start afresh.
   * @returns {void}
   */
  forget() {
    this.#views.clear();
  }

  /**
   * @param {Chat | undefined} chat
   * @param {boolean} isBusy Whether a reply is being written.
   * @returns {Promise<void>}
   */
  async show(chat, isBusy) {
    const messages = branch(chat);
    const versions = children(chat);
    const draw = ++this.#draws;
    const start = messages.findIndex(({ id }) => id === chat?.header.start);
    const earlier = this.#views;
    const focused = document.activeElement;
    const focusedAt = [...list.children].findIndex((article) => article.contains(focused));
    this.#views = new Map();
    const drawn = messages.map((message, index) => {
      const view = earlier.get(message.id) ?? new TurnView(message, this.#actions, this.#transport);
      this.#views.set(message.id, view);
      if (list.children[index] !== view.root) list.insertBefore(view.root, list.children[index] ?? null);
      const isLast = index === messages.length - 1;
      const canLeaveOut = isLast && message.ending === "context" && !!laterStart(history(messages.slice(0, -1), chat?.header.start));
      const place = { isLast, canLeaveOut, isStart: index === start, isLeftOut: index < start && message.said.role !== "system" };
      const state = { ending: endingOf(message), isFailure: isFailure(message), ...place };
      return view.show(message, versions.get(message.parent) ?? [], state);
    });
    while (list.children.length > messages.length) list.lastElementChild?.remove();
    // An arrow goes with its version, and the keyboard would lose its place.
    if (focused?.closest(".versions") && !focused.isConnected) [...this.#views.values()][focusedAt]?.focusArrow(focused.ariaLabel);
    list.classList.toggle("busy", isBusy);
    list.ariaBusy = "true";
    await Promise.all(drawn);
    if (draw === this.#draws) list.ariaBusy = String(isBusy);
  }
}
