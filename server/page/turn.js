// One message on the page.

import { picture } from "./attachments.js";
import { copyButton, element, quietButton, submitOnEnter } from "./dom.js";
import { draftOf, keepDraft } from "./drafts.js";
import { Markup } from "./markup.js";

/** @import { Ending, Message } from "./chat.js" */
/** @import { Transport } from "./transport.js" */

/**
 * @typedef {object} Actions
 * @property {(message: Message, text: string) => boolean} edit Says whether it took the text.
 * @property {(reply: Message) => void} regenerate
 * @property {(reply: Message) => void} resume
 * @property {(reply: Message) => void} leaveOut Goes on without the older turns.
 * @property {() => void} includeAll
 * @property {(version: Message) => void} choose
 * @property {() => void} newChat
 */

/**
 * @typedef {object} State
 * @property {Ending | undefined} ending
 * @property {boolean} isFailure
 * @property {boolean} isLast
 * @property {boolean} canLeaveOut Whether there are older turns to leave out.
 * @property {boolean} isStart Whether the model sees the chat from here on.
 * @property {boolean} isLeftOut
 */

/** @type {Record<string, string>} */
const SPEAKERS = { user: "You", assistant: "Assistant", system: "System message" };
/** @type {Record<string, string>} */
const ENDINGS = { stopped: "stopped", interrupted: "interrupted when its tab closed", length: "cut short by the longest reply that is allowed" };

export class TurnView {
  #message;
  #actions;
  #markup;
  /** What the parts around the text were last drawn from. */
  #drawn = "";
  /** @type {Promise<void> | undefined} */
  #rendered;
  #start = element("p", { className: "start" });
  #thought = document.createTextNode("");
  #reasoning = element("details", { className: "reasoning" }, [element("summary", {}, ["Reasoning"]), element("div", {}, [this.#thought])]);
  #content = element("div", { className: "content", dir: "auto" });
  #problem = element("div", { className: "problem" });
  #versions = element("span", { className: "versions" });
  #editButton = quietButton("Edit", () => this.#edit(this.#message.said.content).focus(), "changes");
  #rest = element("span");

