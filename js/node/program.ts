// How a program that runs an agent ends.
import { constants } from "node:os";
import { Stop } from "../core/errors.ts";

/** It shows where the error arose only if that may be a fault of ours. */
export function die(error: Error): never {
  const isExpected = error instanceof Stop || error.constructor === Error || error.constructor === RangeError;
  console.error(`error: ${isExpected ? error.message : error.stack}`);
  process.exit(1);
}

export function leaveOnSignals(agent: { leave(): Promise<void> }): void {
  for (const signal of ["SIGINT", "SIGTERM"] as const) {
    process.once(signal, () => agent.leave().then(() => process.exit(128 + constants.signals[signal])));
  }
}
