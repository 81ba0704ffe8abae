// A seller's check of its row of a trading record.
import { hash, hex, need, pack, same } from "./codec.js";
import { rootFrom } from "./records.js";
import { read } from "./schema.js";

const KEPT_CATALOGS = 4;
const NUMBER_OR_BOOLEAN = /^(true|false|-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?)$/;

/** Reads a collector's name: `NAME`, `BUYER/NAME`, or a star and a slash before a name that holds a slash itself. */
export function wanted(entry) {
  const [, buyer = "*", task = entry] = /^(\*|[A-Za-z0-9][A-Za-z0-9_-]{0,39})\/(.+)$/s.exec(entry) ?? [];
  return { buyer: buyer === "*" ? null : buyer, task };
}

/** Where a task stands in a seller's list: under its buyer's name, or else for any buyer. It is -1 if neither. */
export function placeOf(liked, { buyer, name }) {
  const find = (whose) => liked.findIndex((entry) => entry.buyer === whose && entry.task === name);
  return find(buyer) >= 0 ? find(buyer) : find(null);
}

export function commitment({ seller, term, salt, tasks, where, min_price, capacity, ranked, refused }) {
  const pairs = tasks.map(({ buyer, task }) => [buyer ?? "", task]);
  const places = Object.entries(where).sort(([a], [b]) => Buffer.compare(Buffer.from(a), Buffer.from(b)));
  const ranking = [ranked ? 1 : 0, ranked ?? [], refused];
  return hash("preferences", pack([seller, term, salt, pairs, places, min_price, capacity, ...ranking]));
}

/** The catalogs that a seller was shown last. A platform sends only the tasks that are new. */
export class Catalogs {
  #held = new Map(); // by hash

  tasks(row) {
    const tasks = this.#held.get(hex(row.catalog)) ?? this.#assemble(row);
    this.#held.delete(hex(row.catalog));
    this.#held.set(hex(row.catalog), tasks);
    if (this.#held.size > KEPT_CATALOGS) this.#held.delete(this.#held.keys().next().value);
    return tasks;
  }

  #assemble({ catalog, base, new: added, runs }) {
    const known = [...(this.#held.get(hex(base)) ?? []), ...added.flatMap(listed)];
    need(runs.reduce((all, [, count]) => all + count, 0) <= known.length, "the catalog has more tasks than were sent");
    const tasks = runs.flatMap(([start, count]) => known.slice(start, start + count));
    const pages = [];
    for (const { buyer, credential, key } of tasks) {
      const last = pages.at(-1);
      if (last?.[0] === buyer && same(last[1], credential)) last[2].push(key);
      else pages.push([buyer, credential, [key]]);
    }
    const parts = [pages.map((page) => hash("page", pack(page))), pages.map(([, , keys]) => keys.length)];
    need(same(hash("catalog", pack(parts)), catalog), "the catalog is not the one that my row names");
    return tasks;
  }
}

function listed(encoded) {
  const { buyer, credential, tasks } = read("Published", Buffer.from(encoded));
  return tasks.map((task) => {
    const fields = [buyer, task.id, task.name, task.params, task.price, task.sellers, task.deliver_ms];
    return { ...task, buyer, credential, key: hash("listing", pack(fields)).subarray(0, 16) };
  });
}

const folded = (name) => name.replace(/[A-Z]/g, (letter) => letter.toLowerCase());

function suitsWhere(where, task) {
  let params;
  try {
    params = JSON.parse(task.params);
  } catch {
    need(false, "a task's params are not JSON");
  }
  const spells = (value) => (text) => text === value || (NUMBER_OR_BOOLEAN.test(text) && JSON.parse(text) === value);
  const allows = ([name, value]) => ([own, texts]) => folded(own) !== folded(name) || texts.some(spells(value));
  return Object.entries(Object(params)).every((param) => Object.entries(where).every(allows(param)));
}

/** Numbers to compare in turn, lower for better, or null if the task is not acceptable. */
function rankOf(task, { tasks, where, min_price, ranked }, round) {
  const { buyer, id, price, key } = task;
  const group = ranked ? ranked.findIndex((keys) => keys.some((other) => same(other, key))) : 0;
  const place = placeOf(tasks, task);
  if (group < 0 || place < 0 || price < min_price || !suitsWhere(where, task)) return null;
  const pair = Math.floor((round + 1) / 2);
  const draw = (...names) => hash("turn", pack([pair, ...names])).readBigUInt64BE() * (round % 2 ? 1n : -1n);
  return [group, place, -price, draw(buyer), draw(buyer, id)];
}

function isBetter(rank, other) {
  const first = rank.findIndex((part, i) => part !== other[i]);
  return first >= 0 && rank[first] < other[first];
}

/** Returns the seller's matches. Throws `Invalid` if it must refuse. */
export function checkRow(row, preferences, catalogs) {
  const { header, catalog, seller, suitors, matches } = row;
  const leaf = hash("row", pack([catalog, seller, row.commitment, suitors, matches]));
  need(same(rootFrom(leaf, row.proof), header.outcome), "my row does not lead to the header");
  need(seller === preferences.seller && same(row.commitment, commitment(preferences)), "my preferences are altered");
  const tasks = catalogs.tasks(row);
  const ascend = matches.every((t, i) => t < tasks.length && t > (matches[i - 1] ?? -1));
  need(ascend && suitors.length === Math.ceil(tasks.length / 8), "my row does not fit the catalog");

  const rank = (t) => rankOf(tasks[t], preferences, header.round);
  const mine = matches.map(rank);
  need(mine.length <= preferences.capacity, "more matches than my capacity");
  need(mine.every(Boolean), "a match that I do not accept");

  // A seller with room would take any acceptable task; a full one, any that it ranks above one of its matches.
  const wouldTake = (other) => other && (mine.length < preferences.capacity || mine.some((own) => isBetter(other, own)));
  const turnedDown = [...tasks.keys()].filter((t) => (suitors[t >> 3] >> (t & 7)) & 1 && !matches.includes(t));
  need(!turnedDown.map(rank).some(wouldTake), "a task and I would rather have each other");
  return matches.map((t) => tasks[t]);
}
