// Runs Sconce and wllama by turns in headless Chromium, on the same file, and prints their rates.
//
// node benches/browser.js MODEL.gguf [--device cpu|gpu] [-p 128] [-n 32] [--rounds 5] [--peer-threads 1] [--alone]
// node benches/browser.js MODEL.gguf --device gpu --memory

import { statSync } from "node:fs";
import { parseArgs } from "node:util";

import { Host } from "../tests/browser/host.js";
import { launch } from "../tests/page/programs.js";

const MIB = 2 ** 20;
const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    device: { type: "string", default: "cpu" },
    prompt: { type: "string", short: "p", default: "128" },
    tokens: { type: "string", short: "n", default: "32" },
    rounds: { type: "string", default: "5" },
    "peer-threads": { type: "string", default: "1" },
    alone: { type: "boolean" },
    memory: { type: "boolean" },
  },
});
if (positionals.length !== 1) throw new Error("name one GGUF file. The top of this script has the options");

/** Each leaves `complete(request)` in its page, and gives the device that it really uses. */
const LOADERS = {
  async Sconce({ device }) {
    const { load } = await import("/target/site/package/index.js");
    const model = await load(document.querySelector("input").files, { device, context: 1024 });
    Object.assign(window, { model, complete: (request) => model.completions.create(request) });
    return model.device;
  },
  async wllama({ device, "peer-threads": threads }) {
    const { Wllama } = await import("/node_modules/@wllama/wllama/esm/index.js");
    const lines = [];
    const note = (...words) => lines.push(words.join(" "));
    const logger = { debug: note, log: note, warn: note, error: note };
    const peer = new Wllama({ default: `${location.origin}/node_modules/@wllama/wllama/esm/wasm/wllama.wasm` }, { logger });
    const options = { n_ctx: 1024, n_threads: Number(threads), n_gpu_layers: device === "gpu" ? 999 : 0 };
    await peer.loadModel([...document.querySelector("input").files], options);
    window.complete = (request) => peer.createCompletion(request);
    const isOnGpu = lines.some((line) => /WebGPU.* model buffer size/.test(line));
    return isOnGpu ? "gpu" : `cpu (${peer.getNumThreads()} threads) ${lines.find((line) => /webgpu/i.test(line)) ?? ""}`;
  },
};

const median = (numbers) => numbers.toSorted((a, b) => a - b)[numbers.length >> 1];

async function open(browser, host, name) {
  const page = await browser.newPage();
  await page.goto(`${host.url}/blank`);
  await page.setContent('<input type="file">');
  await page.setInputFiles("input", positionals[0]);
  const device = await page.evaluate(LOADERS[name], values);
  console.log(`${name} runs on ${device}`);
  return { name, page, device, prefill: [], decode: [] };
}

async function compare(sides) {
  // Round 0 warms up. Each prompt starts differently, so that no prefix is reused.
  for (let round = 0; round <= Number(values.rounds); round++) {
    const prompt = String(round) + " the".repeat(Number(values.prompt) - 1);
    const request = { prompt, max_tokens: Number(values.tokens) + 1, temperature: 0, ignore_eos: true, cache_prompt: false };
    for (const side of sides) {
      const { timings } = await side.page.evaluate((request) => window.complete(request), request);
      if (round === 0) continue;
      side.prefill.push(timings.prompt_n / timings.prompt_ms * 1000);
      side.decode.push((timings.predicted_n - 1) / timings.predicted_ms * 1000);
    }
  }
  for (const phase of ["prefill", "decode"]) {
    const rates = sides.map((side) => median(side[phase]));
    const ratio = sides.length > 1 && sides[1].device.startsWith(values.device) ? `: ${(rates[0] / rates[1]).toFixed(2)}×` : "";
    console.log(`${phase}, tok/s: ${sides.map(({ name }, index) => `${name} ${rates[index].toPrecision(3)}`).join(", ")}${ratio}`);
  }
}

const browser = await launch();
const host = await new Host(".").start();
// wllama's threads need these.
host.headers = { "Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp" };
try {
  const sides = [await open(browser, host, "Sconce")];
  if (values.memory) await sides[0].page.evaluate(() => window.complete({ prompt: [1], max_tokens: 1 }));
  else await compare(values.alone ? sides : [...sides, await open(browser, host, "wllama")]);
  const bytes = await sides[0].page.evaluate(() => window.model.wasmBytes());
  console.log(`Sconce's WebAssembly memory: ${(bytes / MIB).toFixed(0)} MiB, for a file of ${(statSync(positionals[0]).size / MIB).toFixed(0)} MiB`);
} finally {
  await browser.close();
  host.stop();
}
