// The package's functions. index.d.ts describes them.

import { Channel } from "./channel.js";
import { endpoint } from "./endpoint.js";
import { SconceError } from "./errors.js";

export { deleteCached, listCached, watchCached } from "./cache.js";
export { SconceError };

/** @import * as api from "./index.js" */

/** @type {typeof api.load} */
export async function load(source, options = {}) {
  const channel = new Channel(options.onWarning);
  const props = await channel.lead("load", describe(source, options), options.signal, follow(options));
  /** @type {(route: string, body: object, options?: api.Abortable) => Promise<any>} */
  const ask = (route, body, { signal } = {}) => channel.call("submit", { route, body: JSON.stringify(body ?? null) }, signal);
  return {
    name: props.model_alias,
    purpose: props.purpose,
    seesImages: props.modalities.vision,
    promptNames: props.prompt_names,
    source: props.source,
    device: props.device,
    notes: props.notes,
    context: props.default_generation_settings.n_ctx,
    defaults: props.default_generation_settings.params,
    chat: { completions: endpoint(channel, "chat") },
    completions: endpoint(channel, "completions"),
    embeddings: { create: (request, options) => ask("embeddings", request, options) },
    rerank: (request, options) => ask("rerank", request, options),
    tokenize: async (content) => (await ask("tokenize", { content })).tokens,
    detokenize: async (tokens) => (await ask("detokenize", { tokens })).content,
    wasmBytes: () => channel.call("wasmBytes"),
    close: () => channel.close(),
  };
}

/** @type {typeof api.download} */
export async function download(source, options = {}) {
  const channel = new Channel(options.onWarning);
  await channel.lead("download", describe(source, options), options.signal, follow(options)).finally(() => channel.close());
}

/** @type {typeof api.check} */
export async function check(source, options = {}) {
  const channel = new Channel(options.onWarning);
  return channel.lead("check", describe(source, options), options.signal).finally(() => channel.close());
}

/** @type {typeof api.doctor} */
export async function doctor({ device = "auto", signal, onResult } = {}) {
  const channel = new Channel();
  return channel.lead("doctor", device, signal, onResult).finally(() => channel.close());
}

/** @type {typeof api.adapter} */
export async function adapter() {
  const info = (await navigator.gpu?.requestAdapter({ powerPreference: "high-performance" }))?.info;
  if (!info) return undefined;
  const name = info.description || `${info.vendor} ${info.architecture}`.trim() || "a GPU";
  return { name, software: Boolean(info.isFallbackAdapter) };
}

/**
 * @param {api.LoadOptions} options
 * @returns {(step: import("./messages.js").Step) => void}
 */
function follow({ onWait, onProgress }) {
  return (step) => (step === "wait" ? onWait?.() : onProgress?.(step));
}

/**
 * In a form that a worker can take.
 * @param {api.ModelSource} source
 * @param {api.LoadOptions} options
 * @returns {import("./messages.js").Wanted}
 */
function describe(source, options) {
  const { device, context, parallel, overlap, quantization, imageMaxTokens, chatTemplate, preTokenizer, ignoreUnknownSettings } = options;
  const { hub = "https://huggingface.co", token } = options;
  const isText = typeof source === "string" || source instanceof URL;
  return {
    source: isText ? String(source).trim() : source instanceof Blob ? [source] : [...(source ?? [])].map(namedByPath),
    base: location.href,
    hub: hub.replace(/\/+$/, ""),
    token,
    settings: JSON.stringify({ device, context, parallel, overlap, quantization, imageMaxTokens, chatTemplate, preTokenizer, ignoreUnknownSettings }),
  };
}

/**
 * A file in a folder within a chosen folder, such as `1_Pooling/config.json`, is known by that path.
 * @param {File} file
 * @returns {File}
 */
function namedByPath(file) {
  const path = file?.webkitRelativePath?.split("/").slice(1) ?? [];
  return path.length > 1 ? new File([file], path.join("/")) : file;
}
