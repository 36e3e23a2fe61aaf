// The page, over any transport: which chat is open, and what its controls do.

import { Chats } from "./chats.js";
import { Composer } from "./composer.js";
import { find } from "./dom.js";
import { keepDraft } from "./drafts.js";
import { migrate } from "./migration.js";
import { explain } from "./problems.js";
import { Replies } from "./replies.js";
import { sampling, setting, showDefaults, startSettings } from "./settings.js";
import { Sidebar } from "./sidebar.js";
import { Thread } from "./thread.js";
import { exportChat, importChat } from "./transfer.js";
import { addition, branch, endingOf, history, isFailure, laterStart, newId, newMessage, showing } from "./tree.js";

/** @import { Change, Chat, Message, Said } from "./chat.js" */
/** @import { Description, Transport } from "./transport.js" */

const [notice, modelName] = ["#notice", "#model"].map((selector) => find(selector, HTMLElement));
const exportButton = find("#export", HTMLButtonElement);
const picker = find("#import-files", HTMLInputElement);
const UNSTORED = "This browser could not store the chat, so it is lost when the tab closes. Export it, or delete older chats.";
const CANNOT_CHAT = {
  generation: "",
  embedding: "This is an embedding model: it turns texts into vectors, and cannot chat. Use a language model for that.",
  reranking: "This is a reranker: it scores documents against a query, and cannot chat. Use a language model for that.",
};

export class App {
  #transport;
  #chats = new Chats(() => tell(UNSTORED));
  #replies;
  #thread;
  #composer;
  #sidebar;
  /** The chat that is open. Empty until a new one has a message. */
  #id = "";
  /** @type {Description | undefined} */
  #model;
  /** Why there is no model to chat with. */
  #lack = "";
  #descriptions = 0;
  #frame = 0;
  #timer = 0;

