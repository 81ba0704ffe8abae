// A device's privacy budget: when it may release a label, and what it has released.
import { EMPTY, hex } from "./codec.js";

const DAY_MS = 86_400_000;

export const milli = (epsilon) => Math.round(epsilon * 1000);

export class Budget {
  #state;
  #cost;
  #cap;
  #gap;
  #dueAt;

  constructor(config, state) {
    this.#state = state;
    this.#cost = milli(config.epsilon) + milli(config.outcome_epsilon);
    this.#cap = milli(config.lifetime_budget ?? 12); // it releases only a fixed context
    this.#gap = DAY_MS / Math.floor(milli(config.daily_budget) / this.#cost);
    // The wait is stored as a duration, so neither a restart nor a change of the wall clock can shorten it.
    this.#dueAt = performance.now() + (state.data.wait_ms ?? 0);
  }

  get due() {
    const { spent = 0 } = this.#state.data;
    return this.#gap < Infinity && performance.now() >= this.#dueAt && spent + this.#cost <= this.#cap;
  }

  /** Charges for a release. It is on the disk when this returns. */
  charge(kind, table, label) {
    const { spent = 0, labels = [] } = this.#state.data;
    this.#spend(spent + this.#cost, [...labels.filter((last) => last.kind !== kind), { kind, table: hex(table), label }]);
  }

  /** What to leave with the manager, under the names that the Python device uses. With no limit, nothing. */
  get totals() {
    const { spent = 0 } = this.#state.data;
    return this.#gap || this.#cap < Infinity ? { epsilon: spent, releases: Math.floor(spent / this.#cost) } : {};
  }

  /** Counts releases that the manager knows of and the state file does not, as if they had just been made. */
  catchUp({ epsilon = 0 }) {
    const { spent = 0, labels = [] } = this.#state.data;
    if (epsilon <= spent) return;
    this.#spend(epsilon, labels);
    console.error(`${this.#state.path} is out of date; counting the ε = ${epsilon / 1000} that the manager knows of`);
  }

  #spend(spent, labels) {
    const doublings = Math.min(40, Math.max(0, Math.floor(spent / this.#cost) - 1)); // each gap is twice the last
    const gap = Math.min(this.#gap, DAY_MS) * 2 ** doublings;
    this.#dueAt = performance.now() + gap;
    this.#state.save({ spent, wait_ms: Math.ceil(gap), labels });
  }

  last(kind) {
    const last = this.#state.data.labels?.find((last) => last.kind === kind);
    return last ? { table: Buffer.from(last.table, "hex"), label: last.label } : { table: EMPTY, label: 0 };
  }

  saveWait() {
    if (!this.#state.data.wait_ms) return;
    this.#state.save({ wait_ms: Math.max(0, Math.ceil(this.#dueAt - performance.now())) });
  }
}
