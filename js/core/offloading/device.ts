// A device's tasks on the hub route, from their pass to a supplier's result.
import { hex, randomBytes } from "../bytes.ts";
import { now } from "../clock.ts";
import { Invalid } from "../errors.ts";
import type { Peer } from "../identity.ts";
import { MOVING_RESEND_MS, RESEND_MS } from "../limits.ts";
import { getOrMake } from "../maps.ts";
import { Member, type MemberOptions } from "../member.ts";
import type { Fields } from "../schema.ts";
import { str } from "../shapes.ts";
import { type Payload, type PlainValue, paramsJson, payloadOf, plainValue } from "../values.ts";
import { milli } from "./budget.ts";
import { Chooser } from "./chooser.ts";
import { Labeller } from "./labeller.ts";
import { cellOf } from "./labels.ts";
import { Lane } from "./lane.ts";
import { type Held, Passes, type Place } from "./passes.ts";
import { DEVICE_DEFAULTS, type DeviceSettings } from "./settings.ts";
import { Tally } from "./tally.ts";
import type { Attempt, OpenTask } from "./tasks.ts";

const MAX_TASKS = 1024;
const SAVE_WAIT_MS = 60_000;
const SILENT_POLLS = 5;
const SILENT_MANAGER_MS = 4000;
const ROUND_MS = 2000; // a task waits this long for a pass of its own, and then uses the standing one

export interface DeviceOptions extends MemberOptions {
  settings?: Partial<DeviceSettings>;
}

export class Device {
  #member: Member;
  #settings: DeviceSettings;
  #labeller: Labeller;
  #passes: Passes;
  #tally: Tally;
  #tasks = new Set<OpenTask>();
  #lanes = new Map<string, Lane>(); // by the supplier's key
  #choosers = new Map<string, Chooser>(); // by kind
  #view: { present: Set<string>; at: number } | null = null;
  #savedWaitAt = now();

