// The way to one peer. Each envelope has a stamp, and echoes the last that came from there. Brokers keep a sender's
// order, so whatever was sent up to an echoed stamp has arrived or is lost, and the rest may be on its way.
import { randomBits } from "../bytes.ts";
import { now } from "../clock.ts";
import type { Opened } from "../identity.ts";
import { PROMPT_BYTES } from "../limits.ts";
import type { Outgoing } from "../schema.ts";
import { Downloads } from "./downloads.ts";
import { Uploads } from "./uploads.ts";

const REORDERED_STAMPS = 2 ** 20; // a stamp further back than this is from another run of the peer
const [UNECHOED_BYTES, ECHO_MS, MOVING_MS] = [8192, 50, 2500];

/** Seals and sends, and says whether it could. */
type Publish = (messages: Outgoing[], stamp: number, echo: number) => boolean;

export class Path {
  readonly uploads: Uploads = new Uploads(this);
  readonly downloads = new Downloads();
  heardAt = -Infinity;
  #stamp = randomBits(48);
  #passed = this.#stamp; // the highest of ours that the peer has echoed
  #heard = 0;
  #unechoedBytes = 0;
  #owesEcho = false;
  #echoTimer: ReturnType<typeof setTimeout> | null = null;
  #movedAt = -Infinity;
  #publish: Publish;
  #tripMs: () => number;
  #peersTripMs = 0;

  /** `tripMs` gives the round trip to the broker. */
  constructor(publish: Publish, tripMs: () => number) {
    [this.#publish, this.#tripMs] = [publish, tripMs];
  }

  get isBusy() {
    return this.uploads.isBusy || this.downloads.isBusy;
  }

  /** Whether a chunk has lately come, or been confirmed. */
  get isMoving() {
    return now() - this.#movedAt < MOVING_MS;
  }

  hasPassed(stamp: number) {
    return stamp <= this.#passed;
  }

  /** Returns the envelope's stamp. */
  send(...messages: Outgoing[]): number {
    this.#unechoedBytes = 0;
    if (!this.#publish(messages, ++this.#stamp, this.#heard)) this.#stamp--; // a gap would look like a loss
    return this.#stamp;
  }

  nudge() {
    this.send(["Echo", { wanted: true, trip_us: 0 }]);
  }

  /** Takes a sealed envelope. `handle` deals with its messages, so that the fetches agree with their echo. */
  receive({ stamp, echo, messages }: Omit<Opened, "from">, size: number, handle: () => void) {
    this.heardAt = now();
    this.#unechoedBytes += size;
    if (stamp > this.#heard || this.#heard - stamp >= REORDERED_STAMPS) {
      if (stamp !== this.#heard + 1) this.downloads.doubt();
      this.#heard = stamp;
    }
    for (const [type, fields] of messages) {
      const isPrompt = type === "Chunk" && fields.data.length > PROMPT_BYTES;
      if (isPrompt) this.#movedAt = now();
      if (type === "Echo" && !fields.wanted) this.#peersTripMs = fields.trip_us / 1000;
      this.#owesEcho ||= isPrompt || (type === "Echo" && fields.wanted);
    }
    if (echo > this.#passed && echo <= this.#stamp) {
      this.#passed = echo;
      if (this.uploads.confirm(echo, this.#tripMs() + this.#peersTripMs)) this.#movedAt = now();
    }
    try {
      handle();
    } finally {
      this.#settle();
    }
  }

  /** Whatever was on its way when the link broke is lost. */
  reconnected() {
    if (this.uploads.isBusy) this.nudge();
    this.downloads.doubt();
    this.#settle();
  }

  tick() {
    this.uploads.tick();
    this.downloads.tick();
    this.#settle();
  }

  #settle() {
    const messages = this.downloads.fetches();
    if (this.#owesEcho) messages.push(["Echo", { wanted: false, trip_us: Math.round(1000 * this.#tripMs()) }]);
    this.#owesEcho = false;
    if (messages.length) this.send(...messages);
    this.uploads.flow();
    if (this.#unechoedBytes < UNECHOED_BYTES) return;
    this.#echoTimer ??= setTimeout(() => {
      [this.#echoTimer, this.#owesEcho] = [null, this.#unechoedBytes >= UNECHOED_BYTES];
      this.#settle();
    }, ECHO_MS);
  }
}
