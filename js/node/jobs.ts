// Runs a device's `[[jobs]]`.
import { setTimeout as sleep } from "node:timers/promises";
import { utf8 } from "../core/bytes.ts";
import { now } from "../core/clock.ts";
import { messageOf, Stop } from "../core/errors.ts";
import { RESEND_MS } from "../core/limits.ts";
import type { Device } from "../core/offloading/device.ts";
import { DEVICE_DEFAULTS } from "../core/offloading/settings.ts";
import { type CommandSetting, command } from "./command.ts";
import type { Config } from "./config.ts";
import { asText } from "./text.ts";

interface Job {
  kind: string;
  text?: string;
  params?: Record<string, unknown>;
  source?: CommandSetting;
  sink?: CommandSetting;
  every_s?: number;
  in_flight?: number;
}

export const DEVICE_PROGRAM_DEFAULTS = { ...DEVICE_DEFAULTS, jobs: [] as Job[] };

type DeviceConfig = Config<typeof DEVICE_PROGRAM_DEFAULTS>;

export async function runJobs(device: Device, config: DeviceConfig): Promise<void> {
  const { jobs } = config.settings;
  if (!jobs.length) throw new Stop("the config has no [[jobs]]; to offload standard input, name a KIND");
  await Promise.all(
    jobs.flatMap((job) => Array.from({ length: job.in_flight ?? 1 }, () => repeat(device, job, config))),
  );
}

async function repeat(device: Device, job: Job, { folder, settings }: DeviceConfig) {
  const { kind, text = "", params, source, sink, every_s = 60 } = job;
  const [read, write] = [source && command(source, folder), sink && command(sink, folder)];
  const deadline = () => AbortSignal.timeout(Math.ceil(settings.deadline_s * 1000));
  for (;;) {
    let nextAt = now() + every_s * 1000;
    try {
      const result = await device.offload(kind, read ? await read("", deadline()) : utf8(text), params);
      await write?.(asText(result), deadline());
    } catch (error) {
      console.error(`${kind}: ${messageOf(error)}`);
      nextAt = Math.max(nextAt, now() + RESEND_MS);
    }
    await sleep(Math.max(0, nextAt - now()));
  }
}
