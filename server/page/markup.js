// A reply's text, drawn as Markdown.

import { renderMarkdown } from "./markdown.js";

/** @import { Transport } from "./transport.js" */

export class Markup {
  #container;

  /**
   * @param {HTMLElement} container
   * @param {Transport["markup"]} parse
   */
  constructor(container, parse) {
    this.#container = container;
    this.parse = parse;
  }

  /**
   * @param {string} text Usually the last one, and more.
   * @param {boolean} isComplete
   * @returns {Promise<void>} Until it is drawn. It never fails.
   */
  async show(text, isComplete) {
    this.isComplete = isComplete;
    renderMarkdown(this.#container, text);
  }
}
