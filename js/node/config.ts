// Reads the file that `hushmatch enroll` writes.
import { readFileSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { parse } from "smol-toml";
import { Stop } from "../core/errors.ts";
import type { Keys } from "../core/identity.ts";
import type { Broker } from "../core/link.ts";
import { isMap, list, str } from "../core/shapes.ts";
import type { Store } from "../core/store.ts";
import { FileStore } from "./file-store.ts";

const [DEFAULT_PACKET_BYTES, LEAST_PACKET_BYTES] = [512_000, 64_000];
const SHARED_KEYS = ["format", "role", "store", "broker", "identity", "keep_receipts_days"];
const UNITS: Record<string, number> = { "": 1, k: 1e3, ki: 2 ** 10, m: 1e6, mi: 2 ** 20 };

type Table = Record<string, unknown>;

export interface Config<Settings> {
  keys: Keys;
  broker: Broker;
  /** `NAME.state.json`, beside the config. */
  store: Store;
  /** The config's paths count from here. */
  folder: string;
  settings: Settings;
}

const tableOf = (value: unknown): Table => (isMap(value) ? value : {});
const textOf = (value: unknown) => (typeof value === "string" ? value : undefined);

/** `max_message_bytes` is a number, or text such as "128KiB". */
export function packetBytes(setting: unknown = DEFAULT_PACKET_BYTES): number {
  const size = /^(\d{1,3}(?:[,_]\d{3})+|\d+(?:\.\d+)?) ?([km]i?|)(?:b|bytes)?$/;
  const [, digits = "", unit = ""] = size.exec(String(setting).trim().toLowerCase()) ?? [];
  const bytes = Math.floor(Number(digits.replace(/[,_]/g, "")) * UNITS[unit]);
  if (bytes >= LEAST_PACKET_BYTES) return bytes;
  throw new Stop(`broker.max_message_bytes must be a size of at least ${LEAST_PACKET_BYTES} bytes, such as "128KiB"`);
}

function readBroker(table: Table, folder: string): Broker {
  const read = (file: unknown) => (typeof file === "string" ? readFileSync(resolve(folder, file), "utf8") : undefined);
  if (!list(str())(table.urls) || !table.urls.length) throw new Stop("broker.urls must list at least one URL");
  return {
    urls: table.urls,
    prefix: textOf(table.prefix) ?? "hushmatch",
    max_message_bytes: packetBytes(table.max_message_bytes),
    username: textOf(table.username),
    password: read(table.password_file)?.replace(/[\r\n]+$/, ""),
    retry_refusals: true,
    ca: read(table.ca_file) ?? textOf(table.ca),
    certificate: read(table.certificate_file) ?? textOf(table.certificate),
    key: read(table.key_file ?? table.certificate_file) ?? textOf(table.key),
    alpn: textOf(table.alpn),
  };
}

function readKeys(table: Table, path: string): Keys {
  const read = (key: keyof Keys) => {
    const text = textOf(table[key]);
    if (!text) throw new Stop(`${path} has no identity.${key}; make it with hushmatch enroll`);
    return Uint8Array.fromBase64(text);
  };
  return {
    site_key: read("site_key"),
    credential: read("credential"),
    sign_seed: read("sign_seed"),
    box_secret: read("box_secret"),
  };
}

/** A key that is misspelt, or that has landed in the last table, would otherwise be ignored in silence. */
function refuseStrays(path: string, written: Table, defaults: object) {
  const strays = [
    ...Object.keys(written).filter((key) => !(key in defaults) && !SHARED_KEYS.includes(key)),
    ...["broker", "identity"].flatMap((table) => Object.keys(tableOf(written[table])).filter((key) => key in defaults)),
  ];
  if (strays.length) throw new Stop(`${path}: ${strays[0]} is an unknown key, or belongs above the first [table]`);
}

/** `settings` has the keys of `defaults`. With `onlyThese`, any other key of the role's is an error. */
export function loadConfig<Settings extends object>(
  path: string,
  role: string,
  defaults: Settings,
  { onlyThese = false } = {},
): Config<Settings> {
  const written: Table = parse(readFileSync(path, "utf8"));
  if (written.format !== 1 || written.role !== role) throw new Stop(`${path} is not a ${role}'s config of format 1`);
  if (onlyThese) refuseStrays(path, written, defaults);
  const folder = dirname(resolve(path));
  return {
    keys: readKeys(tableOf(written.identity), path),
    broker: readBroker(tableOf(written.broker), folder),
    store: new FileStore(`${resolve(path).replace(/\.toml$/, "")}.state.json`),
    folder,
    settings: { ...defaults, ...Object.fromEntries(Object.entries(written).filter(([key]) => key in defaults)) },
  };
}
