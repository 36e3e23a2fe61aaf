// Images on the page.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { ask, idle, launch, serve, violations } from "./programs.js";

const PICTURE = "tests/fixtures/images/square.png";

function hand(page, kind, name, type, bytes) {
  return page.evaluate(([kind, name, type, bytes]) => {
    const data = new DataTransfer();
    data.items.add(new File([Uint8Array.from(bytes)], name, { type }));
    dispatchEvent(kind === "drop" ? new DragEvent(kind, { dataTransfer: data }) : new ClipboardEvent(kind, { clipboardData: data }));
  }, [kind, name, type, [...bytes]]);
}

test("images are attached, pasted and dropped, and stay with their message", { timeout: 180_000 }, async (test) => {
  const server = await serve("-m", "tests/fixtures/towers/qwen3_vl/folder", "--device", "cpu", "-t", "1", "-n", "6", "--temp", "0");
  const browser = await launch();
  test.after(() => Promise.all([server.stop(), browser.close()]));
  const page = await browser.newPage();
  const bytes = readFileSync(PICTURE);
  await page.goto(server.url);
  await page.getByRole("button", { name: "Image", exact: true }).waitFor();

  await page.setInputFiles("#attach-files", PICTURE);
  for (const kind of ["paste", "drop"]) await hand(page, kind, "a.png", "image/png", bytes);
  await page.getByRole("button", { name: "Remove image 3" }).click();
  await hand(page, "drop", "phone.heic", "", [1, 2, 3]);
  await page.getByRole("alert").getByText("phone.heic").waitFor();
  assert.deepEqual(await violations(page), []);
  await ask(page, "what");

  const messages = [{ role: "user", content: "what", images: Array(2).fill(`data:image/png;base64,${bytes.toString("base64")}`) }];
  const reply = await (await fetch(`${server.url}/v1/chat/completions`, { method: "POST", body: JSON.stringify({ messages }) })).json();
  const [download] = await Promise.all([page.waitForEvent("download"), page.getByRole("button", { name: "Export" }).click()]);
  const saved = JSON.parse(readFileSync(await download.path()));
  assert.deepEqual([saved.version, saved.messages], [2, [...messages, { role: "assistant", content: reply.choices[0].message.content }]]);

  await page.setInputFiles("#import-files", await download.path());
  await page.locator("#conversations li").nth(1).waitFor();
  await page.reload();
  await idle(page);
  await page.waitForFunction(() => [...document.querySelectorAll(".user img")].map((image) => image.naturalWidth).join() === "48,48");
  assert.equal(await page.locator("#attachments img").count(), 0);
});
