// Text that is appended unformatted, at a cost that does not depend on how much there is.

import { element } from "./dom.js";

/** A browser lays out all of a block's lines when one changes, so the text is cut into blocks of about this length. */
const PIECE_LENGTH = 2000;

export class PlainText {
  #parent;
  #margin;
  #indent;
  #piece = new Text();
  /** The end of the text as it was written, in which a margin may have begun. */
  #end = "";

  /**
   * @param {Element} parent
   * @param {number} indent How many spaces to take off each line.
   */
  constructor(parent, indent = 0) {
    this.#parent = parent;
    this.#indent = indent;
    this.#margin = new RegExp(`\n {0,${indent}}`, "g");
    parent.append(this.#piece);
  }

  /**
   * @param {string} written
   * @returns {void}
   */
  append(written) {
    const joined = this.#end + written;
    let text = joined.replace(this.#margin, "\n").slice(this.#end.replace(this.#margin, "\n").length);
    this.#end = joined.slice(-this.#indent - 1);
    for (let cut; (cut = this.#cut(text)) > 0; text = text.slice(cut)) {
      this.#piece.appendData(text.slice(0, cut));
      this.#piece = new Text();
      this.#parent.append(element("span", { className: "piece" }, [this.#piece]));
    }
    this.#piece.appendData(text);
  }

  /**
   * How much of `text` completes the piece: up to a line's end, or else a word's, or else anywhere.
   * @param {string} text
   * @returns {number} 0 if the piece can take it all.
   */
  #cut(text) {
    for (const [index, ending] of [/\n/, / /, /[^\ud800-\udbff]/].entries()) {
      const from = Math.max(0, (index + 1) * PIECE_LENGTH - this.#piece.length);
      const at = text.slice(from, from + PIECE_LENGTH).search(ending);
      if (at >= 0) return from + at + 1;
    }
    return 0;
  }
}
