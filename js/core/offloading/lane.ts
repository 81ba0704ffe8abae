// What a device knows of one supplier: its attempts there, their ids, and whether it has room.
import { hex, randomBits } from "../bytes.ts";
import { now } from "../clock.ts";
import type { Peer } from "../identity.ts";
import type { Memory } from "../store.ts";
import type { Place } from "./passes.ts";
import type { Attempt } from "./tasks.ts";

const [FIRST_ID_BITS, RESERVED_BITS, LAST_START] = [40, 20, 2 ** 52];
const HOLD_MS = 500;

export class Lane {
  readonly supplier: Peer;
  readonly open = new Map<number, Attempt>(); // attempts by id, the lowest first
  silent = false;
  heardAt = 0;
  pingAt = 0;
  #memory: Memory;
  #pausedUntil = new Map<string, number>(); // by server
  #next: number;
  #reserved = 0;

  constructor(supplier: Peer, memory: Memory) {
    [this.supplier, this.#memory] = [supplier, memory];
    const first = this.#ids[hex(supplier.sign_key)] ?? 2 ** FIRST_ID_BITS + randomBits(FIRST_ID_BITS);
    this.#next = first + randomBits(RESERVED_BITS);
  }

  get #ids() {
    return this.#memory.get<Record<string, number>>("ids") ?? {};
  }

  get floor() {
    return this.open.keys().next().value ?? this.#next;
  }

  /** An id that no run of this device has used here. They are stored a million at a time. */
  newId() {
    if (this.#next >= this.#reserved) {
      this.#reserved = this.#next + 2 ** RESERVED_BITS;
      this.#memory.save({ ids: { ...this.#ids, [hex(this.supplier.sign_key)]: this.#reserved } });
    }
    return this.#next++;
  }

  skipTo(id: number) {
    if (id <= LAST_START) this.#next = Math.max(this.#next, id);
  }

  load(server: string) {
    return [...this.open.values()].filter(({ place, ended }) => place.server === server && !ended).length;
  }

  hasRoom({ server, slots }: Place) {
    return now() >= (this.#pausedUntil.get(server) ?? 0) && this.load(server) < slots;
  }

  pause(server: string) {
    this.#pausedUntil.set(server, now() + HOLD_MS);
  }

  resume(server: string) {
    this.#pausedUntil.delete(server);
  }
}
