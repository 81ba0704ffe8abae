// Reads the file that `hushmatch enroll` writes.
import { readFileSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { parse } from "smol-toml";

export function loadConfig(path, role, defaults) {
  const config = { ...defaults, ...parse(readFileSync(path, "utf8")) };
  if (config.format !== 1 || config.role !== role) throw new Error(`${path} is not a ${role}'s config of format 1`);
  const keys = {};
  for (const key of ["site_key", "credential", "sign_seed", "box_secret"]) {
    if (!config.identity?.[key]) throw new Error(`${path} has no identity.${key}; make it with hushmatch enroll`);
    keys[key] = Buffer.from(config.identity[key], "base64");
  }
  const folder = dirname(resolve(path));
  const file = config.broker.password_file;
  const password = file && readFileSync(resolve(folder, file), "utf8").replace(/[\r\n]+$/, "");
  const statePath = `${resolve(path).replace(/\.toml$/, "")}.state.json`;
  return { ...config, broker: { ...config.broker, password }, keys, folder, statePath };
}
