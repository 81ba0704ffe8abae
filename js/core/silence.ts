// Tells a dead connection from a slow one. Only sending shows which it is, so it counts from when an answer fell due.
import { now } from "./clock.ts";

// A browser shows nothing of a message until all of it has come, so there a slow link is silent for longer.
const LEAST_PATIENCE_MS = "document" in globalThis ? 12_000 : 3500;
const [MOST_DOUBLINGS, FORGIVE_MS] = [4, 120_000];
const LONGEST_TICK_MS = 1000;

export class Silence {
  #leftMs = Infinity;
  #tickedAt = now();
  #doublings = 0;
  #gaveUpAt = -Infinity;

  get patienceMs(): number {
    return LEAST_PATIENCE_MS * 2 ** this.#doublings;
  }

  get isCounting(): boolean {
    return this.#leftMs < Infinity;
  }

  /** Some bytes are due within this time, unless they are already due sooner. */
  expect(withinMs: number): void {
    if (!this.isCounting) this.#tickedAt = now();
    this.#leftMs = Math.min(this.#leftMs, withinMs);
  }

  end(): void {
    this.#leftMs = Infinity;
  }

  /** Whether to give up. Time in which the page was frozen does not count, since an answer may be waiting unread. */
  tick(): boolean {
    this.#leftMs -= Math.min(now() - this.#tickedAt, LONGEST_TICK_MS);
    this.#tickedAt = now();
    if (now() - this.#gaveUpAt > FORGIVE_MS + this.patienceMs) this.#doublings = 0;
    if (this.#leftMs > 0) return false;
    // It may only be very slow, so the next connection gets longer.
    [this.#leftMs, this.#gaveUpAt, this.#doublings] = [Infinity, now(), Math.min(this.#doublings + 1, MOST_DOUBLINGS)];
    return true;
  }
}
