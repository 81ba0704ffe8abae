/** The invitation in the address bar. */

/** The address, if it holds an invitation, without whatever else was added to it. */
export function linkInAddress(): string | null {
  return location.hash ? location.origin + location.pathname + location.hash : null;
}

/** Whoever has a link can join with it, so it should not stay where it would be seen, shared or bookmarked. */
export function hideLink(): void {
  history.replaceState(null, "", location.pathname);
}
