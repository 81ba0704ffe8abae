import assert from "node:assert/strict";
import test, { type TestContext } from "node:test";
import { hex, randomBytes } from "../core/bytes.ts";
import type { SellerOptions, Task } from "../core/index.ts";
import { plainValue } from "../core/values.ts";
import { AIR, keyOf, Market, NOISE, WISHES } from "./market.ts";

const HOUR_MS = 3_600_000;
const byPrice = (task: Task) => task.price;
const never = () => new Promise<never>(() => {});

async function open(t: TestContext, options: Partial<SellerOptions> = {}) {
  const market = new Market(t);
  await market.start(options);
  return market;
}

function judged(market: Market) {
  const { ranked, refused } = market.last("Preferences");
  const name = (key: Uint8Array) => [NOISE, AIR].find((task) => hex(keyOf(task)) === hex(key))?.name;
  return { ranked: ranked?.map((keys) => keys.map(name)), refused: refused.map(name).sort() };
}

test("listings are ranked, and stay in view while the wishes refuse them", async (t) => {
  const wishes = { ...WISHES, rank: byPrice };
  const market = await open(t, { wishes });
  await market.list([NOISE, AIR]);
  assert.deepEqual(judged(market), { ranked: [["air"], ["noise"]], refused: [] });
  market.seller.setWishes({ ...wishes, minPrice: 1 });
  assert.deepEqual(judged(market), { ranked: [["air"]], refused: ["noise"] });
  market.seller.setWishes({ ...wishes, minPrice: 1, capacity: 0 });
  assert.deepEqual(judged(market), { ranked: [], refused: ["air", "noise"] });
  assert.deepEqual([market.last("Preferences").min_price, market.last("Preferences").capacity], [0, 1]);
  await market.list([], [NOISE]);
  const air = { key: hex(keyOf(AIR)), buyer: "buyer", id: "a", name: "air", params: { unit: "ppm" }, price: 2 };
  assert.deepEqual(market.seller.listings, [{ ...air, deliverMs: 30_000 }]);
});

test("the same wishes again send nothing, and impossible ones throw", async (t) => {
  const market = await open(t);
  const { seller } = market;
  seller.setWishes({ ...WISHES });
  for (const wrong of [{ minPrice: NaN }, { minPrice: -1 }, { capacity: 0.5 }, { tasks: [""] }]) {
    assert.throws(() => seller.setWishes({ ...WISHES, ...wrong }), RangeError);
  }
  assert.deepEqual([market.sent("Preferences").length, seller.status], [1, "joined"]);
});

test("a rank that throws refuses, and one that changes its mind is asked again", async (t) => {
  let isBroken = true;
  const market = await open(t, { wishes: { ...WISHES, rank: () => (isBroken ? assert.fail() : 1) } });
  await market.list([NOISE]);
  assert.deepEqual(judged(market), { ranked: [], refused: ["noise"] });
  isBroken = false;
  await market.pass(5100);
  assert.deepEqual(judged(market), { ranked: [["noise"]], refused: [] });
});

test("a suitor that was never shown is judged", async (t) => {
  const market = await open(t, { wishes: { ...WISHES, rank: byPrice } });
  await market.list([NOISE]);
  await market.propose([NOISE, AIR]);
  assert.deepEqual([market.sent("Ack").length, judged(market).ranked], [1, [["air"], ["noise"]]]);
});

test("a record on wishes just replaced is acknowledged only if the new ones agree", async (t) => {
  const market = await open(t);
  const old = market.last("Preferences");
  market.seller.setWishes({ ...WISHES, minPrice: 1 });
  await market.propose([NOISE], old);
  assert.deepEqual([market.sent("Ack").length, market.last("Refusal").reason], [0, "my wishes have changed"]);
  await market.propose([AIR], old);
  await market.pass(5100);
  await market.propose([AIR], old);
  assert.deepEqual([market.sent("Ack").length, market.sent("Refusal").length], [1, 2]);
});

