// Buyers' listings, and the catalogs that a seller was shown last. A platform sends only the tasks that are new.
import { copy, hex, same } from "../bytes.ts";
import { pack } from "../codec.ts";
import { hash } from "../crypto.ts";
import { need, parsed } from "../errors.ts";
import { PRICE_SCALE } from "../limits.ts";
import { remember } from "../maps.ts";
import { type Fields, type Listing, read } from "../schema.ts";
import { isMap } from "../shapes.ts";

const KEPT_CATALOGS = 4;

export interface Listed extends Listing {
  buyer: string;
  key: Uint8Array;
}

export interface Published extends Listed {
  credential: Uint8Array;
}

/** A listing as a seller's own code sees it. */
export interface Task {
  /** It is stable for one listing, and changes with its price or params. */
  key: string;
  buyer: string;
  id: string;
  name: string;
  params: Record<string, unknown>;
  /** In units, not millionths. */
  price: number;
  deliverMs: number;
}

export function listed(buyer: string, { id, name, params, price, sellers, deliver_ms }: Listing): Listed {
  const key = hash("listing", pack([buyer, id, name, params, price, sellers, deliver_ms])).slice(0, 16);
  return { buyer, key, id, name, params, price, sellers, deliver_ms };
}

export function paramsOf(listing: Listing): Record<string, unknown> {
  const params: unknown = parsed("a task's params", () => JSON.parse(listing.params));
  need(isMap(params), "a task's params are not an object");
  return params;
}

export function taskOf(listing: Listed): Task {
  const { key, buyer, id, name, price, deliver_ms: deliverMs } = listing;
  return { key: hex(key), buyer, id, name, params: paramsOf(listing), price: price / PRICE_SCALE, deliverMs };
}

export class Catalogs {
  #held = new Map<string, Published[]>(); // by hash

  tasks(row: Fields<"SellerProposal">): Published[] {
    const tasks = this.#held.get(hex(row.catalog)) ?? this.#assemble(row);
    remember(this.#held, hex(row.catalog), tasks, KEPT_CATALOGS);
    return tasks;
  }

  #assemble({ catalog, base, new: added, runs }: Fields<"SellerProposal">) {
    const known = [...(this.#held.get(hex(base)) ?? []), ...added.flatMap(published)];
    need(runs.reduce((all, [, count]) => all + count, 0) <= known.length, "the catalog has more tasks than were sent");
    const tasks = runs.flatMap(([start, count]) => known.slice(start, start + count));
    const pages: [buyer: string, credential: Uint8Array, keys: Uint8Array[]][] = [];
    for (const { buyer, credential, key } of tasks) {
      const last = pages.at(-1);
      if (last?.[0] === buyer && same(last[1], credential)) last[2].push(key);
      else pages.push([buyer, credential, [key]]);
    }
    const parts = [pages.map((page) => hash("page", pack(page))), pages.map(([, , keys]) => keys.length)];
    need(same(hash("catalog", pack(parts)), catalog), "the catalog is not the one that my row names");
    return tasks;
  }
}

function published(encoded: Uint8Array): Published[] {
  const page = read("Published", encoded);
  const credential = copy(page.credential);
  return page.tasks.map((task) => ({ ...listed(page.buyer, task), credential }));
}
