// What every member does: its session, term, revocations and commits. A subclass handles message X in a method `onX`.
// An error that is not `Invalid` goes uncaught and ends the process, so a stopped member sends nothing more.
import { randomBytes } from "node:crypto";
import { constants } from "node:os";
import { EMPTY, hex, ifValid, need, same } from "./codec.js";
import { History } from "./history.js";
import { Identity } from "./identity.js";
import { Link } from "./link.js";
import { recordHash } from "./records.js";
import { VERSION } from "./schema.js";
import { State } from "./state.js";
import { Path } from "./transfer/path.js";

export const [RESEND_MS, MOVING_RESEND_MS] = [1000, 5000];
export const now = () => performance.now();

const [IDLE_HEARTBEAT_MS, SLOWEST_HELLO_MS] = [300_000, 60_000];

export class Member {
  coordinator = null;
  session = null;
  #nonce = randomBytes(16);
  #serial = 0;
  #paths = new Map(); // by the peer's key
  #nextAt = 0; // of the next Hello or heartbeat
  #stirredAt = 0; // when there was last news or work

  constructor(config, { coordinatorName, inboxes, heartbeatMs, keepaliveS }) {
    Object.assign(this, { config, coordinatorName, heartbeatMs });
    this.state = new State(config.statePath);
    const { fork, revocations, followed } = this.state.data;
    if (fork) throw new Error(`the ${coordinatorName} once signed conflicting commits; see ${config.statePath}`);
    this.identity = new Identity(config.keys);
    if (revocations) this.identity.revoke(Uint8Array.fromHex(revocations));
    this.history = new History(Uint8Array.fromHex(followed?.key ?? ""));
    if (followed) this.history.follow(Uint8Array.fromHex(followed.term));
    this.name = this.identity.me.name;
    this.link = new Link(config.broker, this.identity.me, {
      inboxes: inboxes(this.name), coordinatorName, keepaliveS,
      onUp: () => {
        [this.#nextAt, this.#stirredAt] = [0, now()];
        for (const path of this.#paths.values()) path.reconnected();
        this.tick();
      },
      onEnvelope: (envelope) => ifValid(() => this.#receive(envelope)),
    });
    setInterval(() => this.tick(), 100);
    for (const signal of ["SIGINT", "SIGTERM"]) {
      process.once(signal, () => this.leave(128 + constants.signals[signal]));
    }
  }

  #receive(envelope) {
    const opened = this.identity.open(envelope);
    const handle = () => this.#handle(opened, envelope);
    if (opened.stamp) this.path(opened.from).receive(opened, envelope.length, handle);
    else handle();
  }

  #handle({ from, messages }, envelope) {
    for (const [type, fields] of messages) {
      if (from.role === this.coordinatorName) {
        if (this.#isCoordinator(from)) this.heardAt = now();
        else if (type !== "Welcome" && (type !== "Notice" || this.session)) return this.#stranger(type, fields);
      }
      this[`on${type}`](fields, from, envelope);
    }
  }

  /** A coordinator that has not welcomed this member has just started, and perhaps with a new key. */
  #stranger(type, { code, session }) {
    if (type === "Call") this.#nextAt = 0;
    if (type === "Notice" && code === "rejoin" && session === 0) this.rejoin();
  }

  #isCoordinator(peer) {
    return this.coordinator !== null && same(peer.sign_key, this.coordinator.sign_key);
  }

  path(peer) {
    const publish = (...envelope) => this.#publish(peer, ...envelope);
    return this.#paths.getOrInsertComputed(hex(peer.sign_key), () => new Path(publish, () => this.link.tripMs));
  }

