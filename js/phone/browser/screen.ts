/** Keeps the screen from locking, since a locked phone reads no sensors. */

export const CAN_STAY_AWAKE = "wakeLock" in navigator;

let held: Promise<WakeLockSentinel | null> | null = null;

/** The browser lets go whenever the page is hidden, so call this again then, and when it shows. */
export function stayAwake(wanted: boolean): void {
  if (wanted && CAN_STAY_AWAKE && !document.hidden) {
    held ??= navigator.wakeLock.request("screen").catch(() => null); // A phone that is saving power may refuse.
  } else {
    void held?.then((lock) => lock?.release());
    held = null;
  }
}
