import assert from "node:assert/strict";
import test, { type TestContext } from "node:test";
import { BROKER } from "./broker.ts";
import { Market, NOISE } from "./market.ts";

async function joined(t: TestContext) {
  const market = new Market(t);
  await market.start();
  await market.pass(2000);
  return market;
}

test("an idle link is pinged, and replaced once that goes unanswered", async (t) => {
  const { broker, pass } = await joined(t);
  await pass(120_000);
  assert.ok(broker.clients.length === 1 && broker.client.pings >= 5);
  broker.client.isSilent = true;
  await pass(25_000);
  assert.equal(broker.clients.length, 2);
});

test("a link that is merely slow soon stops being cut", async (t) => {
  const market = await joined(t);
  market.broker.tripMs = 10_000;
  await market.match(NOISE);
  await market.pass(100_000);
  assert.deepEqual([market.broker.clients.length, market.seller.status], [3, "joined"]);
});

test("time in which the page was frozen is not held against the link", async (t) => {
  const market = await joined(t);
  market.broker.tripMs = 61_000;
  market.seller.wake();

  t.mock.timers.setTime(Date.now() + 60_000);
  await market.pass(100);
  assert.deepEqual([market.broker.clients[0].connected, market.seller.status], [true, "joined"]);
});

test("waking replaces a dead link within seconds, and does not wait to retry", async (t) => {
  const { broker, pass, seller } = await joined(t);
  broker.client.isSilent = true;
  seller.wake();
  await pass(3200);
  assert.deepEqual([seller.status, seller.problem], ["connecting", "broker.invalid:1883: the link went silent"]);
  seller.wake();
  await pass();
  assert.deepEqual([seller.status, broker.clients.length], ["joined", 2]);
});

for (const [refusal, retry_refusals, codes] of [
  [4, false, ["unknown"]],
  [5, false, ["revoked"]],
  [3, false, []],
  [5, true, []],
] as const) {
  test(`a CONNACK of ${refusal} from a ${retry_refusals ? "broker" : "portal"}`, async (t) => {
    const market = new Market(t);
    market.broker.refusal = refusal;
    await market.start({ broker: { ...BROKER, retry_refusals } });
    await market.pass(3000);
    assert.deepEqual([market.stops.map(({ code }) => code), market.broker.clients.length > 1], [codes, !codes.length]);
  });
}