  #publish(peer, messages, stamp, echo) {
    const isCoordinator = peer.role === this.coordinatorName;
    if (isCoordinator && (this.session === null || !this.#isCoordinator(peer))) return false;
    if (!isCoordinator && this.identity.isRevoked(peer)) return;
    const numbers = isCoordinator ? { session: this.session, serial: ++this.#serial } : {};
    this.link.publish(peer.name, this.identity.sealed(peer, messages, { ...numbers, stamp, echo }));
  }

  /** Whether chunks are crossing the link, or have only just done so. */
  get isMoving() {
    return [...this.#paths.values()].some((path) => path.isBusy || path.isMoving);
  }

  tick() {
    for (const path of this.#paths.values()) path.tick();
    if (now() < this.#nextAt) return;
    if (this.session !== null) return this.tell(this.heartbeat());
    this.#nextAt = now() + Math.min(Math.max(RESEND_MS, (now() - this.#stirredAt) / 10), SLOWEST_HELLO_MS);
    const { signedTerm: term, last } = this.history;
    const hello = ["Hello", { nonce: this.#nonce, versions: [VERSION], term, last_commit: last?.envelope ?? EMPTY }];
    this.link.publish(this.coordinatorName, this.identity.signed(hello));
  }

  /** There is news or work, so speak soon, and often for a while. */
  stir() {
    this.#stirredAt = now();
    this.#nextAt = Math.min(this.#nextAt, now() + (this.session === null ? RESEND_MS : this.heartbeatMs));
  }

  /** Sends messages to the coordinator, if there is a session. */
  tell(...messages) {
    if (this.session !== null) this.send(this.coordinator, ...messages);
  }

  send(peer, ...messages) {
    this.path(peer).send(...messages);
  }

  /** The caller sends it. With no news, each gap is four times the last. */
  heartbeat(fields) {
    this.#nextAt = now() + Math.min(this.heartbeatMs + 3 * (now() - this.#stirredAt), IDLE_HEARTBEAT_MS);
    const { view } = this;
    return ["Heartbeat", { standing: 0, as_of: 0, free: {}, view, trip_ms: 0, moving: false, ...fields }];
  }

  rejoin() {
    [this.session, this.#nonce, this.#nextAt, this.#stirredAt] = [null, randomBytes(16), 0, now()];
  }

  async leave(code = 0) {
    this.tell(["Goodbye", {}]);
    await this.link.close();
    process.exit(code);
  }

  onWelcome(welcome, from) {
    const { nonce, version, session, term, revocations, terms, view } = welcome;
    if (this.session !== null || !same(nonce, this.#nonce) || version !== VERSION) return;
    this.#follow(from, term);
    if (terms?.bidding) throw new Error(`the manager runs ${terms.bidding}, whose privacy cost has no limit`);
    Object.assign(this, { coordinator: from, session, view: 0, heardAt: now() });
    this.stir();
    const { version: own, signed } = this.identity.revocations;
    if (own > revocations) this.tell(["RevocationList", { signed }]);
    this.welcomed(welcome);
    if (view) this.onView(view);
    this.joined();
  }

  /** A new key starts a new history, in which any term will do. */
  #follow({ sign_key: key }, signedTerm) {
    const history = same(key, this.history.key) ? this.history : new History(key);
    if (history.term.length && same(signedTerm, history.signedTerm)) return;
    history.follow(signedTerm);
    this.history = history;
    this.state.save({ followed: { key: hex(key), term: hex(signedTerm) } });
  }

  onNotice({ code, session }) {
    if (code === "revoked") throw new Error("this agent is revoked");
    if (session !== (this.session ?? 0)) return;
    if (code === "superseded") throw new Error("this identity is running somewhere else");
    if (code === "version") throw new Error(`the ${this.coordinatorName} does not speak version ${VERSION}`);
    if (this.session === null) return;
    if (code === "rejoin") this.rejoin();
    else this.joined();
  }

  onEcho({ wanted }, from) {
    if (wanted && this.#isCoordinator(from)) this.tell(this.heartbeat());
  }

  onView({ version, revocations }) {
    this.onRevocationList({ signed: revocations });
    this.view = version;
  }

  onRevocationList({ signed }) {
    if (signed.length && this.identity.revoke(signed)) this.state.save({ revocations: hex(signed) });
    if (this.identity.isRevoked(this.identity.me)) throw new Error("this agent is revoked");
  }

  onCommit({ header }, _from, envelope) {
    const commit = { ...header, hash: recordHash(header), envelope };
    const rival = this.history.add(commit);
    if (!rival) return commit;
    this.state.save({ fork: [hex(rival.envelope), hex(envelope)] });
    throw new Error(`the ${this.coordinatorName} signed conflicting commits; both are in ${this.state.path}`);
  }

  /** Handles a commit that came inside another message. */
  takeCommit(envelope) {
    const { last } = this.history;
    if (last && same(envelope, last.envelope)) return last;
    const copy = Buffer.from(envelope); // so that the history does not keep the whole outer message alive
    const { from, messages: [[type, fields] = []] } = this.identity.open(copy);
    need(type === "Commit" && this.#isCoordinator(from), "not the coordinator's commit");
    return this.onCommit(fields, from, copy);
  }
}

export function die(error) {
  console.error(`error: ${error.constructor === Error ? error.message : error.stack}`);
  process.exit(1);
}
