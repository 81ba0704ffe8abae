// A device's tasks on the hub route, from their pass to a supplier's result.
import { randomBytes } from "node:crypto";
import { milli } from "./budget.js";
import { Chooser } from "./chooser.js";
import { Invalid, hex } from "./codec.js";
import { Labeller } from "./labeller.js";
import { Lane } from "./lane.js";
import { MOVING_RESEND_MS, Member, RESEND_MS, now } from "./member.js";
import { Passes } from "./passes.js";
import { MAX_PAYLOAD_BYTES } from "./schema.js";
import { Tally } from "./tally.js";
import { paramsJson, plainValue } from "./values.js";

const MAX_TASKS = 1024;
const SILENT_POLLS = 5;
const SILENT_MANAGER_MS = 4000;
const ROUND_MS = 2000; // a task waits this long for a pass of its own, and then uses the standing one

export class Offloader extends Member {
  #tasks = new Set();
  #lanes = new Map(); // by the supplier's key
  #choosers = new Map(); // by kind
  #absent = () => false;
  #tally = new Tally((message) => this.tell(message));

  constructor(config) {
    const inboxes = (name) => [`${name}/manager`, `${name}/supplier`];
    super(config, { coordinatorName: "manager", inboxes, heartbeatMs: 30_000, keepaliveS: 120 });
    this.labeller = new Labeller(config, this.state, (message) => this.tell(message));
    this.passes = new Passes(this, this.labeller);
    setInterval(() => this.labeller.budget.saveWait(), 60_000);
  }

  /** Resolves to the result, which is bytes or a plain value, or rejects by the config's deadline. */
  offload(kind, data, params = {}) {
    return new Promise((resolve, reject) => {
      if (!kind || [...kind].length > 100) throw new Error("a kind has 1 to 100 characters");
      if (data.length > MAX_PAYLOAD_BYTES) throw new Error(`a task has at most ${MAX_PAYLOAD_BYTES} bytes`);
      if (this.#tasks.size >= MAX_TASKS) throw new Error("too many tasks at once");
      const [began, deadline] = [now(), now() + this.config.deadline_s * 1000];
      const form = { packed: false, params: paramsJson(params), stream: false, alone: false };
      this.#tasks.add({ job: randomBytes(16), kind, data, form, began, deadline, attempts: [], resolve, reject });
      this.stir();
      this.#route();
    });
  }

  leave(code) {
    for (const task of this.#tasks) this.#finish(task);
    this.labeller.budget.saveWait();
    return super.leave(code);
  }

  welcomed({ tally }) {
    this.labeller.budget.catchUp(tally);
    this.#tally.welcomed(tally);
  }

  onTally({ totals }) {
    this.#tally.confirmed(totals);
  }

  joined() {
    this.tell(this.heartbeat());
    this.passes.joined(this.coordinator);
    this.#route();
  }

  tick() {
    super.tick();
    if (this.#tasks.size) this.link.watch();
    for (const task of this.#tasks) {
      if (now() >= task.deadline) this.#expire(task);
      else for (const attempt of task.attempts) if (!attempt.ended) this.#chase(attempt);
    }
    const asking = this.passes.waiting || [...this.#tasks].some((task) => !task.labelled);
    if (!asking || this.isMoving) this.heardAt = now(); // silence counts only while we wait, on a free link
    if (this.session !== null && now() - this.heardAt > SILENT_MANAGER_MS) this.rejoin();
    this.#route();
  }

  #route() {
    if (!this.link.up) return;
    for (const task of this.#tasks) {
      const awaited = task.attempts.some(({ ended, silent }) => !ended && silent <= SILENT_POLLS);
      if (awaited || task.attempts.length >= this.config.attempts) continue;
      const held = this.#passFor(task);
      if (held) this.#place(task, held);
    }
    this.#tally.state(this.labeller.budget.totals); // ahead of the labels that it counts
    this.passes.send();
  }

  #passFor(task) {
    if (!task.labelled && this.session !== null) {
      const label = this.labeller.choose(task.kind);
      task.labelled = label !== null;
      if (label?.fresh) task.withdraw = this.passes.ask(task.kind, label, 1, (held) => (task.own = held));
    }
    if (task.own) return task.own;
    const awaitsOwn = this.session !== null && (!task.labelled || task.withdraw) && now() - task.began < ROUND_MS;
    const held = awaitsOwn ? null : this.passes.standing(task.kind);
    if (held) {
      task.withdraw?.();
      Object.assign(task, { labelled: true, withdraw: null });
    }
    return held;
  }

  #place(task, held) {
    const good = held.places.filter(({ score }) => !this.config.min_score || score >= this.config.min_score);
    if (held.places.length && !good.length) return this.#finish(task).reject(new Error("no offer reached min_score"));
    const tried = task.attempts.filter(({ lost }) => !lost).map(({ lane }) => lane.supplier.name);
    const untried = good.filter(({ supplier }) => !tried.includes(supplier.name));
    const up = untried.filter((place) => !place.refused && this.#isUp(place));
    if (!up.length && task.failure) return this.#finish(task).reject(task.failure);
    const free = up.filter((place) => this.#lane(place.supplier).hasRoom(place));
    task.why = up.length ? "every server is busy" : "no server is up";
    if (!free.length) return;
    // The first attempt under a fresh label follows its pass alone, and is the one outcome that the label paid for.
    const lesson = task.own ? { epsilon: milli(this.config.outcome_epsilon), trip_us: 0 } : null;
    const load = ({ supplier, server }) => this.#lane(supplier).load(server);
    const place = lesson ? free[0] : this.#chooser(task.kind).choose(free, load);
    const lane = this.#lane(place.supplier);
    const attempt = { id: lane.newId(), task, held, place, lane, lesson, crowd: load(place) + 1, silent: 0 };
    lane.open.set(attempt.id, attempt);
    task.attempts.push(attempt);
    attempt.tries = task.attempts.length;
    Object.assign(task, { own: null, withdraw: null, why: `${place.name} has not finished` });
    this.#sendTask(attempt);
  }

  #isUp({ supplier }) {
    const lane = this.#lane(supplier);
    if (this.identity.isRevoked(supplier)) return false;
    if (!lane.silent && !this.#absent(lane)) return true;
    if (now() >= lane.pingAt) {
      lane.pingAt = now() + RESEND_MS;
      this.send(supplier, ["Poll", { ids: [] }]);
    }
    return false;
  }

  #lane(supplier) {
    return this.#lanes.getOrInsertComputed(hex(supplier.sign_key), () => new Lane(supplier, this.state));
  }

  #chooser(kind) {
    return this.#choosers.getOrInsertComputed(kind, () => new Chooser(this.config.psi));
  }

  #sendTask(attempt) {
    const { id, tries, task: { job, data, form, deadline }, place: { server, ticket }, lane, lesson } = attempt;
    attempt.quietSince = now();
    attempt.stamp = this.path(lane.supplier).uploads.offer(id, data, (inline) => ["Tasks", {
      under: ticket.granted.id, ticket, server, floor: lane.floor, ids: [id], sizes: [data.length],
      data: [inline], jobs: [job], tries: [tries], deadlines_ms: [Math.max(0, Math.ceil(deadline - now()))],
      ...form, lesson,
    }]);
  }

