import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import test, { type TestContext } from "node:test";
import type { Incoming, Outgoing } from "../core/schema.ts";
import { payloadsOf, Reassembly } from "../core/transfer/fragments.ts";
import { Path } from "../core/transfer/path.ts";
import { packetBytes } from "../node/config.ts";

const OVERHEAD_BYTES = 420; // about what an envelope, its topic and MQTT add
const TICK_MS = 100;
const SLOW = { bitsPerS: 1e6, tripMs: 100 };

interface Line {
  bitsPerS: number;
  tripMs: number;
  /** It is asked of each envelope, by its number. */
  isLost?(number: number): boolean;
  /** The sender reads what has come only this often. */
  bunchMs?: number;
}

/** Sends a payload over a modelled link, in virtual time. The broker is at the receiver's end. */
function transfer(t: TestContext, data: Buffer, { bitsPerS, tripMs, isLost, bunchMs }: Line) {
  const outcome = { bytes: 0, arrivedBytes: 0, longestWaitMs: 0, ms: 0 };
  const events: { time: number; action(): void }[] = [];
  let [now, sent] = [0, 0];
  t.mock.method(performance, "now", () => now);
  const at = (time: number, action: () => void) =>
    events.splice(events.findLastIndex((event) => event.time <= time) + 1, 0, { time, action });
  const towards = (path: () => Path, everyMs?: number) => {
    let freeAt = 0;
    return (outgoing: Outgoing[], stamp: number, echo: number) => {
      const messages = outgoing as Incoming[];
      const size = OVERHEAD_BYTES + (messages[0][0] === "Chunk" ? messages[0][1].data.length : 0);
      freeAt = Math.max(now, freeAt) + (8000 * size) / bitsPerS;
      outcome.bytes += size;
      outcome.longestWaitMs = Math.max(outcome.longestWaitMs, freeAt - now);
      const arrival = freeAt + tripMs / 2;
      const take = () => path().receive({ messages, stamp, echo }, size, () => handle(messages));
      if (!isLost?.(++sent)) at(everyMs ? Math.ceil(arrival / everyMs) * everyMs : arrival, take);
      return true;
    };
  };
  const handle = (messages: Incoming[]) => {
    for (const [type, fields] of messages) {
      if (type === "Fetch") sender.uploads.answer(fields, data);
      if (type === "Chunk") {
        outcome.arrivedBytes += fields.data.length;
        receiver.downloads.take(fields);
      }
      if (type === "Results") {
        receiver.downloads.start(1, data.length, (whole) => {
          outcome.ms = data.equals(whole) ? now : NaN;
        });
      }
    }
  };
  const sender: Path = new Path(
    towards(() => receiver),
    () => tripMs,
  );
  const receiver: Path = new Path(
    towards(() => sender, bunchMs),
    () => 0,
  );
  const tick = () => {
    for (const path of [sender, receiver]) path.tick();
    at(now + TICK_MS, tick);
  };
  sender.uploads.offer(1, data, () => ["Results", {}]);
  for (tick(); outcome.ms === 0 && now < 600_000; events.shift()?.action()) now = events[0].time;
  assert.ok(outcome.ms > 0);
  return outcome;
}

for (const bitsPerS of [50e3, 1e6, 10e6, 100e6]) {
  for (const tripMs of [2, 100, 800]) {
    test(`${bitsPerS} bit/s and ${tripMs} ms: near the link's own time and bytes`, (t) => {
      const data = randomBytes(Math.min(bitsPerS * 3, 100e6));
      const { ms, bytes, longestWaitMs } = transfer(t, data, { bitsPerS, tripMs });
      const [slowness, waste] = [ms / ((8000 * data.length) / bitsPerS + tripMs), bytes / data.length];
      assert.ok(slowness < 1.25 && waste < 1.1, `${slowness}x the time, and ${waste}x the bytes`);
      assert.ok(bitsPerS < 1e6 || longestWaitMs < 1500, `a small message could wait ${longestWaitMs} ms`);
    });
  }
}

test("only what is lost is sent again", (t) => {
  const data = randomBytes(2e6);
  assert.equal(transfer(t, data, { ...SLOW, isLost: (number) => number % 7 === 0 }).arrivedBytes, data.length);
});

test("the loss of the first window, and of a nudge, does not make a slow link seem fast", (t) => {
  assert.ok(
    transfer(t, randomBytes(2e6), { ...SLOW, isLost: (number) => number > 1 && number < 9 }).longestWaitMs < 1500,
  );
});

for (const bunchMs of [300, 700, 2000]) {
  test(`echoes that come in a bunch every ${bunchMs} ms do not make a slow link seem fast`, (t) => {
    const { longestWaitMs, ms } = transfer(t, randomBytes(2e6), { ...SLOW, bunchMs });
    assert.ok(longestWaitMs < 1000 + bunchMs && ms < 40_000, `a wait of ${longestWaitMs} ms, and ${ms} ms in all`);
  });
}

test("an envelope above the limit is cut to fit, and one at the limit is not", () => {
  const [envelope, reassembly] = [Buffer.concat([Buffer.of(0x94), randomBytes(200_000)]), new Reassembly()];
  const payloads = payloadsOf(envelope, 63_488);
  assert.ok(payloads.every(({ length }) => length <= 63_488));
  assert.deepEqual(payloads.map((payload) => reassembly.take("topic", payload)).at(-1), new Uint8Array(envelope));
  assert.equal(payloadsOf(envelope, envelope.length).length, 1);
});

test("the broker's limit is a number, or has a unit", () => {
  const settings = [undefined, 64_000, "128KiB", "1.5 MB", "131,072"];
  assert.deepEqual(settings.map(packetBytes), [512_000, 64_000, 131_072, 1_500_000, 131_072]);
  for (const setting of [63_999, "large", "", true]) assert.throws(() => packetBytes(setting), /max_message_bytes/);
});
