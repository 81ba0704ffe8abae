// Leaves a member's running totals with its coordinator, in case its own store is rolled back.
import { now } from "../clock.ts";
import { RESEND_MS } from "../limits.ts";
import type { Member } from "../member.ts";

const LONGEST_RESEND_MS = 60_000;

type Totals = Record<string, number>;

export class Tally {
  #member: Member;
  #kept: Totals = {}; // what the coordinator is known to have
  #stated = "";
  #sendAt = 0;
  #gap = RESEND_MS;

  constructor(member: Member) {
    this.#member = member;
  }

  welcomed(totals: Totals) {
    [this.#kept, this.#stated] = [totals, ""];
  }

  confirmed(totals: Totals) {
    for (const [name, total] of Object.entries(totals)) this.#kept[name] = Math.max(total, this.#kept[name] ?? 0);
  }

  /** Call it often. */
  state(totals: Totals) {
    if (Object.entries(totals).every(([name, total]) => total <= (this.#kept[name] ?? 0))) return;
    const stated = JSON.stringify(totals);
    if (stated !== this.#stated) [this.#stated, this.#gap] = [stated, RESEND_MS];
    else if (now() < this.#sendAt) return;
    [this.#sendAt, this.#gap] = [now() + this.#gap, Math.min(2 * this.#gap, LONGEST_RESEND_MS)];
    this.#member.tell(["Tally", { totals }]);
  }
}
