import assert from "node:assert/strict";
import fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import test, { after } from "node:test";
import { utf8 } from "../core/bytes.ts";
import { DEVICE_DEFAULTS, type DeviceSettings } from "../core/index.ts";
import { Budget } from "../core/offloading/budget.ts";
import { Memory } from "../core/store.ts";
import { FileStore } from "../node/index.ts";

const folder = fs.mkdtempSync(join(tmpdir(), "budget-"));
after(() => fs.rmSync(folder, { recursive: true }));

const table = utf8("table");
const start = (file: string, settings: Partial<DeviceSettings>) =>
  new Budget({ ...DEVICE_DEFAULTS, ...settings }, new Memory(new FileStore(join(folder, file)), assert.ifError));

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

test("a state file of the first release opens, and its spending is stated", () => {
  const labels = [{ kind: "echo", table: table.toHex(), label: 3 }];
  fs.writeFileSync(join(folder, "first"), JSON.stringify({ format: 1, spent: 6000, wait_ms: 0, labels }));
  const budget = start("first", { daily_budget: 9 });
  assert.deepEqual(
    [budget.totals, budget.last("echo")],
    [
      { epsilon: 6000, releases: 2 },
      { table, label: 3 },
    ],
  );
});

test("the manager's figure counts only if it is the larger, and then outlasts a restart", (t) => {
  t.mock.method(console, "warn", () => {});
  const budget = start("restored", { daily_budget: 9 });
  for (const epsilon of [6000, 3000]) budget.catchUp({ epsilon });
  const restarted = start("restored", { daily_budget: 9 });
  assert.deepEqual([restarted.due, restarted.totals.epsilon], [false, 6000]);
});