test("a pause between the vote and the commit collects nothing, and tells the buyer", async (t) => {
  const collect = t.mock.fn(async () => 1);
  const market = await open(t, { collect });
  const header = await market.propose([NOISE]);
  market.seller.setWishes({ ...WISHES, capacity: 0 });
  await market.commit(header);
  assert.deepEqual([collect.mock.callCount(), market.last("Deliver").failed], [0, true]);
});

for (const ending of ["a pause", "the deadline"]) {
  test(`${ending} aborts a collection, and a late datum goes nowhere`, async (t) => {
    const collect = (_: Task, signal: AbortSignal) =>
      new Promise<number>((done) => signal.addEventListener("abort", () => done(1)));
    const market = await open(t, { collect });
    await market.match(NOISE);
    if (ending === "a pause") market.seller.setWishes({ ...WISHES, capacity: 0 });
    await market.pass(ending === "a pause" ? 0 : NOISE.deliver_ms);
    assert.deepEqual([market.sent("Deliver").map(({ failed }) => failed), market.seller.unsent], [[true], []]);
  });
}

test("a plain value is packed, and anything else is a failed delivery", async (t) => {
  const data = [{ db: 41.5, at: 2 ** 41 }, new Date()];
  const market = await open(t, { collect: async () => data.shift() as never });
  for (const task of [NOISE, AIR]) await market.match(task);
  const [plain, other] = market.sent("Deliver");
  assert.deepEqual([plain.packed, plainValue(plain.data), other.failed], [true, { db: 41.5, at: 2n ** 41n }, true]);
});

test("a repeated commit or receipt counts once, and a refused delivery not at all", async (t) => {
  const collect = t.mock.fn(async () => 1);
  const market = await open(t, { collect });
  const header = await market.propose([NOISE]);
  for (const _ of [1, 2]) await market.commit(header);
  for (const _ of [1, 2]) await market.confirm();
  await market.match(AIR);
  await market.send("buyer", ["Receipt", { stored: [], refused: [market.last("Deliver").id] }]);
  assert.deepEqual([collect.mock.callCount(), market.seller.unsent], [2, []]);
  assert.deepEqual(market.seller.totals, [{ buyer: "buyer", count: 1, earned: 0.1 }]);
});

test("a delivery leaves only once it is stored", async (t) => {
  const market = await open(t);
  const { promise, resolve } = Promise.withResolvers<void>();
  market.store.gate = () => promise;
  await market.match(NOISE);
  await market.pass(3000);
  assert.equal(market.sent("Deliver").length, 0);
  resolve();
  await market.pass();
  assert.equal(market.sent("Deliver").length, 1);
});

test("a failed write stops it, with nothing sent", async (t) => {
  const market = await open(t);
  market.store.gate = () => Promise.reject(new Error("the disk is full"));
  await market.match(NOISE);
  await market.pass(3000);
  assert.deepEqual([market.stops.map(({ code }) => code), market.seller.status], [["storage"], "stopped"]);
  assert.equal(market.sent("Deliver").length, 0);
});

test("after a restart the same delivery is offered and fetched, and not collected again", async (t) => {
  const datum = randomBytes(5000);
  const market = await open(t, { collect: async () => datum });
  await market.match(NOISE);
  const { id } = market.last("Deliver");
  await market.start({ collect: () => assert.fail() });
  assert.deepEqual(market.seller.unsent, [{ id, buyer: "buyer", task: "noise", size: 5000 }]);
  await market.send("buyer", ["Fetch", { id: market.last("Deliver").id, missing: [[1000, 5000]] }]);
  assert.deepEqual(market.last("Chunk").data, datum.subarray(1000));
  await market.confirm();
  await market.start();
  assert.deepEqual(market.seller.receipts, [
    { id, time: Date.now(), buyer: "buyer", task: "noise", price: 0.1, round: 1, size: 5000 },
  ]);
  assert.equal(market.sent("Deliver").length, 0);
});

