/** Everything that the page keeps, in IndexedDB. */
import type { Store } from "../../core/index.ts";
import { SCOPE } from "./scope.ts";

const ENTRIES = "entries";
const OWNER = "page/owner";
const FORMAT = 1; // This is the database's version. A browser refuses to open one that is newer.

export class PhoneStore implements Store {
  readonly data = new Map<string, unknown>();
  readonly #database: IDBDatabase;
  readonly #owner = crypto.randomUUID();
  #hasFailed = false; // A later write could rest on the one that was lost.

  /** Loads the store, and makes this tab the only one that can write to it. */
  static async open(): Promise<PhoneStore> {
    const opening = indexedDB.open(SCOPE, FORMAT);
    opening.onupgradeneeded = () => opening.result.createObjectStore(ENTRIES);
    const store = new PhoneStore(await resultOf(opening));
    await store.#load();
    return store;
  }

  private constructor(database: IDBDatabase) {
    this.#database = database;
    database.onversionchange = () => database.close();
  }

  write(changes: Record<string, unknown>): Promise<void> {
    for (const [key, value] of Object.entries(changes)) {
      if (value === undefined) this.data.delete(key);
      else this.data.set(key, value);
    }
    const copy = structuredClone(changes);
    return this.#transact((entries) => {
      // A frozen tab may wake and write before it hears that another has taken over.
      const owner = entries.get(OWNER);
      owner.onsuccess = () => {
        if (owner.result !== this.#owner || this.#hasFailed) return entries.transaction.abort();
        for (const [key, value] of Object.entries(copy)) {
          if (value === undefined) entries.delete(key);
          else entries.put(value, key);
        }
      };
    });
  }

  /** A frozen tab can hold up the deletion, so the database is emptied first. */
  async erase(): Promise<void> {
    await this.#transact((entries) => entries.clear());
    this.close();
    indexedDB.deleteDatabase(SCOPE);
  }

  close(): void {
    this.#database.close();
  }

  #load(): Promise<void> {
    return this.#transact((entries) => {
      entries.put(this.#owner, OWNER);
      const [keys, values] = [entries.getAllKeys(), entries.getAll()];
      values.onsuccess = () => {
        for (const [index, key] of keys.result.entries()) this.data.set(String(key), values.result[index]);
      };
    });
  }

  #transact(work: (entries: IDBObjectStore) => void): Promise<void> {
    return new Promise((resolve, reject) => {
      const transaction = this.#database.transaction(ENTRIES, "readwrite", { durability: "strict" });
      transaction.oncomplete = () => resolve();
      transaction.onabort = () => {
        this.#hasFailed = true;
        reject(transaction.error ?? new Error("another tab has taken the store"));
      };
      work(transaction.objectStore(ENTRIES));
    });
  }
}

function resultOf<T>(request: IDBRequest<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}
