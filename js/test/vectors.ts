// docs/vectors.json, whose agents are each named for their role.
import { readFileSync } from "node:fs";
import { Identity, type Keys } from "../core/identity.ts";
import type { Fields, Header, Order, Pass } from "../core/schema.ts";
import type { Preferences } from "../core/trading/taste.ts";

type Cases<T> = (T & { valid: boolean; why: string })[];

interface Vectors {
  site_key: Uint8Array;
  agents: Record<string, Omit<Keys, "site_key">>;
  messages: Cases<{
    type: string;
    from: string;
    to: string;
    fields: object;
    envelope: Uint8Array;
    stamp: number;
    echo: number;
  }>;
  fragments: Cases<{ payloads: Uint8Array[]; envelope: Uint8Array }>;
  values: Cases<{ packed: Uint8Array; value: unknown }>;
  terms: Cases<{ signed: Uint8Array; term: Uint8Array }>;
  histories: Cases<{ headers: Header[]; records: Uint8Array[] }>;
  tables: Cases<Fields<"Table"> & { epsilon: number }>;
  passes: Cases<{
    decoded: { body: { passes: Pass[]; orders: Order[] } };
    header: Header;
    record: Uint8Array;
    leaves: Uint8Array[];
    proofs: Uint8Array[][];
  }>;
  matchings: Cases<{ for_sellers: Fields<"SellerProposal">[]; preferences: Preferences[]; refused_by: string[] }>;
}

const text = readFileSync(new URL("../../docs/vectors.json", import.meta.url), "utf8");
export const vectors: Vectors = JSON.parse(text, (_, x) =>
  typeof x?.hex === "string" ? Uint8Array.fromHex(x.hex) : x,
);

export const keysOf = (role: string): Keys => ({ site_key: vectors.site_key, ...vectors.agents[role] });
export const agent = (role: string) => new Identity(keysOf(role));
