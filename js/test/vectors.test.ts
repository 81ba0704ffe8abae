import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import test from "node:test";
import { hex, Invalid, pack, unpack } from "../lib/codec.js";
import { History, readTerm } from "../lib/history.js";
import { Identity } from "../lib/identity.js";
import { cellOf, tableIsSafe } from "../lib/labels.js";
import { Catalogs, checkRow, placeOf, wanted } from "../lib/matching.js";
import { leaf, orderHash, proves, recordHash } from "../lib/records.js";
import { MESSAGES } from "../lib/schema.js";
import { Reassembly } from "../lib/transfer/fragments.js";
import { asText, paramsJson, plainValue } from "../lib/values.js";

const text = readFileSync(new URL("../../../docs/vectors.json", import.meta.url), "utf8");
const vectors = JSON.parse(text, (_, x) => (typeof x?.hex === "string" ? Buffer.from(x.hex, "hex") : x));
const agent = (role) => new Identity({ site_key: vectors.site_key, ...vectors.agents[role] });

// Each agent in the vectors is named for its role.
for (const { type, to, valid, why = "valid", fields, envelope } of vectors.messages) {
  if (to !== "device" && to !== "seller") continue;
  test(`${type}: ${why}`, () => {
    if (valid) assert.deepEqual(pack(agent(to).open(envelope).messages), pack([[type, fields]]));
    else assert.throws(() => agent(to).open(envelope), Invalid);
  });
}

test("a sealed envelope has its stamp and its echo", () => {
  const { envelope, stamp, echo } = vectors.messages.find(({ type, valid }) => valid && type === "Results");
  const opened = agent("device").open(envelope);
  assert.deepEqual([opened.stamp, opened.echo], [stamp, echo]);
});

for (const { valid, why, payloads, envelope } of vectors.fragments) {
  test(`fragments: ${why}`, () => {
    const reassembly = new Reassembly();
    const takeAll = () =>
      payloads
        .map((payload) => reassembly.take("topic", payload))
        .filter(Boolean)
        .map(hex);
    if (valid) assert.deepEqual(takeAll(), [hex(envelope)]);
    else assert.throws(takeAll, Invalid);
  });
}

test("signed messages fit their schemas, and are made byte for byte", () => {
  for (const { type, from, fields, envelope, valid } of vectors.messages) {
    if (!valid || unpack(envelope)[2].length) continue;
    assert.equal(hex(agent(from).signed([type, fields])), hex(envelope));
    assert.ok(MESSAGES.get(type)?.fits(fields) ?? true);
  }
});

test("a sealed envelope opens for its recipient only", () => {
  const [buyer, messages] = [agent("buyer"), [["Receipt", { stored: [2 ** 52], refused: [] }]]];
  const envelope = buyer.sealed(buyer.peer(vectors.agents.seller.credential), messages, { stamp: 2, echo: 1 });
  assert.deepEqual(agent("seller").open(envelope).messages, messages);
  assert.throws(() => agent("device").open(envelope), Invalid);
});

test("revocations shut out a known peer, and never go back", () => {
  const site = agent("operator"); // any key will do for a site
  const signed = (purpose, map) => Buffer.concat([site.sign(purpose, pack(map)), pack(map)]);
  const credential = signed("credential", agent("seller").me);
  const seller = new Identity({ ...vectors.agents.seller, site_key: site.me.sign_key, credential });
  const { sign_key } = seller.peer(credential);
  assert.ok(seller.revoke(signed("revocations", { version: 2, keys: [sign_key] })));
  assert.ok(!seller.revoke(signed("revocations", { version: 1, keys: [] })));
  assert.throws(() => seller.peer(credential), /revoked/);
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

test("params are ASCII, and empty if there are none", () => {
  assert.deepEqual([{ unit: "µg" }, {}].map(paramsJson), ['{"unit":"\\u00b5g"}', ""]);
  assert.throws(() => paramsJson({ text: "x".repeat(65536) }), /at most/);
});

test("the last feature changes fastest, and high is in the last cell", () => {
  const features = [
    { low: 0, high: 1, cells: 16 },
    { low: -4, high: 4, cells: 8 },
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
    const read = () => readTerm(agent("manager").me.sign_key, signed);
    if (valid) assert.deepEqual(read(), term);
    else assert.throws(read, Invalid);
  });
}

for (const { valid, why, headers, records } of vectors.histories) {
  test(`history: ${why}`, () => {
    assert.deepEqual(headers.map(recordHash), records);
    for (const order of [headers, headers.toReversed()]) {
      const history = new History();
      assert.equal(
        order.some((header) => history.add({ ...header, hash: recordHash(header) })),
        !valid,
      );
    }
  });
}

for (const table of vectors.tables) {
  test(`table: ${table.why}`, () => assert.equal(tableIsSafe(table, table.shape, table.epsilon), table.valid));
}

const { decoded, header, record, leaves, proofs } = vectors.passes.find((round) => round.valid);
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
            check().map((task) => task.id),
            row.matches.map((t) => ["air", "noise"][t] ?? "light"),
          );
      }
    });
  });
}
