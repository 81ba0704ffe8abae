/** One tab at a time is the seller. The others wait for it to close, or take over. */
import { SCOPE } from "./scope.ts";

const RELOAD_MS = 700; // A page that is being reloaded holds its lock for a moment.
const erasures = new BroadcastChannel(SCOPE);

/**
 * Runs `work` when this tab's turn comes. Until then `onWaiting` is given a function that takes the turn by force.
 * The tab that loses it reloads, which ends all that it was doing and has it wait in its turn.
 */
export function inTurn(work: () => Promise<void>, onWaiting: (takeOver: () => void) => void): Promise<void> {
  return new Promise((resolve, reject) => {
    const queued = new AbortController();
    const timer = setTimeout(onWaiting, RELOAD_MS, () => {
      queued.abort();
      ask({ steal: true });
    });
    const ask = (options: LockOptions) => {
      const hold = () => {
        clearTimeout(timer);
        return work().then(resolve, reject);
      };
      navigator.locks.request(SCOPE, options, hold).catch((error: Error) => {
        clearTimeout(timer);
        if (error.name !== "AbortError") reject(error);
        else if (!options.signal?.aborted) location.reload();
      });
    };
    ask({ signal: queued.signal });
  });
}

export function announceErasure(): void {
  erasures.postMessage(null);
}

export function onErasureElsewhere(listener: () => void): void {
  erasures.onmessage = listener;
}
