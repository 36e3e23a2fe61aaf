// The package's failures, without the details that are meant for programmers. Those go to the console.

import { SconceError } from "./package/index.js";
import { explain, Problem } from "./page/problems.js";

/** @type {Record<string, string | undefined>} By their code, for failures that quote the browser. */
const MESSAGES = {
  closed: "The model was unloaded before it had finished. Choose one under Models.",
  crashed: "The engine stopped, perhaps for lack of memory. Load the model again, or a smaller one.",
  device: "The GPU failed. Try again, update the browser and the driver, or use the CPU.",
  unreadable: "The model's file cannot be read. It may have been moved, changed or deleted. Choose it again.",
};
const ESCAPED_BYTES = /\\(x[0-9a-f]{2}|u\{|0)/;

/**
 * @param {unknown} error
 * @returns {unknown} A `Problem`, if the error is the package's.
 */
export function forVisitors(error) {
  if (!(error instanceof SconceError)) return error;
  console.warn(error);
  let message = MESSAGES[error.code] ?? error.message;
  if (error.code === "storage") message = message.replace(/ \(.*\)/s, "");
  message = message.replace(/: it starts with ".*/s, ". Choose a GGUF file or a Hugging Face folder's files, or download it again.");
  if (ESCAPED_BYTES.test(message)) message = "This file is damaged, or is no model. Download it again, or choose another.";
  return new Problem(message, error.code);
}

/**
 * @param {unknown} error
 * @returns {string}
 */
export function messageOf(error) {
  return explain(forVisitors(error));
}

/**
 * @param {string} warning
 * @returns {string}
 */
export function warningOf(warning) {
  if (!warning.includes("failed its self-test")) return messageOf(new SconceError("warning", warning));
  console.warn(warning);
  return "The GPU failed its self-test, so the model runs in a slower way. “Check my GPU”, under Models, tells more.";
}
