// A question that takes a while, such as a check. It leaves the model and its download alone.

import { messageOf } from "./failures.js";
import { element, quietButton } from "./page/dom.js";

export class Inquiry {
  #answer = element("p", { role: "status" });
  #stop = quietButton("Stop", () => this.clear());
  #controller = new AbortController();

  /** @param {HTMLElement} place */
  constructor(place) {
    this.#stop.hidden = true;
    place.append(this.#answer, this.#stop);
  }

  /** @returns {void} */
  clear() {
    this.#controller.abort();
    this.#answer.textContent = "";
    this.#answer.className = "";
    this.#stop.hidden = true;
  }

  /**
   * Ends the last question, and asks another.
   * @param {string} doing
   * @param {(signal: AbortSignal) => Promise<string>} work Gives the answer.
   * @returns {Promise<void>}
   */
  async ask(doing, work) {
    this.clear();
    const { signal } = (this.#controller = new AbortController());
    this.#answer.textContent = doing;
    this.#stop.hidden = false;
    const [text, className] = await work(signal).then(
      (answer) => [answer, ""],
      (error) => [signal.aborted ? "" : messageOf(error), "alarm"],
    );
    if (signal.aborted) return;
    this.#answer.textContent = text;
    this.#answer.className = className;
    this.#stop.hidden = true;
  }
}
