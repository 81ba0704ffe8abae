import assert from "node:assert/strict";
import fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import test, { after } from "node:test";
import { Budget } from "../lib/budget.js";
import { State } from "../lib/state.js";

const folder = fs.mkdtempSync(join(tmpdir(), "budget-"));
after(() => fs.rmSync(folder, { recursive: true }));

const table = Buffer.from("table");
const start = (file, config) => new Budget({ epsilon: 2, outcome_epsilon: 1, ...config }, new State(join(folder, file)));

test("a restart keeps the label, and does not bring the next release forward", () => {
  start("paced", { daily_budget: 9 }).charge("echo", table, 3);
  const budget = start("paced", { daily_budget: 9 });
  assert.deepEqual([budget.due, budget.last("echo")], [false, { table, label: 3 }]);
});

test("a fixed context stops at 12 by default", () => {
  const budget = start("capped", { daily_budget: Infinity, context: [0, 0] });
  for (let i = 0; i < 4; i++) {
    assert.ok(budget.due);
    budget.charge("echo", table, 0);
  }
  assert.ok(!budget.due);
});

test("a daily budget below one release allows none", () => assert.ok(!start("poor", { daily_budget: 2.9 }).due));

test("a damaged or newer state file is an error", () => {
  for (const text of ["{", '{"format":2}']) {
    fs.writeFileSync(join(folder, "bad"), text);
    assert.throws(() => start("bad", { daily_budget: 9 }), /bad/);
  }
});
