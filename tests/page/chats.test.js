// Nothing that was said or typed is lost: across tabs, versions, reloads and releases.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";

import { KEY, anotherTab, ask, button, contents, field, idle, lastReply, onPage, script, stream } from "./harness.js";
import { tinyChatModel } from "./tiny.js";

const titles = (page) => page.locator(".title").allInnerTexts();
const shows = (page, text) => page.locator(".content").getByText(text, { exact: true }).waitFor();

async function reloaded(page) {
  await page.reload();
  await idle(page);
  return contents(page);
}

async function answered(page, question, answer) {
  await script(page, [{ content: answer }]);
  await ask(page, question);
}

function inDialog(page, label, text) {
  page.once("dialog", (dialog) => dialog.accept(text));
  return button(page, label).click();
}

onPage("two tabs stay current, and a deleted chat stays deleted", async (a, requests) => {
  await answered(a, "One", "1");
  const b = await anotherTab(a);
  await answered(a, "Two", "2");
  await shows(b, "2");
  await answered(b, "Three", "3");
  await shows(a, "3");
  assert.equal(requests.at(-1).messages.length, 5);
  for (const tab of [a, b]) assert.deepEqual(await reloaded(tab), ["One", "1", "Two", "2", "Three", "3"]);

  const replies = await stream(a);
  await field(a).fill("Four");
  await button(a, "Send").click();
  const reply = await replies.next();
  reply.send("4");
  await shows(b, "4");
  await field(a).fill("Unsent");
  await inDialog(b, "Delete One");
  await reply.closed;
  await a.locator("article").first().waitFor({ state: "detached" });
  assert.equal(await field(a).inputValue(), "Unsent");
  for (const tab of [a, b]) assert.deepEqual([await reloaded(tab), await titles(tab)], [[], []]);
});

onPage("an edit or a regeneration keeps the old branch, even if it fails", async (page) => {
  await answered(page, "One", "1");
  await answered(page, "Two", "2");
  await script(page, [], "");
  await button(page, "Regenerate").first().click();
  await page.getByRole("alert").getByText("broke").waitFor();
  await script(page, [{ content: "Uno" }]);
  await button(page, "Edit").first().click();
  await page.getByLabel("Edited message").fill("Un");
  await button(page, "Save and send").click();
  await shows(page, "Uno");
  assert.deepEqual(await reloaded(page), ["Un", "Uno"]);
  await button(page.locator(".user"), "Previous version").click();
  assert.deepEqual(await page.locator(".versions").filter({ visible: true }).allInnerTexts(), ["‹1 / 2›", "‹2 / 2›"]);
  assert.equal(await page.locator(":focus").getAttribute("aria-label"), "Next version");
  await button(page.locator(".assistant"), "Previous version").click();
  await idle(page);
  assert.deepEqual(await contents(page), ["One", "1", "Two", "2"]);
});

onPage("a reply goes on behind another chat, and any tab can stop it", async (page) => {
  const replies = await stream(page);
  const start = async (text) => {
    await button(page, "New chat").click();
    await field(page).fill(text);
    await button(page, "Send").click();
    return replies.next();
  };
  const first = await start("First");
  const second = await start("Second");
  first.send("Written behind");
  first.end();
  second.send("Going");
  await button(page, "First").click();
  await shows(page, "Written behind");
  await idle(page);
  assert.equal(await page.locator(".speed").innerText(), "");

  const other = await anotherTab(page);
  await button(other, "Second").click();
  await shows(other, "Going");
  await button(other, "Stop").click();
  await second.closed;
  await other.getByText("stopped").waitFor();
});

onPage("a reload in the middle of a reply keeps its every word, and marks it", async (page) => {
  const replies = await stream(page);
  await field(page).fill("Hi");
  await button(page, "Send").click();
  (await replies.next()).send("Up to here");
  await shows(page, "Up to here");
  assert.deepEqual(await reloaded(page), ["Hi", "Up to here"]);
  assert.match(await page.locator(".speed").innerText(), /interrupted/);
});

onPage("opening and closing the settings in one tab keeps another's", async (a, requests) => {
  const b = await anotherTab(a);
  await button(b, "Settings").click();
  await button(a, "Settings").click();
  await a.getByLabel("System message").fill("Be brief.");
  await a.getByLabel("API key").fill(KEY);
  await button(a, "Done").click();
  await b.getByRole("heading", { name: "Sconce tiny" }).waitFor();
  await button(b, "Done").click();
  await reloaded(a);
  for (const tab of [a, b]) await ask(tab, "Hi");
  assert.deepEqual(requests.map(({ messages }) => messages[0].content), ["Be brief.", "Be brief."]);
  assert.equal(await a.getByText("API key", { exact: false }).filter({ visible: true }).count(), 0);
}, { settings: { max_tokens: "1" } });

onPage("each chat keeps its draft, and an open edit its text", async (page) => {
  await answered(page, "One", "1");
  await field(page).fill("For one");
  await button(page, "New chat").click();
  assert.equal(await field(page).inputValue(), "");
  await field(page).fill("For a new one");
  await reloaded(page);
  assert.equal(await field(page).inputValue(), "For a new one");
  await button(page, "One").click();
  assert.equal(await field(page).inputValue(), "For one");

  await button(page, "Edit").first().click();
  await page.getByLabel("Edited message").fill("Half an edit");
  await button(page, "Send").click();
  await idle(page);
  await reloaded(page);
  assert.deepEqual([await page.getByLabel("Edited message").inputValue(), await field(page).inputValue()], ["Half an edit", ""]);
});

