// A reply's text, drawn as Markdown while it streams. Only the blocks that may still change are parsed again.

import { element } from "./dom.js";
import { after, draw, drawEmpty, removeAfter } from "./markup-nodes.js";
import { PlainText } from "./markup-plain.js";
import { keepingSelection } from "./markup-selection.js";

/** @import { Parsed, Transport } from "./transport.js" */

/** An open block that is longer than this grows as plain text, and is formatted when it closes. */
const LONGEST_OPEN_BLOCK = 6000;
const NEXT_BLOCK = /\n(\r?\n\S|([-*+]|#+|\d+\.) |```)/;
/** How far back the sign of a block's end may have begun. */
const OVERLAP = 32;

/**
 * @typedef {object} Overflow The plain text after what was parsed.
 * @property {PlainText} text
 * @property {RegExp | undefined} closer What may end it, short of the reply's end.
 * @property {boolean} mayBeClosed
 * @property {number} parseFrom The least length of the reply at which to parse again.
 */

export class Markup {
  #container;
  #parse;
  #wanted = { text: "", isComplete: false };
  #shown = "";
  /** The length of the text that is drawn for good, and its last block or item. */
  #settled = { length: 0, last: /** @type {ChildNode | undefined} */ (undefined) };
  /** @type {Overflow | undefined} */
  #overflow;
  #updated = Promise.resolve();
  #isUpdateQueued = false;

  /**
   * @param {HTMLElement} container
   * @param {Transport["markup"]} parse
   */
  constructor(container, parse) {
    this.#container = container;
    this.#parse = parse;
  }

  /**
   * @param {string} text Usually the last one, and more.
   * @param {boolean} isComplete
   * @returns {Promise<void>} Until it is drawn. It never fails.
   */
  show(text, isComplete) {
    this.#wanted = { text, isComplete };
    if (!this.#isUpdateQueued) this.#updated = this.#updated.then(() => this.#update()).catch(reportError);
    this.#isUpdateQueued = true;
    return this.#updated;
  }

  /** @returns {Promise<void>} */
  async #update() {
    this.#isUpdateQueued = false;
    const { text, isComplete } = this.#wanted;
    if (text === this.#shown && !this.#overflow) return;
    if (text.slice(0, this.#shown.length) !== this.#shown) {
      this.#settled = { length: 0, last: undefined };
      this.#overflow = undefined;
    }
    if (isComplete || !this.#appendPlain(text)) {
      const tail = text.slice(this.#settled.length);
      const parsed = await this.#parse(tail).catch(() => undefined);
      const change = () => (parsed ? this.#draw(parsed, text, isComplete) : this.#drawPlain(tail));
      keepingSelection(this.#container, this.#settled.last, change);
    }
    this.#shown = text;
  }

  /**
   * @param {string} text
   * @returns {boolean} False if it is to be parsed instead.
   */
  #appendPlain(text) {
    const overflow = this.#overflow;
    if (!overflow) return false;
    overflow.mayBeClosed ||= !!overflow.closer?.test(text.slice(Math.max(0, this.#shown.length - OVERLAP)));
    if (overflow.mayBeClosed && text.length >= overflow.parseFrom) return false;
    overflow.text.append(text.slice(this.#shown.length));
    return true;
  }

  /**
   * @param {Parsed} parsed
   * @param {string} text
   * @param {boolean} isComplete
   * @returns {void}
   */
  #draw({ blocks, settled, fence }, text, isComplete) {
    let last = this.#settled.last;
    blocks.forEach((block, index) => {
      last = this.#drawBlock(block, last);
      if (index < settled.blocks) this.#settled.last = last;
    });
    this.#removeAfter(last);
    this.#settled.length += settled.length;

    const openLength = text.length - this.#settled.length;
    // After a false sign of its end, a block must grow by a quarter, so that all its parses together take linear time.
    const parseFrom = this.#overflow && settled.blocks === 0 ? text.length + openLength / 4 : 0;
    this.#overflow = undefined;
    if (isComplete || openLength <= LONGEST_OPEN_BLOCK) return;
    const code = fence && last instanceof Element && [...last.querySelectorAll("pre > code")].at(-1);
    const plain = code ? new PlainText(code, fence.indent) : new PlainText(this.#addParagraph());
    // The parser leaves out the code's last line break.
    if (code) plain.append(/\n *$/.exec(text.slice(-fence.indent - 1))?.[0] ?? "");
    const closer = code ? new RegExp(`\n *${fence.mark}+[ \r]*\n`) : NEXT_BLOCK;
    this.#overflow = { text: plain, closer, mayBeClosed: false, parseFrom };
  }

  /**
   * @param {Parsed["blocks"][number]} block
   * @param {ChildNode | undefined} last
   * @returns {ChildNode}
   */
  #drawBlock({ node, list }, last) {
    const lastList = this.#listOf(last);
    if (lastList && lastList.localName === list) return draw(lastList, after(lastList, last), node);
    if (lastList) removeAfter(lastList, last);
    const old = after(this.#container, lastList ?? last);
    if (!list) return draw(this.#container, old, node);
    const parent = drawEmpty(this.#container, old, list);
    return draw(parent, parent.firstChild, node);
  }

  /**
   * @param {string} tail
   * @returns {void}
   */
  #drawPlain(tail) {
    this.#removeAfter(this.#settled.last);
    this.#overflow = { text: new PlainText(this.#addParagraph()), closer: undefined, mayBeClosed: false, parseFrom: 0 };
    this.#overflow.text.append(tail);
  }

  /** @returns {Element} */
  #addParagraph() {
    return this.#container.appendChild(element("p", { className: "plain", dir: "auto" }));
  }

  /**
   * @param {ChildNode | undefined} last
   * @returns {void}
   */
  #removeAfter(last) {
    const list = this.#listOf(last);
    if (list) removeAfter(list, last);
    removeAfter(this.#container, list ?? last);
  }

  /**
   * @param {ChildNode | undefined} block
   * @returns {HTMLElement | undefined} Its list, if it is an item.
   */
  #listOf(block) {
    return (block instanceof HTMLLIElement && block.parentElement) || undefined;
  }
}
