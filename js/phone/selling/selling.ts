/**
 * What the person has agreed to sell, and the seller that sells it.
 *
 * A failed delivery lowers the phone's score with its buyer. So a task is offered only while it can be delivered at
 * once: a sensor while the page shows and a reading is due, and a photo or an answer when it has been given.
 */
import { Seller, type StopCode, type Store, type Task, type Wishes } from "../../core/index.ts";
import { stayAwake } from "../browser/screen.ts";
import type { Membership } from "../joining.ts";
import { refused, SensorError, watchPermission } from "../sensors/access.ts";
import { amount } from "../words.ts";
import type { Datum } from "./datum.ts";
import { type Doable, isDoable, KINDS, type Order, readOrder, subjectOf } from "./order.ts";
import { READERS } from "./readers.ts";
import { Sales } from "./sales.ts";
import { Shelf } from "./shelf.ts";

const TASKS_PER_ROUND = 8;
const DEFAULTS = { paused: false, minPrice: 0, everyS: 60, precisionM: 1000, stayAwake: false };

export type Settings = typeof DEFAULTS;
export type Stop = { code?: StopCode; message: string };
export type Note = { text: string; isProblem: boolean };

/** `order` is as the person saw it, and its price is the least that they have accepted. */
type Consent = { order: Doable; readAt: number };
/** It is kept until its receipt. It has a `deliveryId` while it is being sent, and is `returned` if that fails. */
type Answer = { subject: string; datum: Datum; deliveryId?: number; returned?: boolean };

export type State =
  | { is: "off" | "asking" | "paused" | "cheap" | "reading" | "unanswered" | "offered" | "sending" | "returned" }
  | { is: "resting"; until: number };

export class Selling {
  readonly seller: Seller;
  readonly sales: Sales;
  readonly membership: Membership;
  /** What last went wrong with a task, or became of it, by subject. */
  readonly notes = new Map<string, Note>();
  stop: Stop | null = null;
  onChange = () => {};

  readonly #settings: Shelf<Settings>;
  readonly #consents: Shelf<Consent>;
  readonly #answers: Shelf<Answer>;
  readonly #asking = new Set<string>();
  readonly #reading = new Map<string, AbortController>();
  readonly #closed = new AbortController();
  #listed = new Map<string, Order>();
  #timer = 0;

  constructor(store: Store, membership: Membership) {
    const onFailure = (error: Error) => this.#halt({ code: "storage", message: error.message });
    this.membership = membership;
    this.#settings = new Shelf(store, "settings", onFailure);
    this.#consents = new Shelf(store, "consents", onFailure);
    this.#answers = new Shelf(store, "answers", onFailure);
    this.seller = new Seller({
      keys: membership.keys,
      broker: membership.broker,
      store,
      watchesPlatform: true,
      wishes: this.#wishes(),
      collect: (task, signal, id) => this.#collect(task, signal, id),
      onChange: () => this.#sellerChanged(),
      onStop: (error) => this.#halt(error),
    });
    this.sales = new Sales(new Shelf(store, "sales", onFailure), this.seller);
    this.#recoverAnswers();
    this.#watchPhone(this.#closed.signal);
    this.#refresh();
  }

