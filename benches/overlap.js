// Measures, in headless Chromium, how much of the host's time a step is hidden behind a GPU with a fixed delay.
//
// node benches/overlap.js MODEL.gguf [--dispatch-ms 2] [-n 200] [--rounds 5]
//
// The real adapter must be quicker than the delay, so use a tiny model.

import { parseArgs } from "node:util";

import { Host } from "../tests/browser/host.js";
import { launch } from "../tests/page/programs.js";

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    "dispatch-ms": { type: "string", default: "2" },
    tokens: { type: "string", short: "n", default: "200" },
    rounds: { type: "string", default: "5" },
  },
});
if (positionals.length !== 1) throw new Error("name one GGUF file. The top of this script has the options");

/**
 * Runs in the worker. Submissions run in order, and a buffer maps once those before have ended. Each message is answered
 * with the milliseconds that the GPU was busy and idle, from the first submission since the message before.
 */
function delayedGpu(dispatchMs) {
  const channel = new BroadcastChannel("gpu");
  let dispatches = 0;
  let busyUntil = 0;
  let clock;
  const wrap = (owner, name, replace) => (owner.prototype[name] = replace(owner.prototype[name]));
  wrap(GPUComputePassEncoder, "dispatchWorkgroups", (real) => function (...sizes) {
    dispatches++;
    real.apply(this, sizes);
  });
  wrap(GPUQueue, "submit", (real) => function (commands) {
    real.call(this, commands);
    const start = Math.max(performance.now(), busyUntil);
    if (clock) clock.idle += start - busyUntil;
    clock ??= { busy: 0, idle: 0 };
    clock.busy += dispatches * dispatchMs;
    busyUntil = start + dispatches * dispatchMs;
    dispatches = 0;
  });
  wrap(GPUBuffer, "mapAsync", (real) => async function (...range) {
    const end = busyUntil;
    await real.apply(this, range);
    // A timer is too coarse for the last part.
    if (end - performance.now() > 5) await new Promise((resolve) => setTimeout(resolve, end - performance.now() - 5));
    while (performance.now() < end);
  });
  channel.onmessage = () => {
    channel.postMessage(clock);
    clock = undefined;
  };
}

/** Runs in the page. Gives the milliseconds a step of each round. */
async function measure({ overlap, tokens, rounds }) {
  const { load } = await import("/target/site/package/index.js");
  const model = await load(document.querySelector("input").files, { device: "gpu", overlap });
  const channel = new BroadcastChannel("gpu");
  const results = [];
  // Round 0 warms up.
  for (let round = 0; round <= rounds; round++) {
    await model.completions.create({ prompt: [1], max_tokens: tokens, seed: round, ignore_eos: true, cache_prompt: false });
    const { busy, idle } = await new Promise((resolve) => {
      channel.onmessage = ({ data }) => resolve(data);
      channel.postMessage("read");
    });
    if (round > 0) results.push({ busy: busy / tokens, idle: idle / tokens });
  }
  model.close();
  return results;
}

const median = (numbers) => numbers.toSorted((a, b) => a - b)[numbers.length >> 1];

const browser = await launch();
const host = await new Host(".").start();
// These make the clock precise.
host.headers = { "Cross-Origin-Opener-Policy": "same-origin", "Cross-Origin-Embedder-Policy": "require-corp" };
host.prelude = `(${delayedGpu})(${Number(values["dispatch-ms"])});`;
try {
  const idle = [];
  for (const overlap of [false, true]) {
    const page = await browser.newPage();
    await page.goto(`${host.url}/blank`);
    await page.setContent('<input type="file">');
    await page.setInputFiles("input", positionals[0]);
    const results = await page.evaluate(measure, { overlap, tokens: Number(values.tokens), rounds: Number(values.rounds) });
    idle.push(median(results.map((result) => result.idle)));
    console.log(`overlap ${overlap ? "on" : "off"}: the GPU is busy ${results[0].busy.toFixed(1)} ms a step, and idle ${idle.at(-1).toFixed(3)}`);
    await page.close();
  }
  console.log(`hidden: ${(100 * (1 - idle[1] / idle[0])).toFixed(1)}%`);
} finally {
  await browser.close();
  host.stop();
}