  /** @param {Transport} transport */
  constructor(transport) {
    this.#transport = transport;
    this.#replies = new Replies(this.#chats, transport);
    this.#composer = new Composer({
      send: (content, images) => this.#ask(this.#chat()?.header.leaf ?? "", content, images),
      stop: () => this.#stop(),
      tell,
    });
    this.#thread = new Thread(
      {
        edit: (message, content) => this.#edit(message, content),
        regenerate: (reply) => this.#regenerate(reply),
        resume: (reply) => this.#write([reply]),
        leaveOut: (reply) => this.#leaveOut(reply),
        includeAll: () => this.#chats.change({ chat: this.#id, header: { start: "" } }),
        choose: (version) => this.#choose(version),
        newChat: () => this.#open(""),
      },
      transport,
    );
    this.#sidebar = new Sidebar(this.#chats.all, {
      open: (chat, found) => {
        this.#open(chat.header.id);
        if (found) this.#choose(found);
      },
      rename: ({ header }, title) => this.#chats.change({ chat: header.id, header: { title } }),
      remove: (chat) => this.#remove(chat),
    });
    startSettings(() => this.describe());
    find("#new", HTMLElement).onclick = () => this.#open("");
    find("#import", HTMLElement).onclick = () => picker.click();
    picker.onchange = () => this.#import([...(picker.files ?? [])]);
    exportButton.onclick = () => this.#export();
    addEventListener("keydown", (event) => this.#shortcut(event));
    addEventListener("hashchange", () => this.#open(location.hash.slice(1)));
    this.#start();
    this.describe();
  }

  /** @returns {Promise<void>} */
  async #start() {
    await this.#chats.load();
    await migrate(this.#chats);
    this.#chats.listeners.add((change) => this.#changed(change));
    document.body.inert = false;
    this.#open(location.hash.slice(1));
  }

  /**
   * Shows the transport's model, which may have changed.
   * @returns {Promise<void>}
   */
  async describe() {
    const turn = ++this.#descriptions;
    const outcome = await this.#transport.describe().catch(explain);
    if (turn !== this.#descriptions) return;
    // Replies that could not be drawn without the server or its key now can be.
    if (this.#lack) this.#thread.forget();
    this.#model = typeof outcome === "string" ? undefined : outcome;
    const lack = typeof outcome === "string" ? outcome : CANNOT_CHAT[outcome?.purpose ?? "generation"];
    if (notice.textContent === this.#lack || lack) tell(lack);
    this.#lack = lack;
    modelName.textContent = this.#model?.name ?? "";
    showDefaults(this.#model?.defaults ?? {});
    if (!document.body.inert) this.#draw();
  }

  /** @returns {Chat | undefined} */
  #chat() {
    return this.#chats.all.get(this.#id);
  }

  /** @returns {boolean} Whether any tab is writing a reply in the open chat. */
  #isBusy() {
    return [...(this.#chat()?.messages.values() ?? [])].some((message) => endingOf(message) === "writing");
  }

  /**
   * @param {string} id
   * @returns {void}
   */
  #open(id) {
    this.#id = this.#chats.all.has(id) ? id : "";
    window.history.replaceState(null, "", location.pathname + location.search + (this.#id && `#${this.#id}`));
    this.#composer.open(this.#id);
    this.#sidebar.close();
    this.#sidebar.show(this.#id);
    this.#draw();
    this.#thread.follow();
  }

  /**
   * @param {Change} change
   * @returns {void}
   */
  #changed({ chat, creates, header, messages, removes }) {
    if (creates || header || removes) this.#sidebar.show(this.#id);
    if (chat !== this.#id) return;
    if (removes) {
      const draft = this.#composer.text();
      keepDraft(chat, null);
      this.#open("");
      this.#composer.append(draft);
    } else if (header || messages?.at(-1)?.ending !== "writing") {
      this.#draw();
    } else {
      this.#frame ||= requestAnimationFrame(() => this.#draw());
    }
  }

  /** @returns {void} */
  #draw() {
    cancelAnimationFrame(this.#frame);
    clearTimeout(this.#timer);
    const chat = this.#chat();
    const isBusy = this.#isBusy();
    // No change comes from a tab that has crashed.
    this.#frame = 0;
    this.#timer = isBusy ? setTimeout(() => this.#draw(), 1000) : 0;
    const tokens = branch(chat).findLast((message) => message.tokens)?.tokens ?? 0;
    this.#composer.show({ isBusy, tokens, context: this.#model?.context ?? 0, seesImages: !!this.#model?.seesImages });
    this.#thread.show(chat, isBusy);
    exportButton.disabled = !chat;
  }

  /**
   * @param {KeyboardEvent} event
   * @returns {void}
   */
  #shortcut(event) {
    if (event.key === "Escape" && !document.querySelector("dialog[open]")) {
      this.#stop();
      this.#sidebar.close();
    } else if (event.key.toLowerCase() === "o" && event.shiftKey && (event.ctrlKey || event.metaKey)) {
      event.preventDefault();
      this.#open("");
    }
  }

  /** @returns {void} */
  #stop() {
    this.#replies.stop(this.#id);
  }

  /**
   * Adds `messages` to their chat, and has the model write the last.
   * @param {Message[]} messages
   * @returns {boolean} Whether that could start.
   */
  #write(messages) {
    if (this.#isBusy()) return false;
    try {
      const conditions = { system: setting("system"), sampling: sampling(), context: () => this.#model?.context ?? Infinity };
      const reply = { ...messages[messages.length - 1], ending: /** @type {const} */ ("writing"), heartbeat: Date.now() };
      tell("");
      this.#chats.change(addition(this.#chat(), [...messages.slice(0, -1), reply]));
      if (reply.chat !== this.#id) this.#open(reply.chat);
      this.#thread.follow();
      this.#replies.write(reply, conditions).then(() => (this.#lack ? this.describe() : undefined));
      return true;
    } catch (error) {
      tell(explain(error));
      return false;
    }
  }

  /**
   * @param {string} parent
   * @param {string} content
   * @param {string[]} [images]
   * @returns {boolean}
   */
  #ask(parent, content, images) {
    const question = newMessage(this.#id || newId(), parent, { role: "user", content, ...(images?.length ? { images } : {}) });
    return this.#write([question, newMessage(question.chat, question.id, { role: "assistant", content: "" })]);
  }

  /**
   * The text becomes a new version of the message.
   * @param {Message} message
   * @param {string} content
   * @returns {boolean}
   */
  #edit({ chat, parent, said }, content) {
    if (said.role === "user") return this.#ask(parent, content, said.images);
    if (this.#isBusy()) return false;
    this.#chats.change(addition(this.#chat(), [newMessage(chat, parent, { ...said, content })]));
    return true;
  }

  /**
   * @param {Message} reply
   * @returns {void}
   */
  #regenerate({ id, chat, parent, created, said }) {
    const fresh = newMessage(chat, parent, { role: "assistant", content: "" });
    // A last reply without a word is not worth a version.
    const isBlank = id === this.#chat()?.header.leaf && !said.content && !said.reasoning_content && !said.tool_calls;
    this.#write([isBlank ? { ...fresh, id, created } : fresh]);
  }

  /**
   * @param {Message} reply
   * @returns {void}
   */
  #leaveOut(reply) {
    const start = laterStart(history(branch(this.#chat(), reply.parent), this.#chat()?.header.start));
    this.#chats.change({ chat: reply.chat, header: { start } });
    if (reply.said.content) this.#write([reply]);
    else this.#regenerate(reply);
  }

  /**
   * @param {Message} version
   * @returns {void}
   */
  #choose(version) {
    const chat = this.#chat();
    if (chat) this.#chats.change(showing(chat, version.id));
  }

  /**
   * @param {Chat} chat
   * @returns {void}
   */
  #remove({ header, messages }) {
    for (const owner of [header.id, ...messages.keys()]) keepDraft(owner, null);
    this.#chats.change({ chat: header.id, removes: true });
  }

  /** @returns {void} */
  #export() {
    const messages = branch(this.#chat()).filter((message) => !isFailure(message) || message.said.content).map(({ said }) => said);
    if (setting("system") && messages[0]?.role !== "system") messages.unshift({ role: "system", content: setting("system") });
    exportChat(this.#chat()?.header.title ?? "", messages);
  }

  /**
   * @param {File[]} files
   * @returns {Promise<void>}
   */
  async #import(files) {
    picker.value = "";
    tell("");
    for (const file of files) await importChat(file).then((saids) => this.#add(saids), (error) => tell(explain(error)));
  }

  /**
   * @param {Said[]} saids
   * @returns {void}
   */
  #add(saids) {
    const chat = newId();
    const messages = /** @type {Message[]} */ ([]);
    for (const said of saids) messages.push(newMessage(chat, messages.at(-1)?.id ?? "", said));
    this.#chats.change(addition(undefined, messages));
    this.#open(chat);
  }
}

/**
 * @param {string} text Empty to clear the notice.
 * @returns {void}
 */
function tell(text) {
  notice.textContent = text;
  notice.hidden = text === "";
}
