// The npm package, packed and installed in an empty Vite project, with the example from its README.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";

import { build, createServer } from "vite";

import { tinyChatModel } from "../page/tiny.js";
import { SMOLLM2, inBrowser, scratch } from "./harness.js";

inBrowser("the README's example type-checks, and runs in development and when built", async ({ page, host, context }) => {
  const root = scratch(context);
  const run = (program, ...words) => execFileSync(program, words, { cwd: root, encoding: "utf8" }).trim();
  const example = /```js\n(.*?)```/s.exec(readFileSync("web/package/README.md", "utf8"))[1];
  assert.ok(example.trim().split("\n").length <= 10);
  writeFileSync(join(root, "main.ts"), example.replace("onProgress", `hub: "${host.url}", $&`).replace("stream: true", 'regex: "Blue light scatters most", $&'));
  writeFileSync(join(root, "index.html"), '<!doctype html><body><script type="module" src="/main.ts"></script>');
  writeFileSync(join(root, "package.json"), '{ "type": "module" }');
  run("npm", "install", "--no-audit", "--no-fund", "--silent", `./${run("npm", "pack", "--silent", resolve("web/package"))}`);
  run(resolve("node_modules/.bin/tsc"), "--strict", "--noEmit", "--target", "es2022", "--module", "preserve", "main.ts");

  host.folders[SMOLLM2.split("/")[1]] = tinyChatModel();
  host.headers["Access-Control-Allow-Origin"] = "*";
  await build({ root, logLevel: "error" });
  host.root = join(root, "dist");
  const development = await (await createServer({ root, logLevel: "error", server: { host: "127.0.0.1", port: 0 } })).listen();
  try {
    for (const url of [host.url, development.resolvedUrls.local[0]]) {
      await page.goto(url);
      await page.waitForFunction(() => document.body.textContent.endsWith("most"));
      assert.equal(await page.title(), "load 100%");
      assert.equal((await page.locator("body").textContent()).trim(), "Blue light scatters most");
    }
  } finally {
    await development.close();
  }
});
