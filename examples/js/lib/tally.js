// Leaves a member's running totals with its coordinator, in case its own state file is rolled back.
import { RESEND_MS, now } from "./member.js";

const LONGEST_RESEND_MS = 60_000;

export class Tally {
  #kept = {}; // what the coordinator is known to have
  #stated = "";
  #sendAt = 0;
  #gap = RESEND_MS;

  constructor(tell) {
    this.tell = tell;
  }

  welcomed(totals) {
    [this.#kept, this.#stated] = [totals, ""];
  }

  confirmed(totals) {
    for (const [name, total] of Object.entries(totals)) this.#kept[name] = Math.max(total, this.#kept[name] ?? 0);
  }

  /** Call it often, with totals that are already on the disk. */
  state(totals) {
    if (Object.entries(totals).every(([name, total]) => total <= (this.#kept[name] ?? 0))) return;
    const stated = JSON.stringify(totals);
    if (stated !== this.#stated) [this.#stated, this.#gap] = [stated, RESEND_MS];
    else if (now() < this.#sendAt) return;
    [this.#sendAt, this.#gap] = [now() + this.#gap, Math.min(2 * this.#gap, LONGEST_RESEND_MS)];
    this.tell(["Tally", { totals }]);
  }
}
