// A static host for the built site, which also serves models, stands in for the hub, and fails on request.

import { createHash } from "node:crypto";
import { once } from "node:events";
import { createReadStream, existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import { createServer } from "node:http";
import { extname, join } from "node:path";
import { pipeline } from "node:stream/promises";

const TYPES = { ".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml", ".wasm": "application/wasm" };
const REVISION = "0".repeat(40);

export class Host {
  /** Folders by the name under which `/files/NAME/` and the hub's `test/NAME` serve them. */
  folders = {};
  /** Code that runs first in the engine's worker. */
  prelude = "";
  /** For each request of a model's file: `{ path, start, sent }`. */
  requests = [];
  /** May answer such a request itself, or give `{ cutAt, flipAt, ranges, version, held }`. With `held`, it stalls halfway until that promise resolves. */
  fault = () => ({});
  headers = {};
  #server = createServer((request, response) => this.#answer(request, response).catch(() => response.destroy()));

  constructor(root = "target/site") {
    this.root = root;
  }

  async start() {
    await once(this.#server.listen(0, "127.0.0.1"), "listening");
    this.url = `http://127.0.0.1:${this.#server.address().port}`;
    return this;
  }

  stop() {
    this.#server.close();
    this.#server.closeAllConnections();
  }

  async #answer(request, response) {
    const path = decodeURIComponent(new URL(request.url, this.url).pathname);
    for (const header of Object.entries(this.headers)) response.setHeader(...header);
    const [, listed, question] = /^\/api\/models\/[^/]+\/([^/]+)\/(revision|tree)\//.exec(path) ?? [];
    if (this.folders[listed]) return response.end(JSON.stringify(question === "tree" ? list(this.folders[listed]) : { sha: REVISION }));
    const [, owner, name] = /^\/[^/]+\/([^/]+)\/(?:resolve\/0+\/)?(.+)$/.exec(path) ?? [];
    if (this.folders[owner] && existsSync(join(this.folders[owner], name))) return this.#send(join(this.folders[owner], name), request, response);
    if (path === "/blank") return response.writeHead(200, { "Content-Type": "text/html" }).end("<!doctype html>");
    const file = join(this.root, path.endsWith("/") ? `${path}index.html` : path);
    if (!existsSync(file)) return response.writeHead(404).end();
    response.writeHead(200, { "Content-Type": TYPES[extname(file)] ?? "application/octet-stream" });
    if (path.endsWith("/worker/main.js")) response.write(this.prelude);
    response.end(readFileSync(file));
  }

  async #send(file, request, response) {
    const asked = /^bytes=(\d+)-/.exec(request.headers.range ?? "")?.[1];
    const record = { path: request.url, start: Number(asked ?? 0), sent: 0 };
    this.requests.push(record);
    const { cutAt = Infinity, flipAt, held, ranges = true, version = "1" } = this.fault(record, response) ?? {};
    if (response.headersSent) return;
    const start = ranges ? record.start : 0;
    const size = statSync(file).size;
    const range = ranges && asked ? { "Content-Range": `bytes ${start}-${size - 1}/${size}` } : undefined;
    response.writeHead(range ? 206 : 200, { "Content-Length": size - start, ETag: `"${version}"`, ...range });
    async function* body() {
      for await (const chunk of createReadStream(file, { start })) {
        const at = start + record.sent;
        if (flipAt >= at && flipAt < at + chunk.length) chunk[flipAt - at] ^= 1;
        if (held && at >= size / 2) await held;
        record.sent += chunk.length;
        yield chunk.subarray(0, Math.max(cutAt - at, 0));
        // After a pause, so that the browser takes what came before.
        if (at + chunk.length > cutAt) await new Promise((_, reject) => setTimeout(reject, 200));
      }
    }
    await pipeline(body, response);
  }
}

const checksums = new Map();

function list(folder) {
  return readdirSync(folder).filter((path) => statSync(join(folder, path)).isFile()).map((path) => {
    const file = join(folder, path);
    const { size } = statSync(join(folder, path));
    if (!checksums.has(file)) checksums.set(file, createHash("sha256").update(readFileSync(file)).digest("hex"));
    const oid = checksums.get(file);
    return { type: "file", path, size, oid: oid.slice(0, 40), lfs: path.endsWith(".json") ? undefined : { oid, size } };
  });
}
