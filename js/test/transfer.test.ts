import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import test from "node:test";
import { packetBytes } from "../lib/config.js";
import { payloadsOf, Reassembly } from "../lib/transfer/fragments.js";
import { Path } from "../lib/transfer/path.js";

const OVERHEAD_BYTES = 420; // about what an envelope, its topic and MQTT add
const TICK_MS = 100;

/** Sends a payload over a modelled link, in virtual time. `isLost` is asked of each envelope, by its number. */
function transfer(data, bitsPerS, tripMs, isLost = () => false) {
  const outcome = { bytes: 0, arrivedBytes: 0, longestWaitMs: 0 };
  const events = [];
  let [now, sent] = [0, 0];
  const at = (time, action) => events.splice(events.findLastIndex((e) => e.time <= time) + 1, 0, { time, action });
  const end = (receive) => {
    let freeAt = 0;
    const publish = (messages, stamp, echo) => {
      const size = OVERHEAD_BYTES + (messages[0][1].data?.length ?? 0);
      freeAt = Math.max(now, freeAt) + (8000 * size) / bitsPerS;
      outcome.bytes += size;
      outcome.longestWaitMs = Math.max(outcome.longestWaitMs, freeAt - now);
      if (!isLost(++sent)) at(freeAt + tripMs / 2, () => receive({ messages, stamp, echo }, size));
    };
    return new Path(
      publish,
      () => tripMs,
      () => now,
    );
  };
  const handlers = {
    Echo: () => {},
    Fetch: (fetch) => sender.uploads.answer(fetch, data),
    Chunk: (chunk) => {
      outcome.arrivedBytes += chunk.data.length;
      receiver.downloads.take(chunk);
    },
    Deliver: () => receiver.downloads.start(1, data.length, (whole) => Object.assign(outcome, { whole, ms: now })),
  };
  const take = (path, envelope, size) =>
    path.receive(envelope, size, () => envelope.messages.forEach(([type, fields]) => handlers[type](fields)));
  const sender = end((...arrival) => take(receiver, ...arrival));
  const receiver = end((...arrival) => take(sender, ...arrival));
  const tick = () => [sender.tick(), receiver.tick(), at(now + TICK_MS, tick)];
  sender.uploads.offer(1, data, (inline) => ["Deliver", { data: inline }]);
  for (tick(); !outcome.whole && now < 600_000; events.shift().action()) now = events[0].time;
  assert.ok(outcome.whole && data.equals(outcome.whole));
  return outcome;
}

for (const bitsPerS of [50e3, 1e6, 10e6, 100e6]) {
  for (const tripMs of [2, 100, 800]) {
    test(`${bitsPerS} bit/s and ${tripMs} ms: near the link's own time and bytes`, () => {
      const data = randomBytes(Math.min(bitsPerS * 3, 100e6));
      const { ms, bytes, longestWaitMs } = transfer(data, bitsPerS, tripMs);
      const [slowness, waste] = [ms / ((8000 * data.length) / bitsPerS + tripMs), bytes / data.length];
      assert.ok(slowness < 1.25 && waste < 1.1, `${slowness}x the time, and ${waste}x the bytes`);
      assert.ok(bitsPerS < 1e6 || longestWaitMs < 1500, `a small message could wait ${longestWaitMs} ms`);
    });
  }
}

test("only what is lost is sent again", () => {
  const data = randomBytes(2e6);
  assert.equal(transfer(data, 1e6, 100, (number) => number % 7 === 0).arrivedBytes, data.length);
});

test("the loss of the first window, and of a nudge, does not make a slow link seem fast", () => {
  assert.ok(transfer(randomBytes(2e6), 1e6, 100, (number) => number > 1 && number < 9).longestWaitMs < 1500);
});

test("an envelope above the limit is cut to fit, and one at the limit is not", () => {
  const [envelope, reassembly] = [Buffer.concat([Buffer.of(0x94), randomBytes(200_000)]), new Reassembly()];
  const payloads = payloadsOf(envelope, 63_488);
  assert.ok(payloads.every(({ length }) => length <= 63_488));
  assert.ok(envelope.equals(payloads.map((payload) => reassembly.take("topic", payload)).at(-1)));
  assert.equal(payloadsOf(envelope, envelope.length).length, 1);
});

test("the broker's limit is a number, or has a unit", () => {
  const settings = [undefined, 64_000, "128KiB", "1.5 MB", "131,072"];
  assert.deepEqual(settings.map(packetBytes), [512_000, 64_000, 131_072, 1_500_000, 131_072]);
  for (const setting of [63_999, "large", "", true]) assert.throws(() => packetBytes(setting), /max_message_bytes/);
});
