// Records' hashes, Merkle proofs, and the recent history of commits.
import { hash, pack, same } from "./codec.js";

const KEPT = 1024;

export const recordHash = (h) => hash("record", pack([h.round, h.attempt, h.previous, h.roster, h.body, h.outcome]));

export const leaf = (e) =>
  hash("entry", pack([e.device, e.kind, e.table, e.label, e.ids, e.supplier, e.server, e.score]));

const join = (a, b) => hash("node", Buffer.concat([a, b].sort(Buffer.compare)));

export const proves = (proof, entry, root) => same(proof.reduce(join, leaf(entry)), root);

export class History {
  #rounds = new Map();
  head = { round: 0, hash: Buffer.alloc(32) };

  /** Notes a commit, unless it conflicts with an earlier one, which is then returned. */
  add(commit) {
    const [before, twin, after] = [-1, 0, 1].map((step) => this.#rounds.get(commit.round + step));
    if (twin && !same(twin.hash, commit.hash)) return twin;
    if (before && !same(before.hash, commit.previous)) return before;
    if (after && !same(after.previous, commit.hash)) return after;
    this.#rounds.set(commit.round, commit);
    if (this.#rounds.size > KEPT) this.#rounds.delete(this.#rounds.keys().next().value);
    if (commit.round > this.head.round) this.head = commit;
  }
}
