// How fast a loaded model reads and writes.

/** @import { Model } from "./package/index.js" */

const TEXT = "The quick brown fox jumps over the lazy dog, while five boxing wizards watch from a hill in the evening.";
/** Tokens to read and to write. */
const LENGTHS = { hardware: [512, 128], software: [64, 16] };

/**
 * @param {Model} model
 * @param {boolean} isHardware Whether it runs on a real GPU.
 * @param {AbortSignal} signal
 * @returns {Promise<string[]>} Lines for a report.
 */
export async function measure(model, isHardware, signal) {
  const [read, written] = LENGTHS[isHardware ? "hardware" : "software"].map((length) => Math.min(length, Math.floor(model.context / 2)));
  const tokens = await model.tokenize(TEXT);
  /** @param {number} count */
  const run = async (count) => {
    // A new prompt each time, so that the cache has none of it.
    const prompt = Array.from({ length: read }, () => tokens[Math.floor(Math.random() * tokens.length)]);
    return (await model.completions.create({ prompt, max_tokens: count, temperature: 0, ignore_eos: true }, { signal })).timings;
  };
  // The first run compiles the kernels.
  await run(2);
  const timings = await run(written);
  if (!timings) throw new Error("a completion has no timings");
  return [
    `prefill:  ${timings.prompt_per_second.toFixed(1)} tok/s over ${timings.prompt_n} tokens`,
    `decode:   ${timings.predicted_per_second.toFixed(1)} tok/s over ${timings.predicted_n} tokens`,
  ];
}
