/** The invitation in the address bar. */

/** The whole address, if it holds an invitation. */
export function linkInAddress(): string | null {
  return location.hash ? location.href : null;
}

/** Whoever has a link can join with it, so it should not stay where it would be seen, shared or bookmarked. */
export function hideLink(): void {
  history.replaceState(null, "", location.pathname);
}
