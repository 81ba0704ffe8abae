// The shapes and routes of all that a device or a seller receives. A type is a predicate.
import { need, unpack } from "./codec.js";

export const VERSION = 2;
export const MAX_MESSAGE_BYTES = 8388608;
export const [CHUNK_BYTES, LEAST_CHUNK_BYTES, PROMPT_BYTES, TINY_BYTES] = [262144, 12288, 1024, 256];
export const MAX_RANGES = 64;
export const MAX_PAYLOAD_BYTES = 134217728;

const int = (low = -Infinity, high = Infinity) => (x) => Number.isSafeInteger(x) && x >= low && x <= high;
const str = (low = 0, high = Infinity) => (x) => typeof x === "string" && int(low, high)([...x].length);
const bin = (low = 0, high = Infinity) => (x) => x instanceof Uint8Array && int(low, high)(x.length);
const list = (item, most = Infinity) => (x) => Array.isArray(x) && x.length <= most && x.every(item);
const tuple = (...items) => (x) => Array.isArray(x) && x.length === items.length && items.every((is, i) => is(x[i]));
const isMap = (x) => x !== null && Object.getPrototypeOf(x ?? 0) === Object.prototype;
const map = (value) => (x) => isMap(x) && Object.values(x).every(value);
const record = (fields) => (x) => isMap(x) && Object.entries(fields).every(([key, is]) => is(x[key]));
const oneOf = (...values) => (x) => values.includes(x);
const orNil = (is) => (x) => x === null || is(x);
const name = (x) => typeof x === "string" && /^[A-Za-z0-9][A-Za-z0-9_-]{0,39}$/.test(x);

const [uint, bytes, bin32, token, kind] = [int(0), bin(), bin(32, 32), bin(0, 32), str(1, 100)];
const bool = oneOf(true, false);
const [ids, size, piece] = [list(uint, 1024), int(0, MAX_PAYLOAD_BYTES), bin(0, CHUNK_BYTES)];

const header = record({
  term: token, since: uint, round: uint, attempt: uint, previous: bin32, roster: bin32, body: bin32, outcome: bin32,
});
const kindTerms = record({ max_price: int(1), max_latency_ms: int(1) });
const terms = record({
  bidding: str(0, 500), horizon: uint, features: int(1, 4), default: kindTerms, kinds: map(kindTerms),
});
const pass = record({
  id: bin(16, 16), kind, psi: int(0, 100), table: token, label: int(), fresh: int(0, 1024),
  device: name, terms: kindTerms, revocations: uint, once: bool, order: bin32,
});
const order = record({ servers: list(str(0, 81)), scores: list(int(-(2 ** 40), 2 ** 40)) });
const contact = record({ credential: bytes, ack: bin(64, 64), slots: map(int(1, 4096)), edge: bytes });
const view = { version: uint, revocations: bytes, present: list(name) };
const listing = record({
  id: name, name: str(1, 100), params: str(0, 4096), price: uint, sellers: int(1, 20000), deliver_ms: uint,
});

const messages = list(tuple(str(), isMap));

const PARTS = {
  envelope: tuple(oneOf(1, VERSION), bytes, bytes, bytes),
  fragment: tuple(oneOf(VERSION), bin(8, 8), int(1, MAX_MESSAGE_BYTES), uint, bin(1)),
  body: tuple(str(), uint, uint, messages),
  "stamped body": tuple(str(), uint, uint, messages, uint, uint),
  credential: record({ zone: name, name, role: str(), owner: str(), sign_key: bin32, box_key: bin32 }),
  revocations: record({ version: uint, keys: list(bin32) }),
  Published: record({ buyer: name, credential: bytes, tasks: list(listing) }),
};

export function read(part, encoded) {
  const value = unpack(encoded);
  need(PARTS[part](value), `a malformed ${part}`);
  return value;
}

const [MANAGER, SUPPLIER, PLATFORM, BUYER] = ["manager>device", "supplier>device", "platform>seller", "buyer>seller"];
const sealed = (routes, fields) => ({ signed: false, routes, fits: record(fields) });
const signed = (routes, fields) => ({ signed: true, routes, fits: record(fields) });

export const MESSAGES = new Map(Object.entries({
  Welcome: sealed([MANAGER, PLATFORM], {
    nonce: token, version: uint, session: uint, term: bytes, revocations: uint, tally: map(uint),
    time_ms: uint, terms: orNil(terms), view: orNil(record(view)),
  }),
  Notice: sealed([MANAGER, PLATFORM], {
    code: oneOf("rejoin", "resend", "superseded", "revoked", "version"), session: uint,
  }),
  View: sealed([MANAGER, PLATFORM], view),
  Tally: sealed([MANAGER], { totals: map(uint) }),
  Commit: signed([MANAGER, PLATFORM], { header }),
  Call: signed([PLATFORM], {}),
  Listings: sealed([PLATFORM], { new: map(list(listing)), gone: list(bin(16, 16)) }),
  SellerProposal: sealed([PLATFORM], {
    header, last_commit: bytes, seller: name, commitment: bin32, suitors: bytes, matches: list(uint),
    proof: list(bin32), catalog: bin32, base: token, new: list(bytes), runs: list(tuple(uint, uint)),
  }),
  Receipt: sealed([BUYER], { stored: list(uint), refused: list(uint) }),
  Echo: sealed([MANAGER, SUPPLIER, PLATFORM, BUYER], { wanted: bool, trip_us: uint }),
  Fetch: sealed([SUPPLIER, BUYER], { id: uint, missing: list(tuple(uint, uint), MAX_RANGES) }),
  Chunk: sealed([SUPPLIER], { id: uint, offset: size, data: piece }),
  Table: sealed([MANAGER], { id: token, kind, edition: uint, shape: list(uint), weights: list(list(uint, 64), 256) }),
  Waiting: sealed([MANAGER], { kind, reason: oneOf("no_server", "unknown_kind") }),
  Passes: sealed([MANAGER], {
    commit: bytes, passes: list(pass), proofs: list(list(bin32)), orders: list(order), suppliers: list(contact),
    view: uint, editions: map(uint), maps: map(map(bytes)),
  }),
  RevocationList: sealed([SUPPLIER], { signed: bytes }),
  Progress: sealed([SUPPLIER], {
    ids, state: oneOf("running", "answered", "missing", "busy", "refused", "stale", "lost"), next: uint,
  }),
  Room: sealed([SUPPLIER], { server: name, slots: int(1, 4096) }),
  Results: sealed([SUPPLIER], {
    server: name, price: uint, ids, sizes: list(size), data: list(piece), packed: bool, times_us: list(uint),
  }),
  Failure: sealed([SUPPLIER], {
    id: uint, reason: str(0, 500), again: oneOf("never", "elsewhere", "anywhere"), alone: bool,
  }),
  Parts: sealed([SUPPLIER], { id: uint, offset: uint, data: piece }),
}));
