// A seller: it states its wishes, checks its row of each matching, and delivers what it is matched with.
import { EMPTY, hex, same } from "../bytes.ts";
import { Invalid, ifValid, need } from "../errors.ts";
import type { Commit } from "../history.ts";
import { remember } from "../maps.ts";
import { Member, type MemberOptions } from "../member.ts";
import { Presence } from "../presence.ts";
import { recordHash } from "../records.ts";
import type { Fields } from "../schema.ts";
import { Books, type Receipt, type Total } from "./books.ts";
import { Catalogs, type Published, type Task, taskOf } from "./catalogs.ts";
import { type Collect, Collecting } from "./collecting.ts";
import { Deliveries } from "./deliveries.ts";
import { checkRow } from "./matching.ts";
import { Recalls } from "./recalls.ts";
import { Standing } from "./standing.ts";
import { Judge, type Wishes } from "./wishes.ts";

const KEPT_RECORDS = 64;

/** It is `waiting` while its link is up and no platform has welcomed it. */
export type Status = "connecting" | "waiting" | "joined" | "stopped";

export interface Unsent {
  id: number;
  buyer: string;
  task: string;
  size: number;
}

export interface SellerOptions extends MemberOptions {
  wishes: Wishes;
  collect: Collect;
  /** Someone is looking at `status`, so it asks a quiet platform whether it is still there. */
  watchesPlatform?: boolean;
  /** Something that the seller shows has changed. */
  onChange?(): void;
}

export class Seller {
  #member: Member;
  #standing: Standing;
  #books: Books;
  #collecting: Collecting;
  #deliveries: Deliveries;
  #recalls: Recalls;
  #catalogs = new Catalogs();
  #acknowledged = new Map<string, Published[]>(); // by record: the matches that its commit would make
  #term = EMPTY;
  #onChange: SellerOptions["onChange"];
  #hasNews = false;

