// A real seller, before a platform and a buyer that do what a test tells them.
import assert from "node:assert/strict";
import type { TestContext } from "node:test";
import { concat, EMPTY, randomBytes } from "../core/bytes.ts";
import { pack, unpack } from "../core/codec.ts";
import { hash, unseal } from "../core/crypto.ts";
import { Seller, type SellerOptions, type Store, type Wishes } from "../core/index.ts";
import { recordHash } from "../core/records.ts";
import { type Header, type Listing, type Outgoing, read } from "../core/schema.ts";
import { listed } from "../core/trading/catalogs.ts";
import { commitment, type Preferences } from "../core/trading/taste.ts";
import { BROKER, FakeBroker } from "./broker.ts";
import { agent, keysOf } from "./vectors.ts";
import { virtualTime } from "./virtual-time.ts";

export const WISHES: Wishes = { tasks: ["noise", "air"], minPrice: 0, capacity: 1, where: {} };
export const NOISE: Listing = { id: "n", name: "noise", params: "{}", price: 100_000, sellers: 1, deliver_ms: 30_000 };
export const AIR: Listing = { ...NOISE, id: "a", name: "air", params: '{"unit":"ppm"}', price: 2_000_000 };

interface Sent {
  Hello: { nonce: Uint8Array };
  Preferences: Preferences;
  Ack: object;
  Refusal: { reason: string };
  Goodbye: object;
  Deliver: { id: number; failed: boolean; packed: boolean; size: number; data: Uint8Array };
  Chunk: { data: Uint8Array };
  Recall: { first: number; last: number };
}

/** As a browser's, it holds copies, and only what `write` has resolved outlasts a restart. */
export class SlowStore implements Store {
  readonly data: Map<string, unknown>;
  readonly durable: Map<string, unknown>;
  gate: () => Promise<void> = async () => {};

  constructor(durable = new Map<string, unknown>()) {
    [this.data, this.durable] = [structuredClone(durable), structuredClone(durable)];
  }

  async write(changes: Record<string, unknown>) {
    const apply = (map: Map<string, unknown>) => {
      for (const [key, value] of Object.entries(changes)) value === undefined ? map.delete(key) : map.set(key, value);
    };
    apply(this.data);
    await this.gate();
    apply(this.durable);
  }
}

export class Market {
  readonly pass: ReturnType<typeof virtualTime>;
  readonly broker: FakeBroker;
  readonly stops: (Error & { code?: string })[] = [];
  seller!: Seller;
  store = new SlowStore();
  #parties = { platform: agent("platform"), buyer: agent("buyer") };
  #stamps = { platform: 0, buyer: 0 };
  #sent: Outgoing[] = [];
  #term = randomBytes(16);
  #last = { round: 0, hash: new Uint8Array(32) as Uint8Array };

  constructor(t: TestContext) {
    this.pass = virtualTime(t);
    this.broker = new FakeBroker(t);
    this.broker.onPublish = (to, envelope) => {
      const [, credential, nonce, payload] = read("envelope", envelope);
      const { shared } = this.#parties[to as "platform" | "buyer"].peer(credential);
      const body = unpack(nonce.length ? unseal(shared, nonce, payload) : payload.subarray(64));
      this.#sent.push(...(body as [string, number, number, Outgoing[]])[3]);
    };
  }

  /** Starts a seller on what the last one had made durable, as if that had been killed. */
  async start(options: Partial<SellerOptions> = {}) {
    this.store = new SlowStore(this.store.durable);
    if (this.seller) {
      this.broker.client.isSilent = true;
      await this.seller.leave();
    }
    this.#sent = [];
    const defaults = {
      wishes: WISHES,
      collect: async () => Uint8Array.of(7),
      onStop: this.stops.push.bind(this.stops),
    };
    this.seller = new Seller({ keys: keysOf("seller"), broker: BROKER, store: this.store, ...defaults, ...options });
    await this.pass();
    const term = concat(this.#parties.platform.sign("term", this.#term), this.#term);
    const rest = { version: 2, session: 5, term, revocations: 0, tally: {}, time_ms: 0, terms: null, view: null };
    for (const { nonce } of this.sent("Hello")) await this.send("platform", ["Welcome", { nonce, ...rest }]);
  }

  sent<Type extends keyof Sent>(type: Type) {
    return this.#sent.filter(([each]) => each === type).map(([, fields]) => fields as Sent[Type]);
  }

  last<Type extends keyof Sent>(type: Type) {
    return this.sent(type).at(-1) ?? assert.fail(`it has sent no ${type}`);
  }

  async send(role: "platform" | "buyer", message: Outgoing) {
    const party = this.#parties[role];
    this.broker.client.receive(
      party.sealed(party.peer(keysOf("seller").credential), [message], { stamp: ++this.#stamps[role] }),
    );
    await this.pass();
  }

  list(tasks: Listing[], gone: Listing[] = []) {
    return this.send("platform", ["Listings", { new: { buyer: tasks }, gone: gone.map(keyOf) }]);
  }

  /** Proposes that the seller does the first task, and turns down the others. */
  async propose(tasks: Listing[], preferences = this.last("Preferences")): Promise<Header> {
    const { credential } = keysOf("buyer");
    const catalog = hash(
      "catalog",
      pack([[hash("page", pack(["buyer", credential, tasks.map(keyOf)]))], [tasks.length]]),
    );
    const suitors = Uint8Array.of(2 ** tasks.length - 1);
    const row = { catalog, seller: "seller", commitment: commitment(preferences), suitors, matches: [0] };
    const [outcome, { round, hash: previous }] = [hash("row", pack(Object.values(row))), this.#last];
    const header = {
      term: this.#term,
      since: 1,
      round: round + 1,
      attempt: 0,
      previous,
      outcome,
      roster: outcome,
      body: outcome,
    };
    const shown = { base: EMPTY, new: [pack({ buyer: "buyer", credential, tasks })], runs: [[0, tasks.length]] };
    await this.send("platform", ["SellerProposal", { header, last_commit: EMPTY, proof: [], ...row, ...shown }]);
    return header;
  }

  async commit(header: Header) {
    this.#last = { round: header.round, hash: recordHash(header) };
    this.broker.client.receive(this.#parties.platform.signed(["Commit", { header }]));
    await this.pass();
  }

  async match(task: Listing) {
    await this.commit(await this.propose([task]));
  }

  confirm(id = this.last("Deliver").id) {
    return this.send("buyer", ["Receipt", { stored: [id], refused: [] }]);
  }
}

export const keyOf = (task: Listing) => listed("buyer", task).key;
