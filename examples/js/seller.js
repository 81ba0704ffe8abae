// A seller: node seller.js CONFIG
import { randomBytes } from "node:crypto";
import { EMPTY, Invalid, hex, ifValid, need, randomId, same } from "./lib/codec.js";
import { command } from "./lib/command.js";
import { loadConfig } from "./lib/config.js";
import { Catalogs, checkRow, commitment, placeOf, wanted } from "./lib/matching.js";
import { MOVING_RESEND_MS, Member, RESEND_MS, die, now } from "./lib/member.js";
import { recordHash } from "./lib/records.js";
import { LEAST_CHUNK_BYTES, TINY_BYTES } from "./lib/schema.js";

const MAX_CHECKED = 1024;
const MAX_DEADLINE_MS = 86_400_000;
const GRACE_MS = 10_000; // after `deliver_ms`, for a receipt that was lost

class Seller extends Member {
  #checked = new Map(); // by record: the matches that its commit would make
  #catalogs = new Catalogs();
  #deliveries = new Map();
  #nextId = randomId();
  #moving = false; // as the platform was last told

  constructor(config) {
    const inboxes = (name) => [`${name}/platform`, `${name}/buyer`, "_trading/platform"];
    super(config, { coordinatorName: "platform", inboxes, heartbeatMs: 500, keepaliveS: 15 });
    this.collectors = Object.values(config.collectors).map((collector) => command(collector, config.folder));
    if (!this.collectors.length) throw new Error("the config has no [collectors]");
    if (config.rank) throw new Error("rank names a Python function, which this seller cannot run; use where");
    this.preferences = {
      version: 0,
      seller: this.name,
      term: EMPTY,
      tasks: Object.keys(config.collectors).map(wanted),
      min_price: Math.round(config.min_price * 1e6),
      capacity: config.capacity,
      where: readWhere(config.where),
      ranked: null,
      refused: [],
    };
  }

  /** Preferences and votes hold for one term. Deliveries that have begun go on. */
  welcomed() {
    const [{ term }, { preferences }] = [this.history, this];
    if (same(term, preferences.term)) return;
    this.#checked.clear();
    Object.assign(preferences, { version: preferences.version + 1, term, salt: randomBytes(32) });
    preferences.waiver = this.identity.sign("waiver", commitment(preferences));
  }

