import assert from "node:assert/strict";
import test from "node:test";
import { concat, EMPTY, hex } from "../core/bytes.ts";
import { pack, unpack } from "../core/codec.ts";
import { Invalid } from "../core/errors.ts";
import { History, readTerm } from "../core/history.ts";
import { Identity } from "../core/identity.ts";
import { cellOf, tableIsSafe } from "../core/offloading/labels.ts";
import { leaf, orderHash, proves, recordHash } from "../core/records.ts";
import { type Outgoing, RULES, read } from "../core/schema.ts";
import { Catalogs } from "../core/trading/catalogs.ts";
import { checkRow } from "../core/trading/matching.ts";
import { placeOf, wanted } from "../core/trading/taste.ts";
import { Reassembly } from "../core/transfer/fragments.ts";
import { type PlainValue, paramsJson, payloadOf, plainValue } from "../core/values.ts";
import { asText } from "../node/index.ts";
import { agent, vectors } from "./vectors.ts";

for (const { type, to, valid, why = "valid", fields, envelope } of vectors.messages) {
  if (to !== "device" && to !== "seller") continue;
  test(`${type}: ${why}`, () => {
    if (valid) assert.deepEqual(pack(agent(to).open(envelope).messages), pack([[type, fields]]));
    else assert.throws(() => agent(to).open(envelope), Invalid);
  });
}

test("a sealed envelope has its stamp and its echo", () => {
  const { envelope, stamp, echo } = vectors.messages.filter(({ type, valid }) => valid && type === "Results")[0];
  const opened = agent("device").open(envelope);
  assert.deepEqual([opened.stamp, opened.echo], [stamp, echo]);
});

for (const { valid, why, payloads, envelope } of vectors.fragments) {
  test(`fragments: ${why}`, () => {
    const reassembly = new Reassembly();
    const takeAll = () => payloads.flatMap((payload) => reassembly.take("topic", payload) ?? []);
    if (valid) assert.deepEqual(takeAll(), [envelope]);
    else assert.throws(takeAll, Invalid);
  });
}

test("signed messages fit their schemas, and are made byte for byte", () => {
  for (const { type, from, fields, envelope, valid } of vectors.messages) {
    if (!valid || read("envelope", envelope)[2].length) continue;
    assert.equal(hex(agent(from).signed([type, fields])), hex(envelope));
    assert.ok(RULES.get(type)?.fits(fields) ?? true);
  }
});

test("a sealed envelope opens for its recipient only", () => {
  const buyer = agent("buyer");
  const messages: Outgoing[] = [["Receipt", { stored: [2 ** 52], refused: [] }]];
  const envelope = buyer.sealed(buyer.peer(vectors.agents.seller.credential), messages, { stamp: 2, echo: 1 });
  assert.deepEqual(agent("seller").open(envelope).messages, messages);
  assert.throws(() => agent("device").open(envelope), Invalid);
});

test("revocations shut out a known peer, and never go back", () => {
  const site = agent("operator"); // any key will do for a site
  const signed = (purpose: string, map: object) => concat(site.sign(purpose, pack(map)), pack(map));
  const credential = signed("credential", agent("seller").me);
  const seller = new Identity({ ...vectors.agents.seller, site_key: site.me.sign_key, credential });
  const { sign_key } = seller.peer(credential);
  assert.ok(seller.revoke(signed("revocations", { version: 2, keys: [sign_key] })));
  assert.ok(!seller.revoke(signed("revocations", { version: 1, keys: [] })));
  assert.throws(() => seller.open(seller.signed(["Call", {}])), /revoked/);
});

test("whole floats, extension types and integer keys are invalid", () => {
  for (const bytes of ["cb4008000000000000", "ca40400000", "d6ff00000000", "810101"]) {
    assert.throws(() => unpack(Buffer.from(bytes, "hex")), Invalid);
  }
});

for (const { valid, why, packed, value } of vectors.values) {
  test(`value: ${why}`, () => {
    if (valid) assert.deepEqual(plainValue(packed), value);
    else assert.throws(() => plainValue(packed), Invalid);
  });
}

