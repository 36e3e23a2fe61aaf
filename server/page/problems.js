// What went wrong, in words for someone who has only this page.

/** An error whose message people can read. */
export class Problem extends Error {
  /**
   * @param {string} message It may come from the server, whose remedies name the command's flags.
   * @param {string} [code] The server's, such as `context_length_exceeded`.
   */
  constructor(message, code) {
    super(forVisitors(message));
    this.code = code;
  }
}

/**
 * Any other error is a fault of the page or of the browser, and goes to the console.
 * @param {unknown} error
 * @returns {string}
 */
export function explain(error) {
  if (error instanceof Problem) return error.message;
  console.error(error);
  return "Something went wrong in this browser. Reload the page, and try again.";
}

/**
 * Without the brackets and clauses that name a flag.
 * @param {string} message
 * @returns {string}
 */
function forVisitors(message) {
  const hasFlag = (/** @type {string} */ text) => /(^|[\s(`])--?[a-z]/.test(text);
  const sentences = message.replace(/ \([^()]*\)/g, (aside) => (hasFlag(aside) ? "" : aside)).split(/\.(?: |$)/);
  const kept = sentences.map((sentence) => sentence.split(", or ").filter((clause) => !hasFlag(clause)).join(", or "));
  const text = kept.filter(Boolean).map((sentence) => sentence.replace(/^[a-z](?=[a-z]* )/, (first) => first.toUpperCase()));
  return `${text.join(". ") || "The model could not do that"}.`;
}
