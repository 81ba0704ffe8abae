// A device's passes: one that stands for each kind of task, and one for each fresh label.
import { randomBytes } from "node:crypto";
import { hex, need, same } from "./codec.js";
import { RESEND_MS, now } from "./member.js";
import { orderHash, proves } from "./records.js";

const PASS_MS = 86_400_000;
const RENEW_MS = 600_000;
const WAITING = { no_server: "no server can take it", unknown_kind: "nobody runs it" };

export class Passes {
  #standing = new Map(); // by kind
  #asked = new Map(); // by id
  reasons = new Map(); // by kind: why the manager gave none

  constructor(member, labeller) {
    Object.assign(this, { member, labeller });
  }

  get waiting() {
    return this.#asked.size > 0;
  }

  /** The kind's pass, if there is one. It is asked for when it is missing, old, or older than the view. */
  standing(kind) {
    const held = this.#standing.get(kind);
    const valid = held && now() - held.at < PASS_MS ? held : null;
    const due = !valid || now() >= held.renewAt || held.view < this.member.view;
    if (due && ![...this.#asked.values()].some(({ request }) => request.kind === kind)) {
      this.ask(kind, this.labeller.budget.last(kind), 0, valid ? null : () => {});
    }
    return valid;
  }

  /** With no `onPass`, nothing waits for the answer. Returns a function that withdraws the request. */
  ask(kind, { table, label }, fresh, onPass) {
    const request = { id: randomBytes(16), kind, psi: this.labeller.psi, table, label, fresh };
    this.#asked.set(hex(request.id), { request, onPass, sendAt: 0 });
    return () => this.#asked.delete(hex(request.id));
  }

  send() {
    if (this.member.session === null) return;
    const due = [...this.#asked.values()].filter(({ sendAt }) => sendAt <= now());
    for (const asked of due) asked.sendAt = now() + RESEND_MS;
    const [requests, urgent] = [due.map(({ request }) => request), due.some(({ onPass }) => onPass)];
    if (due.length) this.member.tell(["Requests", { requests, urgent, direct: false }]);
  }

  /** A manager with a new key starts a new history, and no supplier takes the old one's passes. */
  joined(manager) {
    for (const [kind, held] of this.#standing) if (!same(held.manager, manager.sign_key)) this.#standing.delete(kind);
    for (const asked of this.#asked.values()) asked.sendAt = 0;
  }

  refuse({ kind, reason }) {
    this.reasons.set(kind, WAITING[reason]);
  }

  take({ commit, passes, proofs, orders, suppliers, view }) {
    const { identity, name, config, coordinator } = this.member;
    const { outcome, envelope } = this.member.takeCommit(commit);
    const contacts = suppliers
      .map((contact) => ({ ...contact, supplier: identity.peer(contact.credential) }))
      .filter(({ supplier }) => supplier.role === "supplier")
      .filter(({ supplier }) => !config.block.includes(supplier.name) && !config.block.includes(supplier.owner));
    passes.forEach((granted, i) => {
      const order = orders.find((order) => same(orderHash(order), granted.order));
      need(order && granted.device === name && proofs[i] && proves(proofs[i], granted, outcome), "an unproven pass");
      const { request, onPass } = this.#asked.get(hex(granted.id)) ?? {};
      if (!request) return;
      const { kind, table, label } = granted;
      need(request.kind === kind && same(request.table, table) && request.label === label, "not the pass asked for");
      const places = order.servers.flatMap((full, n) => {
        const [owner, server] = full.split("/");
        const { supplier, ack, slots } = contacts.find(({ supplier }) => supplier.name === owner) ?? {};
        if (!supplier || !Object.hasOwn(slots, server)) return [];
        const ticket = { granted, proof: proofs[i], commit: envelope, ack };
        return [{ name: full, supplier, server, score: order.scores[n] / 1e6, slots: slots[server], ticket }];
      });
      const held = { granted, places, view, manager: coordinator.sign_key, at: now(), renewAt: now() + RENEW_MS };
      this.#asked.delete(hex(granted.id));
      this.#standing.set(granted.kind, held); // the context is fixed, so a fresh label's pass stands too
      this.reasons.delete(granted.kind);
      onPass?.(held);
    });
  }
}