  constructor(options: SellerOptions) {
    const judge = new Judge(options.wishes);
    const changed = () => this.#changed();
    const member = new Member(options, {
      coordinatorName: "platform",
      inboxes: (name) => [`${name}/platform`, `${name}/buyer`, "_trading/platform"],
      heartbeatMs: 500,
      keepaliveS: 15,
      handlers: {
        Call: () => (this.#member.session === null ? this.#member.stir() : this.#member.beat()),
        View: () => this.#member.beat(),
        Listings: (listings) => this.#standing.onListings(listings),
        SellerProposal: (proposal) => this.#vote(proposal),
        Fetch: (fetch, from) => this.#deliveries.onFetch(fetch, from),
        Receipt: (receipt, from) => this.#deliveries.onReceipt(receipt, from),
        Statement: (statement, from) => this.#recalls.onStatement(statement, from),
      },
      heartbeat: () => ({
        standing: this.#standing.version,
        as_of: this.#member.history.round,
        trip_ms: Math.round(this.#member.link.tripMs),
        moving: this.#deliveries.isMoving,
      }),
      welcomed: () => this.#welcomed(),
      joined: () => this.#standing.tell(),
      committed: (commit) => this.#committed(commit),
      linkUp: () => {
        for (const part of [this.#deliveries, this.#recalls]) part.linkUp();
      },
      changed,
      tick: () => {
        for (const part of [this.#standing, this.#collecting, this.#deliveries, this.#recalls]) part.tick();
        presence?.tick();
      },
      ended: () => {
        this.#collecting.abort();
        changed();
      },
    });
    const presence = options.watchesPlatform ? new Presence(member) : null;
    [this.#member, this.#onChange] = [member, options.onChange];
    this.#standing = new Standing(member, judge, changed);
    this.#books = new Books(member.memory, changed);
    this.#deliveries = new Deliveries(member, this.#books);
    this.#recalls = new Recalls(member, this.#books);
    this.#collecting = new Collecting(member, this.#books, {
      collect: options.collect,
      judge: () => this.#standing.judge,
      onCollected: (sale, datum) => this.#deliveries.offer(sale, datum),
    });
  }

  get status(): Status {
    const { hasEnded, link, session } = this.#member;
    if (hasEnded) return "stopped";
    if (!link.up) return "connecting";
    return session === null ? "waiting" : "joined";
  }

  /** Why the link is down. */
  get problem(): string {
    return this.#member.link.problem;
  }

  /** What buyers list under the wishes' `tasks` and `where`, whether or not it is accepted. It needs `rank`. */
  get listings(): Task[] {
    return this.#standing.shown.map(taskOf);
  }

  /** Data that are stored, and have no receipt yet. */
  get unsent(): Unsent[] {
    const sales = this.#books.at("offered").filter(({ datum }) => datum);
    return sales.map(({ id, task, size }) => ({ id, buyer: task.buyer, task: task.name, size }));
  }

  /** The latest few hundred, oldest first. */
  get receipts(): Receipt[] {
    return this.#books.receipts;
  }

  /** Over its whole life. */
  get totals(): Total[] {
    return this.#books.totals;
  }

  /**
   * Also call it when `rank` would now answer otherwise. What they refuse is no longer acknowledged, and no collection
   * of it begins. One that has begun is aborted unless only `rank` refuses it. A stored datum still goes to its buyer.
   */
  setWishes(wishes: Wishes): void {
    const judge = new Judge(wishes);
    this.#member.run(() => {
      this.#standing.prefer(judge);
      this.#collecting.review();
    });
  }

  /** The page has become visible, or the network is back. */
  wake(): void {
    this.#member.wake();
  }

  /** Says goodbye, and closes. Nothing is written to the store once it has resolved. */
  leave(): Promise<void> {
    return this.#member.leave();
  }

  /** The listener runs between events, so it may call anything here. */
  #changed() {
    if (this.#hasNews) return;
    this.#hasNews = true;
    queueMicrotask(() => {
      this.#hasNews = false;
      this.#onChange?.();
    });
  }

  /** Votes hold for one term. Sales that have begun go on. */
  #welcomed() {
    const { term } = this.#member.history;
    if (!same(term, this.#term)) this.#acknowledged.clear();
    this.#term = term;
    this.#standing.welcomed();
  }

  #vote(proposal: Fields<"SellerProposal">) {
    const member = this.#member;
    if (proposal.last_commit.length) ifValid(() => member.takeCommit(proposal.last_commit));
    const record = recordHash(proposal.header);
    try {
      remember(this.#acknowledged, hex(record), this.#check(proposal), KEPT_RECORDS);
      member.stir(); // Its next heartbeat has a lost commit sent again.
      member.tell(member.heartbeat(), ["Ack", { record, signature: member.identity.sign("ack", record) }]);
    } catch (error) {
      if (!(error instanceof Invalid)) throw error;
      this.#standing.update(); // If `rank` has changed its mind, the next attempt must know.
      member.tell(["Refusal", { record, reason: error.message.slice(0, 200) }]);
    }
  }

  #check(proposal: Fields<"SellerProposal">) {
    const { history, identity } = this.#member;
    history.check(proposal.header);
    const { matched, turnedDown } = checkRow(proposal, this.#standing.committedTo(proposal.commitment), this.#catalogs);
    for (const task of matched) {
      const buyer = identity.peer(task.credential);
      need(buyer.role === "buyer" && buyer.name === task.buyer, `the credential is not ${task.buyer}'s`);
    }
    const { judge } = this.#standing;
    need(matched.length <= judge.capacity && matched.every((task) => judge.accepts(task)), "my wishes have changed");
    this.#standing.onSuitors(turnedDown);
    return matched;
  }

  #committed(commit: Commit) {
    const matched = this.#acknowledged.get(hex(commit.hash)) ?? [];
    this.#acknowledged.delete(hex(commit.hash));
    for (const task of matched) this.#collecting.begin(task, commit);
  }
}
