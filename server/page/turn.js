// One message on the page.

import { copyButton, element, quietButton, submitOnEnter } from "./dom.js";
import { renderMarkdown } from "./markdown.js";

/** @import { Turn } from "./store.js" */

export class TurnView {
  #turn;
  #thought = element("div");
  #reasoning = element("details", { className: "reasoning" }, [element("summary", {}, ["Reasoning"]), this.#thought]);
  #content = element("div", { className: "content", dir: "auto" });
  #speed = element("span", { className: "speed" });

  /**
   * @param {Turn} turn
   * @param {{ edit: (text: string) => void, regenerate?: () => void }} actions
   */
  constructor(turn, { edit, regenerate }) {
    this.#turn = turn;
    const footer = element("footer", {}, [
      copyButton(() => turn.content),
      quietButton("Edit", () => this.#edit(edit), "changes"),
      ...(regenerate ? [quietButton("Regenerate", regenerate, "changes"), this.#speed] : []),
    ]);
    const properties = { className: turn.role, ariaLabel: turn.role === "user" ? "You" : "Assistant" };
    this.root = element("article", properties, [this.#reasoning, this.#content, footer]);
    this.update();
  }

  /** @returns {void} */
  update() {
    const { role, content, reasoning = "", summary = "" } = this.#turn;
    this.#reasoning.hidden = reasoning.trim() === "";
    if (this.#thought.textContent !== reasoning) this.#thought.textContent = reasoning;
    this.#speed.textContent = summary;
    if (role === "user") this.#content.textContent = content;
    else renderMarkdown(this.#content, content);
  }

  /**
   * @param {(text: string) => void} accept
   * @returns {void}
   */
  #edit(accept) {
    const shown = [...this.root.children];
    const field = element("textarea", { value: this.#turn.content, ariaLabel: "Edited message", required: true });
    const cancel = () => {
      this.root.replaceChildren(...shown);
      this.root.querySelector("button")?.focus();
    };
    const save = element("button", { className: "primary" }, [this.#turn.role === "user" ? "Save and send" : "Save"]);
    const form = element("form", {}, [field, quietButton("Cancel", cancel), save]);
    form.onsubmit = (event) => {
      event.preventDefault();
      accept(field.value);
    };
    form.onkeydown = (event) => {
      if (event.key === "Escape") cancel();
    };
    submitOnEnter(field);
    this.root.replaceChildren(form);
    field.focus();
  }
}
