// What every member does: its session, term, revocations and commits. Its role is told of all the rest.
import { copy, EMPTY, fromHex, hex, randomBytes, same } from "./bytes.ts";
import { now } from "./clock.ts";
import { Invalid, messageOf, need, Stop, type StopCode } from "./errors.ts";
import { type Commit, History } from "./history.ts";
import { Identity, type Keys, type Opened, type Peer } from "./identity.ts";
import { RESEND_MS, VERSION } from "./limits.ts";
import { type Broker, Link } from "./link.ts";
import { getOrMake } from "./maps.ts";
import { recordHash } from "./records.ts";
import type { Fields, Header, Incoming, MessageType, Outgoing } from "./schema.ts";
import { Memory, type Store } from "./store.ts";
import { Path } from "./transfer/path.ts";

const [TICK_MS, IDLE_HEARTBEAT_MS, SLOWEST_HELLO_MS] = [100, 300_000, 60_000];

export interface MemberOptions {
  keys: Keys;
  broker: Broker;
  store: Store;
  /** The agent cannot go on, and has closed its link. An error with no code may be a fault of ours. */
  onStop(error: Error & { code?: StopCode }): void;
}

type Handler<Type extends MessageType> = (fields: Fields<Type>, from: Peer, envelope: Uint8Array) => void;
type Handlers = { [Type in MessageType]?: Handler<Type> };

export interface Role {
  coordinatorName: string;
  /** The TO/ROLE pairs to subscribe to. */
  inboxes(name: string): string[];
  heartbeatMs: number;
  keepaliveS: number;
  /** Each runs after the member's own, if it has one. */
  handlers: Handlers;
  /** What it adds to a heartbeat. */
  heartbeat?(): object;
  welcomed(welcome: Fields<"Welcome">): void;
  /** It has a session, or the coordinator asks for its standing input again. */
  joined(): void;
  committed?(commit: Commit): void;
  linkUp?(): void;
  /** The link or the session has come or gone. */
  changed?(): void;
  tick(): void;
  /** It has left or stopped, and must save nothing more. */
  ended(): void;
}

export class Member {
  readonly identity: Identity;
  readonly memory: Memory;
  readonly link: Link;
  history = new History();
  coordinator: Peer | null = null;
  session: number | null = null;
  view = 0;
  heardAt = 0; // from the coordinator
  hasEnded = false;
  #role: Role;
  #onStop: MemberOptions["onStop"];
  #timer: ReturnType<typeof setInterval>;
  #closed = Promise.resolve();
  #nonce = randomBytes(16);
  #serial = 0;
  #paths = new Map<string, Path>(); // by the peer's key
  #nextAt = 0; // of the next Hello or heartbeat
  #stirredAt = 0; // when there was last news or work

