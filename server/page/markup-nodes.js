// Draws the parser's tree. Only listed tags and attributes are made, and nodes that are already right stay.

import { copyButton, element } from "./dom.js";

/** @import { MarkupNode } from "./transport.js" */

/** @type {(names: string) => Set<string>} */
const setOf = (names) => new Set(names.split(/\s+/));
const HTML_TAGS = setOf("a blockquote code del em figure h2 h3 h4 h5 h6 hr li ol p span strong table td th tr ul");
const HTML_ATTRIBUTES = setOf("align class href title value");
const MATH_TAGS = setOf(`math menclose mfrac mi mmultiscripts mn mo mover mpadded mphantom mprescripts mroot mrow mspace
  msqrt mstyle msub msubsup msup mtable mtd mtext mtr munder munderover`);
const MATH_ATTRIBUTES = setOf(`accent accentunder depth display displaystyle form height largeop linethickness lspace
  mathvariant maxsize minsize movablelimits notation rspace scriptlevel stretchy symmetric voffset width`);
const MATH_STYLE = /^(color|justify-items|math-shift|text-align|width|(border|margin|padding)(-[a-z]+)?)$/;

/**
 * The tag and attributes that each element was made from.
 * @type {WeakMap<Node, string>}
 */
const kinds = new WeakMap();

/**
 * Makes `old` show `node`, or puts a new node in its place. Without `old`, that is at the end of `parent`.
 * @param {Node} parent
 * @param {ChildNode | null} old
 * @param {MarkupNode} node
 * @returns {ChildNode}
 */
export function draw(parent, old, node) {
  if (typeof node === "string") {
    if (!(old instanceof Text)) return place(parent, old, new Text(node));
    let same = 0;
    while (same < node.length && old.data[same] === node[same]) same++;
    if (old.data !== node) old.replaceData(same, old.length - same, node.slice(same));
    return old;
  }
  const drawn = drawEmpty(parent, old, node.tag, node.attributes);
  const inside = (node.tag === "figure" && drawn.querySelector("code")) || drawn;
  /** @type {ChildNode | undefined} */
  let last;
  for (const child of node.children) last = draw(inside, after(inside, last), child);
  removeAfter(inside, last);
  return drawn;
}

/**
 * As `draw`, but it leaves the children to the caller.
 * @param {Node} parent
 * @param {ChildNode | null} old
 * @param {string} tag
 * @param {Record<string, string>} [attributes]
 * @returns {Element}
 */
export function drawEmpty(parent, old, tag, attributes = {}) {
  const kind = JSON.stringify([tag, attributes]);
  if (old instanceof Element && kinds.get(old) === kind) return old;
  const made = MATH_TAGS.has(tag) ? mathElement(tag, attributes) : htmlElement(tag, attributes);
  kinds.set(made, kind);
  return place(parent, old, made);
}

/**
 * @param {Node} parent
 * @param {ChildNode | undefined} last
 * @returns {ChildNode | null} The child after `last`, or without that the first.
 */
export function after(parent, last) {
  return last ? last.nextSibling : parent.firstChild;
}

/**
 * @param {Node} parent
 * @param {ChildNode | undefined} last
 * @returns {void}
 */
export function removeAfter(parent, last) {
  for (let extra; (extra = after(parent, last)); ) extra.remove();
}

/**
 * @template {ChildNode} Made
 * @param {Node} parent
 * @param {ChildNode | null} old
 * @param {Made} made
 * @returns {Made}
 */
function place(parent, old, made) {
  if (old) old.replaceWith(made);
  else parent.appendChild(made);
  return made;
}

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 * @returns {Element}
 */
function htmlElement(tag, attributes) {
  if (tag === "figure") return codeBlock(attributes.info);
  const made = document.createElement(HTML_TAGS.has(tag) ? tag : "span");
  for (const [name, value] of Object.entries(attributes)) {
    if (HTML_ATTRIBUTES.has(name) && (name !== "href" || /^(https?:\/\/|mailto:)/i.test(value))) made.setAttribute(name, value);
  }
  if (tag === "a") Object.assign(made, { target: "_blank", rel: "noopener noreferrer" });
  if (tag === "p") made.dir = "auto";
  // It may scroll, and a keyboard must reach it.
  if (tag === "table") made.tabIndex = 0;
  return made;
}

/**
 * @param {string} info
 * @returns {Element}
 */
function codeBlock(info) {
  const code = element("code");
  const caption = element("figcaption", {}, [element("span", {}, [info]), copyButton(() => code.textContent)]);
  return element("figure", {}, [caption, element("pre", { tabIndex: 0 }, [code])]);
}

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 * @returns {Element}
 */
function mathElement(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/1998/Math/MathML", tag);
  for (const [name, value] of Object.entries(attributes)) if (MATH_ATTRIBUTES.has(name)) made.setAttribute(name, value);
  // The page's policy forbids the attribute, but not single properties.
  for (const declaration of attributes.style?.split(";") ?? []) {
    const [name, value = ""] = declaration.split(":").map((part) => part.trim());
    if (MATH_STYLE.test(name) && !value.includes("(")) made.style.setProperty(name, value);
  }
  return made;
}
