// Records' hashes and Merkle proofs.
import { compare, concat, same } from "./bytes.ts";
import { pack } from "./codec.ts";
import { hash } from "./crypto.ts";
import type { Header, Order, Pass } from "./schema.ts";

export const recordHash = (h: Header) =>
  hash("record", pack([h.round, h.attempt, h.previous, h.roster, h.body, h.outcome, h.term, h.since]));

export const orderHash = ({ servers, scores }: Order) => hash("order", pack([servers, scores]));

export function leaf({ id, kind, psi, table, label, fresh, device, terms, revocations, once, order }: Pass) {
  const request = [id, kind, psi, table, label, fresh];
  return hash("pass", pack([...request, device, terms.max_price, terms.max_latency_ms, revocations, once, order]));
}

const join = (a: Uint8Array, b: Uint8Array) => hash("node", concat(...[a, b].sort(compare)));

export const rootFrom = (start: Uint8Array, proof: Uint8Array[]) => proof.reduce(join, start);

export const proves = (proof: Uint8Array[], pass: Pass, root: Uint8Array) => same(rootFrom(leaf(pass), proof), root);
