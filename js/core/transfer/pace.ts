// How much may be on its way to one peer: what the link delivers in a round trip, and a short queue.
import { LEAST_CHUNK_BYTES } from "../limits.ts";

const [LEAST_WINDOW_BYTES, FIRST_WINDOW_BYTES, MOST_WINDOW_BYTES] = [24_576, 49_152, 16_777_216];
const MOST_CHUNK_BYTES = 60_000; // every broker takes this, whatever the config says
const [QUEUE_MS, CHUNK_MS, MEMORY_MS, LONGEST_TRIP_MS] = [200, 50, 250, 2000];
const TRIP_PER_GROWTH_MS = 10; // a link may let a burst through, so the window grows fast only where trips are long

const clamp = (x: number, low: number, high: number) => Math.max(low, Math.min(x, high));

/** An envelope with `size` bytes of payload, which left behind `ahead` bytes that were not yet confirmed. */
export interface Timed {
  at: number;
  size: number;
  ahead: number;
}

export class Pace {
  tripMs = 0; // of the last chunk
  confirmedAt = -Infinity;
  #baseMs = Infinity; // of a chunk with no queue before it
  #bytesPerMs = 0;
  #busyMs = 0;
  #confirmedBytes = 0;

  get windowBytes() {
    if (!this.#bytesPerMs) return FIRST_WINDOW_BYTES;
    const grown = FIRST_WINDOW_BYTES + (2 + this.#baseMs / TRIP_PER_GROWTH_MS) * this.#confirmedBytes;
    return clamp(Math.min(grown, this.#bytesPerMs * (this.#baseMs + QUEUE_MS)), LEAST_WINDOW_BYTES, MOST_WINDOW_BYTES);
  }

  get chunkBytes() {
    const wanted = Math.min(this.#bytesPerMs * CHUNK_MS, this.windowBytes / 4);
    return Math.floor(clamp(wanted, LEAST_CHUNK_BYTES, MOST_CHUNK_BYTES));
  }

  /**
   * One echo has confirmed these envelopes, the last of which the peer had to confirm at once.
   * `emptyTripMs` is the sum of the two ends' round trips to their broker.
   */
  measure(sent: Timed[], now: number, emptyTripMs: number) {
    const [first, last] = [sent[0], sent[sent.length - 1]];
    const size = sent.reduce((sum, each) => sum + each.size, 0);
    this.tripMs = now - last.at;
    const hasLengthened = this.windowBytes === LEAST_WINDOW_BYTES && this.tripMs < LONGEST_TRIP_MS;
    const isTypical = size >= LEAST_CHUNK_BYTES || this.#baseMs === Infinity;
    if (isTypical && (this.tripMs < this.#baseMs || hasLengthened)) this.#baseMs = this.tripMs;
    // If the link was idle before the first, only the rest show its rate.
    const wasIdle = first.at + this.#baseMs > this.confirmedAt;
    const [since, bytes] = wasIdle ? [first.at + this.#baseMs, size - first.size] : [this.confirmedAt, size];
    if (bytes) {
      const busyMs = this.#busyMs + Math.max(0.2, now - since);
      this.#bytesPerMs = (this.#bytesPerMs * this.#busyMs + bytes) / busyMs;
      this.#busyMs = Math.min(busyMs, MEMORY_MS);
    }
    // After a stall, echoes come in a bunch, and their gaps say nothing. The wait of the last chunk still does.
    const waitedMs = this.tripMs - emptyTripMs;
    if (waitedMs > 0) this.#bytesPerMs = Math.min(this.#bytesPerMs, (last.ahead + last.size) / waitedMs);
    this.#confirmedBytes += size;
    this.confirmedAt = now;
  }
}
