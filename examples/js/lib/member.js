// What every member does: its session, revocations and commits. A subclass handles message X in a method `onX`.
// An error that is not `Invalid` goes uncaught and ends the process, so a stopped member sends nothing more.
import { randomBytes } from "node:crypto";
import { constants } from "node:os";
import { hex, ifValid, need, same } from "./codec.js";
import { Identity } from "./identity.js";
import { Link } from "./link.js";
import { History, recordHash } from "./records.js";
import { VERSION } from "./schema.js";
import { State } from "./state.js";

export const RESEND_MS = 1000;
export const now = () => performance.now();

export class Member {
  history = new History();
  coordinator = null;
  session = null;
  #nonce = randomBytes(16);
  #serial = 0;
  #nextAt = 0; // of the next Hello or heartbeat

  constructor(config, { coordinatorName, inboxes, heartbeatMs }) {
    Object.assign(this, { config, coordinatorName, heartbeatMs });
    this.state = new State(config.statePath);
    const { fork, revocations } = this.state.data;
    if (fork) throw new Error(`the ${coordinatorName} once signed conflicting commits; see ${config.statePath}`);
    this.identity = new Identity(config.keys);
    if (revocations) this.identity.revoke(Buffer.from(revocations, "hex"));
    this.name = this.identity.me.name;
    this.link = new Link(config.broker, this.identity.me, inboxes(this.name), {
      onUp: () => {
        this.#nextAt = 0;
        this.tick();
      },
      onPayload: (envelope) => ifValid(() => this.#receive(envelope)),
    });
    setInterval(() => this.tick(), 100);
    for (const signal of ["SIGINT", "SIGTERM"]) {
      process.once(signal, () => this.leave(128 + constants.signals[signal]));
    }
  }

  #receive(envelope) {
    const { from, messages } = this.identity.open(envelope);
    for (const [type, fields] of messages) {
      if (from.role === this.coordinatorName) {
        if (this.#isCoordinator(from)) this.heardAt = now();
        else if (type !== "Welcome" && (type !== "Notice" || this.session !== null)) return;
      }
      this[`on${type}`](fields, from, envelope);
    }
  }

  #isCoordinator(peer) {
    return this.coordinator !== null && same(peer.sign_key, this.coordinator.sign_key);
  }

  tick() {
    if (now() < this.#nextAt) return;
    this.#nextAt = now() + (this.session === null ? RESEND_MS : this.heartbeatMs);
    if (this.session !== null) return this.tell(this.heartbeat());
    const hello = ["Hello", { nonce: this.#nonce, versions: [VERSION] }];
    this.link.publish(this.coordinatorName, this.identity.signed(hello));
  }

  /** Sends messages to the coordinator, if there is a session. */
  tell(...messages) {
    if (this.session === null) return;
    const envelope = this.identity.sealed(this.coordinator, messages, this.session, ++this.#serial);
    this.link.publish(this.coordinatorName, envelope);
  }

  /** Sends messages to another member. */
  send(peer, ...messages) {
    if (!this.identity.isRevoked(peer)) this.link.publish(peer.name, this.identity.sealed(peer, messages));
  }

  heartbeat(fields) {
    return ["Heartbeat", { standing: 0, as_of: 0, free: {}, view: this.view, call: this.call, ...fields }];
  }

  rejoin() {
    [this.session, this.#nonce, this.#nextAt] = [null, randomBytes(16), 0];
  }

  async leave(code = 0) {
    this.tell(["Goodbye", {}]);
    await this.link.close();
    process.exit(code);
  }

  onWelcome({ nonce, version, session, terms, view }, from) {
    if (this.session !== null || !same(nonce, this.#nonce) || version !== VERSION) return;
    if (terms?.bidding) throw new Error(`the manager runs ${terms.bidding}, whose privacy cost has no limit`);
    Object.assign(this, { coordinator: from, session, view: 0, call: 0, heardAt: now() });
    this.#nextAt = now() + this.heartbeatMs;
    if (view) this.onView(view);
    this.joined();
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
    const { head } = this.history;
    if (head.envelope && same(envelope, head.envelope)) return head;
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
