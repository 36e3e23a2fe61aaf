// Asking, settings and the messages about failures.

import assert from "node:assert/strict";

import { KEY, amend, ask, button, contents, copied, field, idle, lastReply, onPage, script, stream, violations } from "./harness.js";

onPage(
  "asks for the key, sends the settings, and shows the API's own answer with its speed",
  async (page, requests) => {
    await page.getByRole("alert").getByText("needs its API key").waitFor();
    await button(page, "Settings").click();
    const fields = { "API key": KEY, "System message": "Be brief.", Seed: "7", "Longest reply": "10" };
    for (const [label, value] of Object.entries(fields)) await page.getByLabel(label).fill(value);
    await button(page, "Done").click();
    await page.getByRole("heading", { name: "Sconce tiny" }).waitFor();
    assert.equal(await page.getByLabel("Top-p").getAttribute("placeholder"), "0.95");

    await amend(page, { regex: "[a-z]{10}" });
    await field(page).focus();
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
    const body = JSON.stringify({ ...requests[0], regex: "[a-z]{10}", stream: false });
    const direct = await (await fetch(new URL("/v1/chat/completions", page.url()), { method: "POST", headers, body })).json();
    assert.equal(await copied(page, page.locator(".assistant > footer")), direct.choices[0].message.content);
    assert.match(await page.locator(".speed").innerText(), /^\d+ tokens · [\d.]+ tok\/s/);
  },
  { settings: {} },
);

onPage("copies a reply's exact spacing", async (page) => {
  await amend(page, { regex: "Hi\\. \\n\\n\\n\\nA  b", max_tokens: 30 });
  await ask(page, "Hello");
  assert.equal(await copied(page, page.locator(".assistant > footer")), "Hi. \n\n\n\nA  b");
  assert.deepEqual(await lastReply(page).locator("p").allInnerTexts(), ["Hi.", "A  b"]);
});

onPage("streams, stops with Escape, regenerates and edits", async (page, requests) => {
  const replies = await stream(page);
  await field(page).fill("Go on");
  await button(page, "Send").click();
  const reply = await replies.next();
  reply.send("So far");
  await lastReply(page).locator("p").waitFor();
  assert.ok(await button(page, "Stop").isVisible());
  await page.keyboard.press("Escape");
  await idle(page);
  assert.equal(await page.locator(".speed").innerText(), "stopped");
  assert.equal(await lastReply(page).innerText(), "So far");
  await reply.closed;

  await amend(page, { regex: "Again" });
  await button(page, "Regenerate").click();
  await idle(page);
  assert.deepEqual(await contents(page), ["Go on", "Again"]);

  await ask(page, "More");
  assert.equal(requests.at(-1).messages.length, 3);
  await button(page.locator(".user").first(), "Edit").click();
  await page.getByLabel("Edited message").fill("Changed");
  await page.keyboard.press("Enter");
  await idle(page);
  assert.deepEqual(requests.at(-1).messages, [{ role: "user", content: "Changed" }]);
  assert.deepEqual(await contents(page), ["Changed", "Again"]);
});

onPage("a failed turn is no history, and its reason outlasts a reload", async (page, requests) => {
  const key = async (text) => {
    await button(page, "Settings").click();
    await page.getByLabel("API key").fill(text);
    await button(page, "Done").click();
  };
  await amend(page, { regex: "Yes" });
  await ask(page, "First");
  await key("wrong");
  await page.locator("#notice").getByText("does not accept this API key").waitFor();
  await key("ключ");
  await page.locator("#notice").getByText("a character that no key has").waitFor();
  await key(` ${KEY} `);
  await ask(page, "Second");
  assert.deepEqual(requests.at(-1).messages, [{ role: "user", content: "Second" }]);
  await page.reload();
  await idle(page);
  assert.deepEqual(await contents(page), ["First", "", "Second", "Yes"]);
  assert.match(await page.locator(".problem").nth(1).innerText(), /needs its API key/);
}, { settings: {} });