  #chase(attempt) {
    const { id, task, place, lane } = attempt;
    const path = this.path(lane.supplier);
    if (path.isMoving && path.uploads.has(id)) attempt.quietSince = now();
    if (now() - attempt.quietSince < (path.isMoving ? MOVING_RESEND_MS : RESEND_MS)) return;
    if (path.heardAt > attempt.polledAt) this.#heard(id, lane.supplier); // the answer may be behind what has come
    // A poll counts against the supplier only if the probe that went with it came back.
    if (attempt.polledAt && this.link.echoedAt > attempt.polledAt && ++attempt.silent === SILENT_POLLS + 1) {
      this.tell(["Complaint", { kind: task.kind, server: place.name }]);
      this.#chooser(task.kind).failed(place);
      [lane.silent, task.why] = [true, `${place.name} went silent`];
    }
    attempt.polledAt = attempt.quietSince = now();
    this.send(lane.supplier, ["Poll", { ids: [id] }]);
    this.link.probe();
  }

  /** The attempt, if `from` holds it. Any word from there ends a run of silent polls. */
  #heard(id, from) {
    const lane = Object.assign(this.#lane(from), { silent: false, heardAt: now() });
    const attempt = lane.open.get(id);
    return attempt && !attempt.ended ? Object.assign(attempt, { polledAt: null, silent: 0 }) : null;
  }

  onView(view) {
    super.onView(view);
    const [present, at] = [new Set(view.present), now()];
    this.#absent = ({ supplier, heardAt = 0 }) => !present.has(supplier.name) && heardAt <= at;
  }

  onTable(table) {
    this.labeller.take(table);
    this.#route();
  }

  onWaiting(waiting) {
    this.passes.refuse(waiting);
  }

  onPasses(passes) {
    this.passes.take(passes);
    this.labeller.dropOlderThan(passes.editions);
    this.#route();
  }

  onRoom({ server }, from) {
    this.#lane(from).resume(server);
    this.#route();
  }

  onProgress({ ids, state, next }, from) {
    this.#heard(null, from);
    for (const id of ids) {
      const attempt = this.#heard(id, from);
      if (!attempt || state === "running" || state === "answered") continue; // the next poll gets a lost answer
      const { task, held, place, lane } = attempt;
      if (state === "missing") {
        if (!attempt.fetching && this.path(from).hasPassed(attempt.stamp)) this.#sendTask(attempt);
      } else if (state === "lost" || attempt.fetching) this.#setback(attempt, `${place.name} lost the task`, true);
      else {
        // It has not started there, and never will under this id.
        task.attempts = task.attempts.filter((other) => other !== attempt);
        this.#close(attempt);
        if (state === "stale") lane.skipTo(next);
        if (state === "refused") [place.refused, held.renewAt] = [true, 0];
        else lane.pause(place.server);
      }
    }
    this.#route();
  }

  onFetch(fetch, from) {
    const attempt = this.#heard(fetch.id, from);
    if (attempt) this.path(from).uploads.answer(fetch, attempt.task.data);
  }

  onResults({ price, ids, sizes, data, packed, times_us }, from) {
    if ([sizes, data, times_us].some((each) => each.length !== ids.length)) return;
    ids.forEach((id, i) => {
      const attempt = this.#heard(id, from);
      if (!attempt || attempt.fetching) return;
      const { task, held, place, crowd } = attempt;
      this.#chooser(task.kind).succeeded(place, held.granted.terms, price, times_us[i] / 1000 / crowd);
      attempt.packed = packed;
      attempt.fetching = sizes[i] > 0 && !data[i].length;
      if (attempt.fetching) this.path(from).downloads.start(id, sizes[i], (whole) => this.#succeed(attempt, whole));
      else if (data[i].length === sizes[i]) this.#succeed(attempt, data[i]);
    });
    this.#route();
  }

  onChunk(chunk, from) {
    const attempt = this.#heard(chunk.id, from);
    if (attempt) attempt.quietSince = now();
    this.path(from).downloads.take(chunk);
  }

  /** This device asks for no streams. */
  onParts() {}

  onFailure({ id, reason, again, alone }, from) {
    const attempt = this.#heard(id, from);
    if (!attempt) return;
    const { task, place } = attempt;
    const what = again === "never" ? "rejected the task" : "failed";
    task.failure = new Error(`${place.name} ${what}: ${JSON.stringify(reason)}`);
    task.form.alone ||= alone;
    if (again === "never") this.#finish(task).reject(task.failure);
    else this.#setback(attempt, task.failure.message, again === "anywhere");
    this.#route();
  }

  #succeed({ task, place, packed }, data) {
    this.#finish(task);
    try {
      task.resolve(packed ? plainValue(data) : data);
    } catch (error) {
      if (!(error instanceof Invalid)) throw error;
      task.reject(new Error(`${place.name} sent a result that is ${error.message}`));
    }
  }

  /** A task that was `lost` may go back to the same supplier. */
  #setback(attempt, why, lost) {
    const { task, place } = Object.assign(attempt, { ended: true, lost });
    task.why = why;
    this.#stopMoving(attempt);
    this.#chooser(task.kind).failed(place);
    if (task.attempts.length < this.config.attempts) return;
    const isOver = ({ ended, silent }) => ended || (task.failure && silent > SILENT_POLLS);
    if (task.attempts.every(isOver)) this.#finish(task).reject(task.failure ?? new Error(why));
  }

  #expire(task) {
    for (const { ended, place } of task.attempts) if (!ended && this.link.up) this.#chooser(task.kind).failed(place);
    const unserved = this.passes.reasons.get(task.kind) ?? "the manager has not answered";
    const why = this.link.up ? (task.why ?? unserved) : this.link.problem;
    this.#finish(task).reject(new Error(`no result for ${task.kind} in ${this.config.deadline_s} s: ${why}`));
  }

  #finish(task) {
    this.#tasks.delete(task);
    task.withdraw?.();
    for (const attempt of task.attempts) this.#close(attempt);
    return task;
  }

  #stopMoving({ id, lane }) {
    const { uploads, downloads } = this.path(lane.supplier);
    uploads.stop(id);
    downloads.stop(id);
  }

  #close({ id, lane }) {
    this.#stopMoving({ id, lane });
    lane.open.delete(id);
    this.send(lane.supplier, ["Done", { ids: [id] }]);
  }
}
