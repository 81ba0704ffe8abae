// Payloads that are too large to travel inline. `send` takes one message.
import { EMPTY } from "./codec.js";
import { CHUNK_BYTES } from "./schema.js";

const WINDOW = 8;
const REFETCH_MS = 2000;

export const inline = (data) => (data.length <= CHUNK_BYTES ? data : EMPTY);

export function serve(data, { id, offsets }, send) {
  for (const offset of new Set(offsets)) {
    if (offset % CHUNK_BYTES || offset >= data.length) continue;
    send(["Chunk", { id, offset, data: data.subarray(offset, offset + CHUNK_BYTES) }]);
  }
}

export class Download {
  #missing = new Map(); // when to ask for each offset

  constructor(id, size, send) {
    Object.assign(this, { id, send, data: Buffer.alloc(size) });
    for (let offset = 0; offset < size; offset += CHUNK_BYTES) this.#missing.set(offset, 0);
    this.fetch();
  }

  fetch() {
    const now = performance.now();
    const offsets = [...this.#missing.keys()].slice(0, WINDOW).filter((offset) => this.#missing.get(offset) <= now);
    for (const offset of offsets) this.#missing.set(offset, now + REFETCH_MS);
    if (offsets.length) this.send(["Fetch", { id: this.id, offsets }]);
  }

  /** Takes a chunk, and says whether `data` is now whole. */
  add({ offset, data }) {
    if (data.length === Math.min(CHUNK_BYTES, this.data.length - offset) && this.#missing.delete(offset)) {
      this.data.set(data, offset);
      this.fetch();
    }
    return this.#missing.size === 0;
  }
}