onPage("says why a reply failed, without flags, and keeps what was written", async (page) => {
  const failure = (message) => `data: ${JSON.stringify({ error: { message } })}\n\n`;
  const cases = [
    [failure("the queue is full (--max-queue). Try again, or raise -np. Use --device cpu"), "The queue is full. Try again."],
    ["", "The connection broke before the reply was complete."],
    ["data: {\n\n", "Something went wrong in this browser. Reload the page, and try again."],
  ];
  for (const [ending, said] of cases) {
    await script(page, [{ content: "Half" }], ending);
    await ask(page, "Hi");
    assert.equal(await page.getByRole("alert").innerText(), said);
    assert.equal(await lastReply(page).innerText(), "Half");
  }
});

onPage("a full context says so, and offers a way on", async (page, requests) => {
  await amend(page, { regex: "Yes" });
  await ask(page, "a".repeat(1100));
  assert.match(await page.getByRole("alert").innerText(), /^The context is full: your message alone/);
  await ask(page, "b".repeat(600));
  assert.match(await page.locator("#fullness").innerText(), /62\d of 1,024 tokens/);
  await ask(page, "c".repeat(600));
  await button(page, "Go on without the oldest messages").click();
  await idle(page);
  assert.deepEqual([requests.at(-1).messages.length, await lastReply(page).innerText()], [1, "Yes"]);
  await page.getByText("The model sees this chat from here on.").filter({ visible: true }).waitFor();

  await amend(page, { regex: "x{900}", max_tokens: 900 });
  await ask(page, "More");
  assert.match(await page.getByRole("alert").innerText(), /^The context is full: this chat/);
});

onPage("a reply that was cut short can be continued", async (page, requests) => {
  await amend(page, { regex: "x{20}" });
  await ask(page, "Hi");
  assert.match(await page.locator(".speed").innerText(), /cut short/);
  await amend(page, { regex: "y" });
  await button(page, "Continue").click();
  await idle(page);
  assert.deepEqual([requests.at(-1).messages[1].content, await lastReply(page).innerText()], ["x".repeat(12), `${"x".repeat(12)}y`]);
});

onPage("a decimal comma is a point, and what is no number is not sent", async (page, requests) => {
  await button(page, "Settings").click();
  await page.getByLabel("Temperature").pressSequentially("0,7");
  await page.getByLabel("Top-k").fill("1,000");
  await page.keyboard.press("Escape");
  await ask(page, "Hi");
  assert.match(await page.getByRole("alert").innerText(), /^Top-k must be a whole number/);
  assert.deepEqual([requests.length, await field(page).inputValue()], [0, "Hi"]);
  await button(page, "Settings").click();
  await page.getByLabel("Top-k").fill("");
  await button(page, "Done").click();
  await ask(page, "Hi");
  assert.equal(requests[0].temperature, 0.7);
});

onPage("a double click is one action", async (page, requests) => {
  const replies = await stream(page);
  await field(page).fill("Hi");
  await button(page, "Send").dblclick({ delay: 50 });
  (await replies.next()).send("Still going");
  await lastReply(page).getByText("Still going").waitFor();
  await field(page).fill("A draft");
  await button(page, "Stop").dblclick({ delay: 50 });
  await idle(page);
  assert.deepEqual([requests.length, await field(page).inputValue(), await page.locator(".speed").innerText()], [1, "A draft", "stopped"]);
});

for (const colorScheme of ["light", "dark"]) {
  onPage(`passes axe-core in the ${colorScheme} theme`, async (page) => {
    await script(page, [{ reasoning_content: "Hm" }, { content: "## A\n\n[b](https://example.com) $x^2$\n\n```js\nlet a = 'b'; // c\n```" }]);
    await ask(page, "Hi");
    await script(page, [{ content: "Half" }], "");
    await button(page, "Regenerate").click();
    await idle(page);
    assert.deepEqual(await violations(page), []);
    await button(page, "Previous version").click();
    await idle(page);
    assert.deepEqual(await violations(page), []);
    await button(page, "Settings").click();
    assert.deepEqual(await violations(page), []);
  }, { colorScheme });
}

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
    await idle(page);
    await field(page).fill("Wide");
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
