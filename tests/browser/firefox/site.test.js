// The site in Firefox, on the CPU. FIREFOX names the browser, if it is not Debian's.

import assert from "node:assert/strict";
import { test } from "node:test";

import puppeteer from "puppeteer-core";

import { tinyChatModel } from "../../page/tiny.js";
import { OWN_HUB, SMOLLM2 } from "../harness.js";
import { Host } from "../host.js";

/** Waits for an element that has the text, and gives all of its text. */
async function shown(page, selector, text) {
  const find = (selector, text) => [...document.querySelectorAll(selector)].find((element) => element.textContent.includes(text))?.textContent;
  return (await page.waitForFunction(find, { polling: 100 }, selector, text)).jsonValue();
}

test("Firefox starts the suggested model, chats, keeps both, measures, and tells another tab of a deletion", async (context) => {
  const host = await new Host().start();
  context.after(() => host.stop());
  host.prelude = OWN_HUB;
  host.folders[SMOLLM2.split("/")[1]] = tinyChatModel();
  const browser = await puppeteer.launch({ browser: "firefox", executablePath: process.env.FIREFOX ?? "/usr/bin/firefox-esr" });
  context.after(() => browser.close());
  context.diagnostic(await browser.version());
  const faults = [];
  const open = async (path) => {
    const tab = await browser.newPage();
    tab.setDefaultTimeout(60_000);
    tab.on("pageerror", (error) => faults.push(error.message)).on("dialog", (question) => question.accept());
    await tab.goto(host.url + path);
    return tab;
  };

  const page = await open("/blank");
  await page.evaluate(() => (localStorage["sconce.settings"] = JSON.stringify({ temperature: "0", max_tokens: "4" })));
  await page.goto(host.url);
  await page.locator("body:not([inert]) #start").click();
  await shown(page, "#model", SMOLLM2);
  await page.type("#draft", "Hello");
  await page.click("#send");
  await shown(page, ".speed", "4 tokens");
  await page.waitForSelector("#messages[aria-busy=false]");
  const reply = await shown(page, ".assistant .content", "");

  host.requests = [];
  await page.reload();
  await shown(page, "#model", SMOLLM2);
  await page.waitForSelector("#messages[aria-busy=false]");
  assert.deepEqual([await shown(page, ".assistant .content", reply), host.requests], [reply, []]);
  await page.locator("#open-models").click();
  await page.locator("#measure").click();
  assert.match(await shown(page, "#report", "decode:"), /Firefox.*cpu \(simd128.*decode: +[\d.]+ tok\/s over 16 tokens/s);

  const tab = await open("/");
  await shown(tab, "#model", SMOLLM2);
  await tab.locator("body:not([inert]) #open-models").click();
  await tab.locator("#stored button:last-child").click();
  for (const each of [tab, page]) await shown(each, "#note", "was deleted");
  assert.deepEqual(faults, []);
});
