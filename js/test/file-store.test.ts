import assert from "node:assert/strict";
import fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import test, { after } from "node:test";
import { randomBytes } from "../core/bytes.ts";
import { FileStore } from "../node/index.ts";

const folder = fs.mkdtempSync(join(tmpdir(), "store-"));
after(() => fs.rmSync(folder, { recursive: true }));

test("large data are written once, come back, and go with their key", async () => {
  const [path, datum] = [join(folder, "van.state.json"), randomBytes(60_000)];
  const files = () => fs.readdirSync(join(folder, "van.state.data"));
  await new FileStore(path).write({ sale: { datum, key: Uint8Array.of(1) } });
  const [written, store] = [files(), new FileStore(path)];
  assert.deepEqual(structuredClone(store.data.get("sale")), { datum, key: Uint8Array.of(1) });
  await store.write({ other: 1 });
  assert.ok(written.length === 1 && fs.statSync(path).size < 200);
  assert.deepEqual(files(), written);
  await store.write({ sale: undefined });
  assert.deepEqual([files(), [...new FileStore(path).data]], [[], [["other", 1]]]);
});

test("a damaged or newer state file is an error", () => {
  for (const text of ["{", "null", '{"format":2}', '{"format":1,"sale":{"$file":"lost"}}']) {
    fs.writeFileSync(join(folder, "bad"), text);
    assert.throws(() => new FileStore(join(folder, "bad")), /bad/);
  }
});

test("a file that another process holds is refused", () => {
  fs.writeFileSync(join(folder, "held.lock"), String(process.ppid));
  assert.throws(() => new FileStore(join(folder, "held")), /runs this agent/);
  fs.writeFileSync(join(folder, "held.lock"), `${process.ppid} an-earlier-boot`);
  assert.equal(new FileStore(join(folder, "held")).data.size, 0);
});
