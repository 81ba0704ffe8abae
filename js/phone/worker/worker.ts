/** A service worker that answers from a copy of the page, but only when the portal does not. So upgrades arrive. */
import { SCOPE } from "../browser/scope.ts";

declare const self: ServiceWorkerGlobalScope;
declare const BUILD: { hash: string; files: string[] };

const PATIENCE_MS = 4000;
const CACHE = `${SCOPE} ${BUILD.hash}`;
const URLS = BUILD.files.map((file) => new URL(file, location.href).href);

self.oninstall = (event) => event.waitUntil(copyPage());
self.onactivate = (event) => event.waitUntil(dropOlderCopies());
self.onfetch = (event) => {
  const url = new URL(event.request.url);
  const file = url.origin + url.pathname;
  if (URLS.includes(file)) event.respondWith(load(event.request, file));
};

async function copyPage(): Promise<void> {
  const cache = await caches.open(CACHE);
  await cache.addAll(URLS.map((url) => new Request(url, { cache: "no-cache" })));
  await self.skipWaiting();
}

async function dropOlderCopies(): Promise<void> {
  const older = (await caches.keys()).filter((name) => name.startsWith(`${SCOPE} `) && name !== CACHE);
  await Promise.all(older.map((name) => caches.delete(name)));
}

async function load(request: Request, file: string): Promise<Response> {
  const fresh = fetch(request).catch(() => Response.error());
  const copy = await caches.match(file, { cacheName: CACHE, ignoreVary: true });
  if (!copy) return fresh;
  const late = new Promise<Response>((resolve) => setTimeout(resolve, PATIENCE_MS, copy));
  // A proxy whose portal is down answers with an error of its own.
  return Promise.race([
    fresh.then((answer) => (answer.type === "error" || answer.status >= 500 ? copy : answer)),
    late,
  ]);
}
