// The transport to a Sconce server.

import { offerModels, pickedModel } from "./picker.js";
import { Problem } from "./problems.js";

/** @import { Transport } from "./transport.js" */

/**
 * @param {() => string} key
 * @returns {Transport}
 */
export function httpTransport(key) {
  /** @type {(path: string, init?: RequestInit) => Promise<Response>} */
  const call = async (path, init) => {
    const headers = new Headers({ "Content-Type": "application/json" });
    if (/[^ -~]/.test(key())) throw new Problem("The API key has a character that no key has. Enter it again under Settings.");
    if (key()) headers.set("Authorization", `Bearer ${key()}`);
    const response = await fetch(path, { ...init, headers }).catch(() => {
      throw new Problem("The server does not answer. Check that it is running.");
    });
    if (response.ok) return response;
    if (response.status === 401) {
      throw new Problem(key() ? "The server does not accept this API key. Correct it under Settings." : "The server needs its API key. Enter it under Settings.");
    }
    const { message, code } = (await response.json().catch(() => undefined))?.error ?? {};
    throw new Problem(message ?? `The server answered with status ${response.status}.`, code);
  };
  /** @param {string} model */
  const props = async (model) => (await call(`props?${new URLSearchParams({ model })}`)).json();
  return {
    async describe() {
      const { data: models } = await (await call("v1/models")).json();
      if (models.length === 0) throw new Problem("The server has no models. Get one with `sconce pull`, and reload this page.");
      await offerModels(models, async (model) => (await props(model).catch(() => undefined))?.purpose === "generation");
      const { model_alias: name, purpose, modalities, default_generation_settings: settings } = await props(pickedModel());
      return { name, purpose, seesImages: modalities.vision, context: settings.n_ctx, defaults: settings.params };
    },
    async markup(text) {
      return (await call("page/markup", { method: "POST", body: text, signal: AbortSignal.timeout(20_000) })).json();
    },
    async *chat(request, signal) {
      const body = JSON.stringify({ ...request, model: pickedModel() || undefined, stream: true });
      for await (const line of lines(await call("v1/chat/completions", { method: "POST", body, signal }))) {
        if (line === "data: [DONE]") return;
        if (!line.startsWith("data: ")) continue;
        const chunk = JSON.parse(line.slice("data: ".length));
        if (chunk.error) throw new Problem(chunk.error.message, chunk.error.code);
        yield chunk;
      }
      throw new Problem("The connection broke before the reply was complete.");
    },
  };
}

/**
 * The whole lines of a body, until it ends or breaks.
 * @param {Response} response
 * @returns {AsyncGenerator<string>}
 */
async function* lines(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part; (part = await reader?.read().catch(() => undefined)) && !part.done; ) {
    const parts = (rest + part.value).split("\n");
    rest = parts.pop() ?? "";
    yield* parts;
  }
}
