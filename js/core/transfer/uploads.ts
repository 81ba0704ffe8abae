// What goes to one peer. Payloads leave chunk by chunk, as echoes make room in the window.
import { now } from "../clock.ts";
import { need } from "../errors.ts";
import { PROMPT_BYTES, RESEND_MS, TINY_BYTES } from "../limits.ts";
import type { Fields, Outgoing } from "../schema.ts";
import { Pace, type Timed } from "./pace.ts";
import type { Path } from "./path.ts";
import { type Range, total, without } from "./ranges.ts";

const [SLOWEST_NUDGE_MS, GIVE_UP_MS, FORGET_MS] = [8000, 60_000, 10_000];
const IN_TURN_EVERY = 4; // one chunk in this many goes to the oldest payload, and the rest to the shortest

interface Sent extends Timed {
  stamp: number;
  id: number;
  offset: number;
  isPrompt: boolean;
}

export class Uploads {
  #path: Path;
  #backlog = new Map<number, { id: number; data: Uint8Array; unsent: Range[] }>();
  #flight: Sent[] = []; // the envelopes with payload that no echo has passed
  #flightBytes = 0;
  #pace = new Pace();
  #turn = 0;
  #waitingSince = 0;
  #nudgedAt = 0;

  constructor(path: Path) {
    this.#path = path;
  }

  get isBusy() {
    return this.#backlog.size > 0 || this.#flight.some(({ isPrompt }) => isPrompt);
  }

  has(id: number) {
    return this.#backlog.has(id) || this.#flight.some((sent) => sent.id === id && sent.isPrompt);
  }

  /** Sends `announce(inline)`, and then the payload in chunks unless it went inline. */
  offer(id: number, data: Uint8Array, announce: (inline: Uint8Array) => Outgoing): number {
    if (data.length <= TINY_BYTES) return this.#path.send(announce(data));
    if (!this.isBusy) {
      this.#waitingSince = this.#nudgedAt = now();
      if (now() - this.#pace.confirmedAt > FORGET_MS) this.#pace = new Pace(); // the link may have changed
    }
    const fits = !this.#backlog.size && data.length <= Math.min(this.#pace.chunkBytes, this.#room);
    const stamp = this.#path.send(announce(fits ? data : data.subarray(0, 0)));
    if (fits) this.#track({ stamp, id, offset: 0, size: data.length, isPrompt: false });
    else this.#backlog.set(id, { id, data, unsent: [[0, data.length]] });
    this.flow();
    return stamp;
  }

  /** Answers a `Fetch` with what the receiver lacks, apart from what may be on its way. */
  answer({ id, missing }: Fields<"Fetch">, data: Uint8Array) {
    const bounds = [0, ...missing.flat(), data.length];
    need(
      bounds.every((bound, i) => !i || bounds[i - 1] <= bound),
      "ranges that are out of order, or out of bounds",
    );
    let unsent = missing.filter(([low, high]) => low < high);
    for (const sent of this.#flight) if (sent.id === id) unsent = without(unsent, sent.offset, sent.offset + sent.size);
    if (!this.isBusy) this.#waitingSince = this.#nudgedAt = now();
    if (unsent.length) this.#backlog.set(id, { id, data, unsent });
    else this.stop(id);
  }

  stop(id: number) {
    this.#backlog.delete(id);
  }

  /** Takes an echo, and says whether it confirmed a chunk. */
  confirm(echo: number, emptyTripMs: number) {
    const count = this.#flight.findLastIndex(({ stamp }) => stamp <= echo) + 1;
    if (!count) return false;
    const sent = this.#flight.splice(0, count);
    for (const { size } of sent) this.#flightBytes -= size;
    this.#waitingSince = this.#nudgedAt = now();
    // The answer to a nudge also passes chunks that were lost, and so must not give the first measure.
    const { isPrompt, stamp } = sent[count - 1];
    if (isPrompt && (stamp === echo || this.#pace.tripMs)) this.#pace.measure(sent, now(), emptyTripMs);
    return sent.some((each) => each.isPrompt);
  }

  flow() {
    while (this.#backlog.size && this.#room > 0) {
      const { id, data, unsent } = this.#next();
      const [offset, end] = unsent[0];
      const size = Math.min(end - offset, this.#pace.chunkBytes);
      if (offset + size < end) unsent[0] = [offset + size, end];
      else unsent.shift();
      if (!unsent.length) this.stop(id);
      const stamp = this.#path.send(["Chunk", { id, offset, data: data.subarray(offset, offset + size) }]);
      this.#track({ stamp, id, offset, size, isPrompt: size > PROMPT_BYTES });
    }
  }

  /** The last chunks, or their echo, may be lost. A nudge goes behind them, and its answer tells. */
  tick() {
    if (!this.isBusy) return;
    const patienceMs = RESEND_MS + 2 * this.#pace.tripMs + this.#nudgedAt - this.#waitingSince;
    if (now() - this.#waitingSince > GIVE_UP_MS) {
      // A receiver that comes back asks for the rest.
      [this.#backlog, this.#flight, this.#flightBytes] = [new Map(), [], 0];
    } else if (now() - this.#nudgedAt >= Math.min(patienceMs, SLOWEST_NUDGE_MS)) {
      this.#nudgedAt = now();
      this.#path.nudge();
    }
  }

  get #room() {
    return this.#pace.windowBytes - this.#flightBytes;
  }

  #next() {
    const all = [...this.#backlog.values()];
    if (++this.#turn % IN_TURN_EVERY === 0) return all[0];
    return all.reduce((best, each) => (total(each.unsent) < total(best.unsent) ? each : best));
  }

  #track(sent: Omit<Sent, "at" | "ahead">) {
    this.#flight.push({ ...sent, at: now(), ahead: this.#flightBytes });
    this.#flightBytes += sent.size;
  }
}
