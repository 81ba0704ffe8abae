// The way to one peer. Each envelope has a stamp, and echoes the last that came from there. Brokers keep a sender's
// order, so whatever was sent up to an echoed stamp has arrived or is lost, and the rest may be on its way.
import { PROMPT_BYTES } from "../schema.js";
import { Downloads } from "./downloads.js";
import { Uploads } from "./uploads.js";

const REORDERED_STAMPS = 2 ** 20; // a stamp further back than this is from another run of the peer
const [UNECHOED_BYTES, ECHO_MS, MOVING_MS] = [8192, 50, 2500];

const firstStamp = () => crypto.getRandomValues(new Uint8Array(6)).reduce((sum, byte) => 256 * sum + byte, 0);

export class Path {
  uploads = new Uploads(this);
  downloads = new Downloads(this);
  heardAt = -Infinity;
  #stamp = firstStamp();
  #passed = this.#stamp; // the highest of ours that the peer has echoed
  #heard = 0;
  #unechoedBytes = 0;
  #owesEcho = false;
  #echoTimer = null;
  #movedAt = -Infinity;

  /** `publish(messages, stamp, echo)` seals and sends, or returns false. `tripMs()` is the round trip to the broker. */
  constructor(publish, tripMs, now = () => performance.now()) {
    Object.assign(this, { publish, tripMs, now });
  }

  get isBusy() {
    return this.uploads.isBusy || this.downloads.isBusy;
  }

  /** Whether a chunk has lately come, or been confirmed. */
  get isMoving() {
    return this.now() - this.#movedAt < MOVING_MS;
  }

  hasPassed(stamp) {
    return stamp <= this.#passed;
  }

  /** Returns the envelope's stamp. */
  send(...messages) {
    this.#unechoedBytes = 0;
    if (this.publish(messages, ++this.#stamp, this.#heard) === false) this.#stamp--; // a gap would look like a loss
    return this.#stamp;
  }

  nudge() {
    this.send(["Echo", { wanted: true, trip_us: 0 }]);
  }

  /** Takes a sealed envelope. `handle` deals with its messages, so that the fetches agree with their echo. */
  receive({ stamp, echo, messages }, size, handle) {
    this.heardAt = this.now();
    this.#unechoedBytes += size;
    if (stamp > this.#heard || this.#heard - stamp >= REORDERED_STAMPS) {
      if (stamp !== this.#heard + 1) this.downloads.doubt();
      this.#heard = stamp;
    }
    if (echo > this.#passed && echo <= this.#stamp) {
      this.#passed = echo;
      if (this.uploads.confirm(echo)) this.#movedAt = this.now();
    }
    for (const [type, { wanted, data }] of messages) {
      const isPrompt = type === "Chunk" && data.length > PROMPT_BYTES;
      if (isPrompt) this.#movedAt = this.now();
      this.#owesEcho ||= isPrompt || (type === "Echo" && wanted);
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
    if (this.#owesEcho) messages.push(["Echo", { wanted: false, trip_us: Math.round(1000 * this.tripMs()) }]);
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
