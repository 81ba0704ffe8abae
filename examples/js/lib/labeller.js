// Chooses each request's label: a fresh one if the budget allows, or else the last.
import { Budget, milli } from "./budget.js";
import { cellOf, draw, tableIsSafe } from "./labels.js";
import { RESEND_MS, now } from "./member.js";

const TABLE_MS = 60_000;
const REFUSED_MS = 2000;

export class Labeller {
  #tables = new Map(); // by kind

  constructor(config, state, tell) {
    this.tell = tell;
    this.budget = new Budget(config, state);
    this.epsilon = milli(config.epsilon);
    this.psi = Math.round(config.psi * 100);
    this.shape = config.features.map((feature) => feature.cells);
    this.cell = config.context ? cellOf(config.features, config.context) : null;
  }

  /** Returns `{ table, label, fresh }`, or null while a table is on its way. */
  choose(kind) {
    const reuse = () => ({ ...this.budget.last(kind), fresh: false });
    if (this.cell === null || !this.budget.due) return reuse();
    const { table, until = 0, askAt = 0 } = this.#tables.get(kind) ?? {};
    if (now() >= until) {
      if (now() < askAt) return null;
      this.#tables.set(kind, { askAt: now() + RESEND_MS });
      this.tell(["TableRequest", { kind, epsilon: this.epsilon, psi: this.psi }]);
      return null;
    }
    if (!table) return reuse();
    const label = draw(table.weights[this.cell]);
    this.budget.charge(kind, table.id, label);
    return { table: table.id, label, fresh: true };
  }

  take(table) {
    if (!this.#tables.has(table.kind)) return;
    const safe = tableIsSafe(table, this.shape, this.epsilon);
    if (!safe) console.error(`refused the manager's table for ${table.kind}`);
    this.#tables.set(table.kind, safe ? { table, until: now() + TABLE_MS } : { until: now() + REFUSED_MS });
  }

  dropOlderThan(editions) {
    for (const [kind, { table }] of this.#tables) if (table && editions[kind] > table.edition) this.#tables.delete(kind);
  }
}
