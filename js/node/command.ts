// Runs a config's commands, with no shell.
import { type ChildProcess, execFile } from "node:child_process";
import { Stop } from "../core/errors.ts";
import { MAX_PAYLOAD_BYTES } from "../core/limits.ts";
import { list, str } from "../core/shapes.ts";
import type { PlainValue } from "../core/values.ts";

const asUtf8 = (bytes: Uint8Array) => new TextDecoder("utf-8", { fatal: true }).decode(bytes);
const READERS = {
  bytes: (bytes: Uint8Array) => bytes,
  text: asUtf8,
  json: (bytes: Uint8Array): PlainValue => JSON.parse(asUtf8(bytes)),
};

export type CommandSetting =
  string[] | { command: string[]; timeout_s?: number; max_output_bytes?: number; output?: keyof typeof READERS };

export type Command = (input: Uint8Array | string, signal: AbortSignal) => Promise<PlainValue>;

const running = new Set<ChildProcess>();
process.on("exit", () => {
  for (const child of running) child.kill("SIGKILL");
});

/** Makes a function from standard input to standard output, out of an argument list or a `{ command }` table. */
export function command(setting: CommandSetting, cwd: string): Command {
  const table = Array.isArray(setting) ? { command: setting } : setting;
  const { command: words, timeout_s = 0, max_output_bytes = Infinity, output = "bytes" } = table;
  if (!list(str())(words) || !words.length) throw new Stop(`${JSON.stringify(setting)} is not an argument list`);
  if (!Object.hasOwn(READERS, output)) throw new Stop('output must be "bytes", "text" or "json"');
  const limits = { timeout: Math.ceil(timeout_s * 1000), maxBuffer: Math.min(max_output_bytes, MAX_PAYLOAD_BYTES) };
  return async (input, signal) => {
    const { promise, resolve, reject } = Promise.withResolvers<Uint8Array>();
    const options = { ...limits, cwd, killSignal: "SIGKILL", encoding: "buffer" } as const;
    const child = execFile(words[0], words.slice(1), options, (error, written) => {
      running.delete(child);
      if (error) reject(new Error(error.killed ? `${words[0]} took too long` : error.message.trim()));
      else resolve(written);
    });
    running.add(child);
    signal.addEventListener("abort", () => {
      child.kill("SIGKILL");
      reject(new Error(`${words[0]} took too long`)); // Its own children may hold its output open.
    });
    child.stdin?.on("error", () => {}).end(input); // a command need not read its input
    return READERS[output](await promise);
  };
}
