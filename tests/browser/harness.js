// Chromium with WebGPU, on the site that `npm run build` made. SCONCE names the native binary.
// SCONCE_BROWSER_TESTS may be `slow`, for the tests that keep SwiftShader's compiler busy, or `quick`, for the others.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readdirSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";

import { launch } from "../page/programs.js";
import { Host } from "./host.js";

export const MODELS = "tests/fixtures/models";
export const SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct";

export function sconce(...words) {
  const options = { encoding: "utf8", stdio: ["ignore", "pipe", "pipe"], maxBuffer: 1 << 28 };
  return execFileSync(process.env.SCONCE ?? "target/debug/sconce", words.map(String), options).trim();
}

/** As `skip`, for the tests that no other model will do for. */
export const WITHOUT_SMOLLM2 = process.env.SCONCE_WITHOUT_SMOLLM2 === "1" && "SCONCE_WITHOUT_SMOLLM2 says that the hub lacks SmolLM2";
export const smollm2Folder = () => sconce("pull", SMOLLM2);
export const filesIn = (folder) => readdirSync(folder).map((name) => join(folder, name));

export function scratch(context) {
  const folder = mkdtempSync(join(tmpdir(), "sconce-"));
  context.after(() => rmSync(folder, { recursive: true }));
  return folder;
}

/** Preludes, which change what the worker finds. */
export const DEFAULT_LIMITS = `
  for (const [name, value] of [["maxStorageBufferBindingSize", 2 ** 27], ["maxBufferSize", 2 ** 28]]) {
    Object.defineProperty(GPUSupportedLimits.prototype, name, { get: () => value });
  }`;
export const AS_HARDWARE = `Object.defineProperty(GPUAdapterInfo.prototype, "isFallbackAdapter", { get: () => false });`;
export const NO_WEBGPU = `delete Object.getPrototypeOf(navigator).gpu;`;
export const OWN_HUB = `
  const realFetch = fetch;
  self.fetch = (url, init) => realFetch(String(url).replace("https://huggingface.co", location.origin), init);`;

let browser;
after(async () => (await browser)?.close());

/** Each test has an origin of its own. It also checks that no script fails, and that nothing is fetched from elsewhere. */
export function inBrowser(name, body, { prelude = "", path = "/blank", skip = false, slow = prelude.includes(AS_HARDWARE) } = {}) {
  if (process.env.SCONCE_BROWSER_TESTS === (slow ? "quick" : "slow")) return;
  test(name, { timeout: 2_400_000, skip }, async (context) => {
    browser ??= launch();
    const session = await (await browser).newContext();
    const host = await new Host().start();
    const faults = [];
    context.after(() => session.close().then(() => host.stop()));
    host.prelude = prelude + OWN_HUB;
    session.setDefaultTimeout(180_000);
    session.on("weberror", (fault) => faults.push(fault.error().message));
    const page = await session.newPage();
    session.on("request", (request) => !/^(blob:)?http:\/\/127\.0\.0\.1:/.test(request.url()) && faults.push(request.url()));
    const open = async () => {
      await page.goto(host.url + path);
      if (path === "/blank") await page.evaluate(addHelpers);
    };
    await open();
    await body({ page, host, context, reload: open });
    assert.deepEqual(faults, []);
  });
}

async function addHelpers() {
  const input = Object.assign(document.createElement("input"), { type: "file", multiple: true });
  document.body.append(input);
  Object.assign(window, {
    api: await import("/package/index.js"),
    chosen: () => [...input.files],
    failure: (promise) => promise.then(() => ({ code: "none" }), ({ name, code, message, param }) => ({ name, code, message, param })),
    /** Loads a model, gives its device, its warnings and its greedy continuations, and closes it. */
    async greedy(source, options, prompts, count) {
      const warnings = [];
      const tokens = [];
      const model = await window.api.load(source, { ...options, onWarning: (warning) => warnings.push(warning) });
      for (const prompt of prompts) {
        const request = { prompt, max_tokens: count, temperature: 0, ignore_eos: true, return_tokens: true };
        tokens.push((await model.completions.create(request)).choices[0].tokens);
      }
      model.close();
      return { device: model.device, warnings, tokens };
    },
  });
}

export function nativeGreedy(model, prompt, count, ...options) {
  const call = ["run", "-m", model, "--tokens", prompt, "-n", count, "--temp", 0, "--ignore-eos", "--device", "cpu", "--json"];
  return JSON.parse(sconce(...call, ...options)).tokens;
}
