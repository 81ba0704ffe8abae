// A seller's check of a trading proposal.
import { hash, need, pack, same } from "./codec.js";
import { read } from "./schema.js";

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

/** Returns the seller's matches, or null if it is not in the roster. Throws `Invalid` if it must refuse. */
export function checkMatching(proposal, seller, { salt, tasks: liked, min_price, capacity }) {
  const { header } = proposal;
  need(same(hash("roster", proposal.roster), header.roster), "the roster does not match the header");
  need(same(hash("body", proposal.body), header.body), "the body does not match the header");
  const { buyers, sellers, commitments } = read("TradeRoster", proposal.roster);
  const me = sellers.indexOf(seller);
  if (me < 0) return null;

  const { rankings, wants, matches, suitors } = read("TradeBody", proposal.body);
  const tasks = buyers.flatMap(({ buyer, credential, tasks }) => tasks.map((task) => ({ ...task, buyer, credential })));
  const width = Math.ceil(tasks.length / 8);
  const fits = (row, t) => row.length <= wants[t] && row.every((s, i) => s < sellers.length && s > (row[i - 1] ?? -1));
  need(
    sellers.lastIndexOf(seller) === me && commitments.length === sellers.length && rankings.length === buyers.length &&
      wants.length === tasks.length && matches.length === tasks.length && matches.every(fits) &&
      suitors.length === width * sellers.length,
    "the body does not fit the roster",
  );
  need(same(hash("matching", pack([matches])), header.outcome), "the matching does not match the header");
  const pairs = liked.map(({ buyer, task }) => [buyer ?? "", task]);
  const commitment = hash("preferences", pack([salt, pairs, min_price, capacity]));
  need(same(commitment, commitments[me]), "my preferences are altered");

  const order = tasks
    .map((task, t) => ({ t, position: placeOf(liked, task), price: task.price }))
    .filter((task) => task.position >= 0 && task.price >= min_price)
    .sort((a, b) => a.position - b.position || b.price - a.price || a.t - b.t)
    .map((task) => task.t);
  const mine = [...tasks.keys()].filter((t) => matches[t].includes(me));
  need(mine.length <= capacity, "more matches than my capacity");
  need(mine.every((t) => order.includes(t)), "a match that I do not accept");

  // A seller with room would take any acceptable task; a full one, any that it ranks above its worst match.
  const better = mine.length < capacity ? order : order.slice(0, order.findLastIndex((t) => mine.includes(t)) + 1);
  const courts = (t) => (suitors[me * width + (t >> 3)] >> (t & 7)) & 1;
  need(better.every((t) => mine.includes(t) || !courts(t)), "a task and I would rather have each other");
  return mine.map((t) => tasks[t]);
}
