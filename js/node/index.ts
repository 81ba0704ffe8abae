// What a Node program needs besides the core.
export { collectorOf, SELLER_DEFAULTS, wishesOf } from "./collectors.ts";
export { loadConfig } from "./config.ts";
export { FileStore } from "./file-store.ts";
export { DEVICE_PROGRAM_DEFAULTS, runJobs } from "./jobs.ts";
export { die, leaveOnSignals } from "./program.ts";
export { asText } from "./text.ts";
