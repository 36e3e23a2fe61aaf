// Builds the npm package in web/package, and the static site in target/site.

import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { cpSync, existsSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join, sep } from "node:path";
import { fileURLToPath } from "node:url";
import { brotliCompressSync, gzipSync } from "node:zlib";

const TARGET = "wasm32-unknown-unknown";
const SITE = "target/site";
const MOST_WASM_BYTES = 2.5 * 2 ** 20;
const MOST_PAGE_BYTES = 2 ** 20;
/** Models may come from any host. Scripts come from this one alone, and no string is parsed as HTML. */
const POLICY = "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; img-src 'self' data:; connect-src *; base-uri 'self'; form-action 'none'";

/** @type {(program: string, ...words: string[]) => string} */
const run = (program, ...words) => execFileSync(program, words, { encoding: "utf8", stdio: ["ignore", "pipe", "inherit"] }).trim();

/** @returns {void} */
function buildPackage() {
  if (!existsSync(run("rustc", "--print", "target-libdir", "--target", TARGET))) run("rustup", "target", "add", TARGET);
  run("cargo", "build", "--locked", "--profile", "web", "--target", TARGET, "-p", "sconce-web", "-p", "sconce-markup-web");
  const folder = JSON.parse(run("cargo", "metadata", "--no-deps", "--format-version", "1")).target_directory;
  run("cargo", "run", "--locked", "-p", "sconce-bindgen", join(folder, TARGET, "web/sconce_web.wasm"), "web/package/engine");
  cpSync(join(folder, TARGET, "web/sconce_markup_web.wasm"), "web/site/markup.wasm");
  for (const licence of ["LICENSE-APACHE", "LICENSE-MIT"]) cpSync(licence, join("web/package", licence));
}

/**
 * @param {string} text
 * @param {[string | RegExp, string][]} changes Each must apply.
 * @returns {string}
 */
function edited(text, changes) {
  return changes.reduce((text, [old, replacement]) => {
    if (text.replace(old, replacement) === text) throw new Error(`${old} is no longer there. Adapt web/build.js`);
    return text.replace(old, replacement);
  }, text);
}

/** @returns {void} */
function buildSite() {
  rmSync(SITE, { recursive: true, force: true });
  /** @type {(path: string) => boolean} */
  const filter = (path) => statSync(path).isDirectory() || /\.(js|css|svg|wasm)$/.test(path);
  for (const [from, to] of [["web/site", "."], ["server/page", "page"], ["web/package", "package"]]) {
    cpSync(from, join(SITE, to), { recursive: true, filter });
  }
  for (const serverOnly of ["main.js", "http.js", "picker.js"]) rmSync(join(SITE, "page", serverOnly));
  const page = edited(readFileSync("server/page/index.html", "utf8"), [
    ["<title>", `<meta http-equiv="Content-Security-Policy" content="${POLICY}" />\n    <title>`],
    ['<script type="module" src="page/main.js">', '<link rel="stylesheet" href="site.css" />\n    <script type="module" src="main.js">'],
    ['<button id="open-settings"', '<button id="open-models" type="button">Models</button>\n        $&'],
    ['<label class="wide">API key', '<label hidden>API key'],
    ['      <div id="scroller"', `${readFileSync("web/site/welcome.html", "utf8")}$&`],
    ['      <p id="notice"', `${readFileSync("web/site/activity.html", "utf8")}$&`],
    ["    <noscript>", `${readFileSync("web/site/picker.html", "utf8")}$&`],
  ]);
  writeFileSync(join(SITE, "index.html"), page);

  const paths = readdirSync(SITE, { recursive: true, encoding: "utf8" }).filter((path) => statSync(join(SITE, path)).isFile()).sort();
  const version = paths.reduce((hash, path) => hash.update(readFileSync(join(SITE, path))), createHash("sha256")).digest("hex");
  const files = paths.filter((path) => path !== "service-worker.js").map((path) => (path === "index.html" ? "./" : path.replaceAll(sep, "/")));
  const worker = join(SITE, "service-worker.js");
  writeFileSync(worker, edited(readFileSync(worker, "utf8"), [['{ version: "", files: [] }', JSON.stringify({ version, files })]]));
}

/** @returns {void} */
function checkSize() {
  const bytes = brotliCompressSync(readFileSync("web/package/engine/engine_bg.wasm")).length;
  console.error(`the engine takes ${(bytes / 2 ** 20).toFixed(2)} MiB with Brotli`);
  if (bytes >= MOST_WASM_BYTES) throw new Error("that is over its budget of 2.5 MiB");

  const paths = readdirSync(SITE, { recursive: true, encoding: "utf8" }).map((path) => join(SITE, path));
  const files = paths.filter((path) => statSync(path).isFile() && !path.endsWith("engine_bg.wasm"));
  // Static hosts often have nothing better than gzip.
  const pageBytes = files.reduce((sum, path) => sum + gzipSync(readFileSync(path)).length, 0);
  console.error(`the rest of the site takes ${(pageBytes / 2 ** 20).toFixed(2)} MiB with gzip`);
  if (pageBytes >= MOST_PAGE_BYTES) throw new Error("that is over its budget of 1 MiB");
}

process.chdir(fileURLToPath(new URL("..", import.meta.url)));
try {
  if (!process.argv.includes("--site-only")) buildPackage();
  buildSite();
  if (process.argv.includes("--check-size")) checkSize();
  console.error(`the site is in ${SITE}`);
} catch (error) {
  console.error(`${error}\nThe build needs Rust with the ${TARGET} target: see docs/browser.md`);
  process.exitCode = 1;
}
