// What comes from one peer. Chunks may come in any order, and a `Fetch` says what is lacking.
import { now } from "../clock.ts";
import { need } from "../errors.ts";
import { MAX_RANGES, RESEND_MS } from "../limits.ts";
import type { Fields, Outgoing } from "../schema.ts";
import { type Range, without } from "./ranges.ts";

const [SLOWEST_RETRY_MS, REFETCH_MS] = [6000, 30_000];

interface Download {
  data: Uint8Array;
  missing: Range[];
  onWhole(data: Uint8Array): void;
}

export class Downloads {
  #active = new Map<number, Download>(); // by id
  #toFetch = new Set<number>();
  #heardAt = 0; // of the last chunk
  #gapMs = 0; // between the last two
  #fetchedAt = 0;

  get isBusy() {
    return this.#active.size > 0;
  }

  start(id: number, size: number, onWhole: Download["onWhole"]) {
    if (!this.isBusy) this.#heardAt = this.#fetchedAt = now();
    this.#active.set(id, { data: new Uint8Array(size), missing: [[0, size]], onWhole });
    this.#toFetch.add(id);
  }

  stop(id: number) {
    this.#active.delete(id);
  }

  take({ id, offset, data }: Fields<"Chunk">) {
    const download = this.#active.get(id);
    if (!download) return void this.#toFetch.add(id);
    need(data.length && offset + data.length <= download.data.length, "a chunk that is empty, or beyond its payload");
    [this.#gapMs, this.#heardAt] = [now() - this.#heardAt, now()];
    const missing = without(download.missing, offset, offset + data.length);
    if (missing.length > MAX_RANGES) return void this.#toFetch.add(id);
    download.missing = missing;
    download.data.set(data, offset);
    if (missing.length) return;
    this.stop(id);
    download.onWhole(download.data);
  }

  /** Something that came this way may be lost. */
  doubt() {
    for (const id of this.#active.keys()) this.#toFetch.add(id);
    this.#fetchedAt = now();
  }

  /** The messages that are due. One for an unknown payload lacks nothing, which stops its sender. */
  fetches(): Outgoing[] {
    const ids = [...this.#toFetch];
    this.#toFetch.clear();
    return ids.map((id) => ["Fetch", { id, missing: this.#active.get(id)?.missing ?? [] }]);
  }

  tick() {
    const patienceMs = RESEND_MS + 2 * this.#gapMs + Math.max(0, this.#fetchedAt - this.#heardAt);
    const isQuiet = now() - Math.max(this.#heardAt, this.#fetchedAt) >= Math.min(patienceMs, SLOWEST_RETRY_MS);
    if (isQuiet || now() - this.#fetchedAt > REFETCH_MS) this.doubt();
  }
}
