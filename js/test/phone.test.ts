// The page's arithmetic. tests/system/test_phone.py drives the page itself.
import assert from "node:assert/strict";
import { test } from "node:test";
import { receiptsCsv } from "../phone/selling/csv.ts";
import { cellCentre } from "../phone/sensors/position.ts";
import { readAmount } from "../phone/words.ts";

test("a position is the centre of a cell near it, at the poles and the date line too", () => {
  for (const latitude of [-90, -89.999, -33.9, 0, 59.43696, 89.99, 90]) {
    for (const longitude of [-180, -0.00001, 24.75353, 180]) {
      for (const precisionM of [20, 1000, 10_000]) {
        const centre = cellCentre(latitude, longitude, precisionM);
        const east = (centre.longitude - longitude) * Math.cos((centre.latitude * Math.PI) / 180);
        assert.ok(111_320 * Math.hypot(centre.latitude - latitude, east) < precisionM);
        assert.deepEqual(cellCentre(centre.latitude, centre.longitude, precisionM), centre);
      }
    }
  }
});

test("cells are no narrower in the far north", () => {
  const tenKmEast = 10_000 / (111_320 * Math.cos((80 * Math.PI) / 180));
  const walk = Array.from({ length: 1000 }, (_, step) => cellCentre(80, (tenKmEast * step) / 1000, 1000).longitude);
  assert.ok([10, 11].includes(new Set(walk).size));
});

test("a price has a point or a comma, and nothing else", () => {
  assert.deepEqual(["2,5", " 2.5 ", ",5", "3,", ""].map(readAmount), [2.5, 2.5, 0.5, 3, 0]);
  for (const text of ["-1", "1e3", "1,000.5", ".", "Infinity", "0x10"]) assert.equal(readAmount(text), null);
});

test("receipts that are no longer kept singly are summed exactly", () => {
  const receipts = [{ id: 7, time: 0, buyer: "city", task: "question", price: 0.1, round: 9, size: 3 }];
  const totals = [{ buyer: "city", count: 3, earned: 0.3 }];
  assert.deepEqual(
    receiptsCsv({ receipts, totals }, () => "\t-1")
      .split("\r\n")
      .slice(1),
    ['"earlier","city","","","",2,0.2', `"1970-01-01T00:00:00.000Z","city","question","' -1",9,1,0.1`, ""],
  );
});
