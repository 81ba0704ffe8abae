// Stands in for MQTT.js and the broker behind it.
import { EventEmitter } from "node:events";
import type { TestContext } from "node:test";
import mqtt from "mqtt/mqtt"; // The package itself has only getters, which lead here.

export const BROKER = { urls: ["mqtt://broker.invalid"], prefix: "test", max_message_bytes: 512_000 };

export class FakeBroker {
  readonly clients: FakeClient[] = [];
  /** How long a probe or a ping takes to be answered. */
  tripMs = 0;
  /** A CONNACK's code. */
  refusal = 0;
  onPublish: (to: string, payload: Uint8Array) => void = () => {};

  constructor(t: TestContext) {
    t.mock.method(console, "warn", () => {});
    t.mock.method(mqtt, "connect", () => this.clients[this.clients.push(new FakeClient(this)) - 1]);
  }

  get client(): FakeClient {
    return this.clients[this.clients.length - 1];
  }
}

class FakeClient extends EventEmitter {
  readonly options = { hostname: "broker.invalid", port: 1883 };
  readonly stream = Object.assign(new EventEmitter(), { destroy() {} });
  connected = false;
  isSilent = false;
  pings = 0;
  #broker: FakeBroker;

  constructor(broker: FakeBroker) {
    super();
    this.#broker = broker;
    queueMicrotask(() => {
      this.connected = !broker.refusal;
      if (this.connected) this.emit("connect");
      else this.emit("error", Object.assign(new Error("Connection refused"), { code: broker.refusal }));
    });
  }

  receive(payload?: Uint8Array, topic = "inbox") {
    if (this.isSilent || !this.connected) return;
    this.stream.emit("data");
    if (payload) this.emit("message", topic, payload);
  }

  subscribe(_filters: string[], done: () => void) {
    queueMicrotask(done);
  }

  publish(topic: string, payload: Uint8Array | string) {
    if (typeof payload === "string") setTimeout(() => this.receive(Buffer.from(payload), topic), this.#broker.tripMs);
    else if (!this.isSilent) this.#broker.onPublish(topic.split("/")[2], payload);
  }

  sendPing() {
    this.pings++;
    setTimeout(() => this.receive(), this.#broker.tripMs);
  }

  end(_force: boolean, done?: () => void) {
    this.connected = false;
    done?.();
  }
}
