// A seller: node seller.js CONFIG
import { Seller } from "../../js/core/index.ts";
import { collectorOf, die, leaveOnSignals, loadConfig, SELLER_DEFAULTS, wishesOf } from "../../js/node/index.ts";

process.on("uncaughtException", die);
if (process.argv.length !== 3) throw new Error("usage: node seller.js CONFIG");
const config = loadConfig(process.argv[2], "seller", SELLER_DEFAULTS, { onlyThese: true });
const { keys, broker, store } = config;
const seller = new Seller({ keys, broker, store, wishes: wishesOf(config), collect: collectorOf(config), onStop: die });
leaveOnSignals(seller);
