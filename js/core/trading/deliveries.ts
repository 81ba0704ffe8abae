// Offers each datum to its buyer until a receipt comes.
import { EMPTY, same } from "../bytes.ts";
import { now } from "../clock.ts";
import type { Peer } from "../identity.ts";
import { DAY_MS, LEAST_CHUNK_BYTES, MOVING_RESEND_MS, RESEND_MS, TINY_BYTES } from "../limits.ts";
import { getOrMake } from "../maps.ts";
import type { Member } from "../member.ts";
import type { Fields, Outgoing } from "../schema.ts";
import type { Payload } from "../values.ts";
import type { Books, Sale } from "./books.ts";

const KEEP_OFFERING_MS = 3_600_000; // past the task's deadline, in case the buyer was down
const KEEP_ASKING_MS = 30 * DAY_MS;
const SLOWEST_RESEND_MS = 8000;

function announcement({ id, commit, task, datum, size }: Sale, data: Uint8Array): Outgoing {
  return ["Deliver", { id, commit, task: task.id, failed: !datum, packed: datum?.packed ?? false, size, data }];
}

const dataOf = ({ datum }: Sale) => datum?.data ?? EMPTY;

export class Deliveries {
  /** As the platform was last told. It does not back off a seller that is slow to vote because its link is full. */
  isMoving = false;
  #member: Member;
  #books: Books;
  #repeats = new Map<number, { offeredAt: number; gapMs: number }>(); // by id

  constructor(member: Member, books: Books) {
    [this.#member, this.#books] = [member, books];
  }

  offer(collected: Sale, datum: Payload | null): void {
    const [until, size] = [collected.until + KEEP_OFFERING_MS, datum?.data.length ?? 0];
    const sale: Sale = { ...collected, stage: "offered", until, datum, size };
    const buyer = this.#buyer(sale);
    this.#books.put(sale);
    this.#repeats.set(sale.id, { offeredAt: Infinity, gapMs: RESEND_MS });
    // Chunks are timed from here, so they must not wait for the write.
    this.#member.memory.onceStored(() =>
      this.#member.run(() => {
        this.#repeats.set(sale.id, { offeredAt: now(), gapMs: RESEND_MS });
        if (!this.#member.link.up) return;
        this.#tellIfMoving(size > LEAST_CHUNK_BYTES); // before the chunks, behind which it would wait
        this.#member.path(buyer).uploads.offer(sale.id, dataOf(sale), (inline) => announcement(sale, inline));
      }),
    );
  }

  /** Whatever was offered may have been lost. */
  linkUp(): void {
    for (const [id, { offeredAt }] of this.#repeats) if (offeredAt <= now()) this.#repeats.delete(id);
  }

  tick(): void {
    const { identity, link } = this.#member;
    this.#tellIfMoving();
    for (const sale of this.#books.at("offered")) {
      const [isRevoked, isOver] = [identity.isRevoked(this.#buyer(sale)), Date.now() > sale.until];
      if (isRevoked || isOver) {
        this.#stopOffering(sale);
        if (isRevoked || !sale.datum) this.#books.drop(sale);
        else this.#books.put({ ...sale, stage: "doubted", until: Date.now() + KEEP_ASKING_MS, datum: null });
      } else if (link.up) {
        link.watch();
        this.#repeat(sale);
      }
    }
  }

  onFetch(fetch: Fields<"Fetch">, from: Peer): void {
    const sale = this.#owed(fetch.id, from);
    if (sale?.stage === "offered") this.#member.path(from).uploads.answer(fetch, dataOf(sale));
  }

  onReceipt({ stored, refused }: Fields<"Receipt">, from: Peer): void {
    const isStored = new Set(stored);
    for (const id of [...stored, ...refused]) {
      const sale = this.#owed(id, from);
      if (!sale) continue;
      this.#stopOffering(sale);
      if (isStored.has(id) && (sale.datum || sale.stage === "doubted")) this.#books.sold(sale, Date.now());
      else this.#books.drop(sale);
    }
  }

  #buyer({ credential }: Sale) {
    return this.#member.identity.peer(credential);
  }

  #owed(id: number, buyer: Peer) {
    const sale = this.#books.sales.get(id);
    return sale && sale.stage !== "collecting" && same(this.#buyer(sale).sign_key, buyer.sign_key) ? sale : null;
  }

  /** A repeat has no data to speak of. A buyer that lacks some fetches it. */
  #repeat(sale: Sale) {
    const repeat = getOrMake(this.#repeats, sale.id, () => ({ offeredAt: -Infinity, gapMs: RESEND_MS }));
    const path = this.#member.path(this.#buyer(sale));
    if (now() - repeat.offeredAt < Math.max(repeat.gapMs, path.isMoving ? MOVING_RESEND_MS : 0)) return;
    repeat.offeredAt = now();
    if (path.isMoving && path.uploads.has(sale.id)) return;
    repeat.gapMs = Math.min(1.5 * repeat.gapMs, SLOWEST_RESEND_MS);
    path.send(announcement(sale, sale.size <= TINY_BYTES ? dataOf(sale) : EMPTY));
  }

  #stopOffering(sale: Sale) {
    this.#repeats.delete(sale.id);
    this.#member.path(this.#buyer(sale)).uploads.stop(sale.id);
  }

  #tellIfMoving(isAboutTo = false) {
    if (this.isMoving === (isAboutTo || this.#member.isMoving)) return;
    this.isMoving = !this.isMoving;
    this.#member.beat();
  }
}