onPage("chats and settings of format 1 open whole", async (page, requests) => {
  const store = (turns, updated) => page.evaluate((chat) => (localStorage["sconce.chat.1-2"] = JSON.stringify(chat)), { version: 1, id: "1-2", updated, turns });
  const settings = { system: "Be brief.", temperature: "0.5", top_k: "", top_p: "0.9", min_p: "", repeat_penalty: "", max_tokens: "3", seed: "7", theme: "dark", key: KEY };
  const turns = [
    { role: "user", content: "Old" },
    { role: "assistant", content: "Reply", reasoning: "Hm", summary: "3 tokens · 9.0 tok/s" },
    { role: "user", content: "Lost" },
    { role: "assistant", content: "", reasoning: "", summary: "failed" },
  ];
  await answered(page, "New", "Yes");
  await page.evaluate((text) => Object.assign(localStorage, { "sconce.chat.damaged": "{", "sconce.settings": text }), JSON.stringify(settings));
  await store(turns, 1);
  await page.goto(page.url().replace(/#.*/, "?#1-2"));
  assert.deepEqual([await reloaded(page), await titles(page)], [["Old", "Reply", "Lost", ""], ["New", "Old"]]);
  assert.deepEqual([await page.locator(".assistant .reasoning div").first().textContent(), await page.locator(".speed").first().innerText()], ["Hm", turns[1].summary]);
  await ask(page, "More");
  const said = [{ role: "system", content: "Be brief." }, turns[0], { role: "assistant", content: "Reply", reasoning_content: "Hm" }, { role: "user", content: "More" }];
  assert.deepEqual(requests.at(-1), { temperature: 0.5, top_p: 0.9, max_tokens: 3, seed: 7, messages: said, stream: true });

  // A tab that still has the old page writes the chat again.
  await store([...turns.slice(0, 2), { role: "user", content: "Late" }], 2);
  assert.deepEqual(await reloaded(page), ["Old", "Reply", "Late"]);
  await button(page, "Previous version").click();
  await shows(page, "More");
  assert.equal(await page.evaluate(() => localStorage["sconce.chat.damaged"]), "{");
});

onPage("searches every branch, and renames", async (page) => {
  await answered(page, "Fruit", "A Pêche");
  await script(page, [{ content: "A plum" }]);
  await button(page, "Regenerate").click();
  await shows(page, "A plum");
  await button(page, "New chat").click();
  await answered(page, "Stone", "Granite");
  await inDialog(page, "Rename Fruit", "<b>Orchard</b>");
  await page.getByLabel("Search chats").fill("pêche");
  assert.deepEqual(await titles(page), ["<b>Orchard</b>"]);
  await page.locator(".title").click();
  await shows(page, "A Pêche");
  await reloaded(page);
  assert.deepEqual(await titles(page), ["Stone", "<b>Orchard</b>"]);
});

onPage("exports and imports what the command saves and loads", async (page, requests) => {
  const model = tinyChatModel();
  const [exported, saved] = ["page.json", "command.json"].map((name) => join(model, name));
  await script(page, [{ reasoning_content: "Hm" }, { content: "Yes" }]);
  await ask(page, "Héllo");
  await Promise.all([page.waitForEvent("download").then((download) => download.saveAs(exported)), button(page, "Export").click()]);
  const input = `/load ${exported}\n/save ${saved}\n`;
  execFileSync(process.env.SCONCE ?? "target/debug/sconce", ["chat", "-m", model, "--device", "cpu"], { input, stdio: "pipe" });
  const text = readFileSync(saved, "utf8");
  assert.deepEqual(JSON.parse(text), JSON.parse(readFileSync(exported, "utf8")));

  const bring = (buffer) => page.setInputFiles("#import-files", { name: "chat.json", mimeType: "application/json", buffer });
  await bring(Buffer.from(`\ufeff${text}`, "utf16le"));
  await page.locator(".title").nth(1).waitFor();
  await ask(page, "More");
  assert.deepEqual(requests.at(-1).messages.slice(0, 3), JSON.parse(text).messages);
  assert.equal(await lastReply(page).innerText(), "Yes");
  for (const [bad, cause] of [["{", "is not a saved chat"], [text.replace('"version": 1', '"version": 3'), "later Sconce"], ['{"messages":[1]}', "message 1"]]) {
    await bring(Buffer.from(bad));
    await page.getByRole("alert").getByText(cause).waitFor();
  }
}, { settings: { key: KEY, system: "Be brief." } });

onPage("without a database it still chats, and says that nothing is kept", async (page) => {
  await page.addInitScript(() => Object.defineProperty(window, "indexedDB", { get: () => undefined }));
  await reloaded(page);
  await answered(page, "Hi", "Yes");
  assert.deepEqual(await contents(page), ["Hi", "Yes"]);
  await page.getByRole("alert").getByText("could not store the chat").waitFor();
});
