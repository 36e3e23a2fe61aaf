// The models that the site offers, smallest first.

import { element } from "./page/dom.js";

/** The only one whose size is shown before the hub has been asked. */
export const FIRST = { name: "SmolLM2 135M", source: "HuggingFaceTB/SmolLM2-135M-Instruct", size: "259 MiB" };

export const LARGER = [
  { name: "SmolLM2 360M", source: "HuggingFaceTB/SmolLM2-360M-Instruct" },
  { name: "Qwen3 0.6B", source: "Qwen/Qwen3-0.6B-GGUF:Q8_0" },
  { name: "Qwen3 1.7B", source: "Qwen/Qwen3-1.7B-GGUF:Q8_0" },
  { name: "Qwen3 4B", source: "Qwen/Qwen3-4B-GGUF:Q4_K_M" },
];

/**
 * @param {{ name: string, source: string }[]} suggestions
 * @param {(source: string) => void} onChoose
 * @returns {HTMLButtonElement[]}
 */
export function suggestionButtons(suggestions, onChoose) {
  return suggestions.map(({ name, source }) => element("button", { type: "button", onclick: () => onChoose(source) }, [name]));
}
