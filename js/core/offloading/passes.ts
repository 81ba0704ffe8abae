// A device's passes: one that stands for each kind of task, and one for each fresh label.
import { hex, randomBytes, same } from "../bytes.ts";
import { now } from "../clock.ts";
import { need } from "../errors.ts";
import type { Peer } from "../identity.ts";
import { RESEND_MS } from "../limits.ts";
import type { Member } from "../member.ts";
import { orderHash, proves } from "../records.ts";
import type { Fields, Pass } from "../schema.ts";
import type { Label } from "./budget.ts";
import type { Labeller } from "./labeller.ts";

const PASS_MS = 86_400_000;
const RENEW_MS = 600_000;
const WAITING = { no_server: "no server can take it", unknown_kind: "nobody runs it" };

/** A server that a pass names. */
export interface Place {
  /** SUPPLIER/SERVER */
  name: string;
  supplier: Peer;
  server: string;
  score: number;
  slots: number;
  ticket: { granted: Pass; proof: Uint8Array[]; commit: Uint8Array; ack: Uint8Array };
  /** Whether its supplier has refused this pass. */
  refused?: boolean;
}

export interface Held {
  granted: Pass;
  places: Place[];
  view: number;
  manager: Uint8Array;
  at: number;
  renewAt: number;
}

type OnPass = ((held: Held) => void) | null;

interface Asked {
  request: Label & { id: Uint8Array; kind: string; psi: number; fresh: number };
  onPass: OnPass;
  sendAt: number;
}

export class Passes {
  readonly reasons = new Map<string, string>(); // by kind: why the manager gave none
  #member: Member;
  #labeller: Labeller;
  #block: string[];
  #standing = new Map<string, Held>(); // by kind
  #asked = new Map<string, Asked>(); // by id

  constructor(member: Member, labeller: Labeller, block: string[]) {
    [this.#member, this.#labeller, this.#block] = [member, labeller, block];
  }

  get waiting() {
    return this.#asked.size > 0;
  }

  /** The kind's pass, if there is one. It is asked for when it is missing, old, or older than the view. */
  standing(kind: string): Held | null {
    const held = this.#standing.get(kind);
    const valid = held && now() - held.at < PASS_MS ? held : null;
    const due = !valid || now() >= valid.renewAt || valid.view < this.#member.view;
    if (due && ![...this.#asked.values()].some(({ request }) => request.kind === kind)) {
      this.ask(kind, this.#labeller.budget.last(kind), 0, valid ? null : () => {});
    }
    return valid;
  }

  /** With no `onPass`, nothing waits for the answer. Returns a function that withdraws the request. */
  ask(kind: string, { table, label }: Label, fresh: number, onPass: OnPass) {
    const request = { id: randomBytes(16), kind, psi: this.#labeller.psi, table, label, fresh };
    this.#asked.set(hex(request.id), { request, onPass, sendAt: 0 });
    return () => this.#asked.delete(hex(request.id));
  }

  send() {
    if (this.#member.session === null) return;
    const due = [...this.#asked.values()].filter(({ sendAt }) => sendAt <= now());
    for (const asked of due) asked.sendAt = now() + RESEND_MS;
    const [requests, urgent] = [due.map(({ request }) => request), due.some(({ onPass }) => onPass)];
    if (due.length) this.#member.tell(["Requests", { requests, urgent, direct: false }]);
  }

  /** A manager with a new key starts a new history, and no supplier takes the old one's passes. */
  joined() {
    for (const [kind, held] of this.#standing)
      if (!same(held.manager, this.#member.history.key)) this.#standing.delete(kind);
    for (const asked of this.#asked.values()) asked.sendAt = 0;
  }

  refuse({ kind, reason }: Fields<"Waiting">) {
    this.reasons.set(kind, WAITING[reason]);
  }

  take({ commit, passes, proofs, orders, suppliers, view }: Fields<"Passes">) {
    const { identity, name, history } = this.#member;
    const { outcome, envelope } = this.#member.takeCommit(commit);
    const contacts = suppliers
      .map((contact) => ({ ...contact, supplier: identity.peer(contact.credential) }))
      .filter(({ supplier }) => supplier.role === "supplier" && !identity.isRevoked(supplier))
      .filter(({ supplier }) => !this.#block.includes(supplier.name) && !this.#block.includes(supplier.owner));
    passes.forEach((granted, i) => {
      const order = orders.find((order) => same(orderHash(order), granted.order));
      need(order && granted.device === name && proofs[i] && proves(proofs[i], granted, outcome), "an unproven pass");
      const { request, onPass } = this.#asked.get(hex(granted.id)) ?? {};
      if (!request) return;
      const { kind, table, label } = granted;
      need(request.kind === kind && same(request.table, table) && request.label === label, "not the pass asked for");
      const places = order.servers.flatMap((full, n) => {
        const [owner, server] = full.split("/");
        const contact = contacts.find(({ supplier }) => supplier.name === owner);
        if (!contact || !Object.hasOwn(contact.slots, server)) return [];
        const { supplier, ack, slots } = contact;
        const ticket = { granted, proof: proofs[i], commit: envelope, ack };
        return [{ name: full, supplier, server, score: order.scores[n] / 1e6, slots: slots[server], ticket }];
      });
      const held = { granted, places, view, manager: history.key, at: now(), renewAt: now() + RENEW_MS };
      this.#asked.delete(hex(granted.id));
      this.#standing.set(granted.kind, held); // the context is fixed, so a fresh label's pass stands too
      this.reasons.delete(granted.kind);
      onPass?.(held);
    });
  }
}
