// Markdown within a line: code, emphasis and links.

import { element } from "./dom.js";

// Every span has a bounded length, so that unmatched marks cost linear time.
const SPAN = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<!`)(?<ticks>`{1,8})(?!`)(?<code>[^]{1,2000}?)(?<!`)\k<ticks>(?!`)/,
    /!?\[(?<label>[^[\]]{0,500})\]\((?<target>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})(?: "[^"]{0,200}")?\)/,
    /(?<address>https?:\/\/[^\s<>]{0,2000}[^\s<>.,;:!?)\]"'*])/,
    /(?<stars>\*{1,3}|~~)(?![\s*])(?<starred>[^]{1,1000}?)(?<![\s*\\])\k<stars>(?!\*)/,
    /(?<![\p{L}\d_])(?<bars>_{1,3})(?![\s_])(?<barred>[^]{1,1000}?)(?<![\s_\\])\k<bars>(?![\p{L}\d_])/u,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "gu",
);

/**
 * @param {string} text
 * @returns {(Node | string)[]}
 */
export function inline(text) {
  const nodes = [];
  let copied = 0;
  for (const match of text.matchAll(SPAN)) {
    nodes.push(text.slice(copied, match.index), span(match));
    copied = match.index + match[0].length;
  }
  return [...nodes, text.slice(copied)];
}

/**
 * @param {RegExpExecArray} match
 * @returns {Node | string}
 */
function span(match) {
  const { escaped, code, label, target, address, stars, starred, bars, barred } = match.groups ?? {};
  if (escaped) return escaped;
  if (code) return element("code", {}, [code]);
  const href = target ?? address;
  if (href) {
    // An image is shown as a link too: fetching it would tell its host what the model chose to put in the address.
    if (!/^(https?:\/\/|mailto:)/i.test(href)) return match[0];
    return element("a", { href, target: "_blank", rel: "noopener noreferrer" }, label ? inline(label) : [href]);
  }
  const [mark, children] = [stars ?? bars, inline(starred ?? barred)];
  if (mark === "~~") return element("del", {}, children);
  if (mark.length === 1) return element("em", {}, children);
  return element("strong", {}, mark.length === 2 ? children : [element("em", {}, children)]);
}
