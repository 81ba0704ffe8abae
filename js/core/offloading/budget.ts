// A device's privacy budget: when it may release a label, and what it has released.
import { EMPTY, fromHex, hex } from "../bytes.ts";
import { now } from "../clock.ts";
import { DAY_MS } from "../limits.ts";
import type { Memory } from "../store.ts";
import type { DeviceSettings } from "./settings.ts";

export const milli = (epsilon: number) => Math.round(epsilon * 1000);

export interface Label {
  table: Uint8Array;
  label: number;
}

interface Released {
  kind: string;
  table: string;
  label: number;
}

export class Budget {
  #memory: Memory;
  #cost: number;
  #cap: number;
  #gap: number;
  #dueAt: number;

  constructor(settings: DeviceSettings, memory: Memory) {
    this.#memory = memory;
    this.#cost = milli(settings.epsilon) + milli(settings.outcome_epsilon);
    this.#cap = milli(settings.lifetime_budget);
    this.#gap = DAY_MS / Math.floor(milli(settings.daily_budget) / this.#cost);
    // The wait is stored as a duration, so neither a restart nor a change of the wall clock can shorten it.
    this.#dueAt = now() + (memory.get<number>("wait_ms") ?? 0);
  }

  get due(): boolean {
    return this.#gap < Infinity && now() >= this.#dueAt && this.#spent + this.#cost <= this.#cap;
  }

  /** What to leave with the manager, under the names that the Python device uses. With no limit, nothing. */
  get totals(): Record<string, number> {
    const spent = this.#spent;
    return this.#gap || this.#cap < Infinity ? { epsilon: spent, releases: Math.floor(spent / this.#cost) } : {};
  }

  /** Charges for a release. Nothing leaves until that is stored. */
  charge(kind: string, table: Uint8Array, label: number): void {
    const others = this.#labels.filter((last) => last.kind !== kind);
    this.#spend(this.#spent + this.#cost, [...others, { kind, table: hex(table), label }]);
  }

  /** Counts releases that the manager knows of and the store does not, as if they had just been made. */
  catchUp({ epsilon = 0 }: Record<string, number>): void {
    if (epsilon <= this.#spent) return;
    this.#spend(epsilon, this.#labels);
    console.warn(`this device's state is out of date; counting the ε = ${epsilon / 1000} that the manager knows of`);
  }

  last(kind: string): Label {
    const last = this.#labels.find((last) => last.kind === kind);
    return last ? { table: fromHex(last.table), label: last.label } : { table: EMPTY, label: 0 };
  }

  saveWait(): void {
    if (this.#memory.get("wait_ms")) this.#memory.save({ wait_ms: Math.max(0, Math.ceil(this.#dueAt - now())) });
  }

  get #spent() {
    return this.#memory.get<number>("spent") ?? 0;
  }

  get #labels() {
    return this.#memory.get<Released[]>("labels") ?? [];
  }

  #spend(spent: number, labels: Released[]) {
    const doublings = Math.min(40, Math.max(0, Math.floor(spent / this.#cost) - 1)); // each gap is twice the last
    const gap = Math.min(this.#gap, DAY_MS) * 2 ** doublings;
    this.#dueAt = now() + gap;
    this.#memory.save({ spent, wait_ms: Math.ceil(gap), labels });
  }
}
