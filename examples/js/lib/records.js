// Records' hashes, Merkle proofs, and the recent history of commits.
import { hash, pack, same } from "./codec.js";

const KEPT = 1024;

export const recordHash = (h) => hash("record", pack([h.round, h.attempt, h.previous, h.roster, h.body, h.outcome]));

export const orderHash = ({ servers, scores }) => hash("order", pack([servers, scores]));

export const leaf = (p) =>
  hash("pass", pack([
    p.id, p.kind, p.psi, p.table, p.label, p.fresh,
    p.device, p.terms.max_price, p.terms.max_latency_ms, p.revocations, p.once, p.order,
  ]));

const join = (a, b) => hash("node", Buffer.concat([a, b].sort(Buffer.compare)));

export const rootFrom = (start, proof) => proof.reduce(join, start);

export const proves = (proof, pass, root) => same(rootFrom(leaf(pass), proof), root);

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
