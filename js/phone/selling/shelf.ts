import type { Store } from "../../core/index.ts";

/** A map that is kept in the store, one entry to a key. */
export class Shelf<V> {
  readonly #items = new Map<string, V>();
  readonly #store: Store;
  readonly #prefix: string;
  readonly #onFailure: (error: Error) => void;

  constructor(store: Store, name: string, onFailure: (error: Error) => void) {
    this.#store = store;
    this.#prefix = `page/${name}/`;
    this.#onFailure = onFailure;
    for (const [key, value] of store.data) {
      if (key.startsWith(this.#prefix)) this.#items.set(key.slice(this.#prefix.length), value as V);
    }
  }

  get(key: string): V | undefined {
    return this.#items.get(key);
  }

  values(): V[] {
    return [...this.#items.values()];
  }

  set(key: string, value: V): void {
    this.#items.set(key, value);
    this.#write(key, value);
  }

  delete(key: string): void {
    if (this.#items.delete(key)) this.#write(key, undefined);
  }

  #write(key: string, value: V | undefined): void {
    this.#store.write({ [this.#prefix + key]: value }).catch(this.#onFailure);
  }
}
