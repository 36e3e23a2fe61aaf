// The choice among a server's models.

import assert from "node:assert/strict";
import { mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";

import { ask, launch, serve, violations } from "./programs.js";
import { tinyChatModel } from "./tiny.js";

test("the picker starts on a model that can chat, and keeps the one that is picked", { timeout: 180_000 }, async (test) => {
  const folder = mkdtempSync(join(tmpdir(), "sconce-models-"));
  writeFileSync(join(folder, "damaged.gguf"), "not a model");
  for (const name of ["first", "second"]) symlinkSync(tinyChatModel(), join(folder, name));
  const server = await serve("--models-dir", folder, "--device", "cpu", "-t", "1", "-n", "4");
  const browser = await launch();
  test.after(() => Promise.all([server.stop(), browser.close()]).then(() => rmSync(folder, { recursive: true })));
  const page = await browser.newPage();
  const picker = page.getByRole("combobox", { name: "Model" });
  const loaded = async () => (await (await fetch(`${server.url}/api/ps`)).json()).models.map((model) => model.name);

  await page.goto(server.url);
  await picker.waitFor();
  assert.equal(await picker.inputValue(), "first");
  await picker.selectOption("second");
  await ask(page, "Hi");
  assert.deepEqual(await loaded(), ["second"]);
  assert.deepEqual(await violations(page), []);

  await picker.selectOption("damaged");
  await page.getByRole("alert").getByText("cannot be loaded").waitFor();
  await picker.selectOption("first");
  await page.reload();
  await picker.waitFor();
  assert.equal(await picker.inputValue(), "first");
});
