// The chat page in Chromium, against `sconce serve` with SmolLM2.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";

import { ask, idle, launch, serve } from "./harness.js";

const KEY = "page-test-key";
const COMPLETIONS = "**/v1/chat/completions";
let server, browser;

before(async () => {
  browser = await launch();
  server = await serve("--quant", "Q4_0", "--api-key", KEY, "--alias", "tiny", "-c", "1024");
});
after(() => Promise.all([server?.stop(), browser?.close()]));

/** Every test also checks that no script fails, and that nothing is fetched from elsewhere. */
function onPage(name, body, { settings = { key: KEY, max_tokens: "12" }, ...options } = {}) {
  test(name, async () => {
    const context = await browser.newContext({ permissions: ["clipboard-read", "clipboard-write"], ...options });
    const [page, faults, requests] = [await context.newPage(), [], []];
    page.setDefaultTimeout(90_000);
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("request", (request) => {
      if (!request.url().startsWith(server.url)) faults.push(request.url());
      if (request.method() === "POST") requests.push(request.postDataJSON());
    });
    await page.addInitScript((text) => (localStorage["sconce.settings"] ??= text), JSON.stringify(settings));
    await page.goto(server.url);
    await body(page, requests);
    assert.deepEqual(faults, []);
    await context.close();
  });
}

const button = (scope, name) => scope.getByRole("button", { name, exact: true });
const lastReply = (page) => page.locator(".assistant .content").last();

/** Adds fields to the page's requests on their way to the server. */
function amend(page, fields) {
  const amended = (route) => JSON.stringify({ ...route.request().postDataJSON(), ...fields });
  return page.route(COMPLETIONS, (route) => route.continue({ postData: amended(route) }));
}

/** Stands in for a model that writes what SmolLM2 does not. */
function script(page, deltas, ending = "data: [DONE]\n\n") {
  const events = deltas.map((delta) => `data: ${JSON.stringify({ choices: [{ delta }] })}\n\n`);
  return page.route(COMPLETIONS, (route) => route.fulfill({ body: `: waiting\n\n${events.join("")}${ending}` }));
}

async function copied(page, scope) {
  await button(scope, "Copy").click();
  await button(scope, "Copied").waitFor();
  return page.evaluate(() => navigator.clipboard.readText());
}

onPage(
  "asks for the key, sends the settings, and shows the API's own answer with its speed",
  async (page, requests) => {
    await page.getByRole("alert").getByText("API key").waitFor();
    await button(page, "Settings").click();
    const fields = { "API key": KEY, "System message": "Be brief.", Seed: "7", "Longest reply": "10" };
    for (const [label, value] of Object.entries(fields)) await page.getByLabel(label).fill(value);
    await button(page, "Done").click();
    await page.getByRole("heading", { name: "Sconce tiny" }).waitFor();
    assert.equal(await page.getByLabel("Top-p").getAttribute("placeholder"), "0.95");

    await page.getByLabel("Message", { exact: true }).focus();
    await page.keyboard.type("Hi.");
    await page.keyboard.press("Shift+Enter");
    await page.keyboard.type("Who are you?");
    await page.keyboard.press("Enter");
    await idle(page);
    const messages = [
      { role: "system", content: "Be brief." },
      { role: "user", content: "Hi.\nWho are you?" },
    ];
    assert.deepEqual(requests, [{ max_tokens: 10, seed: 7, messages, stream: true }]);
    const headers = { Authorization: `Bearer ${KEY}`, "Content-Type": "application/json" };
    const body = JSON.stringify({ ...requests[0], stream: false });
    const direct = await (await fetch(`${server.url}/v1/chat/completions`, { method: "POST", headers, body })).json();
    assert.equal(await copied(page, page.locator(".assistant > footer")), direct.choices[0].message.content);
    assert.match(await page.locator(".speed").innerText(), /^\d+ tokens · [\d.]+ tok\/s/);
  },
  { settings: {} },
);

onPage("copies a reply's exact spacing", async (page) => {
  await amend(page, { regex: "Hi\\. \\n\\n\\n\\nA  b", max_tokens: 30 });
  await ask(page, "Hello");
  assert.equal(await copied(page, page.locator(".assistant > footer")), "Hi. \n\n\n\nA  b");
  assert.deepEqual(await lastReply(page).locator("p").allInnerTexts(), ["Hi. ", "A  b"]);
});

onPage("streams, stops with Escape, regenerates and edits", async (page, requests) => {
  await amend(page, { regex: "[a-z]{900}", max_tokens: 900 });
  await page.getByLabel("Message", { exact: true }).fill("Go on");
  await button(page, "Send").click();
  await lastReply(page).locator("p").waitFor();
  assert.ok(await button(page, "Stop").isVisible());
  await page.keyboard.press("Escape");
  await idle(page);
  assert.equal(await page.locator(".speed").innerText(), "stopped");
  assert.match(await lastReply(page).innerText(), /^[a-z]{1,899}$/);

  await amend(page, { regex: "Again" });
  await button(page, "Regenerate").click();
  await idle(page);
  assert.deepEqual(await page.locator(".content").allInnerTexts(), ["Go on", "Again"]);

  await ask(page, "More");
  assert.equal(requests.at(-1).messages.length, 3);
  await button(page.locator(".user").first(), "Edit").click();
  await page.getByLabel("Edited message").fill("Changed");
  await page.keyboard.press("Enter");
  await idle(page);
  assert.deepEqual(requests.at(-1).messages, [{ role: "user", content: "Changed" }]);
  assert.deepEqual(await page.locator(".content").allInnerTexts(), ["Changed", "Again"]);
});

