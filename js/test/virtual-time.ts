import type { TestContext } from "node:test";
import { setImmediate } from "node:timers/promises";

const STEP_MS = 100;

/** Puts timers and both clocks under a test's control. Returns a function that lets time pass, and promises settle. */
export function virtualTime(t: TestContext) {
  const start = Date.UTC(2030, 0);
  t.mock.timers.enable({ apis: ["Date", "setTimeout", "setInterval"], now: start });
  performance.now = () => Date.now() - start; // A mock would keep a record of each call.
  t.after(() => Reflect.deleteProperty(performance, "now"));
  return async (ms = 0, stepMs = STEP_MS) => {
    await setImmediate();
    for (let passed = 0; passed < ms; passed += stepMs) {
      t.mock.timers.tick(stepMs);
      await setImmediate();
    }
  };
}