  heartbeat() {
    const [standing, as_of] = [this.preferences.version, this.history.round];
    return super.heartbeat({ standing, as_of, trip_ms: Math.round(this.link.tripMs), moving: this.#moving });
  }

  joined() {
    this.tell(["Preferences", this.preferences], this.heartbeat());
  }

  onListings() {} // Only a seller that ranks listings itself needs them.

  onCall() {
    if (this.session === null) this.stir();
    else this.tell(this.heartbeat());
  }

  onView(view) {
    super.onView(view);
    this.tell(this.heartbeat());
  }

  onSellerProposal(proposal) {
    if (proposal.last_commit.length) ifValid(() => this.takeCommit(proposal.last_commit));
    const record = recordHash(proposal.header);
    try {
      const matches = this.#check(proposal);
      this.#checked.set(hex(record), matches);
      if (this.#checked.size > MAX_CHECKED) this.#checked.delete(this.#checked.keys().next().value);
      this.stir(); // Its next heartbeat has a lost commit sent again.
      this.tell(this.heartbeat(), ["Ack", { record, signature: this.identity.sign("ack", record) }]);
    } catch (error) {
      if (!(error instanceof Invalid)) throw error;
      this.tell(["Refusal", { record, reason: error.message.slice(0, 200) }]);
    }
  }

  #check(proposal) {
    this.history.check(proposal.header);
    return checkRow(proposal, this.preferences, this.#catalogs).map(({ credential, ...task }) => {
      const buyer = this.identity.peer(credential);
      need(buyer.role === "buyer" && buyer.name === task.buyer, `the credential is not ${task.buyer}'s`);
      return { task, buyer };
    });
  }

  onCommit(...message) {
    const commit = super.onCommit(...message);
    for (const match of this.#checked.get(hex(commit.hash)) ?? []) this.#deliver(match, commit);
    this.#checked.delete(hex(commit.hash));
    return commit;
  }

  async #deliver({ task, buyer }, commit) {
    const withinMs = Math.min(task.deliver_ms, MAX_DEADLINE_MS);
    const until = now() + withinMs + GRACE_MS;
    let data = null;
    try {
      const collect = this.collectors[placeOf(this.preferences.tasks, task)];
      const line = { name: task.name, params: JSON.parse(task.params), price: task.price / 1e6, buyer: task.buyer };
      data = await collect(`${JSON.stringify(line)}\n`, withinMs);
    } catch (error) {
      console.error(`${task.name}: ${error.message}`);
    }
    const [id, failed] = [this.#nextId++, data === null];
    data ??= EMPTY;
    const fields = { id, commit: commit.envelope, task: task.id, failed, packed: false, size: data.length };
    const announce = (inline) => ["Deliver", { ...fields, data: inline }];
    this.#deliveries.set(id, { buyer, data, announce, until, offeredAt: now(), gap: RESEND_MS });
    this.#tellIfMoving(data.length > LEAST_CHUNK_BYTES); // before the chunks, behind which it would wait
    this.path(buyer).uploads.offer(id, data, announce);
  }

  /** The platform does not back off a seller that is slow to vote because its link is full. */
  #tellIfMoving(isAboutTo = false) {
    if (this.#moving === (isAboutTo || this.isMoving)) return;
    this.#moving = !this.#moving;
    this.tell(this.heartbeat());
  }

  tick() {
    super.tick();
    this.#tellIfMoving();
    if (this.#deliveries.size) this.link.watch();
    for (const [id, delivery] of this.#deliveries) {
      if (now() > delivery.until) this.#drop(id);
      else this.#repeat(id, delivery);
    }
  }

  /** A repeat has no data to speak of. A buyer that lacks some fetches it. */
  #repeat(id, delivery) {
    const { buyer, data, announce, offeredAt, gap } = delivery;
    const path = this.path(buyer);
    if (path.isMoving && path.uploads.has(id)) delivery.offeredAt = now();
    else if (now() - offeredAt >= Math.max(gap, path.isMoving ? MOVING_RESEND_MS : 0)) {
      path.send(announce(data.length <= TINY_BYTES ? data : EMPTY));
      Object.assign(delivery, { offeredAt: now(), gap: Math.min(2 * gap, 8 * RESEND_MS) });
    }
  }

  #drop(id) {
    this.path(this.#deliveries.get(id).buyer).uploads.stop(id);
    this.#deliveries.delete(id);
  }

  #owed(id, buyer) {
    const delivery = this.#deliveries.get(id);
    return delivery && same(delivery.buyer.sign_key, buyer.sign_key) ? delivery : null;
  }

  onFetch(fetch, from) {
    const delivery = this.#owed(fetch.id, from);
    if (delivery) this.path(from).uploads.answer(fetch, delivery.data);
  }

  onReceipt({ stored, refused }, from) {
    for (const id of [...stored, ...refused]) if (this.#owed(id, from)) this.#drop(id);
  }
}

function readWhere(where) {
  const lists = Object.entries(where).map(([name, values]) => [name, [values].flat()]);
  if (typeof where !== "object" || Array.isArray(where) || lists.some(([, values]) => values.some((value) => typeof value === "object"))) {
    throw new Error('write where as in  where = { district = ["north"] }');
  }
  return Object.fromEntries(lists.map(([name, values]) => [name, values.map(String)]));
}

process.on("uncaughtException", die);
if (process.argv.length !== 3) throw new Error("usage: node seller.js CONFIG");
const defaults = { capacity: 1, min_price: 0, where: {}, rank: null, collectors: {} };
new Seller(loadConfig(process.argv[2], "seller", defaults, { onlyThese: true }));
