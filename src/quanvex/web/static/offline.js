// The service worker. It keeps every file of the site, which the export lists above, and answers from those alone.

const PREFIX = `quanvex ${registration.scope} `; // Several sites may share a host.
const CACHE = PREFIX + SITE.version;

async function keepFiles() {
  const cache = await caches.open(CACHE);
  await cache.addAll(SITE.files.map((name) => new Request(name, { cache: "no-cache" })));
}

async function dropEarlierVersions() {
  for (const name of await caches.keys()) {
    if (name.startsWith(PREFIX) && name !== CACHE) await caches.delete(name);
  }
}

async function respond(request) {
  const address = request.url.split(/[?#]/)[0];
  const kept = await caches.match(address === registration.scope ? "index.html" : address, { cacheName: CACHE });
  // A browser refuses a redirected response for a page, and some hosts redirect index.html.
  return kept ? new Response(kept.body, kept) : fetch(request);
}

// A new export takes over at once. A page that is open has its own model in memory, and the next visit gets the new one.
addEventListener("install", (event) => event.waitUntil(keepFiles().then(() => skipWaiting())));
addEventListener("activate", (event) => event.waitUntil(dropEarlierVersions()));
addEventListener("fetch", (event) => event.respondWith(respond(event.request)));
