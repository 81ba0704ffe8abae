// Gets each match's datum from the seller's own code, by the task's deadline.
import { copy, randomBits } from "../bytes.ts";
import { messageOf } from "../errors.ts";
import type { Commit } from "../history.ts";
import { DAY_MS } from "../limits.ts";
import type { Member } from "../member.ts";
import { type Payload, type PlainValue, payloadOf } from "../values.ts";
import type { Books, Sale } from "./books.ts";
import { type Published, type Task, taskOf } from "./catalogs.ts";
import type { Judge } from "./wishes.ts";

const MAX_UNANSWERED = 4096; // of one buyer
const REFUSED = "it is no longer on sale";

/**
 * A rejection makes a failed delivery. `signal` aborts once the datum is not wanted. `id` is that of the delivery
 * and its receipt. It comes again only after a restart, for a match whose datum was never stored.
 */
export type Collect = (task: Task, signal: AbortSignal, id: number) => Promise<PlainValue>;

interface Options {
  collect: Collect;
  judge(): Judge;
  onCollected(sale: Sale, datum: Payload | null): void;
}

export class Collecting {
  #member: Member;
  #books: Books;
  #options: Options;
  #running = new Map<number, AbortController>(); // by id
  #nextId = randomBits(52);

  constructor(member: Member, books: Books, options: Options) {
    [this.#member, this.#books, this.#options] = [member, books, options];
  }

  begin({ credential, ...task }: Published, { envelope: commit, round }: Commit): void {
    const { identity } = this.#member;
    if (identity.isRevoked(identity.peer(credential))) return;
    if ([...this.#books.sales.values()].filter((sale) => sale.task.buyer === task.buyer).length >= MAX_UNANSWERED) {
      console.warn(`sends ${task.buyer} nothing more until it answers what it has`);
      return;
    }
    const [id, until] = [this.#nextId++, Date.now() + Math.min(task.deliver_ms, DAY_MS)];
    const sale: Sale = { id, stage: "collecting", until, task, credential, commit, round, datum: null, size: 0 };
    this.#books.put(sale);
    this.#start(sale);
  }

  /** It also takes up matches that an earlier run left with no datum. */
  tick(): void {
    for (const sale of this.#books.at("collecting")) {
      if (this.#books.sales.get(sale.id) !== sale) continue; // `collect` may have changed the wishes meanwhile.
      if (Date.now() >= sale.until) this.#fail(sale, "it was not collected in time");
      else if (!this.#running.has(sale.id)) this.#start(sale);
    }
  }

  /** The wishes have changed. `rank` is not asked, since it may refuse a task just because it is busy with it. */
  review(): void {
    for (const sale of this.#books.at("collecting")) {
      if (this.#running.has(sale.id) && !this.#options.judge().allows(sale.task)) this.#fail(sale, REFUSED);
    }
  }

  abort(): void {
    for (const controller of this.#running.values()) controller.abort(new Error("the seller has stopped"));
  }

  #start(sale: Sale) {
    if (this.#options.judge().accepts(sale.task)) this.#collect(sale);
    else this.#fail(sale, REFUSED);
  }

  async #collect(sale: Sale) {
    const controller = new AbortController();
    const { signal } = controller;
    this.#running.set(sale.id, controller);
    try {
      const { data, packed } = payloadOf(await this.#options.collect(taskOf(sale.task), signal, sale.id));
      this.#member.run(() => signal.aborted || this.#finish(sale, { data: copy(data), packed }));
    } catch (error) {
      this.#member.run(() => signal.aborted || this.#fail(sale, messageOf(error)));
    }
  }

  #fail(sale: Sale, why: string) {
    const controller = this.#running.get(sale.id);
    console.warn(`${sale.task.name}: ${why}`);
    this.#finish(sale, null);
    controller?.abort(new Error(why));
  }

  #finish(sale: Sale, datum: Payload | null) {
    this.#running.delete(sale.id);
    this.#options.onCollected(sale, datum);
  }
}