onPage("renders Markdown, folds reasoning, and runs no HTML", async (page) => {
  const content = [
    "# Title",
    "**bold *both* end** snake_case_name `a*b*` 2 * 3 * 4 [link](https://example.com/a_(b))",
    "<img src=x onerror=window.ran=1><script>window.ran=1</script> [bad](javascript:ran=1) ![pic](https://example.com/p)",
    "3. one\n   - inner\n\n4. two",
    "> quoted",
    "| a | b |\n|---|--:|\n| 1 | 2 |",
    "```html\n<b>  x</b>\n\n# no title",
  ].join("\n\n");
  await script(page, [{ reasoning_content: "Let me <i>see</i>." }, ...[...content].map((content) => ({ content }))]);
  await ask(page, "<b>Show</b>");
  const texts = (selector) => lastReply(page).locator(selector).allTextContents();
  const expected = {
    h2: ["Title"],
    strong: ["bold both end"],
    em: ["both"],
    "p code": ["a*b*"],
    a: ["link", "pic"],
    "a[href='https://example.com/a_(b)']": ["link"],
    "ol[start='3'] > li": ["oneinner", "two"],
    "ol ul li": ["inner"],
    blockquote: ["quoted"],
    "td[align=right]": ["2"],
    pre: ["<b>  x</b>\n\n# no title"],
  };
  for (const [selector, found] of Object.entries(expected)) assert.deepEqual(await texts(selector), found, selector);
  assert.equal(await page.locator("#messages :is(img, script, b, i)").count(), 0);
  assert.equal(await page.evaluate(() => window.ran), undefined);
  assert.equal(await copied(page, page.locator("figure")), expected.pre[0]);

  const thought = page.getByText("Let me <i>see</i>.");
  assert.ok(await thought.isHidden());
  await page.locator(".assistant summary").click();
  assert.ok(await thought.isVisible());
});

onPage("renders any run of marks", async (page) => {
  const marks = ["*", "_", "`", "[", "](", "> ", "- ", "|", "~~", "\n", " ", "a", "1. ", "```", "---"];
  let state = 1;
  const random = () => marks[(state = (state * 48271) % 2147483647) % marks.length];
  const runs = marks.map((mark) => mark.repeat(3000));
  const content = [...runs, Array.from({ length: 20_000 }, random).join("")].join("\n\n");
  await script(page, [{ content: `${content}\nThe end` }]);
  await ask(page, "Hi");
  assert.match(await lastReply(page).textContent(), /The end$/);
});

onPage("says why a reply failed, and keeps what was written", async (page) => {
  await ask(page, "word ".repeat(1100));
  assert.match(await page.getByRole("alert").innerText(), /context of 1024/);
  for (const [ending, said] of [['data: {"error":{"message":"Device lost"}}\n\n', /Device lost/], ["", /broke/]]) {
    await script(page, [{ content: "Half" }], ending);
    await button(page, "Regenerate").click();
    await idle(page);
    assert.match(await page.getByRole("alert").innerText(), said);
    assert.equal(await lastReply(page).innerText(), "Half");
  }
});

onPage("keeps conversations across reloads, those of format 1 among them", async (page) => {
  await page.evaluate(() => {
    localStorage["sconce.chat.damaged"] = "{";
    localStorage["sconce.chat.1-2"] =
      '{"version":1,"id":"1-2","updated":1,"turns":[{"role":"user","content":"Old"},' +
      '{"role":"assistant","content":"Reply","reasoning":"Hm","summary":"3 tokens"}]}';
  });
  await script(page, [{ content: "Yes" }]);
  await ask(page, "First");
  await page.keyboard.press("Control+Shift+O");
  await ask(page, "Second");
  await page.reload();
  assert.deepEqual(await page.locator(".content").allInnerTexts(), ["Second", "Yes"]);
  assert.deepEqual(await page.locator(".title").allInnerTexts(), ["Second", "First", "Old"]);
  await button(page, "Old").click();
  assert.deepEqual(await page.locator(".content").allInnerTexts(), ["Old", "Reply"]);
  page.once("dialog", (dialog) => dialog.accept());
  await button(page, "Delete Old").click();
  await page.reload();
  assert.deepEqual(await page.locator(".title").allInnerTexts(), ["Second", "First"]);
  assert.equal(await page.locator("article").count(), 0);
});

onPage(
  "follows the system's theme unless told otherwise",
  async (page) => {
    const isDark = () => page.evaluate(() => parseInt(getComputedStyle(document.body).backgroundColor.slice(4)) < 99);
    assert.ok(await isDark());
    await button(page, "Settings").click();
    await page.getByLabel("Theme").selectOption("light");
    await page.reload();
    assert.ok(!(await isDark()));
  },
  { colorScheme: "dark" },
);

onPage(
  "fits a phone",
  async (page) => {
    await script(page, [{ content: `${"w".repeat(200)}\n\n\`\`\`\n${"x".repeat(200)}\n\`\`\`` }]);
    await page.getByLabel("Message", { exact: true }).fill("Wide");
    await button(page, "Send").tap();
    await idle(page);
    const widths = await page.locator("html, #scroller").evaluateAll((all) => all.map((it) => it.scrollWidth));
    assert.deepEqual(widths, [360, 360]);
    assert.ok(await button(page, "New chat").isHidden());
    await button(page, "Chats").tap();
    await button(page, "New chat").tap();
    assert.equal(await page.locator("article").count(), 0);
  },
  { viewport: { width: 360, height: 640 }, isMobile: true, hasTouch: true },
);
