import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["target", "web/package/engine"] },
  js.configs.recommended,
  { languageOptions: { globals: globals.browser } },
  { files: ["tests/**", "benches/**", "web/build.js"], languageOptions: { globals: globals.node } },
  { files: ["benches/overlap.js"], languageOptions: { globals: { GPUBuffer: false, GPUComputePassEncoder: false, GPUQueue: false } } },
  // What the harness gives to code that runs in the page.
  { files: ["tests/browser/**"], languageOptions: { globals: { api: false, ask: false, chosen: false, failure: false, greedy: false, model: false, say: false } } },
];
