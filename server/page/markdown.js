// Markdown's blocks, as far as models write them. A block that is still open renders as if it were closed.

import { copyButton, element } from "./dom.js";
import { inline } from "./inline.js";

const FENCE = /^( *)(`{3,}(?=[^`]*$)|~{3,})\s*(\S*)/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) +/;
const TABLE_RULE = /^(?=.*\|)(?=.*-)[ |:-]+$/;
const DEEPEST = 12;

/** @typedef {[block: HTMLElement, end: number]} Parsed */

/**
 * Replaces only the blocks that changed, so that a selection survives while a reply streams.
 * @param {HTMLElement} target
 * @param {string} text
 * @returns {void}
 */
export function renderMarkdown(target, text) {
  const fresh = blocks(text.split(/\r?\n/), 0);
  const shown = [...target.children];
  fresh.forEach((block, index) => {
    if (!shown[index]) target.append(block);
    else if (!shown[index].isEqualNode(block)) shown[index].replaceWith(block);
  });
  shown.slice(fresh.length).forEach((block) => block.remove());
}

/**
 * @param {string[]} lines
 * @param {number} depth
 * @returns {HTMLElement[]}
 */
function blocks(lines, depth) {
  if (depth > DEEPEST) return [element("p", {}, [lines.join("\n")])];
  const made = [];
  for (let at = 0; (at = until(lines, at, (line) => line.trim() !== "")) < lines.length; ) {
    const [next, end] = block(lines, at, depth);
    made.push(next);
    at = end;
  }
  return made;
}

/**
 * The first line from `start` on that `ends` accepts, or else the number of lines.
 * @param {string[]} lines
 * @param {number} start
 * @param {(line: string, at: number) => boolean} ends
 * @returns {number}
 */
function until(lines, start, ends) {
  while (start < lines.length && !ends(lines[start], start)) start++;
  return start;
}

/**
 * @param {string[]} lines
 * @param {number} at
 * @param {number} depth
 * @returns {Parsed}
 */
function block(lines, at, depth) {
  const [fence, heading] = [FENCE.exec(lines[at]), HEADING.exec(lines[at])];
  if (fence) return codeBlock(lines, at, fence);
  if (heading) {
    // The page has the first level.
    const tag = /** @type {"h2"} */ (`h${Math.min(heading[1].length + 1, 6)}`);
    return [element(tag, {}, inline(heading[2])), at + 1];
  }
  if (RULE.test(lines[at])) return [element("hr"), at + 1];
  if (QUOTE.test(lines[at])) {
    const end = until(lines, at, (line) => !QUOTE.test(line));
    const quoted = lines.slice(at, end).map((line) => line.replace(QUOTE, ""));
    return [element("blockquote", {}, blocks(quoted, depth + 1)), end];
  }
  if (ITEM.test(lines[at])) return list(lines, at, depth);
  if (startsTable(lines, at)) return table(lines, at);
  const starts = [FENCE, HEADING, RULE, QUOTE, ITEM, /^\s*$/];
  const end = until(lines, at + 1, (line, next) => starts.some((it) => it.test(line)) || startsTable(lines, next));
  return [element("p", { dir: "auto" }, inline(lines.slice(at, end).join("\n"))), end];
}

/**
 * @param {string} line
 * @returns {number}
 */
function indent(line) {
  return line.search(/[^ ]|$/);
}

/**
 * @param {string[]} lines
 * @param {number} at
 * @param {RegExpExecArray} fence
 * @returns {Parsed}
 */
function codeBlock(lines, at, [, margin, mark, language]) {
  const closing = new RegExp(`^ {0,${margin.length + 3}}${mark}+\\s*$`);
  const end = until(lines, at + 1, (line) => closing.test(line));
  const inside = lines.slice(at + 1, end).map((line) => line.slice(Math.min(margin.length, indent(line))));
  const code = inside.join("\n");
  const caption = element("figcaption", {}, [element("span", {}, [language]), copyButton(() => code)]);
  return [element("figure", {}, [caption, element("pre", { tabIndex: 0 }, [element("code", {}, [code])])]), end + 1];
}

/**
 * @param {string[]} lines
 * @param {number} at
 * @param {number} depth
 * @returns {Parsed}
 */
function list(lines, at, depth) {
  const first = ITEM.exec(lines[at])?.[2];
  const made = first ? element("ol", { start: Number(first) }) : element("ul");
  for (let item; (item = ITEM.exec(lines[at] ?? "")) && !item[2] === !first && !RULE.test(lines[at]); ) {
    const [{ length: width }, { length: margin }] = item;
    const end = until(lines, at + 1, (line) => line.trim() !== "" && indent(line) < margin + 2);
    const rest = lines.slice(at + 1, end).map((line) => line.slice(Math.min(width, indent(line))));
    made.append(element("li", {}, blocks([lines[at].slice(width), ...rest], depth + 1)));
    at = end;
  }
  return [made, at];
}

/**
 * @param {string[]} lines
 * @param {number} at
 * @returns {boolean}
 */
function startsTable(lines, at) {
  return lines[at].includes("|") && TABLE_RULE.test(lines[at + 1] ?? "");
}

/**
 * @param {string[]} lines
 * @param {number} at
 * @returns {Parsed}
 */
function table(lines, at) {
  const end = until(lines, at + 2, (line) => !line.includes("|"));
  const [head, rules, ...body] = lines.slice(at, end).map((line) => {
    const inner = line.trim().replace(/^\||(?<!\\)\|$/g, "");
    return inner.split(/(?<!\\)\|/).map((cell) => cell.trim());
  });
  const aligns = rules.map((rule) => (rule.endsWith(":") ? (rule.startsWith(":") ? "center" : "right") : "left"));
  /** @type {(tag: "th" | "td", cells: string[]) => HTMLElement} */
  const row = (tag, cells) =>
    element("tr", {}, cells.map((cell, column) => element(tag, { align: aligns[column] ?? "left" }, inline(cell))));
  return [element("table", {}, [row("th", head), ...body.map((cells) => row("td", cells))]), end];
}