test("a collection that a restart cut short is taken up under the same id", async (t) => {
  const collect = t.mock.fn<SellerOptions["collect"]>(never);
  const market = await open(t, { collect });
  await market.match(NOISE);
  await market.start();
  const { id, failed } = market.last("Deliver");
  assert.deepEqual([id, failed], [collect.mock.calls[0].arguments[2], false]);
});

test("an hour past the deadline it drops the data, and asks which were stored", async (t) => {
  const market = await open(t);
  for (const task of [NOISE, AIR, AIR]) await market.match(task);
  const [first, , last] = market.sent("Deliver").map(({ id }) => id);
  const statement = (from: number, until: number, ids: number[]) =>
    market.send("buyer", ["Statement", { first: from, until, charges: [{ ids, time_s: 1000, price: 9e9 }] }]);
  t.mock.timers.setTime(Date.now() + HOUR_MS);
  await market.start();
  assert.equal(market.seller.unsent.length, 3);
  t.mock.timers.setTime(Date.now() + NOISE.deliver_ms + 1);
  await market.start();
  assert.deepEqual([market.seller.unsent, market.sent("Deliver"), market.last("Recall")], [[], [], { first, last }]);
  await statement(first - 1, last + 1, []); // This answers no open recall.
  await statement(first, last, [first, first - 5]);
  await market.pass(100);
  assert.deepEqual(market.last("Recall"), { first: last, last });
  await statement(last, last + 1, [last]);
  assert.deepEqual(market.seller.totals, [{ buyer: "buyer", count: 2, earned: 2.1 }]);
  assert.deepEqual([...market.store.durable.keys()].sort(), ["followed", "receipts", "totals"]);
});

test("old receipts go, and totals stay exact", async (t) => {
  const market = await open(t);
  for (let i = 0; i < 303; i++) {
    await market.match(NOISE);
    await market.confirm();
  }
  const { receipts, totals } = market.seller;
  assert.deepEqual(
    [receipts.length, receipts[0].round, totals[0]],
    [300, 4, { buyer: "buyer", count: 303, earned: 30.3 }],
  );
});

test("unknown and invalid messages change nothing", async (t) => {
  const market = await open(t, { wishes: { ...WISHES, rank: byPrice } });
  await market.list([NOISE, { ...AIR, params: "[1" }, { ...AIR, params: "null" }]);
  await market.match(NOISE);
  const { id } = market.last("Deliver");
  for (const type of ["Novelty", "constructor", "Listings", "Receipt"]) await market.send("buyer", [type, {}]);
  await market.send("platform", ["Receipt", { stored: [id], refused: [] }]);
  await market.send("buyer", ["Fetch", { id, missing: [[9, 2]] }]);
  await market.send("platform", ["View", { version: 1, revocations: randomBytes(99), present: [] }]);
  for (const size of [0, 1, 500]) market.broker.client.receive(randomBytes(size));
  const { status, listings, unsent, totals } = market.seller;
  assert.deepEqual([status, listings.length, unsent.length, totals], ["joined", 1, 1, []]);
});

test("a fork stops it, now and after a restart", async (t) => {
  const market = await open(t);
  const header = await market.propose([NOISE]);
  for (const attempt of [1, 2]) await market.commit({ ...header, attempt });
  await market.start();
  assert.deepEqual([market.stops.map(({ code }) => code), market.sent("Hello")], [["fork", "fork"], []]);
});

test("leaving says goodbye, and writes nothing afterwards", async (t) => {
  const { promise, resolve } = Promise.withResolvers<number>();
  const market = await open(t, { collect: () => promise });
  await market.match(NOISE);
  await market.seller.leave();
  const write = t.mock.method(market.store, "write");
  resolve(1);
  await market.pass(NOISE.deliver_ms + 1000);
  assert.deepEqual([market.sent("Goodbye").length, write.mock.callCount(), market.stops], [1, 0, []]);
});