  constructor(options: DeviceOptions) {
    const settings = { ...DEVICE_DEFAULTS, ...options.settings };
    const cell = settings.context && cellOf(settings.features, settings.context);
    const routing =
      <Args extends unknown[]>(handle: (...args: Args) => void) =>
      (...args: Args) => {
        handle(...args);
        this.#route();
      };
    const member = new Member(options, {
      coordinatorName: "manager",
      inboxes: (name) => [`${name}/manager`, `${name}/supplier`],
      heartbeatMs: 30_000,
      keepaliveS: 120,
      handlers: {
        View: ({ present }) => {
          this.#view = { present: new Set(present), at: now() };
        },
        Tally: ({ totals }) => this.#tally.confirmed(totals),
        Table: routing((table) => this.#labeller.take(table)),
        Waiting: (waiting) => this.#passes.refuse(waiting),
        Passes: routing((passes) => {
          this.#passes.take(passes);
          this.#labeller.dropOlderThan(passes.editions);
        }),
        Room: routing(({ server }, from) => this.#lane(from).resume(server)),
        Progress: routing((progress, from) => this.#onProgress(progress, from)),
        Results: routing((results, from) => this.#onResults(results, from)),
        Failure: routing((failure, from) => this.#onFailure(failure, from)),
        Fetch: (fetch, from) => this.#onFetch(fetch, from),
        Chunk: (chunk, from) => this.#onChunk(chunk, from),
      },
      welcomed: ({ tally }) => {
        this.#labeller.budget.catchUp(tally);
        this.#tally.welcomed(tally);
      },
      joined: routing(() => {
        this.#member.beat();
        this.#passes.joined();
      }),
      tick: routing(() => this.#tick()),
      ended: () => this.#abandon(),
    });
    [this.#member, this.#settings] = [member, settings];
    this.#labeller = new Labeller(member, settings, cell);
    this.#passes = new Passes(member, this.#labeller, settings.block);
    this.#tally = new Tally(member);
  }

  /** Resolves to the result, or rejects by the deadline of the settings. */
  offload(kind: string, value: PlainValue, params: Record<string, unknown> = {}): Promise<PlainValue> {
    return new Promise((resolve, reject) => {
      if (this.#member.hasEnded) throw new Error("the device has stopped");
      if (!str(1, 100)(kind)) throw new RangeError("a kind has 1 to 100 characters");
      if (this.#tasks.size >= MAX_TASKS) throw new RangeError("too many tasks at once");
      const task = { ...payloadOf(value), job: randomBytes(16), kind, params: paramsJson(params), alone: false };
      const times = { began: now(), deadline: now() + this.#settings.deadline_s * 1000 };
      this.#tasks.add({ ...task, ...times, attempts: [], labelled: false, resolve, reject });
      this.#member.stir();
      this.#member.run(() => this.#route());
    });
  }

  /** Gives up its tasks, says goodbye, and closes. */
  leave(): Promise<void> {
    this.#member.run(() => {
      this.#abandon();
      this.#labeller.budget.saveWait();
    });
    return this.#member.leave();
  }

  #abandon() {
    for (const task of this.#tasks) this.#finish(task).reject(new Error("the device has stopped"));
  }

  #tick() {
    if (now() - this.#savedWaitAt >= SAVE_WAIT_MS) {
      this.#savedWaitAt = now();
      this.#labeller.budget.saveWait();
    }
    if (this.#tasks.size) this.#member.link.watch();
    for (const task of this.#tasks) {
      if (now() >= task.deadline) this.#expire(task);
      else for (const attempt of task.attempts) if (!attempt.ended) this.#chase(attempt);
    }
    const asking = this.#passes.waiting || [...this.#tasks].some((task) => !task.labelled);
    // Silence counts only while it waits, on a free link.
    if (!asking || this.#member.isMoving) this.#member.heardAt = now();
    if (this.#member.session !== null && now() - this.#member.heardAt > SILENT_MANAGER_MS) this.#member.rejoin();
  }

  #route() {
    if (!this.#member.link.up) return;
    for (const task of this.#tasks) {
      const awaited = task.attempts.some(({ ended, silent }) => !ended && silent <= SILENT_POLLS);
      if (awaited || task.attempts.length >= this.#settings.attempts) continue;
      const held = this.#passFor(task);
      if (held) this.#place(task, held);
    }
    this.#tally.state(this.#labeller.budget.totals); // ahead of the labels that it counts
    this.#passes.send();
  }

  #passFor(task: OpenTask) {
    if (!task.labelled && this.#member.session !== null) {
      const label = this.#labeller.choose(task.kind);
      task.labelled = label !== null;
      if (label?.fresh) {
        task.withdraw = this.#passes.ask(task.kind, label, 1, (held) => {
          task.own = held;
        });
      }
    }
    if (task.own) return task.own;
    const awaitsOwn =
      this.#member.session !== null && (!task.labelled || task.withdraw) && now() - task.began < ROUND_MS;
    const held = awaitsOwn ? null : this.#passes.standing(task.kind);
    if (held) {
      task.withdraw?.();
      [task.labelled, task.withdraw] = [true, undefined];
    }
    return held;
  }

  #place(task: OpenTask, held: Held) {
    const good = held.places.filter(({ score }) => !this.#settings.min_score || score >= this.#settings.min_score);
    if (held.places.length && !good.length) return this.#finish(task).reject(new Error("no offer reached min_score"));
    const tried = task.attempts.filter(({ lost }) => !lost).map(({ lane }) => lane.supplier.name);
    const untried = good.filter(({ supplier }) => !tried.includes(supplier.name));
    const up = untried.filter((place) => !place.refused && this.#isUp(place));
    if (!up.length && task.failure) return this.#finish(task).reject(task.failure);
    const free = up.filter((place) => this.#lane(place.supplier).hasRoom(place));
    task.why = up.length ? "every server is busy" : "no server is up";
    if (!free.length) return;
    // The first attempt under a fresh label follows its pass alone, and is the one outcome that the label paid for.
    const lesson = task.own ? { epsilon: milli(this.#settings.outcome_epsilon), trip_us: 0 } : null;
    const load = ({ supplier, server }: Place) => this.#lane(supplier).load(server);
    const place = lesson ? free[0] : this.#chooser(task.kind).choose(free, load);
    const lane = this.#lane(place.supplier);
    const counts = { tries: task.attempts.length + 1, crowd: load(place) + 1, silent: 0, stamp: 0, quietSince: 0 };
    const attempt = { id: lane.newId(), task, held, place, lane, lesson, ...counts };
    lane.open.set(attempt.id, attempt);
    task.attempts.push(attempt);
    [task.own, task.withdraw, task.why] = [undefined, undefined, `${place.name} has not finished`];
    this.#sendTask(attempt);
  }

  #isUp({ supplier }: Place) {
    const lane = this.#lane(supplier);
    if (this.#member.identity.isRevoked(supplier)) return false;
    const isAbsent = this.#view && !this.#view.present.has(supplier.name) && lane.heardAt <= this.#view.at;
    if (!lane.silent && !isAbsent) return true;
    if (now() >= lane.pingAt) {
      lane.pingAt = now() + RESEND_MS;
      this.#member.send(supplier, ["Poll", { ids: [] }]);
    }
    return false;
  }

  #lane(supplier: Peer) {
    return getOrMake(this.#lanes, hex(supplier.sign_key), () => new Lane(supplier, this.#member.memory));
  }

  #chooser(kind: string) {
    return getOrMake(this.#choosers, kind, () => new Chooser(this.#settings.psi));
  }

  #sendTask(attempt: Attempt) {
    const { id, tries, task, place, lane, lesson } = attempt;
    const { job, data, packed, params, alone, deadline } = task;
    const { server, ticket } = place;
    attempt.quietSince = now();
    attempt.stamp = this.#member.path(lane.supplier).uploads.offer(id, data, (inline) => [
      "Tasks",
      {
        under: ticket.granted.id,
        ticket,
        server,
        floor: lane.floor,
        ids: [id],
        sizes: [data.length],
        data: [inline],
        jobs: [job],
        tries: [tries],
        deadlines_ms: [Math.max(0, Math.ceil(deadline - now()))],
        packed,
        params,
        stream: false,
        alone,
        lesson,
      },
    ]);
  }

  #chase(attempt: Attempt) {
    const { id, task, place, lane } = attempt;
    const path = this.#member.path(lane.supplier);
    if (path.isMoving && path.uploads.has(id)) attempt.quietSince = now();
    if (now() - attempt.quietSince < (path.isMoving ? MOVING_RESEND_MS : RESEND_MS)) return;
    // The answer may be behind what has come.
    if (attempt.polledAt && path.heardAt > attempt.polledAt) this.#heard(id, lane.supplier);
    // A poll counts against the supplier only if the probe that went with it came back.
    if (attempt.polledAt && this.#member.link.echoedAt > attempt.polledAt && ++attempt.silent === SILENT_POLLS + 1) {
      this.#member.tell(["Complaint", { kind: task.kind, server: place.name }]);
      this.#chooser(task.kind).failed(place);
      [lane.silent, task.why] = [true, `${place.name} went silent`];
    }
    attempt.polledAt = attempt.quietSince = now();
    this.#member.send(lane.supplier, ["Poll", { ids: [id] }]);
    this.#member.link.probe();
  }

  /** The attempt, if `from` holds it. Any word from there ends a run of silent polls. */
  #heard(id: number | null, from: Peer) {
    const lane = this.#lane(from);
    [lane.silent, lane.heardAt] = [false, now()];
    const attempt = id === null ? null : lane.open.get(id);
    if (!attempt || attempt.ended) return null;
    [attempt.polledAt, attempt.silent] = [undefined, 0];
    return attempt;
  }

  #onProgress({ ids, state, next }: Fields<"Progress">, from: Peer) {
    this.#heard(null, from);
    for (const id of ids) {
      const attempt = this.#heard(id, from);
      if (!attempt || state === "running" || state === "answered") continue; // the next poll gets a lost answer
      const { task, held, place, lane } = attempt;
      if (state === "missing") {
        if (!attempt.fetching && this.#member.path(from).hasPassed(attempt.stamp)) this.#sendTask(attempt);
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
  }

  #onFetch(fetch: Fields<"Fetch">, from: Peer) {
    const attempt = this.#heard(fetch.id, from);
    if (attempt) this.#member.path(from).uploads.answer(fetch, attempt.task.data);
  }

  #onResults({ price, ids, sizes, data, packed, times_us }: Fields<"Results">, from: Peer) {
    if ([sizes, data, times_us].some((each) => each.length !== ids.length)) return;
    ids.forEach((id, i) => {
      const attempt = this.#heard(id, from);
      if (!attempt || attempt.fetching) return;
      const { task, held, place, crowd } = attempt;
      this.#chooser(task.kind).succeeded(place, held.granted.terms, price, times_us[i] / 1000 / crowd);
      const succeed = (whole: Uint8Array) => this.#succeed(attempt, { data: whole, packed });
      attempt.fetching = sizes[i] > 0 && !data[i].length;
      if (attempt.fetching) this.#member.path(from).downloads.start(id, sizes[i], succeed);
      else if (data[i].length === sizes[i]) succeed(data[i]);
    });
  }

  #onChunk(chunk: Fields<"Chunk">, from: Peer) {
    const attempt = this.#heard(chunk.id, from);
    if (attempt) attempt.quietSince = now();
    this.#member.path(from).downloads.take(chunk);
  }

  #onFailure({ id, reason, again, alone }: Fields<"Failure">, from: Peer) {
    const attempt = this.#heard(id, from);
    if (!attempt) return;
    const { task, place } = attempt;
    const what = again === "never" ? "rejected the task" : "failed";
    task.failure = new Error(`${place.name} ${what}: ${JSON.stringify(reason)}`);
    task.alone ||= alone;
    if (again === "never") this.#finish(task).reject(task.failure);
    else this.#setback(attempt, task.failure.message, again === "anywhere");
  }

  #succeed({ task, place }: Attempt, { data, packed }: Payload) {
    this.#finish(task);
    try {
      task.resolve(packed ? plainValue(data) : data);
    } catch (error) {
      if (!(error instanceof Invalid)) throw error;
      task.reject(new Error(`${place.name} sent a result that is ${error.message}`));
    }
  }

  #setback(attempt: Attempt, why: string, lost: boolean) {
    const { task, place } = attempt;
    [attempt.ended, attempt.lost, task.why] = [true, lost, why];
    this.#stopMoving(attempt);
    this.#chooser(task.kind).failed(place);
    if (task.attempts.length < this.#settings.attempts) return;
    const isOver = ({ ended, silent }: Attempt) => ended || (task.failure && silent > SILENT_POLLS);
    if (task.attempts.every(isOver)) this.#finish(task).reject(task.failure ?? new Error(why));
  }

  #expire(task: OpenTask) {
    for (const { ended, place } of task.attempts)
      if (!ended && this.#member.link.up) this.#chooser(task.kind).failed(place);
    const unserved = this.#passes.reasons.get(task.kind) ?? "the manager has not answered";
    const why = this.#member.link.up ? (task.why ?? unserved) : this.#member.link.problem;
    this.#finish(task).reject(new Error(`no result for ${task.kind} in ${this.#settings.deadline_s} s: ${why}`));
  }

  #finish(task: OpenTask) {
    this.#tasks.delete(task);
    task.withdraw?.();
    for (const attempt of task.attempts) this.#close(attempt);
    return task;
  }

  #stopMoving({ id, lane }: Attempt) {
    const { uploads, downloads } = this.#member.path(lane.supplier);
    uploads.stop(id);
    downloads.stop(id);
  }

  #close(attempt: Attempt) {
    const { id, lane } = attempt;
    this.#stopMoving(attempt);
    lane.open.delete(id);
    this.#member.send(lane.supplier, ["Done", { ids: [id] }]);
  }
}
