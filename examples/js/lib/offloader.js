// A device's requests, from asking the manager to the supplier's result.
import { milli } from "./budget.js";
import { Download, inline, serve } from "./chunks.js";
import { ifValid, randomId, same } from "./codec.js";
import { Labeller } from "./labeller.js";
import { Member, RESEND_MS, now } from "./member.js";
import { proves } from "./records.js";
import { CHUNK_BYTES, MAX_PAYLOAD_BYTES } from "./schema.js";

const MAX_WAITING = 1024;
const SILENT_POLLS = 5;
const SILENT_MANAGER_MS = 4000;
const WAITING = { busy: "every server is busy", no_server: "no server can take it", unknown_kind: "nobody runs it" };

export class Offloader extends Member {
  #requests = new Map(); // each gains a `label`, and then a `grant`
  #nextId = randomId();
  #repeatAt = 0;

  constructor(config) {
    const inboxes = (name) => [`${name}/manager`, `${name}/supplier`];
    super(config, { coordinatorName: "manager", inboxes, heartbeatMs: 10_000 });
    this.labeller = new Labeller(config, this.state, (message) => this.tell(message));
    setInterval(() => this.labeller.budget.saveWait(), 60_000);
  }

  /** Resolves to the result, or rejects by the config's deadline. */
  offload(kind, data) {
    return new Promise((resolve, reject) => {
      if (!kind || [...kind].length > 100) throw new Error("a kind has 1 to 100 characters");
      if (data.length > MAX_PAYLOAD_BYTES) throw new Error(`a task has at most ${MAX_PAYLOAD_BYTES} bytes`);
      if (this.#requests.size >= MAX_WAITING) throw new Error("too many requests at once");
      if (!this.#waiting().length) this.heardAt = now(); // silence counts only while we wait
      const [id, deadline, avoid] = [this.#nextId++, now() + this.config.deadline_s * 1000, [...this.config.block]];
      const why = "the manager has not answered";
      this.#requests.set(id, { id, kind, data, deadline, avoid, why, tried: new Set(), round: 0, resolve, reject });
      this.#askForNew();
    });
  }

  leave(code) {
    for (const request of this.#requests.values()) this.#finish(request);
    this.labeller.budget.saveWait();
    return super.leave(code);
  }

  joined() {
    this.tell(this.heartbeat());
    this.#repeatAt = 0;
    this.tick();
  }

  tick() {
    super.tick();
    for (const request of this.#requests.values()) {
      if (now() >= request.deadline) this.#expire(request);
      else if (request.grant) this.#chase(request);
    }
    const waiting = this.#waiting();
    if (!waiting.length) this.heardAt = now();
    if (this.session !== null && now() - this.heardAt > SILENT_MANAGER_MS) this.rejoin();
    if (now() >= this.#repeatAt) {
      this.#repeatAt = now() + RESEND_MS;
      const asks = waiting.filter((request) => request.label).map((request) => this.#ask(request, false));
      if (asks.length) this.tell(["Requests", { asks, replace: true }]);
    }
    this.#askForNew();
  }

  #waiting() {
    return [...this.#requests.values()].filter((request) => !request.grant);
  }

  #ask({ id, kind, label: { table, label }, avoid }, fresh) {
    return { kind, psi: this.labeller.psi, table, label, fresh, avoid: avoid.slice(0, 256), ids: [id] };
  }

  #askForNew() {
    if (this.session === null || !this.link.up) return; // a label drawn now would be paid for and not sent
    const asks = [];
    for (const request of this.#requests.values()) {
      if (request.label) continue;
      request.label = this.labeller.choose(request.kind);
      if (request.label) asks.push(this.#ask(request, request.label.fresh));
    }
    if (asks.length) this.tell(["Requests", { asks, replace: false }]);
  }

  onTable(table) {
    this.labeller.take(table);
    this.#askForNew();
  }

  onWaiting({ kind, reason }) {
    for (const request of this.#waiting()) if (request.kind === kind) request.why = WAITING[reason];
  }

  onAssignment({ commit: envelope, entries, proofs, suppliers, editions }) {
    const commit = this.takeCommit(envelope);
    this.labeller.dropOlderThan(editions);
    const peers = suppliers.map((credential) => ifValid(() => this.identity.peer(credential)));
    entries.forEach((entry, i) => {
      const supplier = peers.find((peer) => peer?.role === "supplier" && peer.name === entry.supplier);
      if (!supplier || entry.device !== this.name || !proofs[i] || !proves(proofs[i], entry, commit.outcome)) return;
      const ids = entry.ids.filter((id) => !this.#accept(this.#requests.get(id), entry, supplier, commit));
      if (ids.length) this.send(supplier, ["Decline", { ids }]);
    });
  }

  /** Returns false if the grant is to be declined. That depends on released values only. */
  #accept(request, entry, supplier, commit) {
    if (!request?.label) return false;
    if (request.grant) return request.grant.supplier.name === supplier.name;
    const { kind, label: { table, label }, avoid } = request;
    if (entry.kind !== kind || !same(entry.table, table) || entry.label !== label) return false;
    if (commit.round <= request.round || avoid.includes(supplier.name) || avoid.includes(supplier.owner)) return false;
    if (Math.max(entry.score, 0) < this.config.min_score * 1e6) {
      request.why = "every offer was below min_score";
      return false;
    }
    request.grant = { supplier, server: entry.server, commit, pollAt: now() + RESEND_MS, silent: 0 };
    Object.assign(request, { round: commit.round, why: `${supplier.name} has not finished` });
    this.#sendTask(request);
    return true;
  }

  #sendTask({ id, data, deadline, label, tried, grant: { supplier, commit } }) {
    this.send(supplier, ["Tasks", {
      commit: commit.envelope, ids: [id], sizes: [data.length], data: [inline(data)],
      deadline_ms: Math.max(0, Math.floor(deadline - now())),
      learn: label.fresh && !tried.size ? [id] : [],
      epsilon: milli(this.config.outcome_epsilon),
    }]);
    tried.add(supplier);
  }

  #chase(request) {
    const { grant } = request;
    grant.download?.fetch();
    if (now() < grant.pollAt) return;
    // A poll counts against the supplier only if the probe that went with it came back.
    grant.silent = grant.polledAt && this.link.echoedAt > grant.polledAt ? grant.silent + 1 : 0;
    if (grant.silent > SILENT_POLLS) {
      this.tell(["Complaint", { supplier: grant.supplier.name, server: grant.server }]);
      return this.#askAgain(request, "went silent", true);
    }
    [grant.polledAt, grant.pollAt] = [now(), now() + RESEND_MS];
    this.send(grant.supplier, ["Poll", { commit: grant.commit.envelope, ids: [request.id] }]);
    this.link.probe();
  }

  #askAgain(request, what, avoid) {
    const { name } = request.grant.supplier;
    if (avoid) request.avoid.push(name);
    Object.assign(request, { grant: null, why: `${name} ${what}` });
    this.#repeatAt = 0;
  }

  /** The request, if `from` holds it. Any word from there ends a run of silent polls. */
  #heard(id, from) {
    const request = this.#requests.get(id);
    if (!request?.grant || !same(request.grant.supplier.sign_key, from.sign_key)) return null;
    Object.assign(request.grant, { polledAt: null, pollAt: now() + RESEND_MS });
    return request;
  }

  onProgress({ round, ids, state }, from) {
    for (const id of ids) {
      const request = this.#requests.get(id)?.round === round && this.#heard(id, from);
      if (!request || state === "running") continue;
      if (state === "missing") this.#sendTask(request);
      else this.#askAgain(request, `${state} the task`, state === "lost");
    }
  }

  onFetch(fetch, from) {
    const request = this.#heard(fetch.id, from);
    if (request) serve(request.data, fetch, (chunk) => this.send(from, chunk));
  }

  onResults({ ids, sizes, data }, from) {
    if (sizes.length !== ids.length || data.length !== ids.length) return;
    ids.forEach((id, i) => {
      const request = this.#heard(id, from);
      if (!request) return;
      if (sizes[i] > CHUNK_BYTES) request.grant.download ??= new Download(id, sizes[i], (m) => this.send(from, m));
      else if (data[i].length === sizes[i]) this.#finish(request).resolve(data[i]);
    });
  }

  onChunk(chunk, from) {
    const request = this.#heard(chunk.id, from);
    if (request?.grant.download?.add(chunk)) this.#finish(request).resolve(request.grant.download.data);
  }

  onFailure({ id, reason }, from) {
    const request = this.#heard(id, from);
    if (request) this.#finish(request).reject(new Error(`${from.name} failed: ${JSON.stringify(reason)}`));
  }

  #expire(request) {
    const why = this.link.up ? request.why : this.link.problem;
    this.#finish(request).reject(new Error(`no result for ${request.kind} in ${this.config.deadline_s} s: ${why}`));
  }

  #finish(request) {
    this.#requests.delete(request.id);
    for (const supplier of request.tried) this.send(supplier, ["Done", { ids: [request.id] }]);
    return request;
  }
}
