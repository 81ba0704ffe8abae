// Runs a config's commands, with no shell.
import { execFile } from "node:child_process";
import { MAX_PAYLOAD_BYTES } from "./schema.js";

const running = new Set();
process.on("exit", () => running.forEach((child) => child.kill("SIGKILL")));

/** Makes a function from standard input to standard output, out of an argument list or a `{ command }` table. */
export function command(setting, cwd) {
  const { command: words = setting, timeout_s = Infinity, max_output_bytes = Infinity } = setting;
  if (!Array.isArray(words) || !words.length) throw new Error(`${JSON.stringify(setting)} is not an argument list`);
  const maxBuffer = Math.min(max_output_bytes, MAX_PAYLOAD_BYTES);
  return (input, withinMs) =>
    new Promise((resolve, reject) => {
      const timeout = Math.max(1, Math.ceil(Math.min(timeout_s * 1000, withinMs)));
      const options = { cwd, timeout, maxBuffer, killSignal: "SIGKILL", encoding: "buffer" };
      const child = execFile(words[0], words.slice(1), options, (error, output) => {
        running.delete(child);
        if (error) reject(new Error(error.killed ? `${words[0]} took over ${timeout} ms` : error.message.trim()));
        else resolve(output);
      });
      running.add(child);
      child.stdin.on("error", () => {}).end(input); // a command need not read its input
    });
}
