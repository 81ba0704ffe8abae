// What a seller's owner agrees to sell, and the taste that this makes of the listings that it has been shown.
import { compare } from "../bytes.ts";
import { messageOf } from "../errors.ts";
import { PRICE_SCALE } from "../limits.ts";
import { getOrMake } from "../maps.ts";
import { int, list, map, str } from "../shapes.ts";
import { type Listed, type Task, taskOf } from "./catalogs.ts";
import { suits, type Taste, wanted } from "./taste.ts";

const [MAX_WANTED, MAX_CAPACITY, MAX_WHERE, MAX_WHERE_VALUES] = [4096, 2048, 64, 1024];

export interface Wishes {
  /** As collectors are named, best first. To be shown a task and not sell it, name it here and refuse it in `rank`. */
  tasks: string[];
  minPrice: number;
  /** Tasks in one round. 0 pauses. */
  capacity: number;
  where: Record<string, string[]>;
  /** Higher is better, and null refuses. */
  rank?: (task: Task) => number | null;
}

export class Judge {
  readonly capacity: number;
  #terms: Pick<Taste, "tasks" | "where" | "min_price">;
  #rank: Wishes["rank"];

  /** The platform would drop preferences that break its limits without a word, so they throw here. */
  constructor({ tasks: names, minPrice, capacity, where, rank }: Wishes) {
    const [tasks, min_price] = [names.map(wanted), Math.round(minPrice * PRICE_SCALE)];
    if (!list(str(1, 100), MAX_WANTED)(tasks.map(({ task }) => task))) {
      throw new RangeError(`a seller has at most ${MAX_WANTED} tasks, with names of 1 to 100 characters`);
    }
    if (!int(0)(min_price)) throw new RangeError("the minimum price must be a number, and not negative");
    if (!int(0, MAX_CAPACITY)(capacity)) throw new RangeError(`capacity must be a whole number up to ${MAX_CAPACITY}`);
    if (!map(list(str(0, 500), MAX_WHERE_VALUES))(where) || !list(str(1, 100), MAX_WHERE)(Object.keys(where))) {
      throw new RangeError('write where as in  where = { district = ["north"] }');
    }
    [this.capacity, this.#rank] = [capacity, rank];
    this.#terms = { tasks, where: structuredClone(where), min_price };
  }

  get ranksListings(): boolean {
    return this.#rank !== undefined;
  }

  /** Whether the wishes accept it, leaving `rank` aside. */
  allows(task: Listed): boolean {
    return this.capacity > 0 && suits(this.#terms, task);
  }

  accepts(task: Listed): boolean {
    return this.#worth(task) !== null;
  }

  taste(shown: Listed[]): Taste {
    if (!this.#rank) return { ...this.#terms, capacity: this.capacity, ranked: null, refused: [] };
    const groups = new Map<number | null, Uint8Array[]>();
    for (const task of shown.toSorted((a, b) => compare(a.key, b.key))) {
      getOrMake(groups, this.#worth(task), () => []).push(task.key);
    }
    const ranked = [...groups].flatMap(([worth, keys]) => (worth === null ? [] : [{ worth, keys }]));
    // The platform shows nothing below the minimum price, or to a seller with no capacity. Refusals say the same.
    return {
      ...this.#terms,
      min_price: 0,
      capacity: Math.max(1, this.capacity),
      ranked: ranked.sort((a, b) => b.worth - a.worth).map(({ keys }) => keys),
      refused: groups.get(null) ?? [],
    };
  }

  #worth(task: Listed): number | null {
    if (!this.allows(task)) return null;
    try {
      const worth = this.#rank ? this.#rank(taskOf(task)) : 0;
      return typeof worth === "number" && worth > -Infinity ? worth : null;
    } catch (error) {
      console.warn(`rank failed, and so refuses ${task.name}: ${messageOf(error)}`);
      return null;
    }
  }
}
