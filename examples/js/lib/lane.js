// What a device knows of one supplier: its attempts there, their ids, and whether it has room.
import { randomInt } from "node:crypto";
import { hex } from "./codec.js";
import { now } from "./member.js";

const [FIRST_ID, RESERVED_IDS, LAST_START] = [2 ** 40, 2 ** 20, 2 ** 52];
const HOLD_MS = 500;

export class Lane {
  open = new Map(); // attempts by id, the lowest first
  silent = false;
  pingAt = 0;
  #pausedUntil = new Map(); // by server
  #next;
  #reserved = 0;

  constructor(supplier, state) {
    Object.assign(this, { supplier, state, key: hex(supplier.sign_key) });
    this.#next = (state.data.ids?.[this.key] ?? FIRST_ID + randomInt(FIRST_ID)) + randomInt(RESERVED_IDS);
  }

  get floor() {
    return this.open.keys().next().value ?? this.#next;
  }

  /** An id that no run of this device has used here. They are stored a million at a time. */
  newId() {
    if (this.#next >= this.#reserved) {
      this.#reserved = this.#next + RESERVED_IDS;
      this.state.save({ ids: { ...this.state.data.ids, [this.key]: this.#reserved } });
    }
    return this.#next++;
  }

  skipTo(id) {
    if (id <= LAST_START) this.#next = Math.max(this.#next, id);
  }

  load(server) {
    let load = 0;
    for (const { place, ended } of this.open.values()) load += place.server === server && !ended;
    return load;
  }

  hasRoom({ server, slots }) {
    return now() >= (this.#pausedUntil.get(server) ?? 0) && this.load(server) < slots;
  }

  pause(server) {
    this.#pausedUntil.set(server, now() + HOLD_MS);
  }

  resume(server) {
    this.#pausedUntil.delete(server);
  }
}
