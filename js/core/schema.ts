// The shapes and routes of all that a device or a seller receives.
import { unpack } from "./codec.ts";
import { need } from "./errors.ts";
import { CHUNK_BYTES, MAX_MESSAGE_BYTES, MAX_PAYLOAD_BYTES, MAX_RANGES, VERSION } from "./limits.ts";
import { bin, type Is, int, isMap, list, map, name, oneOf, orNil, record, type Shape, str, tuple } from "./shapes.ts";

const [uint, bytes, bin32, token, kind] = [int(0), bin(), bin(32, 32), bin(0, 32), str(1, 100)];
const bool = oneOf(true, false);
const [ids, size, piece] = [list(uint, 1024), int(0, MAX_PAYLOAD_BYTES), bin(0, CHUNK_BYTES)];

const header = record({
  term: token,
  since: uint,
  round: uint,
  attempt: uint,
  previous: bin32,
  roster: bin32,
  body: bin32,
  outcome: bin32,
});
const kindTerms = record({ max_price: int(1), max_latency_ms: int(1) });
const terms = record({
  bidding: str(0, 500),
  horizon: uint,
  features: int(1, 4),
  default: kindTerms,
  kinds: map(kindTerms),
});
const pass = record({
  id: bin(16, 16),
  kind,
  psi: int(0, 100),
  table: token,
  label: int(),
  fresh: int(0, 1024),
  device: name,
  terms: kindTerms,
  revocations: uint,
  once: bool,
  order: bin32,
});
const order = record({ servers: list(str(0, 81)), scores: list(int(-(2 ** 40), 2 ** 40)) });
const contact = record({ credential: bytes, ack: bin(64, 64), slots: map(int(1, 4096)), edge: bytes });
const view = { version: uint, revocations: bytes, present: list(name) };
const listing = record({
  id: name,
  name: str(1, 100),
  params: str(0, 4096),
  price: uint,
  sellers: int(1, 20000),
  deliver_ms: uint,
});

const credential = record({ zone: name, name, role: str(), owner: str(), sign_key: bin32, box_key: bin32 });
const messages = list(tuple(str(), isMap));

const PARTS = {
  envelope: tuple(oneOf(1, VERSION), bytes, bytes, bytes),
  fragment: tuple(oneOf(VERSION), bin(8, 8), int(1, MAX_MESSAGE_BYTES), uint, bin(1)),
  body: tuple(str(), uint, uint, messages),
  "stamped body": tuple(str(), uint, uint, messages, uint, uint),
  credential,
  revocations: record({ version: uint, keys: list(bin32) }),
  Published: record({ buyer: name, credential: bytes, tasks: list(listing) }),
};

export function read<Part extends keyof typeof PARTS>(part: Part, encoded: Uint8Array) {
  const value = unpack(encoded);
  need(PARTS[part](value), `a malformed ${part}`);
  return value as Shape<(typeof PARTS)[Part]>;
}

const [MANAGER, SUPPLIER, PLATFORM, BUYER] = ["manager>device", "supplier>device", "platform>seller", "buyer>seller"];
const sealed = <Checks extends Record<string, Is<unknown>>>(routes: string[], fields: Checks) => ({
  signed: false,
  routes,
  fits: record(fields),
});
const signed = <Checks extends Record<string, Is<unknown>>>(routes: string[], fields: Checks) => ({
  signed: true,
  routes,
  fits: record(fields),
});

const MESSAGES = {
  Welcome: sealed([MANAGER, PLATFORM], {
    nonce: token,
    version: uint,
    session: uint,
    term: bytes,
    revocations: uint,
    tally: map(uint),
    time_ms: uint,
    terms: orNil(terms),
    view: orNil(record(view)),
  }),
  Notice: sealed([MANAGER, PLATFORM], {
    code: oneOf("rejoin", "resend", "superseded", "revoked", "version"),
    session: uint,
  }),
  View: sealed([MANAGER, PLATFORM], view),
  Tally: sealed([MANAGER], { totals: map(uint) }),
  Commit: signed([MANAGER, PLATFORM], { header }),
  Call: signed([PLATFORM], {}),
  Listings: sealed([PLATFORM], { new: map(list(listing)), gone: list(bin(16, 16)) }),
  SellerProposal: sealed([PLATFORM], {
    header,
    last_commit: bytes,
    seller: name,
    commitment: bin32,
    suitors: bytes,
    matches: list(uint),
    proof: list(bin32),
    catalog: bin32,
    base: token,
    new: list(bytes),
    runs: list(tuple(uint, uint)),
  }),
  Receipt: sealed([BUYER], { stored: list(uint), refused: list(uint) }),
  Statement: sealed([BUYER], { first: uint, until: uint, charges: list(record({ ids, time_s: uint }), 1024) }),
  Echo: sealed([MANAGER, SUPPLIER, PLATFORM, BUYER], { wanted: bool, trip_us: uint }),
  Fetch: sealed([SUPPLIER, BUYER], { id: uint, missing: list(tuple(uint, uint), MAX_RANGES) }),
  Chunk: sealed([SUPPLIER], { id: uint, offset: size, data: piece }),
  Table: sealed([MANAGER], { id: token, kind, edition: uint, shape: list(uint), weights: list(list(uint, 64), 256) }),
  Waiting: sealed([MANAGER], { kind, reason: oneOf("no_server", "unknown_kind") }),
  Passes: sealed([MANAGER], {
    commit: bytes,
    passes: list(pass),
    proofs: list(list(bin32)),
    orders: list(order),
    suppliers: list(contact),
    view: uint,
    editions: map(uint),
    maps: map(map(bytes)),
  }),
  RevocationList: sealed([SUPPLIER], { signed: bytes }),
  Progress: sealed([SUPPLIER], {
    ids,
    state: oneOf("running", "answered", "missing", "busy", "refused", "stale", "lost"),
    next: uint,
  }),
  Room: sealed([SUPPLIER], { server: name, slots: int(1, 4096) }),
  Results: sealed([SUPPLIER], {
    server: name,
    price: uint,
    ids,
    sizes: list(size),
    data: list(piece),
    packed: bool,
    times_us: list(uint),
  }),
  Failure: sealed([SUPPLIER], {
    id: uint,
    reason: str(0, 500),
    again: oneOf("never", "elsewhere", "anywhere"),
    alone: bool,
  }),
  Parts: sealed([SUPPLIER], { id: uint, offset: uint, data: piece }),
};

export const RULES = new Map(Object.entries(MESSAGES));

export type Credential = Shape<typeof credential>;
export type Header = Shape<typeof header>;
export type Listing = Shape<typeof listing>;
export type Order = Shape<typeof order>;
export type Pass = Shape<typeof pass>;

export type MessageType = keyof typeof MESSAGES;
export type Fields<Type extends MessageType> = Shape<(typeof MESSAGES)[Type]["fits"]>;
export type Incoming = { [Type in MessageType]: [Type, Fields<Type>] }[MessageType];
export type Outgoing = [type: string, fields: object];