  #handlers: Handlers = {
    Welcome: (welcome, from) => this.#onWelcome(welcome, from),
    Notice: (notice) => this.#onNotice(notice),
    Echo: ({ wanted }, from) => wanted && this.#isCoordinator(from) && this.beat(),
    View: ({ version, revocations }) => {
      this.#revoke(revocations);
      this.view = version;
    },
    RevocationList: ({ signed }) => this.#revoke(signed),
    Commit: ({ header }, _from, envelope) => this.#onCommit(header, copy(envelope)),
  };

  /** The role is not called before the constructor returns. */
  constructor({ keys, broker, store, onStop }: MemberOptions, role: Role) {
    [this.#role, this.#onStop] = [role, onStop];
    this.identity = new Identity(keys);
    this.memory = new Memory(store, (error) => this.#stop(error));
    const revocations = this.memory.get<string>("revocations");
    if (revocations) this.identity.revoke(fromHex(revocations));
    const followed = this.memory.get<{ key: string; term: string }>("followed");
    if (followed) {
      this.history = new History(fromHex(followed.key));
      this.history.follow(fromHex(followed.term));
    }
    this.link = new Link(broker, this.identity.me, {
      inboxes: role.inboxes(this.name),
      coordinatorName: role.coordinatorName,
      keepaliveS: role.keepaliveS,
      onUp: () => this.run(() => this.#onUp()),
      onDown: () => role.changed?.(),
      onEnvelope: (envelope) => this.run(() => this.#receive(envelope)),
      onRefused: (error) => this.#stop(error),
    });
    this.#timer = setInterval(() => this.run(() => this.#tick()), TICK_MS);
    if (this.memory.get("fork")) queueMicrotask(() => this.#stop(this.#fork()));
  }

  get name(): string {
    return this.identity.me.name;
  }

  /** Whether chunks are crossing the link, or have only just done so. */
  get isMoving(): boolean {
    return [...this.#paths.values()].some((path) => path.isBusy || path.isMoving);
  }

  /** Every event goes through here. Invalid input is dropped, and any other error stops the agent. */
  run(action: () => void): void {
    try {
      if (!this.hasEnded) action();
    } catch (error) {
      if (!(error instanceof Invalid)) this.#stop(error);
    }
  }

  path(peer: Peer): Path {
    const publish = (messages: Outgoing[], stamp: number, echo: number) => this.#seal(peer, messages, stamp, echo);
    return getOrMake(this.#paths, hex(peer.sign_key), () => new Path(publish, () => this.link.tripMs));
  }

  send(peer: Peer, ...messages: Outgoing[]): void {
    this.path(peer).send(...messages);
  }

  /** Sends messages to the coordinator, if there is a session. */
  tell(...messages: Outgoing[]): void {
    if (this.coordinator && this.session !== null) this.send(this.coordinator, ...messages);
  }

  /** The caller sends it. With no news, each gap is four times the last. */
  heartbeat(): Outgoing {
    this.#nextAt = now() + Math.min(this.#role.heartbeatMs + 3 * (now() - this.#stirredAt), IDLE_HEARTBEAT_MS);
    const idle = { standing: 0, as_of: 0, free: {}, view: this.view, trip_ms: 0, moving: false };
    return ["Heartbeat", { ...idle, ...this.#role.heartbeat?.() }];
  }

  beat(): void {
    if (this.session !== null) this.tell(this.heartbeat());
  }

  /** There is news or work, so speak soon, and often for a while. */
  stir(): void {
    this.#stirredAt = now();
    this.#nextAt = Math.min(this.#nextAt, now() + (this.session === null ? RESEND_MS : this.#role.heartbeatMs));
  }

  /** The program has been frozen or cut off, so the link may be dead, and the coordinator may count it as away. */
  wake(): void {
    this.run(() => {
      this.link.wake(this.isMoving);
      [this.#nextAt, this.#stirredAt] = [0, now()];
      this.#speak();
    });
  }

  rejoin(): void {
    [this.session, this.#nonce, this.#nextAt, this.#stirredAt] = [null, randomBytes(16), 0, now()];
    this.#role.changed?.();
  }

  /** Handles a commit that came inside another message. */
  takeCommit(envelope: Uint8Array): Commit {
    const { last } = this.history;
    if (last && same(envelope, last.envelope)) return last;
    const own = copy(envelope);
    const { from, messages } = this.identity.open(own);
    const message = messages.at(0);
    need(message?.[0] === "Commit" && this.#isCoordinator(from), "not the coordinator's commit");
    return this.#onCommit(message[1].header, own);
  }

  leave(): Promise<void> {
    this.run(() => {
      this.tell(["Goodbye", {}]);
      this.#end();
    });
    return this.#closed;
  }

  #stop(error: unknown) {
    if (this.hasEnded) return;
    this.link.close();
    this.#end();
    this.#closed.then(() => this.#onStop(error instanceof Error ? error : new Error(messageOf(error))));
  }

  #end() {
    this.hasEnded = true;
    clearInterval(this.#timer);
    this.#closed = this.memory.settled().then(() => this.link.close());
    this.#role.ended();
  }

  #onUp() {
    [this.#nextAt, this.#stirredAt] = [0, now()];
    for (const path of this.#paths.values()) path.reconnected();
    this.#role.linkUp?.();
    this.#role.changed?.();
    this.#tick();
  }

  #tick() {
    this.link.tick();
    for (const path of this.#paths.values()) path.tick();
    this.#speak();
    this.#role.tick();
  }

  #speak() {
    if (now() < this.#nextAt || !this.link.up) return;
    if (this.session !== null) return this.beat();
    this.#nextAt = now() + Math.min(Math.max(RESEND_MS, (now() - this.#stirredAt) / 10), SLOWEST_HELLO_MS);
    const { signedTerm: term, last } = this.history;
    const hello = { nonce: this.#nonce, versions: [VERSION], term, last_commit: last?.envelope ?? EMPTY };
    this.#publish(this.#role.coordinatorName, this.identity.signed(["Hello", hello]));
  }

  #seal(peer: Peer, messages: Outgoing[], stamp: number, echo: number): boolean {
    const session = peer.role === this.#role.coordinatorName ? this.session : 0;
    if (session === null || (session ? !this.#isCoordinator(peer) : this.identity.isRevoked(peer))) return false;
    const serial = session && ++this.#serial;
    this.#publish(peer.name, this.identity.sealed(peer, messages, { session, serial, stamp, echo }));
    return true;
  }

  #publish(to: string, envelope: Uint8Array) {
    this.memory.onceStored(() => this.link.publish(to, envelope));
  }

  #receive(envelope: Uint8Array) {
    const opened = this.identity.open(envelope);
    const handle = () => this.#handle(opened, envelope);
    if (opened.stamp) this.path(opened.from).receive(opened, envelope.length, handle);
    else handle();
  }

  #handle({ from, messages }: Opened, envelope: Uint8Array) {
    for (const message of messages) {
      const [type, fields] = message;
      if (from.role === this.#role.coordinatorName) {
        if (this.#isCoordinator(from)) this.heardAt = now();
        else if (type !== "Welcome" && (type !== "Notice" || this.session)) return this.#stranger(message);
      }
      this.#dispatch(type, fields, from, envelope);
    }
  }

  #dispatch<Type extends MessageType>(type: Type, fields: Fields<Type>, from: Peer, envelope: Uint8Array) {
    for (const handlers of [this.#handlers, this.#role.handlers]) handlers[type]?.(fields, from, envelope);
  }

  /** A coordinator that has not welcomed this member has just started, and perhaps with a new key. */
  #stranger([type, fields]: Incoming) {
    if (type === "Call") this.#nextAt = 0;
    if (type === "Notice" && fields.code === "rejoin" && fields.session === 0) this.rejoin();
  }

  #isCoordinator(peer: Peer) {
    return this.coordinator !== null && same(peer.sign_key, this.coordinator.sign_key);
  }

  #onWelcome(welcome: Fields<"Welcome">, from: Peer) {
    const { nonce, version, session, term, revocations, terms, view } = welcome;
    if (this.session !== null || !same(nonce, this.#nonce) || version !== VERSION) return;
    this.#follow(from.sign_key, copy(term));
    if (terms?.bidding) throw new Stop(`the manager runs ${terms.bidding}, whose privacy cost has no limit`);
    [this.coordinator, this.session, this.view, this.heardAt] = [from, session, 0, now()];
    this.stir();
    const { version: own, signed } = this.identity.revocations;
    if (own > revocations) this.tell(["RevocationList", { signed }]);
    this.#role.welcomed(welcome);
    if (view) this.#dispatch("View", view, from, EMPTY);
    this.#role.joined();
    this.#role.changed?.();
  }

  /** A new key starts a new history, in which any term will do. */
  #follow(key: Uint8Array, signedTerm: Uint8Array) {
    const history = same(key, this.history.key) ? this.history : new History(key);
    if (history.term.length && same(signedTerm, history.signedTerm)) return;
    history.follow(signedTerm);
    this.history = history;
    this.memory.save({ followed: { key: hex(key), term: hex(signedTerm) } });
  }

  #onNotice({ code, session }: Fields<"Notice">) {
    if (code === "revoked") throw new Stop("this agent is revoked", code);
    if (session !== (this.session ?? 0)) return;
    if (code === "superseded") throw new Stop("this identity is running somewhere else", code);
    if (code === "version") throw new Stop(`the ${this.#role.coordinatorName} does not speak version ${VERSION}`);
    if (this.session === null) return;
    if (code === "rejoin") this.rejoin();
    else this.#role.joined();
  }

  #revoke(signed: Uint8Array) {
    if (signed.length && this.identity.revoke(copy(signed))) this.memory.save({ revocations: hex(signed) });
    if (this.identity.isRevoked(this.identity.me)) throw new Stop("this agent is revoked", "revoked");
  }

  #onCommit(header: Header, envelope: Uint8Array) {
    const commit = { ...header, hash: recordHash(header), envelope };
    const rival = this.history.add(commit);
    if (rival) {
      this.memory.save({ fork: [hex(rival.envelope), hex(envelope)] });
      throw this.#fork();
    }
    this.#role.committed?.(commit);
    return commit;
  }

  #fork() {
    const signer = this.#role.coordinatorName;
    return new Stop(`the ${signer} signed conflicting commits; this agent's state holds both, under "fork"`, "fork");
  }
}
