// What an agent must remember across restarts, in one JSON file.
import fs from "node:fs";
import { dirname } from "node:path";

const FORMAT = 1;

export class State {
  constructor(path) {
    this.path = path;
    lock(`${path}.lock`);
    try {
      this.data = JSON.parse(fs.readFileSync(path, "utf8"));
    } catch (error) {
      // Starting afresh over a damaged file would hand a device its budget a second time.
      if (error.code !== "ENOENT") throw new Error(`cannot read ${path}: ${error.message}`);
      this.data = { format: FORMAT };
    }
    if (this.data?.format !== FORMAT) throw new Error(`${path} is not a state file of format ${FORMAT}`);
  }

  save(changes) {
    const data = { ...this.data, ...changes };
    fs.writeFileSync(`${this.path}.new`, JSON.stringify(data), { mode: 0o600 });
    sync(`${this.path}.new`);
    fs.renameSync(`${this.path}.new`, this.path);
    sync(dirname(this.path));
    this.data = data;
  }
}

function sync(path) {
  const descriptor = fs.openSync(path);
  fs.fsyncSync(descriptor);
  fs.closeSync(descriptor);
}

// Two processes on one file would each spend the same budget.
function lock(path) {
  if (fs.existsSync(path)) {
    const pid = Number(fs.readFileSync(path, "utf8"));
    if (pid !== process.pid && isAlive(pid)) throw new Error(`process ${pid} runs this agent; if not, delete ${path}`);
    fs.rmSync(path);
  }
  fs.writeFileSync(path, String(process.pid), { flag: "wx" });
  process.on("exit", () => fs.rmSync(path, { force: true }));
}

function isAlive(pid) {
  try {
    return process.kill(pid, 0);
  } catch (error) {
    return error.code !== "ESRCH";
  }
}
