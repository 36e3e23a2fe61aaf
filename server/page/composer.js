// The field for the next message, its buttons, and how full the context is.

import { find, submitOnEnter } from "./dom.js";
import { draftOf, keepDraft, watchDrafts } from "./drafts.js";

const field = find("#draft", HTMLTextAreaElement);
const [send, stop, fullness, count] = ["#send", "#stop", "#fullness", "#fullness span"].map((selector) => find(selector, HTMLElement));
const meter = find("#fullness meter", HTMLMeterElement);

export class Composer {
  #chat = "";

  /** @param {{ send: (text: string) => boolean, stop: () => void }} actions `send` says whether it took the text. */
  constructor(actions) {
    submitOnEnter(field);
    field.oninput = () => keepDraft(this.#chat, field.value || null);
    find("#composer", HTMLElement).onsubmit = (event) => {
      event.preventDefault();
      const chat = this.#chat;
      const text = field.value;
      if (text.trim() === "" || !actions.send(text)) return;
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
   * @param {{ isBusy: boolean, tokens: number, context: number }} state The counts are 0 where unknown.
   * @returns {void}
   */
  show({ isBusy, tokens, context }) {
    send.hidden = isBusy;
    stop.hidden = !isBusy;
    fullness.hidden = tokens === 0 || context === 0;
    meter.value = tokens / (context || 1);
    count.textContent = `${tokens.toLocaleString("en")} of ${context.toLocaleString("en")} tokens`;
  }
}
