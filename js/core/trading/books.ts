// A seller's accounts: each sale from its match until its buyer has answered, and then its receipt.
import { PRICE_SCALE } from "../limits.ts";
import type { Memory } from "../store.ts";
import type { Payload } from "../values.ts";
import type { Listed } from "./catalogs.ts";

const KEPT_RECEIPTS = 300;
const SALE = "sale/";

/**
 * A sale is stored when it is matched, and so has one id however often the seller restarts. It is `collecting`, then
 * `offered` until its buyer answers, and `doubted` if the seller gave up first: the buyer may yet hold a receipt.
 */
export interface Sale {
  id: number;
  stage: "collecting" | "offered" | "doubted";
  /** When the stage ends, in ms since 1970. */
  until: number;
  task: Listed;
  /** The buyer's. */
  credential: Uint8Array;
  commit: Uint8Array;
  round: number;
  /** It is held only while it is offered, and is null then if nothing could be collected. */
  datum: Payload | null;
  size: number;
}

export interface Receipt {
  id: number;
  /** In ms since 1970. */
  time: number;
  buyer: string;
  /** Its name. */
  task: string;
  price: number;
  round: number;
  size: number;
}

export interface Total {
  buyer: string;
  count: number;
  earned: number;
}

/** It counts in millionths, so that it is exact. */
interface Sum {
  buyer: string;
  count: number;
  millionths: number;
}

export class Books {
  readonly sales: Map<number, Sale>;
  #memory: Memory;
  #onChange: () => void;

  constructor(memory: Memory, onChange: () => void) {
    [this.#memory, this.#onChange] = [memory, onChange];
    this.sales = new Map(memory.under<Sale>(SALE).map((sale) => [sale.id, sale]));
  }

  get receipts(): Receipt[] {
    return this.#memory.get<Receipt[]>("receipts") ?? [];
  }

  get totals(): Total[] {
    return this.#sums.map(({ buyer, count, millionths }) => ({ buyer, count, earned: millionths / PRICE_SCALE }));
  }

  at(stage: Sale["stage"]): Sale[] {
    return [...this.sales.values()].filter((sale) => sale.stage === stage);
  }

  put(sale: Sale): void {
    this.sales.set(sale.id, sale);
    this.#save({ [SALE + sale.id]: sale });
  }

  /** Nothing is owed for it. */
  drop({ id }: Sale): void {
    this.sales.delete(id);
    this.#save({ [SALE + id]: undefined });
  }

  /** One write ends the sale and counts it, so no crash can lose a receipt or count it twice. */
  sold({ id, task: { buyer, name, price }, round, size }: Sale, time: number): void {
    const receipt = { id, time, buyer, task: name, price: price / PRICE_SCALE, round, size };
    const receipts = [...this.receipts, receipt].slice(-KEPT_RECEIPTS);
    const sums = new Map(this.#sums.map((sum) => [sum.buyer, sum]));
    const { count = 0, millionths = 0 } = sums.get(buyer) ?? {};
    sums.set(buyer, { buyer, count: count + 1, millionths: millionths + price });
    this.sales.delete(id);
    this.#save({ [SALE + id]: undefined, receipts, totals: [...sums.values()] });
  }

  get #sums() {
    return this.#memory.get<Sum[]>("totals") ?? [];
  }

  #save(changes: Record<string, unknown>) {
    this.#memory.save(changes);
    this.#onChange();
  }
}
