// Keeps the site's own files, so that it opens without a network. Models are kept elsewhere.

const worker = /** @type {ServiceWorkerGlobalScope} */ (/** @type {unknown} */ (self));
// web/build.js fills this in. A new version makes the browser fetch all of the files again, together.
/** @type {{ version: string, files: string[] }} */
const BUILD = { version: "", files: [] };
// Other copies of the site may share the origin.
const PREFIX = `sconce-site ${worker.registration.scope} `;
const addresses = BUILD.files.map((file) => new URL(file, worker.registration.scope).href);

worker.addEventListener("install", (event) => {
  const requests = addresses.map((address) => new Request(address, { cache: "no-cache" }));
  event.waitUntil(caches.open(PREFIX + BUILD.version).then((cache) => cache.addAll(requests)));
});

// It takes over once every tab of the old version has closed, so no page mixes the files of two.
worker.addEventListener("activate", (event) => {
  /** @type {(name: string) => boolean} */
  const isOld = (name) => name.startsWith(PREFIX) && name !== PREFIX + BUILD.version;
  event.waitUntil(caches.keys().then((names) => Promise.all(names.filter(isOld).map((name) => caches.delete(name)))));
});

worker.addEventListener("fetch", (event) => {
  const address = event.request.url.replace(/(?<=\/)(index\.html)?([?#].*)?$/, "");
  if (!addresses.includes(address)) return;
  event.respondWith(caches.match(address, { cacheName: PREFIX + BUILD.version }).then((kept) => kept ?? fetch(event.request)));
});
