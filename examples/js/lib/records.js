// Records' hashes and Merkle proofs.
import { hash, pack, same } from "./codec.js";

export const recordHash = (h) =>
  hash("record", pack([h.round, h.attempt, h.previous, h.roster, h.body, h.outcome, h.term, h.since]));

export const orderHash = ({ servers, scores }) => hash("order", pack([servers, scores]));

export const leaf = (p) =>
  hash("pass", pack([
    p.id, p.kind, p.psi, p.table, p.label, p.fresh,
    p.device, p.terms.max_price, p.terms.max_latency_ms, p.revocations, p.once, p.order,
  ]));

const join = (a, b) => hash("node", Buffer.concat([a, b].sort(Buffer.compare)));

export const rootFrom = (start, proof) => proof.reduce(join, start);

export const proves = (proof, pass, root) => same(rootFrom(leaf(pass), proof), root);
