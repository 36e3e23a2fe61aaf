// Which files a hub name or a URL stands for.

import { repositoryOf, selectFiles } from "../engine/engine.js";
import { SconceError } from "../errors.js";
import { collect, get } from "./http.js";

/** @import { RemoteFile, Wanted } from "../messages.js" */

/**
 * @typedef {object} Remote
 * @property {string} name For people.
 * @property {string} source What loads it again.
 * @property {string} address What it is cached under.
 * @property {Record<string, string>} headers
 * @property {() => Promise<RemoteFile[]>} list
 */

const INDEX = "model.safetensors.index.json";
const MOST_PAGES = 1000;

/**
 * Asks nothing of the network yet.
 * @param {string} source
 * @param {Wanted} wanted
 * @returns {Remote}
 */
export function remote(source, { base, hub, token }) {
  const repository = /^[^:]*\.gguf$/i.test(source) ? undefined : repositoryOf(source);
  if (repository && (!source.includes("://") || /^https?:\/\/(huggingface|hf)\.co\//.test(source))) {
    /** @type {Record<string, string>} */
    const headers = token ? { Authorization: `Bearer ${token}` } : {};
    const name = source.slice(source.indexOf(repository));
    return { name, source: name, address: `${hub} ${name}`, headers, list: () => listHub(hub, repository, name, headers) };
  }
  const url = /[/.]/.test(source) && URL.canParse(source, base) ? new URL(source, base) : undefined;
  if (!url?.protocol.startsWith("http")) {
    throw new SconceError("invalid_value", `“${source}” is no model. Give owner/name[:QUANT] or the URL of a GGUF file.`);
  }
  // The hub's page about a file has the file's address but for one word.
  if (url.origin === hub) url.pathname = url.pathname.replace("/blob/", "/resolve/");
  const name = ggufName(url.pathname.split("/").pop() || "model");
  return { name, source: url.href, address: url.href, headers: {}, list: () => Promise.all(shards(url, name).map(probe)) };
}

/**
 * @param {string} name
 * @returns {string}
 */
export function ggufName(name) {
  return name.endsWith(".gguf") ? name : `${name}.gguf`;
}

/**
 * @param {URL} url
 * @param {string} name
 * @returns {{ name: string, url: string }[]}
 */
function shards(url, name) {
  const [, stem, count] = /^(.*)-\d{5}-of-(\d{5})\.gguf$/.exec(name) ?? [];
  if (!Number(count)) return [{ name, url: url.href }];
  return Array.from({ length: Number(count) }, (_, index) => {
    const name = `${stem}-${String(index + 1).padStart(5, "0")}-of-${count}.gguf`;
    return { name, url: new URL(`./${name}${url.search}`, url).href };
  });
}

/**
 * Signed URLs refuse HEAD, so this begins a download and drops it.
 * @param {{ name: string, url: string }} file
 * @returns {Promise<RemoteFile>}
 */
async function probe({ name, url }) {
  const { response, close } = await get(url, {}, 0);
  close();
  const size = Number(response.headers.get("Content-Length"));
  if (!size) throw new SconceError("network", `${url} is empty, or does not say its size. Download it yourself and open it here.`);
  return { name, url, size, version: response.headers.get("ETag") ?? response.headers.get("Last-Modified") ?? "" };
}

/**
 * @param {string} hub
 * @param {string} repository
 * @param {string} name
 * @param {Record<string, string>} headers
 * @returns {Promise<RemoteFile[]>}
 */
async function listHub(hub, repository, name, headers) {
  /** @type {(url: string) => Promise<[any, string | undefined]>} */
  const page = async (url) => {
    const reply = await get(url, headers);
    const value = await new Response(await collect(reply)).json().catch(() => undefined);
    if (!value) throw new SconceError("network", `The answer of ${url} makes no sense. Try again later.`);
    const next = /<([^>]+)>;\s*rel="next"/.exec(reply.response.headers.get("Link") ?? "")?.[1];
    return [value, next && new URL(new URL(next, url).search, url).href];
  };
  const [{ sha }] = await page(`${hub}/api/models/${repository}/revision/main`);
  /** @type {Map<string, RemoteFile>} */
  const files = new Map();
  /** @type {string | undefined} */
  let next = `${hub}/api/models/${repository}/tree/${sha}?recursive=true`;
  for (let pages = 0; next && pages < MOST_PAGES; pages++) {
    let entries;
    [entries, next] = await page(next);
    for (const { type, path, oid, size, lfs } of entries) {
      const url = `${hub}/${repository}/resolve/${sha}/${path.split("/").map(encodeURIComponent).join("/")}`;
      if (type === "file") files.set(path, { name: path.split("/").pop(), url, size: lfs?.size ?? size, version: oid, sha256: lfs?.oid });
    }
  }
  /** @type {(index?: string) => RemoteFile[]} */
  const select = (index) => selectFiles(name, [...files.keys()], index).flatMap((path) => files.get(path) ?? []);
  const index = select().find((file) => file.name === INDEX);
  return select(index && (await (await collect(await get(index.url, headers))).text()));
}