  get settings(): Settings {
    return { ...DEFAULTS, ...this.#settings.get("own") };
  }

  /** All that buyers list, then whatever is switched on and no longer listed, so that it can be switched off. */
  orders(): Order[] {
    const agreed = this.#consents.values().map(({ order }) => order);
    return [...this.#listed.values(), ...agreed.filter(({ subject }) => !this.#listed.has(subject))];
  }

  /** The photo or answer that is not being sent. */
  answer(subject: string): Datum | undefined {
    const answer = this.#answers.get(subject);
    return answer?.deliveryId === undefined ? answer?.datum : undefined;
  }

  state({ subject, name, price }: Order): State {
    const consent = this.#consents.get(subject);
    if (!consent) return { is: this.#asking.has(subject) ? "asking" : "off" };
    const answer = this.#answers.get(subject);
    if (answer?.deliveryId !== undefined) return { is: "sending" };
    if (answer?.returned) return { is: "returned" };
    const { paused, minPrice, everyS } = this.settings;
    if (price < minPrice) return { is: "cheap" };
    if (paused || this.stop) return { is: "paused" };
    if (!Object.hasOwn(READERS, name)) return { is: answer ? "offered" : "unanswered" };
    if (document.hidden) return { is: "paused" };
    if (this.#reading.has(subject)) return { is: "reading" };
    const [now, until] = [Date.now(), consent.readAt + 1000 * everyS];
    return consent.readAt <= now && now < until ? { is: "resting", until } : { is: "offered" };
  }

  isListed(subject: string): boolean {
    return this.#listed.has(subject);
  }

  change(settings: Partial<Settings>): void {
    this.#settings.set("own", { ...this.settings, ...settings });
    this.#refresh();
  }

  /** The browser asks for a sensor's permission now, while the person is looking, and not at the first match. */
  async switchOn(order: Doable): Promise<void> {
    const { subject } = order;
    this.notes.delete(subject);
    this.#asking.add(subject);
    this.onChange();
    try {
      await READERS[order.name]?.allow();
      if (this.#asking.has(subject)) this.#consents.set(subject, { order, readAt: 0 });
    } catch (error) {
      this.fail(subject, error as Error);
    }
    this.#asking.delete(subject);
    this.#refresh();
  }

  switchOff(subject: string, note?: Note): void {
    this.#asking.delete(subject);
    this.#consents.delete(subject);
    this.#answers.delete(subject);
    if (note) this.notes.set(subject, note);
    else this.notes.delete(subject);
    this.#refresh();
  }

  /** Offers a photo or an answer, for no less than the price that the person sees now. */
  offer(order: Doable, datum: Datum): void {
    const { subject } = order;
    this.notes.delete(subject);
    this.#consents.set(subject, { order, readAt: 0 });
    this.#answers.set(subject, { subject, datum });
    this.#refresh();
  }

  takeBack(subject: string): void {
    this.#answers.delete(subject);
    this.#refresh();
  }

  fail(subject: string, error: Error): void {
    const note = { text: error instanceof SensorError ? error.message : "That did not work.", isProblem: true };
    if (error instanceof SensorError && error.lasting) this.switchOff(subject, note);
    else this.notes.set(subject, note);
    this.onChange();
  }

  /** Nothing is read or stored after this. */
  async close(): Promise<void> {
    this.#closed.abort();
    this.#asking.clear();
    clearTimeout(this.#timer);
    stayAwake(false);
    await this.seller.leave();
  }

  /** The minimum price is left to `rank`, so that cheaper tasks still show and the platform is not told it. */
  #wishes(): Wishes {
    const where = this.membership.settings.where ?? {};
    const rank = (task: Task) => (this.#accepted(task) ? task.price : null);
    return { tasks: [...KINDS], minPrice: 0, capacity: TASKS_PER_ROUND, where, rank };
  }

  #accepted(task: Task): Doable | null {
    const consent = this.#consents.get(subjectOf(task));
    if (!consent || task.price < consent.order.price) return null;
    const order = readOrder(task);
    return isDoable(order) && this.state(order).is === "offered" ? order : null;
  }

  /** A match may rest on wishes that are a moment old, so the person's say is checked again here. */
  async #collect(task: Task, signal: AbortSignal, id: number): Promise<Datum["value"]> {
    const order = this.#accepted(task);
    if (!order) throw new Error("it is no longer offered");
    const datum = this.#takeAnswer(order, id) ?? (await this.#read(order, signal));
    this.sales.add(id, order, datum);
    this.#refresh();
    return datum.value;
  }

  #takeAnswer({ subject }: Doable, deliveryId: number): Datum | undefined {
    const datum = this.answer(subject);
    if (datum) this.#answers.set(subject, { subject, datum, deliveryId });
    return datum;
  }

  async #read(order: Doable, deadline: AbortSignal): Promise<Datum> {
    const { subject } = order;
    const [consent, reader] = [this.#consents.get(subject), READERS[order.name]];
    if (!consent || !reader) throw new Error("there is nothing to read");
    const reading = new AbortController();
    const { signal } = reading;
    deadline.addEventListener("abort", () => reading.abort(), { signal });
    this.#reading.set(subject, reading);
    this.#consents.set(subject, { ...consent, readAt: Date.now() });
    this.notes.delete(subject);
    this.#refresh();
    try {
      const datum = await reader.read(() => this.settings, signal);
      signal.throwIfAborted();
      return datum;
    } catch (error) {
      if (!signal.aborted) this.fail(subject, error as Error);
      throw error;
    } finally {
      this.#reading.delete(subject);
      this.#refresh();
    }
  }

  /** The page may have closed between an answer's match and its storing. It is then offered again. */
  #recoverAnswers(): void {
    for (const { subject, datum, deliveryId } of this.#answers.values()) {
      if (deliveryId === undefined || this.sales.isStored(deliveryId)) continue;
      this.#answers.set(subject, { subject, datum });
    }
  }

  #sellerChanged(): void {
    if (this.#closed.signal.aborted) return;
    this.#listed = new Map(this.seller.listings.map(readOrder).map((order) => [order.subject, order]));
    this.sales.update();
    for (const { subject, datum, deliveryId } of this.#answers.values()) {
      const fate = deliveryId === undefined ? null : this.sales.fate(deliveryId);
      if (fate === "unpaid") this.#answers.set(subject, { subject, datum, returned: true });
      if (fate === "receipted")
        this.switchOff(subject, { text: "Sold. You will find it under Sent.", isProblem: false });
    }
    for (const { order } of this.#consents.values()) {
      if ((this.#listed.get(order.subject) ?? order).price >= order.price) continue;
      const text = `The buyer lowered the price from ${amount(order.price)}, so the task is off.`;
      this.switchOff(order.subject, { text, isProblem: true });
    }
    this.onChange();
  }

  #watchPhone(signal: AbortSignal): void {
    const wake = () => {
      if (!document.hidden) this.seller.wake();
      this.#refresh();
    };
    for (const event of ["visibilitychange", "resume"]) document.addEventListener(event, wake, { signal });
    for (const event of ["online", "pageshow"]) window.addEventListener(event, wake, { signal });
    for (const [kind, { sensor }] of Object.entries(READERS)) {
      void watchPermission(sensor, signal, () => {
        const affected = this.#consents.values().filter(({ order }) => order.name === kind);
        for (const { order } of affected) this.fail(order.subject, refused(sensor));
      });
    }
  }

  /** Acts on any change to what is offered. */
  #refresh(): void {
    if (this.#closed.signal.aborted) return;
    const orders = this.#consents.values().map(({ order }) => this.#listed.get(order.subject) ?? order);
    const states = new Map(orders.map((order) => [order.subject, this.state(order)]));
    for (const [subject, reading] of this.#reading) if (states.get(subject)?.is !== "reading") reading.abort();
    const dueAt = Math.min(...Array.from(states.values(), (state) => ("until" in state ? state.until : Infinity)));
    clearTimeout(this.#timer);
    if (dueAt < Infinity) this.#timer = window.setTimeout(() => this.#refresh(), dueAt - Date.now());
    stayAwake(this.settings.stayAwake && !this.settings.paused);
    this.seller.setWishes(this.#wishes());
    this.onChange();
  }

  #halt(stop: Stop): void {
    if (this.#closed.signal.aborted) return;
    this.stop = stop;
    void this.close();
    this.onChange();
  }
}
