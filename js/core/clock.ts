/** Milliseconds that never go back. They mean nothing in another run, so what is stored uses `Date.now()`. */
export const now = () => performance.now();