test("a value's items are limited in all, before they are read", () => {
  assert.throws(() => plainValue(Buffer.from("dd00300000dd00300000", "hex")), /more than 4194304 items/);
});

test("64-bit integers and bytes survive as JSON", () => {
  const value = plainValue(Buffer.from("92cfffffffffffffffffc4020102", "hex"));
  assert.equal(String(asText(value)), '[18446744073709551615,{"base64":"AQI="}]\n');
});

test("what is sent as a plain value comes back, and what would not is refused", () => {
  const value = { floats: [0.5, -1e300, NaN], wide: -(2n ** 63n), bytes: Uint8Array.of(1), text: "µ", nil: null };
  assert.deepEqual(plainValue(payloadOf(value).data), value);
  assert.equal(plainValue(payloadOf("\ud83d").data), "\ufffd");
  for (const wrong of [null, undefined, 2n ** 64n, [new Map()], { at: new Date() }, new Float32Array(1)]) {
    assert.throws(() => payloadOf(wrong as PlainValue), /not a plain value/);
  }
});

test("params are ASCII, and empty if there are none", () => {
  assert.deepEqual([{ unit: "µg" }, {}].map(paramsJson), ['{"unit":"\\u00b5g"}', ""]);
  assert.throws(() => paramsJson({ text: "x".repeat(65536) }), /at most/);
});

test("the last feature changes fastest, and high is in the last cell", () => {
  const features = [
    { name: "x", low: 0, high: 1, cells: 16 },
    { name: "y", low: -4, high: 4, cells: 8 },
  ];
  assert.equal(cellOf(features, [0.2, 4]), 3 * 8 + 7);
});

test("a buyer's name and a task's name are never confused", () => {
  const liked = ["city/noise", "*/air/pm25", "µg/m3"].map(wanted);
  const asked = [
    ["city", "noise"],
    ["other", "city/noise"],
    ["other", "air/pm25"],
    ["air", "pm25"],
    ["a", "µg/m3"],
  ];
  assert.deepEqual(
    asked.map(([buyer, name]) => placeOf(liked, { buyer, name })),
    [0, -1, 1, -1, 2],
  );
});

for (const { valid, why, signed, term } of vectors.terms) {
  test(`term: ${why}`, () => {
    const take = () => readTerm(agent("manager").me.sign_key, signed);
    if (valid) assert.deepEqual(take(), term);
    else assert.throws(take, Invalid);
  });
}

for (const { valid, why, headers, records } of vectors.histories) {
  test(`history: ${why}`, () => {
    assert.deepEqual(headers.map(recordHash), records);
    for (const order of [headers, headers.toReversed()]) {
      const history = new History();
      assert.equal(
        order.some((header) => history.add({ ...header, hash: recordHash(header), envelope: EMPTY })),
        !valid,
      );
    }
  });
}

for (const table of vectors.tables) {
  test(`table: ${table.why}`, () => assert.equal(tableIsSafe(table, table.shape, table.epsilon), table.valid));
}

const { decoded, header, record, leaves, proofs } = vectors.passes.filter((round) => round.valid)[0];
test("each pass has its leaf, its order and its proof", () => {
  const { passes, orders } = decoded.body;
  assert.deepEqual([recordHash(header), passes.map(leaf), orderHash(orders[0])], [record, leaves, passes[0].order]);
  passes.forEach((pass, i) => {
    assert.ok(proves(proofs[i], pass, header.outcome));
    assert.ok(!proves(proofs[i], { ...pass, device: "other" }, header.outcome));
  });
});

for (const matching of vectors.matchings) {
  test(`matching: ${matching.why}`, () => {
    matching.for_sellers.forEach((row, s) => {
      const catalogs = new Catalogs();
      for (const shown of [row, { ...row, new: [], runs: [] }]) {
        const check = () => checkRow(shown, matching.preferences[s], catalogs);
        if (matching.refused_by.includes(row.seller)) assert.throws(check, Invalid);
        else
          assert.deepEqual(
            check().matched.map((task) => task.id),
            row.matches.map((t) => ["air", "noise"][t] ?? "light"),
          );
      }
    });
  });
}
