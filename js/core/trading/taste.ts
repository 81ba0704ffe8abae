// A seller's order of tasks, as its preferences state it to the platform.
import { compare, same, uint64, utf8 } from "../bytes.ts";
import { pack } from "../codec.ts";
import { hash } from "../crypto.ts";
import { name as isName } from "../shapes.ts";
import { type Listed, paramsOf } from "./catalogs.ts";

const NUMBER_OR_BOOLEAN = /^(true|false|-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?)$/;

export interface Wanted {
  buyer: string | null;
  task: string;
}

export interface Taste {
  tasks: Wanted[];
  where: Record<string, string[]>;
  min_price: number;
  capacity: number;
  ranked: Uint8Array[][] | null;
  refused: Uint8Array[];
}

export interface Preferences extends Taste {
  seller: string;
  term: Uint8Array;
  salt: Uint8Array;
}

/** Compared in turn, and lower for better. */
export type Rank = (number | bigint)[];

/** Reads a collector's name: `NAME`, `BUYER/NAME`, or a star and a slash before a name that holds a slash itself. */
export function wanted(entry: string): Wanted {
  const [, buyer, task] = /^([^/]+)\/(.+)$/s.exec(entry) ?? [];
  if (buyer === "*") return { buyer: null, task };
  return isName(buyer) ? { buyer, task } : { buyer: null, task: entry };
}

/** Where a task stands in a seller's list: under its buyer's name, or else for any buyer. It is -1 if neither. */
export function placeOf(liked: Wanted[], { buyer, name }: { buyer: string; name: string }): number {
  const find = (whose: string | null) => liked.findIndex((entry) => entry.buyer === whose && entry.task === name);
  return find(buyer) >= 0 ? find(buyer) : find(null);
}

export function commitment({ seller, term, salt, tasks, where, min_price, capacity, ranked, refused }: Preferences) {
  const pairs = tasks.map(({ buyer, task }) => [buyer ?? "", task]);
  const places = Object.entries(where).sort(([a], [b]) => compare(utf8(a), utf8(b)));
  const ranking = [ranked ? 1 : 0, ranked ?? [], refused];
  return hash("preferences", pack([seller, term, salt, pairs, places, min_price, capacity, ...ranking]));
}

const folded = (name: string) => name.replace(/[A-Z]/g, (letter) => letter.toLowerCase());

const spells = (text: string, value: unknown) =>
  text === value || (NUMBER_OR_BOOLEAN.test(text) && JSON.parse(text) === value);

/** Whether a task's name, price and parameters are acceptable. */
export function suits({ tasks, where, min_price }: Pick<Taste, "tasks" | "where" | "min_price">, task: Listed) {
  const allows = ([name, value]: [string, unknown]) =>
    Object.entries(where).every(([own, texts]) => folded(own) !== folded(name) || texts.some((t) => spells(t, value)));
  return task.price >= min_price && placeOf(tasks, task) >= 0 && Object.entries(paramsOf(task)).every(allows);
}

/** It is null if the task is not acceptable. */
export function rankOf(taste: Taste, task: Listed, round: number): Rank | null {
  const { buyer, id, price, key } = task;
  const group = taste.ranked ? taste.ranked.findIndex((keys) => keys.some((other) => same(other, key))) : 0;
  if (group < 0 || !suits(taste, task)) return null;
  const pair = Math.floor((round + 1) / 2);
  const draw = (...names: string[]) => uint64(hash("turn", pack([pair, ...names]))) * (round % 2 ? 1n : -1n);
  return [group, placeOf(taste.tasks, task), -price, draw(buyer), draw(buyer, id)];
}

export function isBetter(rank: Rank, other: Rank): boolean {
  const first = rank.findIndex((part, i) => part !== other[i]);
  return first >= 0 && rank[first] < other[first];
}
