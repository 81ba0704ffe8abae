// Makes a seller's wishes and its `collect` out of its config.
import { Stop } from "../core/errors.ts";
import { isMap } from "../core/shapes.ts";
import type { Collect } from "../core/trading/collecting.ts";
import { placeOf, wanted } from "../core/trading/taste.ts";
import type { Wishes } from "../core/trading/wishes.ts";
import { type CommandSetting, command } from "./command.ts";
import type { Config } from "./config.ts";

export const SELLER_DEFAULTS = {
  capacity: 1,
  min_price: 0,
  where: {} as unknown,
  rank: null,
  collectors: {} as Record<string, CommandSetting>,
};

type SellerConfig = Config<typeof SELLER_DEFAULTS>;

export function wishesOf({ settings }: SellerConfig): Wishes {
  const { collectors, min_price: minPrice, capacity, where, rank } = settings;
  if (!Object.keys(collectors).length) throw new Stop("the config has no [collectors]");
  if (rank) throw new Stop("rank names a Python function, which this seller cannot run; use where");
  const lists = Object.entries(isMap(where) ? where : {}).map(([name, values]) => [name, [values].flat()] as const);
  if (!isMap(where) || lists.some(([, values]) => values.some((value) => typeof value === "object"))) {
    throw new Stop('write where as in  where = { district = ["north"] }');
  }
  const texts = Object.fromEntries(lists.map(([name, values]) => [name, values.map(String)]));
  return { tasks: Object.keys(collectors), minPrice, capacity, where: texts };
}

/** A collector's command reads its task as one line of JSON. */
export function collectorOf({ settings, folder }: SellerConfig): Collect {
  const liked = Object.keys(settings.collectors).map(wanted);
  const commands = Object.values(settings.collectors).map((setting) => command(setting, folder));
  return ({ name, params, price, buyer }, signal) =>
    commands[placeOf(liked, { buyer, name })](`${JSON.stringify({ name, params, price, buyer })}\n`, signal);
}
