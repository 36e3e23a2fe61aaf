// The transport to a Sconce server.

/** @import { Transport } from "./transport.js" */

/**
 * @param {() => string} key
 * @returns {Transport}
 */
export function httpTransport(key) {
  /** @type {(path: string, init?: RequestInit) => Promise<Response>} */
  const call = async (path, init) => {
    const headers = new Headers({ "Content-Type": "application/json" });
    if (key()) headers.set("Authorization", `Bearer ${key()}`);
    const response = await fetch(path, { ...init, headers }).catch(() => {
      throw new Error("The server does not answer. Check that it is running.");
    });
    if (response.status === 401) throw new Error("The server needs its API key. Enter it under Settings.");
    if (response.ok) return response;
    const body = await response.json().catch(() => undefined);
    throw new Error(body?.error?.message ?? `The server answered with status ${response.status}.`);
  };
  return {
    async describe() {
      const properties = await (await call("props")).json();
      return { name: properties.model_alias, defaults: properties.default_generation_settings.params };
    },
    async *chat(request, signal) {
      const body = JSON.stringify({ ...request, stream: true });
      for await (const line of lines(await call("v1/chat/completions", { method: "POST", body, signal }))) {
        if (line === "data: [DONE]") return;
        if (!line.startsWith("data: ")) continue;
        const chunk = JSON.parse(line.slice("data: ".length));
        if (chunk.error) throw new Error(chunk.error.message);
        yield chunk;
      }
      throw new Error("The connection broke before the reply was complete. Regenerate to try again.");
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
