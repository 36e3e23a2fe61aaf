// A real server and a real Chromium. SCONCE names the binary, and CHROMIUM the browser if it is not on the PATH.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

import axe from "axe-core";
import { chromium } from "playwright-core";

export async function serve(...options) {
  const binary = process.env.SCONCE ?? "target/debug/sconce";
  const child = spawn(binary, ["serve", "--port", "0", ...options], { stdio: ["ignore", "ignore", "pipe"] });
  const exited = once(child, "exit");
  let log = "";
  const url = await new Promise((resolve, reject) => {
    createInterface(child.stderr).on("line", (line) => {
      log += `${line}\n`;
      const address = /http:\/\/127\.0\.0\.1:\d+/.exec(line);
      if (address) resolve(address[0]);
    });
    exited.then(() => reject(new Error(`the server ended:\n${log}`)), reject);
  });
  while (!(await fetch(`${url}/health`)).ok) await sleep(100);
  return { url, stop: () => child.kill("SIGKILL") && exited };
}

export function launch() {
  const candidates = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium"));
  const executablePath = process.env.CHROMIUM ?? candidates.find(existsSync);
  if (!executablePath) throw new Error("there is no chromium on the PATH. Install it, or set CHROMIUM");
  return chromium.launch({ executablePath, args: ["--enable-unsafe-webgpu"] });
}

export async function ask(page, text) {
  await idle(page);
  await page.getByLabel("Message", { exact: true }).fill(text);
  await page.keyboard.press("Control+Enter");
  await idle(page);
}

export function idle(page) {
  return page.locator("#messages[aria-busy=false]").waitFor({ state: "attached" });
}

/** What axe-core finds wrong with the page as it is now. */
export async function violations(page) {
  await page.evaluate(axe.source);
  const { violations } = await page.evaluate(() => globalThis.axe.run());
  return violations.flatMap(({ id, nodes }) => nodes.map(({ target }) => `${id}: ${target}`));
}
