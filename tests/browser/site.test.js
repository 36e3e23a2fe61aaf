// The site, as a visitor uses it. A tiny model stands in for those that it suggests.

import assert from "node:assert/strict";

import { ask, idle, violations } from "../page/programs.js";
import { tinyChatModel } from "../page/tiny.js";
import { AS_HARDWARE, NO_WEBGPU, SMOLLM2, filesIn, inBrowser } from "./harness.js";

const TINY = tinyChatModel();
const SECOND = "HuggingFaceTB/SmolLM2-360M-Instruct";

const button = (scope, name) => scope.getByRole("button", { name, exact: typeof name === "string" });
const dialog = (page) => page.locator("#models");
const replies = (page) => page.locator(".assistant .content").allTextContents();
const shows = (page, selector, text) => page.locator(selector).filter({ hasText: text }).waitFor();
const remembered = (page) => page.evaluate(() => JSON.parse(localStorage["sconce.model"] ?? "null"));

async function runs(page, name) {
  await shows(page, "#model", name);
  await page.locator("#task").waitFor({ state: "hidden" });
}

async function answers(page) {
  await ask(page, "Hello");
  assert.match(await page.locator(".assistant .speed").last().textContent(), /^4 tokens/);
}

async function start(page) {
  await button(page, /^Start SmolLM2/).click();
  await runs(page, SMOLLM2);
}

async function downloadSecond(page, beforeDownload = () => {}) {
  await button(page, "Models").click();
  await button(dialog(page), "SmolLM2 360M").click();
  await shows(page, "#fit", /fits.* It needs \d+ [KM]iB/);
  beforeDownload();
  await button(page, /^Download \d+ KiB and load/).click();
}

/** Stalls the next download of weights halfway. Gives what lets it go on. */
function stall(host) {
  let release;
  let count = 0;
  const held = new Promise((resolve) => (release = resolve));
  host.fault = ({ path }) => (path.endsWith(".safetensors") && count++ === 0 ? { held } : {});
  return release;
}

async function secondTab(page) {
  const tab = await page.context().newPage();
  await tab.goto(page.url().split("#")[0]);
  return tab;
}

function drop(page, name, bytes) {
  return page.evaluate(([name, bytes]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([Uint8Array.from(bytes)], name));
    dispatchEvent(new DragEvent("drop", { dataTransfer }));
  }, [name, [...Buffer.from(bytes)]]);
}

/** `inPage` runs first in every tab, as `prelude` does in the worker. */
function onSite(name, body, { inPage = NO_WEBGPU, prelude = NO_WEBGPU, slow = false } = {}) {
  inBrowser(name, async (given) => {
    const { page, host } = given;
    for (const source of [SMOLLM2, SECOND]) host.folders[source.split("/")[1]] = TINY;
    await page.context().addInitScript(inPage);
    await page.evaluate(() => (localStorage["sconce.settings"] = JSON.stringify({ temperature: "0", max_tokens: "4" })));
    await page.goto(host.url);
    await body(given);
  }, { prelude, slow });
}

