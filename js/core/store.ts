// What an agent remembers across restarts, and the rule that nothing leaves before what it depends on is stored.
import { messageOf, Stop } from "./errors.ts";

/** Values are structured-cloneable. The core uses no key that starts with "page/". */
export interface Store {
  /** Everything, loaded before the agent is made. `write` updates it at once. */
  readonly data: Map<string, unknown>;
  /** Atomic, in order, and durable once it resolves. `undefined` deletes. */
  write(changes: Record<string, unknown>): Promise<void>;
}

/** An agent's use of its store. Each key has one owner, which knows its type. */
export class Memory {
  #store: Store;
  #onFailure: (error: unknown) => void;
  #last: Promise<void> = Promise.resolve(); // of the writes, and of the actions that wait for them
  #pending = 0;
  #hasFailed = false;

  constructor(store: Store, onFailure: (error: unknown) => void) {
    this.#store = store;
    this.#onFailure = onFailure;
  }

  get<T>(key: string): T | undefined {
    return this.#store.data.get(key) as T | undefined;
  }

  under<T>(prefix: string): T[] {
    return [...this.#store.data].filter(([key]) => key.startsWith(prefix)).map(([, value]) => value as T);
  }

  save(changes: Record<string, unknown>): void {
    if (this.#hasFailed) return; // A later write could record what rests on the one that was lost.
    const written = this.#write(changes);
    this.#queue(() => written);
  }

  /** Runs `action` once all that was saved so far is durable, in order, and never if a write has failed. */
  onceStored(action: () => void): void {
    if (this.#pending) this.#queue(action);
    else if (!this.#hasFailed) action();
  }

  /** Resolves when all that was saved so far is durable, or has failed. */
  settled(): Promise<void> {
    return this.#last;
  }

  async #write(changes: Record<string, unknown>) {
    try {
      await this.#store.write(changes);
    } catch (error) {
      this.#fail(new Stop(`cannot store its state: ${messageOf(error)}`, "storage"));
    }
  }

  #queue(step: () => unknown) {
    this.#pending++;
    this.#last = this.#last.then(async () => {
      try {
        if (!this.#hasFailed) await step();
      } catch (error) {
        this.#fail(error);
      }
      this.#pending--;
    });
  }

  #fail(error: unknown) {
    this.#hasFailed = true;
    this.#onFailure(error);
  }
}
