// Tests of the chat page in Chromium, against `sconce serve` with a tiny model.

import assert from "node:assert/strict";
import { on, once } from "node:events";
import { createServer, request as forward } from "node:http";
import { pipeline } from "node:stream";
import { after, before, test } from "node:test";

import { idle, launch, serve } from "./programs.js";
import { tinyChatModel } from "./tiny.js";

export * from "./programs.js";

export const KEY = "page-test-key";
const COMPLETIONS = "**/v1/chat/completions";
let server, browser;

/** It stands before the server, and hands the requests that `stream` has marked to the test. */
const proxy = createServer((request, response) => {
  if (request.headers["x-streamed"]) return proxy.emit("streamed", response);
  const forwarded = forward(server.url + request.url, { method: request.method, headers: request.headers }, (answer) => {
    pipeline(answer, response.writeHead(answer.statusCode, answer.headers), () => {});
  });
  pipeline(request, forwarded, () => {});
});

before(async () => {
  browser = await launch();
  await once(proxy.listen(0, "127.0.0.1").unref(), "listening");
  server = await serve("-m", tinyChatModel(), "--device", "cpu", "-t", "1", "--api-key", KEY, "--alias", "tiny", "-c", "1024");
});
after(() => Promise.all([server?.stop(), browser?.close()]));

/** Every test also checks that no script fails, and that nothing is fetched from elsewhere. */
export function onPage(name, body, { settings = { key: KEY, max_tokens: "12" }, ...options } = {}) {
  test(name, { timeout: 180_000 }, async (test) => {
    const context = await browser.newContext({ permissions: ["clipboard-read", "clipboard-write"], ...options });
    test.after(() => context.close().then(() => proxy.removeAllListeners("streamed")));
    const faults = [];
    const requests = [];
    context.setDefaultTimeout(60_000);
    context.on("weberror", (fault) => faults.push(fault.error().message));
    context.on("request", (request) => {
      if (!request.url().replace(/^blob:/, "").startsWith("http://127.0.0.1:")) faults.push(request.url());
      if (request.url().endsWith("/chat/completions")) requests.push(request.postDataJSON());
    });
    await context.addInitScript((text) => location.host && (localStorage["sconce.settings"] ??= text), JSON.stringify(settings));
    await body(await newTab(context, `http://127.0.0.1:${proxy.address().port}`), requests);
    assert.deepEqual(faults, []);
  });
}

async function newTab(context, url) {
  const page = await context.newPage();
  await page.goto(url);
  await idle(page);
  return page;
}

export const anotherTab = (page) => newTab(page.context(), page.url());
export const button = (scope, name) => scope.getByRole("button", { name, exact: true });
export const field = (page) => page.getByLabel("Message", { exact: true });
export const lastReply = (page) => page.locator(".assistant .content").last();
export const contents = (page) => page.locator(".content").allInnerTexts();

/** Adds fields to the requests of all tabs on their way to the server. */
export function amend(page, fields) {
  const amended = (route) => JSON.stringify({ ...route.request().postDataJSON(), ...fields });
  return page.context().route(COMPLETIONS, (route) => route.continue({ postData: amended(route) }));
}

const event = (delta) => `data: ${JSON.stringify({ choices: [{ delta }] })}\n\n`;

/** Stands in for a model that writes these deltas, all at once. */
export function script(page, deltas, ending = "data: [DONE]\n\n") {
  return page.context().route(COMPLETIONS, (route) => route.fulfill({ body: `: waiting\n\n${deltas.map(event).join("")}${ending}` }));
}

/** Stands in for a model that writes when the test says. `next` waits for a request, and gives its reply. */
export async function stream(page) {
  const responses = on(proxy, "streamed");
  await page.context().route(COMPLETIONS, (route) => route.continue({ headers: { ...route.request().headers(), "x-streamed": "1" } }));
  return {
    async next() {
      const [response] = (await responses.next()).value;
      response.writeHead(200, { "Content-Type": "text/event-stream" }).flushHeaders();
      return { send: (content) => response.write(event({ content })), end: () => response.end("data: [DONE]\n\n"), closed: once(response, "close") };
    },
  };
}

export async function copied(page, scope) {
  await button(scope, "Copy").click();
  await button(scope, "Copied").waitFor();
  return page.evaluate(() => navigator.clipboard.readText());
}