onSite("a first visit is welcomed, and one button starts a model that chats, is measured and reloads offline", async ({ page, host }) => {
  await shows(page, "#welcome", /runs in this tab.*private.*Start SmolLM2 135M \(259 MiB\).*Qwen3.*Your own/s);
  assert.deepEqual([await page.locator("dialog[open], [role=alert]:visible").count(), host.requests], [0, []]);
  assert.deepEqual(await violations(page), []);
  await start(page);
  assert.deepEqual(await remembered(page), { source: SMOLLM2, device: "cpu" });
  await answers(page);

  await button(page, "Models").click();
  await button(page, "Measure").click();
  await shows(page, "#finding", "Measured");
  await page.context().grantPermissions(["clipboard-read", "clipboard-write"]);
  await button(dialog(page), "Copy").click();
  await button(dialog(page), "Copied").waitFor();
  const report = await page.evaluate(() => navigator.clipboard.readText());
  assert.match(report, /adapter: +none\n.*SmolLM2.*\ndevice: +cpu \(simd128.*prefill: +[\d.]+ tok\/s over 6\d tokens\ndecode: +[\d.]+ tok\/s over 16 tokens/s);
  assert.deepEqual(await violations(page), []);

  await page.evaluate(() => navigator.serviceWorker.ready);
  host.stop();
  await page.context().setOffline(true);
  await page.reload();
  await answers(page);
  const [first] = await replies(page);
  assert.notEqual(first, "");
});

onSite("deleting a model that any tab uses gets a warning, and then every tab has none", async ({ page }) => {
  const tab = await secondTab(page);
  const questions = [];
  await start(page);
  tab.on("dialog", (question) => (questions.push(question.message()) === 1 ? question.dismiss() : question.accept()));
  await button(tab, "Models").click();
  await Promise.all([tab.waitForEvent("dialog"), button(dialog(tab), "Delete").click()]);
  assert.match(questions[0], /is in use, here or in another tab/);
  await button(dialog(tab), "Load").click();
  await runs(tab, SMOLLM2);
  await button(tab, "Models").click();
  await button(dialog(tab), "Delete").click();
  for (const each of [page, tab]) {
    await shows(each, "#note", "was deleted, so no model is loaded");
    assert.deepEqual(await each.locator("#model, #running, #stored").allTextContents(), ["", "", ""]);
  }
  await ask(page, "Hello");
  await shows(page, ".assistant .problem", "No model is loaded");
  assert.equal(await remembered(page), null);
});

onSite("both checks leave a download alone, and the one of the GPU says that there is none", async ({ page, host }) => {
  const release = stall(host);
  await button(page, /^Start/).click();
  await shows(page, "#doing", "Downloading");
  await button(page, "Models").click();
  await button(dialog(page), "SmolLM2 360M").click();
  await shows(page, "#fit", "fits");
  await button(page, "Check my GPU").click();
  await shows(page, "#finding", "Testing the kernels on the CPU");
  await shows(page, "#doing", "Downloading");
  release();
  await runs(page, SMOLLM2);
  await shows(page, "#finding", /No GPU was checked, as this browser offers none\. All \d+ tests of the kernels passed on the CPU/);
});

onSite("the working model stays while a second download runs, is cancelled or fails", async ({ page, host }) => {
  await start(page);
  await downloadSecond(page, () => stall(host));
  await shows(page, "#doing", `Downloading ${SECOND}`);
  await button(page, "Close").click();
  await answers(page);
  await button(page, "Cancel").click();
  await shows(page, "#note", "You cancelled");
  await downloadSecond(page, () => (host.fault = (_, response) => void response.writeHead(404).end()));
  await shows(page, "#problem", "does not exist");
  assert.deepEqual(await violations(page), []);
  await button(page, "Close").click();
  await answers(page);
  await page.reload();
  await runs(page, SMOLLM2);
  host.fault = () => ({});
  await button(page, "Models").click();
  await button(page, "Resume").click();
  await runs(page, SECOND);
});

onSite("a download shows on the page and in a second tab, and a reply that waits for it can be stopped", async ({ page, host }) => {
  const tab = await secondTab(page);
  await button(tab, "Models").click();
  let release;
  await downloadSecond(page, () => (release = stall(host)));
  await button(page, "Close").click();
  await shows(page, "main #activity", /Downloading.*\d+ KiB of \d+ KiB/s);
  await page.getByLabel("Message", { exact: true }).fill("Hello");
  await button(page, "Send").click();
  assert.deepEqual(await violations(page), []);
  await button(page, "Stop").click();
  await shows(page, ".speed", "stopped");
  await shows(page, "#doing", "Downloading");

  await button(tab, "Resume").click();
  await shows(tab, "#doing", `Waiting for another tab, which is getting ${SECOND}`);
  await button(page, "Regenerate").click();
  release();
  await shows(page, ".speed", "4 tokens");
  await runs(tab, SECOND);
  await tab.locator("#stored li", { hasText: /360M-Instruct \d+ KiB, in use/ }).waitFor({ state: "attached" });
});

onSite("after a local file, a reload says so and loads no other model", async ({ page }) => {
  await start(page);
  await page.setInputFiles("#files", filesIn(TINY));
  await runs(page, "model.safetensors");
  await page.reload();
  await shows(page, "#note", "You last used your own file model.safetensors");
  assert.deepEqual(await page.locator("#model, #doing").allTextContents(), ["", ""]);
  await button(page, "Start SmolLM2 135M (stored)").click();
  await runs(page, SMOLLM2);

  await drop(page, "noise.gguf", [0xfe, 1, 2, 3, 0x80, 0x81, 9, 9, 9, 9]);
  await shows(page, "#problem", "noise.gguf: this is not a GGUF file, or a corrupt one. Choose");
  await drop(page, "chat.json", JSON.stringify({ messages: [{ role: "user", content: "Dropped" }] }));
  await shows(page, ".user .content", "Dropped");
  await answers(page);
});

onSite("at 390 px nothing is cut off", async ({ page }) => {
  const cutOff = (selector) =>
    page.locator(selector).evaluateAll((elements) => {
      const isCut = (element) => element.getBoundingClientRect().right > innerWidth || element.scrollWidth > element.clientWidth + 1;
      return elements.filter(isCut).map((element) => element.id || element.textContent);
    });
  await page.setViewportSize({ width: 390, height: 700 });
  await page.reload();
  await shows(page, "#welcome", "private");
  assert.ok((await page.locator("#welcome h2").boundingBox()).y > (await page.locator("h1").boundingBox()).y);
  await button(page.locator("#welcome"), "SmolLM2 360M").click();
  await button(page, /^Download/).waitFor();
  assert.deepEqual(await cutOff("html, #scroller, #welcome button, #models, #models button"), []);
  await button(page, /^Download/).click();
  await runs(page, SECOND);
  assert.deepEqual(await cutOff("html, h1, header button"), []);
  assert.deepEqual(await violations(page), []);
});

/** Lets a test take the device away. */
const LOSABLE = `
  const request = GPUAdapter.prototype.requestDevice;
  GPUAdapter.prototype.requestDevice = async function (options) {
    const device = await request.call(this, options);
    new BroadcastChannel("lose").onmessage = () => device.destroy();
    return device;
  };`;

/** The second model downloads, but its worker crashes when it is to load. */
const FAILING_LOAD = `addEventListener("message", ({ data }) => {
  if (data.method === "load" && String(data.argument.source).includes("360M")) postMessage({ crash: "RuntimeError: unreachable" });
});`;

onSite("the suggested model runs on WebGPU, outlives a lost device, and comes back if the next one fails", async ({ page }) => {
  await start(page);
  assert.deepEqual(await remembered(page), { source: SMOLLM2, device: "gpu" });
  await answers(page);
  await page.evaluate(() => new BroadcastChannel("lose").postMessage(""));
  await ask(page, "Again");
  await shows(page, ".assistant .problem", "The GPU failed. Try again");
  await button(page, "Try again").click();
  await idle(page);

  await downloadSecond(page);
  await shows(page, "#problem", "The engine stopped, perhaps");
  await shows(page, "#running", `${SMOLLM2} runs on the GPU`);
  await button(page, "Measure").click();
  await shows(page, "#report", /device: +gpu.*kernels: mat_vec.*decode: +[\d.]+ tok\/s/s);
  await button(page, "Close").click();
  await answers(page);
}, { inPage: AS_HARDWARE, prelude: LOSABLE + FAILING_LOAD, slow: true });

onSite("draws a dropped chat's Markdown without a model", async ({ page }) => {
  const content = "**Bold** 2*3*4 $x^2$\n\n```python\ndef f(): pass\n```";
  await idle(page);
  await drop(page, "chat.json", JSON.stringify({ messages: [{ role: "user", content: "Hi" }, { role: "assistant", content }] }));
  await shows(page, ".content strong", "Bold");
  assert.match((await replies(page))[0], /^Bold 2\*3\*4 /);
  assert.deepEqual([await page.locator(".content msup").count(), await page.locator("pre span").first().textContent()], [1, "def"]);
});
