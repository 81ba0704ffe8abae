// The connection to the broker. It tries each URL in turn, for ever, and gives up one that has gone silent.
import mqtt, { type IClientOptions, type MqttClient } from "mqtt";
import { hex, randomBytes } from "./bytes.ts";
import { now } from "./clock.ts";
import { ifValid, Stop } from "./errors.ts";
import { MAX_MESSAGE_BYTES } from "./limits.ts";
import type { Credential } from "./schema.ts";
import { Silence } from "./silence.ts";
import { payloadsOf, Reassembly } from "./transfer/fragments.ts";
import { slicingSocket } from "./web-socket.ts";

const [FIRST_RETRY_MS, LAST_RETRY_MS, CONNECT_MS, CLOSE_MS] = [500, 3000, 10_000, 1000];
const [QUIET_MS, WAKING_MS] = [1000, 3000];
const PACKET_HEAD_BYTES = 512;
const [UNKNOWN_LOGIN, NOT_AUTHORIZED] = [4, 5]; // codes of a CONNACK

// The library's keepalive would cut a link on which a ping waits behind data, so the pings here are our own.
const NO_TIMER = { set: () => 0, clear: () => {} };

// The library takes any bytes, though its types ask for Node's.
const asPayload = (bytes: Uint8Array) => bytes as Exclude<Parameters<MqttClient["publish"]>[1], string>;

export interface Broker {
  urls: string[];
  prefix: string;
  max_message_bytes: number;
  username?: string;
  password?: string;
  /** A portal's refusal of a login is final. A broker may only be reloading its rules. */
  retry_refusals?: boolean;
  /** These are for TLS in Node. The first three are PEM. */
  ca?: string;
  certificate?: string;
  key?: string;
  alpn?: string;
}

interface Options {
  /** The TO/ROLE pairs to subscribe to. */
  inboxes: string[];
  /** The will goes here. */
  coordinatorName: string;
  keepaliveS: number;
  onUp(): void;
  onDown(): void;
  onEnvelope(envelope: Uint8Array): void;
  onRefused(error: Stop): void;
}

export class Link {
  up = false;
  problem = "no broker has answered";
  echoedAt = 0; // when a probe last came back
  #broker: Broker;
  #me: Credential;
  #options: Options;
  #client: MqttClient | null = null;
  #attempts = 0;
  #failures = 0; // since it was last up
  #retry?: ReturnType<typeof setTimeout>;
  #isClosed = false;
  #reassembly = new Reassembly();
  #silence = new Silence();
  #trips: number[] = []; // of the last few probes, some of which may have queued
  #heardAt = 0; // when any bytes last came
  #sentAt = 0;

