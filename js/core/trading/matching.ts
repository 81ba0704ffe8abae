// A seller's check of its row of a trading record.
import { same } from "../bytes.ts";
import { pack } from "../codec.ts";
import { hash } from "../crypto.ts";
import { need } from "../errors.ts";
import { rootFrom } from "../records.ts";
import type { Fields } from "../schema.ts";
import type { Catalogs, Published } from "./catalogs.ts";
import { commitment, isBetter, type Preferences, type Rank, rankOf } from "./taste.ts";

/** Returns the seller's matches, and the suitors that it turns down. Throws `Invalid` if it must refuse. */
export function checkRow(row: Fields<"SellerProposal">, preferences: Preferences, catalogs: Catalogs) {
  const { header, catalog, seller, suitors, matches } = row;
  const leaf = hash("row", pack([catalog, seller, row.commitment, suitors, matches]));
  need(same(rootFrom(leaf, row.proof), header.outcome), "my row does not lead to the header");
  need(seller === preferences.seller && same(row.commitment, commitment(preferences)), "my preferences are altered");
  const tasks = catalogs.tasks(row);
  const ascend = matches.every((t, i) => t < tasks.length && t > (matches[i - 1] ?? -1));
  need(ascend && suitors.length === Math.ceil(tasks.length / 8), "my row does not fit the catalog");

  const rank = (task: Published) => rankOf(preferences, task, header.round);
  const matched = matches.map((t) => tasks[t]);
  const mine = matched.map(rank);
  need(mine.length <= preferences.capacity, "more matches than my capacity");
  need(
    mine.every((own) => own !== null),
    "a match that I do not accept",
  );

  // A seller with room would take any acceptable task; a full one, any that it ranks above one of its matches.
  const wouldTake = (other: Rank | null) =>
    other && (mine.length < preferences.capacity || mine.some((own) => isBetter(other, own)));
  const turnedDown = tasks.filter((_, t) => (suitors[t >> 3] >> (t & 7)) & 1 && !matches.includes(t));
  need(!turnedDown.map(rank).some(wouldTake), "a task and I would rather have each other");
  return { matched, turnedDown };
}
