// Reads the file that `hushmatch enroll` writes.
import { readFileSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { parse } from "smol-toml";

const [DEFAULT_PACKET_BYTES, LEAST_PACKET_BYTES] = [512_000, 64_000];
const SHARED_KEYS = ["format", "role", "store", "broker", "identity", "keep_receipts_days"];
const UNITS = { "": 1, k: 1e3, ki: 2 ** 10, m: 1e6, mi: 2 ** 20 };

/** `max_message_bytes` is a number, or text such as "128KiB". */
export function packetBytes(setting = DEFAULT_PACKET_BYTES) {
  const [, digits, unit] = /^(\d{1,3}(?:[,_]\d{3})+|\d+(?:\.\d+)?) ?([km]i?|)(?:b|bytes)?$/.exec(
    String(setting).trim().toLowerCase(),
  ) ?? [];
  const bytes = Math.floor(Number(digits?.replace(/[,_]/g, "")) * UNITS[unit]);
  if (bytes >= LEAST_PACKET_BYTES) return bytes;
  throw new Error(`broker.max_message_bytes must be a size of at least ${LEAST_PACKET_BYTES} bytes, such as "128KiB"`);
}

function brokerSettings(table, folder) {
  const read = (file) => file && readFileSync(resolve(folder, file), "utf8");
  return {
    ...table,
    max_message_bytes: packetBytes(table.max_message_bytes),
    password: read(table.password_file)?.replace(/[\r\n]+$/, ""),
    ca: read(table.ca_file) ?? table.ca,
    certificate: read(table.certificate_file) ?? table.certificate,
    key: read(table.key_file ?? table.certificate_file) ?? table.key,
  };
}

/** A key that is misspelt, or that has landed in the last table, would otherwise be ignored in silence. */
function refuseStrays(path, written, defaults) {
  const strays = [
    ...Object.keys(written).filter((key) => !(key in defaults) && !SHARED_KEYS.includes(key)),
    ...["broker", "identity"].flatMap((table) => Object.keys(written[table] ?? {}).filter((key) => key in defaults)),
  ];
  if (strays.length) throw new Error(`${path}: ${strays[0]} is an unknown key, or belongs above the first [table]`);
}

export function loadConfig(path, role, defaults, { onlyThese = false } = {}) {
  const written = parse(readFileSync(path, "utf8"));
  const config = { ...defaults, ...written };
  if (config.format !== 1 || config.role !== role) throw new Error(`${path} is not a ${role}'s config of format 1`);
  if (onlyThese) refuseStrays(path, written, defaults);
  const keys = {};
  for (const key of ["site_key", "credential", "sign_seed", "box_secret"]) {
    if (!config.identity?.[key]) throw new Error(`${path} has no identity.${key}; make it with hushmatch enroll`);
    keys[key] = Buffer.from(config.identity[key], "base64");
  }
  const folder = dirname(resolve(path));
  const statePath = `${resolve(path).replace(/\.toml$/, "")}.state.json`;
  return { ...config, broker: brokerSettings(config.broker, folder), keys, folder, statePath };
}
