// A store in one JSON file. Long byte strings are files of their own beside it, so that each is written only once.
import { randomUUID } from "node:crypto";
import fs from "node:fs";
import { dirname, join } from "node:path";
import { messageOf, Stop } from "../core/errors.ts";
import { isMap } from "../core/shapes.ts";
import type { Store } from "../core/store.ts";

const FORMAT = 1;
const BOOT_ID = "/proc/sys/kernel/random/boot_id"; // After a reboot, a lock's process id may be another program's.
const MOST_INLINE_BYTES = 4096;

export class FileStore implements Store {
  readonly data: Map<string, unknown>;
  #path: string;
  #folder: string;
  #files = new Map<Uint8Array, string>(); // that the JSON names

  constructor(path: string) {
    [this.#path, this.#folder] = [path, path.replace(/(\.json)?$/, ".data")];
    lock(`${path}.lock`);
    const { format, ...data } = this.#read();
    if (format !== FORMAT) throw new Stop(`${path} is not a state file of format ${FORMAT}`, "storage");
    this.data = new Map(Object.entries(data));
    this.#sweep();
  }

  async write(changes: Record<string, unknown>): Promise<void> {
    for (const [key, value] of Object.entries(changes)) {
      if (value === undefined) this.data.delete(key);
      else this.data.set(key, value);
    }
    const files = new Map<Uint8Array, string>();
    const plain = (value: unknown): unknown => {
      if (Array.isArray(value)) return value.map(plain);
      if (isMap(value)) return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, plain(item)]));
      if (!(value instanceof Uint8Array)) return value;
      if (value.length <= MOST_INLINE_BYTES) return { $base64: Buffer.from(value).toString("base64") };
      return { $file: files.getOrInsertComputed(value, () => this.#files.get(value) ?? this.#writeFile(value)) };
    };
    writeSynced(`${this.#path}.new`, JSON.stringify(plain({ format: FORMAT, ...Object.fromEntries(this.data) })));
    fs.renameSync(`${this.#path}.new`, this.#path);
    syncFolder(dirname(this.#path));
    const hasStrays = this.#files.keys().some((bytes) => !files.has(bytes));
    this.#files = files;
    if (hasStrays) this.#sweep();
  }

  #read(): Record<string, unknown> {
    if (!fs.existsSync(this.#path)) return { format: FORMAT };
    try {
      return { ...JSON.parse(fs.readFileSync(this.#path, "utf8"), (_, value) => this.#revive(value)) };
    } catch (error) {
      // Starting afresh over a damaged file would hand a device its budget a second time.
      throw new Stop(`cannot read ${this.#path}: ${messageOf(error)}`, "storage");
    }
  }

  #revive(value: unknown) {
    const { $base64, $file } = isMap(value) ? value : {};
    if (typeof $base64 === "string") return Uint8Array.fromBase64($base64);
    if (typeof $file !== "string") return value;
    const bytes = fs.readFileSync(join(this.#folder, $file));
    this.#files.set(bytes, $file);
    return bytes;
  }

  #writeFile(bytes: Uint8Array) {
    const name = randomUUID();
    fs.mkdirSync(this.#folder, { recursive: true, mode: 0o700 });
    writeSynced(join(this.#folder, name), bytes);
    syncFolder(this.#folder);
    return name;
  }

  #sweep() {
    const named = new Set(this.#files.values());
    const names = fs.existsSync(this.#folder) ? fs.readdirSync(this.#folder) : [];
    for (const name of names) if (!named.has(name)) fs.rmSync(join(this.#folder, name));
  }
}

function writeSynced(path: string, data: string | Uint8Array) {
  fs.writeFileSync(path, data, { mode: 0o600, flush: true });
}

function syncFolder(path: string) {
  const descriptor = fs.openSync(path, "r");
  fs.fsyncSync(descriptor);
  fs.closeSync(descriptor);
}

// Two processes on one file would each spend the same budget.
function lock(path: string) {
  const boot = fs.existsSync(BOOT_ID) ? fs.readFileSync(BOOT_ID, "utf8") : "";
  if (fs.existsSync(path)) {
    const [holder, itsBoot = boot] = fs.readFileSync(path, "utf8").split(" ");
    const pid = itsBoot === boot ? Number(holder) : 0;
    if (pid === process.pid) return;
    if (isAlive(pid)) throw new Stop(`process ${pid} runs this agent; if not, delete ${path}`, "storage");
    fs.rmSync(path);
  }
  fs.writeFileSync(path, `${process.pid} ${boot}`, { flag: "wx" });
  process.on("exit", () => fs.rmSync(path, { force: true }));
}

function isAlive(pid: number) {
  try {
    return pid > 0 && process.kill(pid, 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code !== "ESRCH";
  }
}
