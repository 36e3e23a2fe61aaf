// The kernels, under the browser's own compiler and limits.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";

import { AS_HARDWARE, DEFAULT_LIMITS, MODELS, inBrowser, scratch } from "./harness.js";

inBrowser("every shader compiles, for every width of subgroups", async ({ page, context }) => {
  const file = join(scratch(context), "shaders.json");
  const call = ["test", "--quiet", "--workspace", "--lib", "--", "--ignored", "write_shaders_for_a_browser"];
  execFileSync("cargo", call, { env: { ...process.env, SCONCE_SHADERS: file }, stdio: "pipe" });
  const shaders = JSON.parse(readFileSync(file, "utf8"));
  const faults = await page.evaluate(async (shaders) => {
    const device = await (await navigator.gpu.requestAdapter()).requestDevice({ requiredFeatures: ["subgroups"] });
    const faults = [];
    for (const [name, code] of shaders) {
      device.pushErrorScope("validation");
      device.createShaderModule({ code });
      const error = await device.popErrorScope();
      if (error) faults.push(`${name}: ${error.message}`);
    }
    return faults;
  }, shaders);
  context.diagnostic(`${shaders.length} shaders`);
  assert.ok(shaders.length > 500);
  assert.deepEqual(faults.slice(0, 8), []);
});

/** Sconce must ask for no more than the default, which makes the browser refuse any larger workgroup. */
const AT_MOST_256_INVOCATIONS = `
  const requestDevice = GPUAdapter.prototype.requestDevice;
  GPUAdapter.prototype.requestDevice = async function (options) {
    const device = await requestDevice.call(this, options);
    if (device.limits.maxComputeInvocationsPerWorkgroup > 256) throw new Error("the limit was raised");
    return device;
  };`;

inBrowser("the op suite passes under default limits, with and without subgroups", async ({ page }) => {
  const results = await page.evaluate(() => api.doctor({ device: "gpu" }));
  assert.deepEqual(results.flatMap(({ faults }) => faults), []);
  assert.deepEqual(results.map(({ device }) => /shuffles across (\d+)/.exec(device)[1] > 1), [true, false]);
  assert.ok(results.every(({ device, passed }) => device.includes("128.0 MiB a binding") && passed > 80));
}, { prelude: DEFAULT_LIMITS + AS_HARDWARE + AT_MOST_256_INVOCATIONS });

const spoiling = (change) => `
  const create = GPUDevice.prototype.createShaderModule;
  GPUDevice.prototype.createShaderModule = function ({ code }) { return create.call(this, { code: ${change} }); };`;

for (const [name, change, device] of [
  ["a wrong subgroup sum falls back to the baseline kernels", `code.replaceAll("sum += subgroup", "sum -= subgroup")`, /baseline/],
  ["a shader that does not compile falls back to the CPU", `code + "}"`, /^cpu/],
]) {
  inBrowser(name, async ({ page, host }) => {
    host.folders.tiny = `${MODELS}/llama3`;
    const { prompt, tokens } = JSON.parse(readFileSync(`${MODELS}/llama3/answers.json`)).cases[0];
    const run = await page.evaluate(([prompt, count]) => greedy("/files/tiny/model-00001-of-00002.gguf", { device: "gpu" }, [prompt], count), [prompt, tokens.length]);
    assert.match(run.device, device);
    assert.match(run.warnings.join(), /failed its self-test/);
    assert.deepEqual(run.tokens, [tokens]);
  }, { prelude: AS_HARDWARE + spoiling(change) });
}

inBrowser("the op suite passes on simd128", async ({ page }) => {
  const [{ device, passed, faults }] = await page.evaluate(() => api.doctor({ device: "cpu" }));
  assert.deepEqual(faults, []);
  assert.ok(device.includes("simd128") && passed > 80, device);
});
