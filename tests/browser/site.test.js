// The page, as a visitor uses it.

import assert from "node:assert/strict";

import { ask, idle } from "../page/programs.js";
import { NO_WEBGPU, SMOLLM2, filesIn, inBrowser, smollm2Folder } from "./harness.js";

const button = (page, name) => page.getByRole("button", { name });
const replies = (page) => page.locator(".assistant .content").allTextContents();
const loaded = (page) => page.locator("#model:not(:empty)").waitFor();
const shows = (page, selector, text) => page.locator(selector).filter({ hasText: text }).waitFor();

async function setUp(page, settings) {
  await page.evaluate((settings) => (localStorage["sconce.settings"] = JSON.stringify(settings)), settings);
  await page.reload();
}

inBrowser("without WebGPU a model downloads, chats, stops, regenerates and reloads offline", async ({ page, host }) => {
  host.folders[SMOLLM2.split("/")[1]] = smollm2Folder();
  await page.addInitScript(NO_WEBGPU);
  await setUp(page, { temperature: "0", max_tokens: "60" });
  await shows(page, "#adapter", "no WebGPU");
  await button(page, "Check this model").click();
  await shows(page, "#state", /fits\. It needs \d+ MiB/);
  await button(page, "Download 259 MiB and load").click();
  await loaded(page);

  await page.getByLabel("Message", { exact: true }).fill("Tell a long story.");
  await button(page, "Send").click();
  await page.locator(".assistant .content:not(:empty)").waitFor();
  await button(page, "Stop").click();
  await idle(page);
  await shows(page, ".speed", "stopped");
  const [stopped] = await replies(page);
  await button(page, "Regenerate").click();
  await shows(page, ".speed", "60 tokens");
  const [whole] = await replies(page);
  assert.ok(whole.startsWith(stopped) && whole.length > stopped.length, `${stopped} | ${whole}`);

  await page.evaluate(() => navigator.serviceWorker.ready);
  host.stop();
  await page.context().setOffline(true);
  await page.reload();
  await loaded(page);
  await button(page, "Regenerate").click();
  await idle(page);
  assert.deepEqual(await replies(page), [whole]);

  await button(page, "Models").click();
  await button(page, "Check my GPU").click();
  await shows(page, "#state", "Every kernel is right");
  page.on("dialog", (dialog) => dialog.accept());
  await page.locator("#stored").getByRole("button", { name: "Delete" }).click();
  await page.locator("#stored li").waitFor({ state: "detached" });
}, { path: "/", prelude: NO_WEBGPU });

const LOSABLE = `
  const request = GPUAdapter.prototype.requestDevice;
  GPUAdapter.prototype.requestDevice = async function (options) {
    const device = await request.call(this, options);
    new BroadcastChannel("lose").onmessage = () => device.destroy();
    return device;
  };`;

inBrowser("a lost device and a bad file each get a message, and the conversation is kept", async ({ page }) => {
  await setUp(page, { temperature: "0", max_tokens: "2", system: "Hi." });
  await shows(page, "#adapter", "GPU");
  await page.getByLabel("Run on").selectOption("gpu");
  await page.setInputFiles("#files", filesIn(smollm2Folder()));
  await loaded(page);
  await ask(page, "Hello");
  const [first] = await replies(page);
  assert.notEqual(first, "");

  await page.evaluate(() => new BroadcastChannel("lose").postMessage(""));
  await ask(page, "Again");
  assert.match(await page.locator("#notice").textContent(), /GPU failed: the device was lost.*Try again/);
  assert.deepEqual(await replies(page), [first, ""]);

  await page.evaluate(() => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File(["<!doctype html><p>Sign in"], "model.gguf"));
    dispatchEvent(new DragEvent("drop", { dataTransfer }));
  });
  await shows(page, "#problem", /model\.gguf: .*(web page|HTML)/);
  await button(page, "Close").click();
  await button(page, "Regenerate").first().click();
  await idle(page);
  assert.deepEqual(await replies(page), [first]);
}, { path: "/", prelude: LOSABLE, slow: true });
