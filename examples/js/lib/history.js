// The term that a member follows, and the recent commits under its coordinator's key.
import { EMPTY, hex, need, same, verify } from "./codec.js";

const KEPT = 1024;
const TERM_BYTES = 16;

export function readTerm(key, signed) {
  const term = verify(key, "term", signed);
  need(term.length === TERM_BYTES, "a term of the wrong length");
  return term;
}

export class History {
  #commits = new Map(); // by term and round
  term = EMPTY;
  signedTerm = EMPTY;
  last = null; // the latest commit of this term or an earlier one

  constructor(key) {
    this.key = key;
  }

  /** The highest round that is known to be committed in the term, or 0. */
  get round() {
    return this.last && same(this.last.term, this.term) ? this.last.round : 0;
  }

  follow(signedTerm) {
    const term = readTerm(this.key, signedTerm);
    need(Buffer.compare(term, this.term) >= 0, "an earlier term");
    Object.assign(this, { term, signedTerm });
  }

  /** Throws `Invalid` unless a proposal's header extends the term so far. */
  check({ term, since, round, previous }) {
    need(same(term, this.term), "another term");
    need(round > this.round, "that round is over");
    need(!this.round || round > this.round + 1 || same(previous, this.last.hash), "it does not extend the chain");
    need(since > 0 && since <= (this.round || round), "it misstates when its term began");
  }

  /** Notes a commit, unless it conflicts with another of its term, which is then returned. */
  add(commit) {
    const place = (step) => `${hex(commit.term)} ${commit.round + step}`;
    const [before, twin, after] = [-1, 0, 1].map((step) => this.#commits.get(place(step)));
    if (twin && !same(twin.hash, commit.hash)) return twin;
    if (before && !same(before.hash, commit.previous)) return before;
    if (after && !same(after.previous, commit.hash)) return after;
    this.#commits.set(place(0), commit);
    if (this.#commits.size > KEPT) this.#commits.delete(this.#commits.keys().next().value);
    const isLater = !this.last || (Buffer.compare(commit.term, this.last.term) || commit.round - this.last.round) > 0;
    if (isLater && Buffer.compare(commit.term, this.term) <= 0) this.last = commit;
  }
}
