/** The service worker, which keeps a whole copy of one version of the site. `export` fills in the two constants. */
const VERSION = "{version}";
const FILES = ["{files}"];

const PREFIX = `site at ${self.registration.scope} `;
const CACHE = PREFIX + VERSION;

async function copy() {
  const cache = await caches.open(CACHE);
  await cache.addAll(FILES.map((file) => new Request(file, { cache: "no-cache" })));
  await self.skipWaiting(); // so that a new threshold doesn't wait until every tab is closed
}

async function takeOver() {
  const older = (await caches.keys()).filter((name) => name.startsWith(PREFIX) && name !== CACHE);
  await Promise.all(older.map((name) => caches.delete(name)));
  await self.clients.claim();
}

async function respond(request) {
  return (await caches.match(request, { cacheName: CACHE, ignoreSearch: true })) ?? fetch(request);
}

self.addEventListener("install", (event) => event.waitUntil(copy()));
self.addEventListener("activate", (event) => event.waitUntil(takeOver()));
self.addEventListener("fetch", (event) => event.respondWith(respond(event.request)));