  /**
   * @param {Message} message
   * @param {Actions} actions
   * @param {Transport} transport
   */
  constructor(message, actions, transport) {
    this.#message = message;
    this.#actions = actions;
    const { role, images = [] } = message.said;
    this.#markup = role === "assistant" ? new Markup(this.#content, (text) => transport.markup(text)) : undefined;
    const footer = element("footer", {}, [this.#versions, copyButton(() => this.#message.said.content), this.#editButton, this.#rest]);
    const speaker = element("h2", { className: "speaker" }, [SPEAKERS[role] ?? "Tool"]);
    const className = role === "user" || role === "assistant" ? role : "other";
    const shown = element("div", { className: "images" }, images.map(picture));
    this.root = element("article", { className }, [this.#start, speaker, this.#reasoning, shown, this.#content, this.#problem, footer]);
    const draft = draftOf(message.id);
    if (draft !== null) this.#edit(draft);
  }

  /**
   * @param {Message} message
   * @param {Message[]} versions It is one of them.
   * @param {State} state
   * @returns {Promise<void> | undefined} Until its text is drawn.
   */
  show(message, versions, state) {
    const drawn = JSON.stringify([state, versions.map(({ id }) => id), message.problem, message.summary, message.said.content === ""]);
    if (message.said === this.#message.said && drawn === this.#drawn) return this.#rendered;
    this.#message = message;
    const { content, reasoning_content: reasoning = "" } = message.said;
    this.#reasoning.hidden = reasoning.trim() === "";
    this.#thought.appendData(reasoning.slice(this.#thought.length));
    if (reasoning.length < this.#thought.length) this.#thought.data = reasoning;
    if (this.#markup) this.#rendered = this.#markup.show(content, state.ending !== "writing");
    else this.#content.textContent = content;
    if (drawn !== this.#drawn) this.#showAround(versions, state);
    this.#drawn = drawn;
    return this.#rendered;
  }

  /**
   * Focuses the arrow of this name, or else the other.
   * @param {string | null} name
   * @returns {void}
   */
  focusArrow(name) {
    const arrows = [...this.#versions.querySelectorAll("button")].filter((arrow) => !arrow.disabled);
    (arrows.find((arrow) => arrow.ariaLabel === name) ?? arrows[0])?.focus();
  }

  /**
   * @param {Message[]} versions
   * @param {State} state
   * @returns {void}
   */
  #showAround(versions, state) {
    const { id, said, summary } = this.#message;
    const { ending, isFailure, isLast, isStart, isLeftOut } = state;
    this.root.classList.toggle("left-out", isLeftOut);
    this.#start.hidden = !isStart;
    this.#start.replaceChildren("The model sees this chat from here on.", quietButton("Include all", this.#actions.includeAll, "changes"));
    this.#showProblem(state);

    const at = versions.findIndex((version) => version.id === id);
    /** @type {(sign: string, ariaLabel: string, version?: Message) => HTMLElement} */
    const arrow = (sign, ariaLabel, version) =>
      Object.assign(quietButton(sign, () => version && this.#actions.choose(version)), { ariaLabel, disabled: !version });
    this.#versions.hidden = versions.length < 2;
    const previous = arrow("‹", "Previous version", versions[at - 1]);
    const next = arrow("›", "Next version", versions[at + 1]);
    this.#versions.replaceChildren(previous, `${at + 1} / ${versions.length}`, next);

    if (said.role !== "assistant") return;
    const canResume = isLast && !isFailure && !!ENDINGS[ending ?? ""];
    const notes = [summary, ENDINGS[ending ?? ""], isFailure && !isLast && "not sent to the model, nor is its question"];
    this.#rest.replaceChildren(
      this.#button("Regenerate", "regenerate"),
      ...(canResume ? [this.#button("Continue", "resume")] : []),
      element("span", { className: "speed" }, [notes.filter(Boolean).join(" · ")]),
    );
  }

  /**
   * @param {State} state
   * @returns {void}
   */
  #showProblem({ ending, isFailure, isLast, canLeaveOut }) {
    const { problem, said } = this.#message;
    let text = "";
    let ways = /** @type {HTMLElement[]} */ ([]);
    if (ending === "failed") {
      text = problem ?? "The reply failed.";
      ways = [this.#button("Try again", "regenerate")];
    } else if (ending === "context" && (canLeaveOut || !isLast)) {
      text = "The context is full: this chat is longer than the model can read at once.";
      ways = [this.#button("Go on without the oldest messages", "leaveOut"), this.#button("Start a new chat", "newChat")];
    } else if (ending === "context") {
      const way = said.content ? "Ask for a shorter reply, or for the rest in a new chat." : "Edit it, and send a part at a time.";
      text = `The context is full: your message ${said.content ? "and this reply fill" : "alone is more than"} what the model can read at once. ${way}`;
      ways = [this.#button("Start a new chat", "newChat")];
    } else if (isFailure && !ending) {
      text = "The model wrote no answer.";
      ways = [this.#button("Try again", "regenerate")];
    }
    this.#problem.hidden = text === "";
    this.#problem.replaceChildren(element("p", isLast ? { role: "alert" } : {}, [text]), ...(isLast ? ways : []));
  }

  /**
   * @param {string} label
   * @param {"regenerate" | "resume" | "leaveOut" | "newChat"} action
   * @returns {HTMLElement}
   */
  #button(label, action) {
    return quietButton(label, () => this.#actions[action](this.#message), "changes");
  }

  /**
   * @param {string} text
   * @returns {HTMLTextAreaElement}
   */
  #edit(text) {
    const { id, said } = this.#message;
    const field = element("textarea", { value: text, ariaLabel: "Edited message", required: true });
    const close = () => {
      keepDraft(id, null);
      form.remove();
      this.#editButton.focus();
    };
    const save = element("button", { className: "primary changes" }, [said.role === "user" ? "Save and send" : "Save"]);
    const form = element("form", {}, [field, quietButton("Cancel", close), save]);
    field.oninput = () => keepDraft(id, field.value);
    form.onsubmit = (event) => {
      event.preventDefault();
      if (this.#actions.edit(this.#message, field.value)) close();
    };
    form.onkeydown = (event) => {
      if (event.key !== "Escape") return;
      event.stopPropagation();
      close();
    };
    submitOnEnter(field);
    this.root.append(form);
    return field;
  }
}
