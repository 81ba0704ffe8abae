/** What the person has sent. The seller knows each delivery's fate, and this knows what was in it. */
import type { Seller } from "../../core/index.ts";
import type { Datum } from "./datum.ts";
import type { Doable, Kind } from "./order.ts";
import type { Shelf } from "./shelf.ts";

const KEPT = 300;

export type Fate = "unsent" | "receipted" | "unpaid";

export interface Sale extends Omit<Datum, "value"> {
  /** The delivery's id. */
  id: number;
  /** It counts sales, since the phone's clock may be set back. */
  number: number;
  time: number;
  buyer: string;
  kind: Kind;
  text: string;
  price: number;
}

export class Sales {
  readonly #shelf: Shelf<Sale>;
  readonly #seller: Seller;
  /** Deliveries that were collected in this visit, and that the seller has yet to show. */
  readonly #beingStored = new Set<number>();

  constructor(shelf: Shelf<Sale>, seller: Seller) {
    this.#shelf = shelf;
    this.#seller = seller;
  }

  /** Newest first. */
  all(): Sale[] {
    return this.#shelf.values().sort((a, b) => b.number - a.number);
  }

  get(id: number): Sale | undefined {
    return this.#shelf.get(String(id));
  }

  add(id: number, { buyer, name, text, price }: Doable, { value: _, ...shown }: Datum): void {
    this.#beingStored.add(id);
    const number = (this.all().at(0)?.number ?? 0) + 1;
    this.#shelf.set(String(id), { id, number, time: Date.now(), buyer, kind: name, text, price, ...shown });
    for (const old of this.all().slice(KEPT)) if (this.fate(old.id) !== "unsent") this.#shelf.delete(String(old.id));
  }

  /** Whether the seller has this delivery in its own store, or a receipt for it. */
  isStored(id: number): boolean {
    return [this.#seller.unsent, this.#seller.receipts].some((list) => list.some((each) => each.id === id));
  }

  fate(id: number): Fate {
    if (this.#seller.receipts.some((receipt) => receipt.id === id)) return "receipted";
    return this.#beingStored.has(id) || this.isStored(id) ? "unsent" : "unpaid";
  }

  update(): void {
    for (const id of this.#beingStored) if (this.isStored(id)) this.#beingStored.delete(id);
  }
}
