// The conversation on the page, over any transport.

import { find, submitOnEnter } from "./dom.js";
import { sampling, setting, showDefaults, startSettings } from "./settings.js";
import { closeSidebar, showConversations } from "./sidebar.js";
import { load, newConversation, save } from "./store.js";
import { TurnView } from "./turn.js";

/** @import { Turn } from "./store.js" */
/** @import { ChatRequest, Transport } from "./transport.js" */

const messages = find("#messages", HTMLElement);
const scroller = find("#scroller", HTMLElement);
const draft = find("#draft", HTMLTextAreaElement);
const [notice, send, stop] = ["#notice", "#send", "#stop"].map((selector) => find(selector, HTMLElement));

export class App {
  #transport;
  #conversation = newConversation();
  /** @type {AbortController | undefined} */
  #replying;
  #lackedModel = false;

  /** @param {Transport} transport */
  constructor(transport) {
    this.#transport = transport;
    startSettings(() => this.describe());
    submitOnEnter(draft);
    find("#composer", HTMLElement).onsubmit = (event) => {
      event.preventDefault();
      if (this.#replying || draft.value.trim() === "") return;
      this.#answer([...this.#conversation.turns, { role: "user", content: draft.value }]);
      draft.value = "";
    };
    stop.onclick = () => this.#replying?.abort();
    find("#new", HTMLElement).onclick = () => this.#open("");
    addEventListener("keydown", (event) => this.#shortcut(event));
    addEventListener("pagehide", () => this.#replying && this.#save());
    addEventListener("storage", () => this.#list());
    addEventListener("hashchange", () => this.#open(location.hash.slice(1)));
    this.#open(location.hash.slice(1));
    this.describe();
  }

  /**
   * @param {KeyboardEvent} event
   * @returns {void}
   */
  #shortcut(event) {
    if (event.key === "Escape" && !document.querySelector("dialog[open]")) {
      this.#replying?.abort();
      closeSidebar();
    } else if (event.key.toLowerCase() === "o" && event.shiftKey && (event.ctrlKey || event.metaKey)) {
      event.preventDefault();
      this.#open("");
    }
  }

  /**
   * Shows the transport's model, which may have changed.
   * @returns {Promise<void>}
   */
  async describe() {
    find("#model", HTMLElement).textContent = "";
    try {
      const { name, defaults } = await this.#transport.describe();
      find("#model", HTMLElement).textContent = name;
      showDefaults(defaults);
      if (this.#conversation.turns.length === 0 || this.#lackedModel) tell("");
      this.#lackedModel = false;
    } catch (error) {
      this.#lackedModel = true;
      tell(error);
    }
  }

  /**
   * @param {string} id
   * @returns {void}
   */
  #open(id) {
    if (this.#replying) {
      this.#replying.abort();
      this.#save();
    }
    this.#setReplying(undefined);
    this.#conversation = load(id) ?? newConversation();
    tell("");
    closeSidebar();
    this.#list();
    this.#show();
    draft.focus();
  }

  /** @returns {void} */
  #list() {
    const { id, turns } = this.#conversation;
    history.replaceState(null, "", location.pathname + (turns.length > 0 ? `#${id}` : ""));
    showConversations(id, (other) => this.#open(other));
  }

  /** @returns {void} */
  #save() {
    if (!save(this.#conversation)) tell("The browser has no room to save this chat. Delete an old one.");
    this.#list();
  }

  /** @returns {TurnView[]} */
  #show() {
    const { turns } = this.#conversation;
    const views = turns.map((turn, index) => {
      /** @param {string} content */
      const edit = (content) => {
        if (this.#replying) return;
        if (turn.role === "user") return void this.#answer([...turns.slice(0, index), { ...turn, content }]);
        turn.content = content;
        this.#save();
        this.#show();
      };
      const regenerate = turn.role === "user" ? undefined : () => this.#answer(turns.slice(0, index));
      return new TurnView(turn, { edit, regenerate });
    });
    messages.replaceChildren(...views.map((view) => view.root));
    scroller.scrollTop = scroller.scrollHeight;
    return views;
  }

  /**
   * @param {AbortController | undefined} controller
   * @returns {void}
   */
  #setReplying(controller) {
    this.#replying = controller;
    [send.hidden, stop.hidden, messages.ariaBusy] = [!!controller, !controller, String(!!controller)];
  }

  /**
   * Makes `turns` the conversation, and streams the reply to them.
   * @param {Turn[]} turns
   * @returns {Promise<void>}
   */
  async #answer(turns) {
    /** @type {Turn} */
    const reply = { role: "assistant", content: "", reasoning: "" };
    const controller = new AbortController();
    this.#conversation.turns = [...turns, reply];
    this.#setReplying(controller);
    tell("");
    this.#save();
    const view = this.#show()[turns.length];
    draft.focus();
    let [frame, speed, ending] = [0, "", ""];
    try {
      for await (const { choices, timings } of this.#transport.chat(request(turns), controller.signal)) {
        reply.content += choices?.[0]?.delta?.content ?? "";
        reply.reasoning += choices?.[0]?.delta?.reasoning_content ?? "";
        if (choices?.[0]?.finish_reason === "length") ending = "cut short by the length limit";
        if (timings) speed = `${timings.predicted_n} tokens · ${timings.predicted_per_second.toFixed(1)} tok/s`;
        cancelAnimationFrame(frame);
        frame = requestAnimationFrame(() => follow(view));
      }
    } catch (error) {
      ending = controller.signal.aborted ? "stopped" : "failed";
      if (!controller.signal.aborted) tell(error);
    }
    if (this.#replying !== controller) return;
    reply.summary = [speed, ending].filter(Boolean).join(" · ");
    this.#setReplying(undefined);
    follow(view);
    this.#save();
  }
}

/**
 * @param {Turn[]} turns
 * @returns {ChatRequest}
 */
function request(turns) {
  const system = setting("system") ? [{ role: "system", content: setting("system") }] : [];
  const said = turns.map(({ role, content, reasoning }) => ({ role, content, reasoning_content: reasoning || undefined }));
  return { ...sampling(), messages: [...system, ...said] };
}

/**
 * Redraws a reply, and scrolls with it unless the reader has scrolled away.
 * @param {TurnView} view
 * @returns {void}
 */
function follow(view) {
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  view.update();
  if (atEnd) scroller.scrollTop = scroller.scrollHeight;
}

/**
 * @param {unknown} problem Empty to clear the notice.
 * @returns {void}
 */
function tell(problem) {
  notice.textContent = problem instanceof Error ? problem.message : String(problem);
  notice.hidden = notice.textContent === "";
}
