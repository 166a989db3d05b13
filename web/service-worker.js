// Keeps one whole copy of a static site's files, for when its host cannot be reached.
// `tunetab site` puts SITE before this: a version, and the SHA-256 of each file by its path.

// Sites under one origin share its caches.
const PREFIX = `tunetab ${registration.scope} `;
const CACHE = PREFIX + SITE.version;
const PAGE = "index.html";
const paths = new Map(Object.keys(SITE.files).map((path) => [new URL(path, location).href, path]));
paths.set(registration.scope, PAGE);

function integrity(sha256) {
  const bytes = sha256.match(/../g).map((pair) => parseInt(pair, 16));
  return `sha256-${btoa(String.fromCharCode(...bytes))}`;
}

// Fails as a whole while an upload is half done, and the earlier copy then stays.
async function store() {
  const requests = Object.entries(SITE.files).map(([path, sha256]) =>
    // Hosts add their own lines to pages, and may redirect index.html to its folder.
    path === PAGE
      ? new Request(registration.scope, { cache: "no-cache" })
      : new Request(path, { cache: "no-cache", integrity: integrity(sha256) }),
  );
  await (await caches.open(CACHE)).addAll(requests);
  await skipWaiting();
}

async function dropEarlierCopies() {
  const earlier = (await caches.keys()).filter((name) => name.startsWith(PREFIX) && name !== CACHE);
  await Promise.all(earlier.map((name) => caches.delete(name)));
}

// The host comes first, past the HTTP cache, so that a republished site shows at the next visit.
async function answer(request, path) {
  const options = { cache: "no-cache", redirect: request.redirect };
  const fresh = await fetch(request.url, options).catch(() => Response.error());
  if (fresh.ok || fresh.type === "opaqueredirect") return fresh;
  const stored = path === PAGE ? registration.scope : path;
  return (await caches.match(stored, { cacheName: CACHE, ignoreVary: true })) ?? fresh;
}

addEventListener("install", (event) => event.waitUntil(store()));
addEventListener("activate", (event) => event.waitUntil(dropEarlierCopies()));
addEventListener("fetch", (event) => {
  const { origin, pathname } = new URL(event.request.url);
  const path = paths.get(origin + pathname);
  if (path && event.request.method === "GET") event.respondWith(answer(event.request, path));
});
