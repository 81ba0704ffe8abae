// The connection to the broker. It tries each URL in turn, for ever.
import { randomBytes } from "node:crypto";
import mqtt from "mqtt";

const RETRY_MS = 500;

export class Link {
  #client;
  #closed = false;
  up = false;
  problem = "no broker has answered";
  echoedAt = 0; // when a probe last came back

  /** `inboxes` are the TO/ROLE pairs to subscribe to. */
  constructor(broker, { zone, role, name }, inboxes, { onUp, onPayload }) {
    const topic = (to) => `${broker.prefix}/${zone}/${to}/${role}/${name}`;
    const filters = [topic(name), ...inboxes.map((inbox) => `${broker.prefix}/${zone}/${inbox}/+`)];
    Object.assign(this, { broker, name, topic, filters, onUp, onPayload });
    this.#connect(0);
  }

  #connect(attempt) {
    if (this.#closed) return;
    const { urls, ca, certificate: cert, key, username, password } = this.broker;
    const url = new URL(urls[attempt % urls.length]);
    if (url.protocol.startsWith("ws") && url.pathname === "/") url.pathname = "/mqtt";
    const client = (this.#client = mqtt.connect(url.href, {
      protocolVersion: 4, clean: true, clientId: randomBytes(11).toString("hex"),
      keepalive: 10, connectTimeout: 5000, reconnectPeriod: 0, ca, cert, key, username, password,
    }));
    const fail = (error) => {
      const problem = `${url.host}: ${error.message || error.code}`;
      if (problem !== this.problem) console.error(problem);
      this.problem = problem;
      client.end(true);
    };
    client.on("error", fail);
    client.on("connect", () => {
      client.stream.setNoDelay?.(true); // a WebSocket sets it itself
      client.subscribe(this.filters, (error) => {
        if (error) return fail(error);
        [this.up, this.problem] = [true, "the link to the broker broke"];
        this.onUp();
      });
    });
    client.on("message", (topic, payload) => {
      if (topic === this.topic(this.name)) this.echoedAt = performance.now();
      else if (!this.#closed) this.onPayload(payload);
    });
    client.once("close", () => {
      this.up = false;
      client.end(true);
      setTimeout(() => this.#connect(attempt + 1), RETRY_MS * (1 + Math.random()));
    });
  }

  // Nothing is queued while the link is down: the protocol repeats whatever still matters.
  publish(to, payload) {
    if (this.up) this.#client.publish(this.topic(to), Buffer.from(payload));
  }

  probe() {
    this.publish(this.name, "probe");
  }

  /** Sends what is still buffered, then disconnects. */
  close() {
    [this.#closed, this.up] = [true, false];
    return new Promise((resolve) => {
      this.#client.end(resolve);
      setTimeout(resolve, 1000);
    });
  }
}
