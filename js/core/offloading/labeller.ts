// Chooses each request's label: a fresh one if the budget allows, or else the last.
import { now } from "../clock.ts";
import { RESEND_MS } from "../limits.ts";
import type { Member } from "../member.ts";
import type { Fields } from "../schema.ts";
import { Budget, type Label, milli } from "./budget.ts";
import { draw, tableIsSafe } from "./labels.ts";
import type { DeviceSettings } from "./settings.ts";

const TABLE_MS = 60_000;
const REFUSED_MS = 2000;

export class Labeller {
  readonly budget: Budget;
  readonly psi: number;
  #member: Member;
  #epsilon: number;
  #shape: number[];
  #cell: number | null;
  #tables = new Map<string, { table?: Fields<"Table">; until?: number; askAt?: number }>(); // by kind

  /** With no cell, it releases nothing. */
  constructor(member: Member, settings: DeviceSettings, cell: number | null) {
    this.#member = member;
    this.budget = new Budget(settings, member.memory);
    this.#epsilon = milli(settings.epsilon);
    this.psi = Math.round(settings.psi * 100);
    this.#shape = settings.features.map((feature) => feature.cells);
    this.#cell = cell;
  }

  /** It is null while a table is on its way. */
  choose(kind: string): (Label & { fresh: boolean }) | null {
    const reuse = () => ({ ...this.budget.last(kind), fresh: false });
    if (this.#cell === null || !this.budget.due) return reuse();
    const { table, until = 0, askAt = 0 } = this.#tables.get(kind) ?? {};
    if (now() >= until) {
      if (now() < askAt) return null;
      this.#tables.set(kind, { askAt: now() + RESEND_MS });
      this.#member.tell(["TableRequest", { kind, epsilon: this.#epsilon, psi: this.psi }]);
      return null;
    }
    if (!table) return reuse();
    const label = draw(table.weights[this.#cell]);
    this.budget.charge(kind, table.id, label);
    return { table: table.id, label, fresh: true };
  }

  take(table: Fields<"Table">) {
    if (!this.#tables.has(table.kind)) return;
    const safe = tableIsSafe(table, this.#shape, this.#epsilon);
    if (!safe) console.warn(`refused the manager's table for ${table.kind}`);
    this.#tables.set(table.kind, safe ? { table, until: now() + TABLE_MS } : { until: now() + REFUSED_MS });
  }

  dropOlderThan(editions: Record<string, number>) {
    for (const [kind, { table }] of this.#tables)
      if (table && editions[kind] > table.edition) this.#tables.delete(kind);
  }
}