  constructor(broker: Broker, me: Credential, options: Options) {
    [this.#broker, this.#me, this.#options] = [broker, me, options];
    this.#connect();
  }

  get tripMs(): number {
    return this.#trips.length ? Math.min(...this.#trips) : 0;
  }

  /** Nothing is queued while the link is down: the protocol repeats whatever still matters. */
  publish(to: string, envelope: Uint8Array): void {
    const mostBytes = Math.min(this.#broker.max_message_bytes, MAX_MESSAGE_BYTES) - PACKET_HEAD_BYTES;
    for (const each of payloadsOf(envelope, mostBytes)) this.#send(to, asPayload(each));
  }

  probe(): void {
    if (!this.up) return;
    this.#silence.expect(this.#silence.patienceMs + this.tripMs);
    this.#send(this.#me.name, String(Math.floor(now())));
  }

  /** Call it often while something is awaited. */
  watch(): void {
    if (!this.#silence.isCounting && now() - this.#heardAt >= QUIET_MS) this.probe();
  }

  /** The network may have changed. `isFull` says that a prompt answer cannot be expected. */
  wake(isFull: boolean): void {
    if (this.#isClosed) return;
    if (this.up) {
      this.probe();
      if (!isFull) this.#silence.expect(WAKING_MS + this.tripMs);
    } else if (!this.#client || now() - this.#sentAt > WAKING_MS) {
      this.#failures = 0;
      this.#connect();
    }
  }

  tick(): void {
    const keepaliveMs = 1000 * this.#options.keepaliveS;
    if (this.#silence.tick()) this.#drop("the link went silent");
    else if (this.#client?.connected && now() - this.#sentAt >= keepaliveMs) {
      this.#sentAt = now();
      this.#silence.expect(Math.max(this.#silence.patienceMs, keepaliveMs / 2));
      this.#client.sendPing();
    }
  }

  /** Sends what is still buffered, then disconnects. */
  async close(): Promise<void> {
    const client = this.#client;
    [this.#isClosed, this.#client, this.up] = [true, null, false];
    clearTimeout(this.#retry);
    if (!client) return;
    await new Promise<void>((resolve) => {
      const timer = setTimeout(resolve, CLOSE_MS);
      client.end(!client.connected, () => resolve(clearTimeout(timer)));
    });
    client.stream.destroy();
  }

  #topic(to: string) {
    return `${this.#broker.prefix}/${this.#me.zone}/${to}/${this.#me.role}/${this.#me.name}`;
  }

  #send(to: string, payload: Parameters<MqttClient["publish"]>[1]) {
    if (!this.up) return;
    this.#sentAt = now();
    this.#client?.publish(this.#topic(to), payload);
  }

  #connect() {
    this.#disconnect();
    const { urls, ca, certificate: cert, key, alpn, username, password } = this.#broker;
    const url = new URL(urls[this.#attempts++ % urls.length]);
    if (url.protocol.startsWith("ws") && url.pathname === "/") url.pathname = "/mqtt";
    const tls = { ca, cert, key, ...(alpn && { ALPNProtocols: [alpn], wsOptions: { ALPNProtocols: [alpn] } }) };
    const client = mqtt.connect(url.href, {
      ...(tls as IClientOptions),
      protocolVersion: 4,
      clean: true,
      clientId: hex(randomBytes(11)),
      username,
      password,
      will: { topic: this.#topic(this.#options.coordinatorName), payload: asPayload(Uint8Array.of(0xc0)), qos: 0 },
      keepalive: this.#options.keepaliveS,
      timerVariant: NO_TIMER,
      connectTimeout: Math.max(CONNECT_MS, this.#silence.patienceMs),
      reconnectPeriod: 0,
      ...("document" in globalThis && { createWebsocket: slicingSocket, browserBufferSize: Infinity }),
    });
    [this.#client, this.#sentAt] = [client, now()];
    const isCurrent = () => client === this.#client;
    client.on("connect", () => isCurrent() && this.#subscribe(client));
    client.on("message", (topic, payload) => isCurrent() && this.#take(topic, payload));
    client.on("error", (error) => isCurrent() && this.#fail(error));
    client.on("close", () => isCurrent() && this.#drop(this.up ? "the link broke" : "no connection"));
  }

  #subscribe(client: MqttClient) {
    const { stream } = client;
    // A WebSocket sets it itself.
    if ("setNoDelay" in stream && typeof stream.setNoDelay === "function") stream.setNoDelay(true);
    stream.on("data", () => {
      if (client !== this.#client) return;
      this.#heardAt = now();
      this.#silence.end();
    });
    this.#silence.expect(Math.max(CONNECT_MS, this.#silence.patienceMs));
    const inboxes = this.#options.inboxes.map((inbox) => `${this.#broker.prefix}/${this.#me.zone}/${inbox}/+`);
    client.subscribe([this.#topic(this.#me.name), ...inboxes], (error) => {
      if (client !== this.#client) return;
      if (error) return this.#drop(error.message);
      [this.up, this.problem, this.#failures] = [true, "", 0];
      this.probe();
      this.#options.onUp();
    });
  }

  #take(topic: string, payload: Uint8Array) {
    if (topic === this.#topic(this.#me.name)) {
      const sentAt = Number(new TextDecoder().decode(payload));
      this.echoedAt = now();
      if (sentAt <= this.echoedAt) this.#trips = [...this.#trips.slice(-3), this.echoedAt - sentAt];
    } else {
      const envelope = ifValid(() => this.#reassembly.take(topic, payload));
      if (envelope) this.#options.onEnvelope(envelope);
    }
  }

  #fail({ code, message }: Error & { code?: unknown }) {
    const refusal = this.#broker.retry_refusals ? null : code;
    if (refusal === UNKNOWN_LOGIN) this.#options.onRefused(new Stop("the site does not know this agent", "unknown"));
    if (refusal === NOT_AUTHORIZED) this.#options.onRefused(new Stop("this agent is revoked", "revoked"));
    this.#drop(message || String(code));
  }

  #drop(cause: string) {
    if (!this.#client) return;
    const problem = `${this.#client.options.hostname}:${this.#client.options.port}: ${cause}`;
    if (problem !== this.problem) console.warn(problem);
    this.problem = problem;
    this.#disconnect();
    const waitMs = Math.min(FIRST_RETRY_MS * 1.1 ** this.#failures++, LAST_RETRY_MS);
    this.#retry = setTimeout(() => this.#connect(), waitMs * (1 + Math.random()));
    this.#options.onDown();
  }

  #disconnect() {
    const client = this.#client;
    [this.#client, this.up] = [null, false];
    clearTimeout(this.#retry);
    this.#silence.end();
    client?.end(true);
  }
}
