// A chat as a file, in the format of `sconce chat`'s `/save`.

import { element } from "./dom.js";
import { Problem } from "./problems.js";

/** @import { Said } from "./chat.js" */

const FORMAT = "sconce-chat";
/** Version 2 has images. A chat without any is written as version 1, which every release reads. */
const VERSIONS = [1, 2];

/**
 * @param {string} title
 * @param {Said[]} messages
 * @returns {void}
 */
export function exportChat(title, messages) {
  const version = messages.some(({ images }) => images) ? 2 : 1;
  const text = `${JSON.stringify({ format: FORMAT, version, messages }, null, 2)}\n`;
  const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  element("a", { href, download: `${title.replace(/[^\p{L}\p{N}]+/gu, " ").trim().slice(0, 60) || "chat"}.json` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/**
 * A chat-completions request will do too.
 * @param {File} file
 * @returns {Promise<Said[]>}
 */
export async function importChat(file) {
  const refusal = (/** @type {string} */ cause) => new Problem(`The file “${file.name}” ${cause}.`);
  const json = await readText(file).then(JSON.parse).catch(() => undefined);
  if (json?.format === FORMAT && !VERSIONS.includes(json.version)) throw refusal("was saved by a later Sconce. Update this one");
  if (!Array.isArray(json?.messages)) throw refusal("is not a saved chat. Choose one that Export or `/save` wrote");
  if (json.messages.length === 0) throw refusal("has no messages");
  return json.messages.map((/** @type {any} */ message, /** @type {number} */ index) => {
    const { role, content = "", tool_calls, tool_call_id, name } = message ?? {};
    const parts = Array.isArray(content) ? content : [{ text: content ?? "" }];
    const texts = parts.filter((part) => !part?.image_url).map((part) => part?.text);
    const images = parts.filter((part) => part?.image_url).map(({ image_url }) => image_url.url).concat(message?.images ?? []);
    const reasoning = message?.reasoning_content ?? message?.reasoning ?? message?.thinking ?? "";
    if (![role, reasoning, ...texts].every((text) => typeof text === "string") || !images.every((url) => /^data:image\//.test(url))) {
      throw refusal(`cannot be read, as its message ${index + 1} is not a role with text and embedded images`);
    }
    const said = { role, content: texts.join("\n"), reasoning_content: reasoning || undefined, tool_calls, tool_call_id, name };
    return images.length > 0 ? { ...said, images } : said;
  });
}

/**
 * Unlike `File.text`, it heeds a byte order mark.
 * @param {File} file
 * @returns {Promise<string>}
 */
function readText(file) {
  return new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onload: () => resolve(String(reader.result)), onerror: reject });
    reader.readAsText(file);
  });
}
