// A device: node device.js CONFIG runs the config's jobs, and node device.js CONFIG KIND offloads standard input.
import { buffer } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { Device } from "../../js/core/index.ts";
import { asText, DEVICE_PROGRAM_DEFAULTS, die, leaveOnSignals, loadConfig, runJobs } from "../../js/node/index.ts";

process.on("uncaughtException", die);
const [path, kind, ...rest] = process.argv.slice(2);
if (!path || rest.length) throw new Error("usage: node device.js CONFIG [KIND]");
const config = loadConfig(path, "device", DEVICE_PROGRAM_DEFAULTS);
const task = kind === undefined ? null : await buffer(process.stdin);
const { keys, broker, store, settings } = config;
const device = new Device({ keys, broker, store, settings, onStop: die });
leaveOnSignals(device);
try {
  if (task) await pipeline([asText(await device.offload(kind, task))], process.stdout);
  else await runJobs(device, config);
} finally {
  await device.leave();
}
