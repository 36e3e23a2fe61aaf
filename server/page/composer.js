// The field for the next message, its buttons, and how full the context is.

import { Attachments } from "./attachments.js";
import { find, submitOnEnter } from "./dom.js";
import { draftOf, keepDraft, watchDrafts } from "./drafts.js";

const field = find("#draft", HTMLTextAreaElement);
const [send, stop, fullness, count] = ["#send", "#stop", "#fullness", "#fullness span"].map((selector) => find(selector, HTMLElement));
const meter = find("#fullness meter", HTMLMeterElement);

export class Composer {
  #chat = "";
  #attachments;

  /**
   * @param {object} actions
   * @param {(text: string, images: string[]) => boolean} actions.send Says whether it took them.
   * @param {() => void} actions.stop
   * @param {(problem: string) => void} actions.tell
   */
  constructor(actions) {
    this.#attachments = new Attachments(actions.tell);
    submitOnEnter(field);
    field.oninput = () => keepDraft(this.#chat, field.value || null);
    find("#composer", HTMLElement).onsubmit = (event) => {
      event.preventDefault();
      const chat = this.#chat;
      const text = field.value;
      const images = this.#attachments.images();
      const isEmpty = text.trim() === "" && images.length === 0;
      if (isEmpty || this.#attachments.isReading() || !actions.send(text, images)) return;
      this.#attachments.keep(chat, []);
      keepDraft(chat, null);
      field.value = "";
      field.focus();
    };
    // The two buttons take each other's place, so the second half of a double click lands on the other.
    send.onclick = (event) => event.detail < 2;
    stop.onclick = (event) => event.detail < 2 && actions.stop();
    watchDrafts((chat, before) => {
      if (chat === this.#chat && field.value === before) field.value = draftOf(chat) ?? "";
    });
  }

  /**
   * @param {string} chat
   * @returns {void}
   */
  open(chat) {
    this.#chat = chat;
    this.#attachments.open(chat);
    field.value = draftOf(chat) ?? "";
    field.focus();
  }

  /**
   * Adds text to the draft.
   * @param {string} text
   * @returns {void}
   */
  append(text) {
    field.value = [field.value, text].filter(Boolean).join("\n\n");
    keepDraft(this.#chat, field.value || null);
  }

  /** @returns {string} */
  text() {
    return field.value;
  }

  /**
   * @param {{ isBusy: boolean, tokens: number, context: number, seesImages: boolean }} state The counts are 0 where unknown.
   * @returns {void}
   */
  show({ isBusy, tokens, context, seesImages }) {
    this.#attachments.allow(seesImages);
    send.hidden = isBusy;
    stop.hidden = !isBusy;
    fullness.hidden = tokens === 0 || context === 0;
    meter.value = tokens / (context || 1);
    count.textContent = `${tokens.toLocaleString("en")} of ${context.toLocaleString("en")} tokens`;
  }
}
