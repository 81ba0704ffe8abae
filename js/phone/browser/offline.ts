/** The copy of the page that lets it load without a network. The service worker keeps it. */
import { SCOPE } from "./scope.ts";

/** A browser may refuse either, as in a private window. The page then sells all the same. */
export function keepOnThisPhone(): void {
  navigator.storage?.persist?.().catch(() => {});
  navigator.serviceWorker?.register("worker.js").catch(() => {});
}

export async function removeOfflineCopy(): Promise<void> {
  const registration = await navigator.serviceWorker?.getRegistration();
  // The browser queues this behind its own check for an update, which can take long, so it is not waited for.
  if (registration?.scope === new URL(".", location.href).href) void registration.unregister();
  const names = (await caches.keys()).filter((name) => name.startsWith(`${SCOPE} `));
  await Promise.all(names.map((name) => caches.delete(name)));
}
