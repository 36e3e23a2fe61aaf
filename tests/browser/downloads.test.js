// Downloads, their failures, and the cache.

import assert from "node:assert/strict";
import { cpSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";

import { DEFAULT_LIMITS, MODELS, inBrowser, sconce, scratch } from "./harness.js";
import { Host } from "./host.js";

const FOLDER = `${MODELS}/gemma3`;
const URL = "/files/tiny/model.gguf";
const SIZE = statSync(`${FOLDER}/model.gguf`).size;
const HALF = Math.floor(SIZE / 2);
const [{ prompt, tokens }] = JSON.parse(readFileSync(`${FOLDER}/answers.json`)).cases;

const fails = (page, source = URL) => page.evaluate((source) => failure(api.load(source, { device: "cpu" })), source);
const cached = (page) => page.evaluate(() => api.listCached());

async function runs(page, source = URL) {
  const run = await page.evaluate(([source, ...rest]) => greedy(source, { device: "cpu" }, ...rest), [source, [prompt], tokens.length]);
  assert.deepEqual(run.tokens, [tokens]);
}

function withModel(name, body) {
  inBrowser(name, (given) => {
    given.host.folders.tiny = FOLDER;
    return body(given);
  });
}

withModel("a model is downloaded once, with progress, until it is deleted", async ({ page, host, reload }) => {
  const events = await page.evaluate(async (url) => {
    const events = [];
    // Two at once, as from two tabs.
    await Promise.all([0, 1].map(() => api.load(url, { device: "cpu", onProgress: (event) => events.push(event) })));
    return events;
  }, URL);
  const ends = events.filter(({ loaded, total }) => loaded === SIZE && total === SIZE).map(({ phase }) => phase);
  assert.deepEqual(ends, ["download", "load", "load"]);
  await reload();
  host.requests = [];
  await runs(page);
  assert.deepEqual(host.requests, []);
  const [{ id, ...entry }] = await cached(page);
  assert.deepEqual(entry, { source: host.url + URL, bytes: SIZE, totalBytes: SIZE, complete: true });
  await page.evaluate((id) => api.deleteCached(id), id);
  assert.deepEqual(await cached(page), []);
});

for (const [name, later, start] of [
  ["goes on from there", {}, HALF],
  ["starts again where the server knows no ranges", { ranges: false }, HALF],
  ["starts again if the file has changed", { version: "2" }, 0],
]) {
  withModel(`a download that is cut halfway ${name}`, async ({ page, host, reload }) => {
    host.fault = () => ({ cutAt: HALF });
    assert.match((await fails(page)).message, /connection .* broke/);
    assert.deepEqual((await cached(page)).map(({ bytes, complete }) => [bytes, complete]), [[HALF, false]]);
    await reload();
    host.fault = () => later;
    await runs(page);
    assert.equal(host.requests.at(-1).start, start);
  });
}

withModel("a connection that breaks once is taken up again", async ({ page, host }) => {
  host.fault = ({ start }) => (start === 0 ? { cutAt: HALF } : {});
  await runs(page);
  assert.ok(host.requests.at(-1).start > 0);
});

withModel("a wait that the server asks for is kept, or reported if it is long", async ({ page, host }) => {
  const postpone = (seconds) => (_, response) => void (host.requests.length === 1 && response.writeHead(429, { "Retry-After": seconds }).end());
  host.fault = postpone("3600");
  assert.match((await fails(page)).message, /Try again in 3600 s/);
  host.requests = [];
  host.fault = postpone("1");
  await runs(page);
});

for (const [type, request] of [["text/html", 1], ["text/html", 2], ["application/octet-stream", 1], ["application/octet-stream", 2]]) {
  withModel(`a web page as ${type}, in answer to request ${request}, does not poison the cache`, async ({ page, host, reload }) => {
    const body = "<!doctype html><title>Sign in</title>";
    host.fault = (_, response) => void (host.requests.length === request && response.writeHead(200, { "Content-Type": type, "Content-Length": body.length }).end(body));
    assert.equal((await fails(page)).code, "invalid_model");
    await reload();
    await runs(page);
  });
}

withModel("a hub name picks its file, and a wrong checksum is refused", async ({ page, host, context }) => {
  host.folders.repository = scratch(context);
  cpSync(`${FOLDER}/model.gguf`, join(host.folders.repository, "m-Q4_K_M.gguf"));
  for (const other of ["mmproj-F16", "mtp-Q8_0", "m-UD-Q4_K_M"]) writeFileSync(join(host.folders.repository, `${other}.gguf`), "no model");
  assert.match((await fails(page, "test/repository:Q8_0")).message, /Use one of: Q4_K_M, UD-Q4_K_M/);
  assert.equal((await fails(page, "test/absent")).code, "not_found");
  host.fault = () => ({ flipAt: SIZE - 1000 });
  assert.match((await fails(page, "test/repository")).message, /checksum/);
  host.fault = () => ({});
  await runs(page, "test/repository");
});

withModel("a host without CORS, one that is down, and a bad file are told apart", async ({ page, host, context }) => {
  const other = await new Host().start();
  context.after(() => other.stop());
  other.folders.tiny = FOLDER;
  assert.equal((await fails(page, other.url + URL)).code, "cors");
  other.headers["Access-Control-Allow-Origin"] = "*";
  await runs(page, other.url + URL);
  other.stop();
  assert.equal((await fails(page, `${other.url}/other.gguf`)).code, "network");
  assert.equal((await fails(page, "nonsense")).code, "invalid_value");
  host.folders.bad = scratch(context);
  writeFileSync(join(host.folders.bad, "cut.gguf"), readFileSync(`${FOLDER}/model.gguf`).subarray(0, HALF));
  assert.match((await fails(page, "/files/bad/cut.gguf")).message, /truncated/);
  assert.deepEqual((await cached(page)).map(({ source }) => source), [other.url + URL]);
});

withModel("a full quota is reported, and the download goes on once there is room", async ({ page, host }) => {
  const session = await page.context().newCDPSession(page);
  await session.send("Storage.overrideQuotaForOrigin", { origin: host.url, quotaSize: HALF });
  assert.equal((await fails(page)).code, "quota");
  await session.send("Storage.overrideQuotaForOrigin", { origin: host.url });
  await runs(page);
});

inBrowser("a download that the quota has no room for does not fit", async ({ page, host }) => {
  host.folders.tiny = FOLDER;
  assert.match((await page.evaluate((url) => api.check(url), URL)).reason, /the browser has room for 1 KiB/);
}, { prelude: "navigator.storage.estimate = async () => ({ quota: 2048, usage: 1024 });" });

withModel("an aborted download lets go of its files", async ({ page, host }) => {
  host.fault = () => ({ cutAt: HALF });
  const { name } = await page.evaluate((url) => {
    const controller = new AbortController();
    return failure(api.load(url, { signal: controller.signal, onProgress: () => controller.abort() }));
  }, URL);
  assert.equal(name, "AbortError");
  host.fault = () => ({});
  await runs(page);
});

inBrowser("whether a model fits is known from its header", async ({ page, host, context }) => {
  const file = join((host.folders.large = scratch(context)), "model.gguf");
  sconce("bench", "--synthetic", "llama-3.2-1b:Q4_0", "--layers", 1, "--save", file);
  const check = (options) => page.evaluate((options) => api.check("/files/large/model.gguf", options), options);
  const fit = await check({ device: "cpu", parallel: 1 });
  const native = JSON.parse(sconce("inspect", file, "--device", "cpu", "--json")).memory.total_bytes;
  assert.deepEqual([fit.fits, fit.downloadBytes, fit.memoryBytes], [true, statSync(file).size, native]);
  assert.equal((await check({ device: "gpu" })).fits, true);
  assert.match((await check({ device: "gpu", context: 2 ** 21 })).reason, /binds at most 1048576 positions/);
  assert.match((await check({ device: "cpu", context: 2 ** 21 })).reason, /not enough memory/);
  assert.ok(host.requests.every(({ sent }) => sent < fit.downloadBytes / 4));
  assert.deepEqual(await cached(page), []);
}, { prelude: DEFAULT_LIMITS });

withModel("a cache of the first format opens", async ({ page, host }) => {
  await page.evaluate(async ([url, size]) => {
    const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", new TextEncoder().encode(url)));
    let folder = await navigator.storage.getDirectory();
    for (const name of ["sconce-models", digest.slice(0, 12).toHex()]) folder = await folder.getDirectoryHandle(name, { create: true });
    const manifest = { version: 1, source: url, files: [{ name: "model.gguf", url, size, version: "1" }], complete: true };
    for (const [name, body] of [["0", await fetch(url)], ["manifest.json", Response.json(manifest)]]) {
      await body.body.pipeTo(await (await folder.getFileHandle(name, { create: true })).createWritable());
    }
  }, [host.url + URL, SIZE]);
  host.folders = {};
  await runs(page);
});
