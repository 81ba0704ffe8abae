// The signed preferences that a seller leaves with the platform, and the listings that they judge.
import { EMPTY, hex, randomBytes, same } from "../bytes.ts";
import { now } from "../clock.ts";
import { pack } from "../codec.ts";
import { ifValid, need } from "../errors.ts";
import type { Member } from "../member.ts";
import type { Fields, Outgoing } from "../schema.ts";
import { type Listed, listed, paramsOf } from "./catalogs.ts";
import { commitment, type Preferences, suits } from "./taste.ts";
import type { Judge } from "./wishes.ts";

const SUPERSEDED_MS = 5000; // A record may rest on preferences that were replaced this long ago.
const RANK_EVERY_MS = 5000; // What `rank` depends on may change by itself.

interface Signed extends Preferences {
  version: number;
  waiver: Uint8Array;
}

export class Standing {
  judge: Judge;
  #member: Member;
  #onShown: () => void;
  #shown = new Map<string, Listed>(); // by key
  #current: Signed | null = null;
  #stated = EMPTY; // the current term and taste, encoded
  #superseded: { preferences: Signed; at: number }[] = [];
  #rankedAt = 0;

  constructor(member: Member, judge: Judge, onShown: () => void) {
    [this.#member, this.judge, this.#onShown] = [member, judge, onShown];
  }

  get shown(): Listed[] {
    return [...this.#shown.values()];
  }

  get version(): number {
    return this.#current?.version ?? 0;
  }

  prefer(judge: Judge): void {
    this.judge = judge;
    if (!judge.ranksListings) this.#forget();
    this.update();
  }

  /** The platform shows a new session all that is listed, and would not say what has gone meanwhile. */
  welcomed(): void {
    this.#forget();
    this.#restate();
  }

  onListings({ new: added, gone }: Fields<"Listings">): void {
    for (const key of gone) this.#shown.delete(hex(key));
    this.#show(Object.entries(added).flatMap(([buyer, own]) => own.map((listing) => listed(buyer, listing))));
    if (!this.update()) this.#member.beat(); // If the answer was lost before, this has it asked for.
  }

  /** So that a platform cannot keep a suitor from `rank` by not showing it. */
  onSuitors(suitors: Listed[]): void {
    const current = this.#current;
    if (!current?.ranked) return;
    const unjudged = suitors.filter((task) => !this.#shown.has(hex(task.key)) && suits(current, task));
    if (!unjudged.length) return;
    this.#show(unjudged);
    this.update();
  }

  committedTo(hash: Uint8Array): Preferences {
    const recent = this.#superseded.filter(({ at }) => now() - at <= SUPERSEDED_MS).map((old) => old.preferences);
    const preferences = [this.#current, ...recent].find((each) => each && same(commitment(each), hash));
    need(preferences, "my preferences are altered");
    return preferences;
  }

  tick(): void {
    if (this.#shown.size && now() - this.#rankedAt >= RANK_EVERY_MS) this.update();
  }

  /** Judges every listing afresh. It tells the platform if the outcome differs, and says whether it did. */
  update(): boolean {
    const hasChanged = this.#restate();
    if (hasChanged) this.tell();
    return hasChanged;
  }

  tell(): void {
    if (!this.#current || this.#member.session === null) return;
    const preferences: Outgoing = ["Preferences", this.#current];
    this.#member.stir(); // Its next heartbeats have them asked for, if they are lost.
    this.#member.tell(preferences, this.#member.heartbeat());
  }

  #show(tasks: Listed[]) {
    if (!this.judge.ranksListings) return;
    for (const task of tasks) if (ifValid(() => paramsOf(task))) this.#shown.set(hex(task.key), task);
    this.#onShown();
  }

  #forget() {
    if (!this.#shown.size) return;
    this.#shown.clear();
    this.#onShown();
  }

  #restate() {
    const { identity, history, name } = this.#member;
    const [taste, term] = [this.judge.taste(this.shown), history.term];
    const stated = pack([term, taste]);
    this.#rankedAt = now();
    if (same(stated, this.#stated)) return false;
    this.#superseded = this.#superseded.filter(({ at }) => now() - at <= SUPERSEDED_MS);
    if (this.#current) this.#superseded.unshift({ preferences: this.#current, at: now() });
    const preferences = { ...taste, seller: name, term, salt: randomBytes(32) };
    const waiver = identity.sign("waiver", commitment(preferences));
    [this.#current, this.#stated] = [{ ...preferences, version: this.version + 1, waiver }, stated];
    return true;
  }
}
