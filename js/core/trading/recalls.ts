// Asks buyers about deliveries that the seller gave up on. One may have been stored, and only its receipt lost.
import { now } from "../clock.ts";
import type { Peer } from "../identity.ts";
import { RESEND_MS } from "../limits.ts";
import { getOrMake } from "../maps.ts";
import type { Member } from "../member.ts";
import type { Fields } from "../schema.ts";
import type { Books, Sale } from "./books.ts";

const [WAIT_SHARE, LONGEST_WAIT_MS] = [0.1, 600_000]; // A buyer is asked again after this share of the time so far.
const MOST_IGNORED = 10; // A buyer that is there, and lets this many recalls pass, does not know the message.

interface Inquiry {
  beganAt: number;
  askAt: number;
  ignored: number;
  open: { first: number; last: number; stamp: number } | null;
}

export class Recalls {
  #member: Member;
  #books: Books;
  #inquiries = new Map<Peer, Inquiry>();

  constructor(member: Member, books: Books) {
    [this.#member, this.#books] = [member, books];
  }

  linkUp(): void {
    for (const inquiry of this.#inquiries.values()) inquiry.beganAt = inquiry.askAt = now();
  }

  tick(): void {
    const doubts = this.#doubts();
    for (const buyer of this.#inquiries.keys()) if (!doubts.has(buyer)) this.#inquiries.delete(buyer);
    for (const [buyer, sales] of doubts) {
      const inquiry = getOrMake(this.#inquiries, buyer, () => ({ beganAt: now(), askAt: 0, ignored: 0, open: null }));
      if (this.#member.link.up && now() >= inquiry.askAt) this.#ask(buyer, sales, inquiry);
    }
  }

  /** Only the ids count. The price is the seller's own record, so a buyer can add nothing that was not matched. */
  onStatement({ first, until, charges }: Fields<"Statement">, from: Peer): void {
    const inquiry = this.#inquiries.get(from);
    if (inquiry?.open?.first !== first) return;
    const { last } = inquiry.open;
    const times = new Map(charges.flatMap(({ ids, time_s }) => ids.map((id) => [id, 1000 * time_s] as const)));
    for (const sale of this.#doubts().get(from) ?? []) {
      if (sale.id < first || sale.id > last || sale.id >= until) continue;
      const time = times.get(sale.id);
      if (time === undefined) this.#books.drop(sale);
      else this.#books.sold(sale, Math.min(time, Date.now()));
    }
    [inquiry.open, inquiry.ignored] = [null, 0];
    if (until > first) inquiry.beganAt = inquiry.askAt = now();
  }

  #doubts() {
    const doubts = new Map<Peer, Sale[]>();
    for (const sale of this.#books.at("doubted")) {
      getOrMake(doubts, this.#member.identity.peer(sale.credential), () => []).push(sale);
    }
    return doubts;
  }

  #ask(buyer: Peer, sales: Sale[], inquiry: Inquiry) {
    const path = this.#member.path(buyer);
    if (inquiry.open && path.hasPassed(inquiry.open.stamp)) inquiry.ignored++;
    const isHopeless = inquiry.ignored >= MOST_IGNORED || this.#member.identity.isRevoked(buyer);
    const lapsed = sales.filter(({ until }) => isHopeless || Date.now() > until);
    if (lapsed.length) {
      console.warn(`has stopped asking ${buyer.name} for receipts that it may have lost; their totals may differ`);
      for (const sale of lapsed) this.#books.drop(sale);
      return;
    }
    const ids = sales.map(({ id }) => id);
    const range = { first: Math.min(...ids), last: Math.max(...ids) };
    inquiry.askAt = now() + Math.min(LONGEST_WAIT_MS, Math.max(RESEND_MS, WAIT_SHARE * (now() - inquiry.beganAt)));
    // The echo tells a buyer that ignores recalls from one that is away. It passes the recall before this one.
    const unpassed = inquiry.open && !path.hasPassed(inquiry.open.stamp) ? inquiry.open.stamp : null;
    path.nudge();
    const stamp = path.send(["Recall", range]);
    inquiry.open = { ...range, stamp: unpassed ?? stamp };
  }
}
