// The term that a member follows, and the recent commits under its coordinator's key.
import { compare, EMPTY, hex, same } from "./bytes.ts";
import { verify } from "./crypto.ts";
import { need } from "./errors.ts";
import { remember } from "./maps.ts";
import type { Header } from "./schema.ts";

const KEPT = 1024;
const TERM_BYTES = 16;

export interface Commit extends Header {
  hash: Uint8Array;
  envelope: Uint8Array;
}

export function readTerm(key: Uint8Array, signed: Uint8Array): Uint8Array {
  const term = verify(key, "term", signed);
  need(term.length === TERM_BYTES, "a term of the wrong length");
  return term;
}

export class History {
  readonly key: Uint8Array;
  term = EMPTY;
  signedTerm = EMPTY;
  last: Commit | null = null; // the latest commit of this term or an earlier one
  #commits = new Map<string, Commit>(); // by term and round

  constructor(key = EMPTY) {
    this.key = key;
  }

  /** The highest round that is known to be committed in the term, or 0. */
  get round(): number {
    return this.last && same(this.last.term, this.term) ? this.last.round : 0;
  }

  follow(signedTerm: Uint8Array): void {
    const term = readTerm(this.key, signedTerm);
    need(compare(term, this.term) >= 0, "an earlier term");
    [this.term, this.signedTerm] = [term, signedTerm];
  }

  /** Throws `Invalid` unless a proposal's header extends the term so far. */
  check({ term, since, round, previous }: Header): void {
    need(same(term, this.term), "another term");
    need(round > this.round, "that round is over");
    const before = this.round && round === this.round + 1 ? this.last : null;
    need(!before || same(previous, before.hash), "it does not extend the chain");
    need(since > 0 && since <= (this.round || round), "it misstates when its term began");
  }

  /** Notes a commit, unless it conflicts with another of its term, which is then returned. */
  add(commit: Commit): Commit | null {
    const place = (step: number) => `${hex(commit.term)} ${commit.round + step}`;
    const [before, twin, after] = [-1, 0, 1].map((step) => this.#commits.get(place(step)));
    if (twin && !same(twin.hash, commit.hash)) return twin;
    if (before && !same(before.hash, commit.previous)) return before;
    if (after && !same(after.previous, commit.hash)) return after;
    remember(this.#commits, place(0), commit, KEPT);
    const isLater = !this.last || (compare(commit.term, this.last.term) || commit.round - this.last.round) > 0;
    if (isLater && compare(commit.term, this.term) <= 0) this.last = commit;
    return null;
  }
}
