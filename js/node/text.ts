// Shows a plain value to a command, or prints it.
import type { PlainValue } from "../core/values.ts";

/** Bytes as they are, text as UTF-8, and other values as a line of JSON. */
export function asText(value: PlainValue): Uint8Array {
  return value instanceof Uint8Array ? value : Buffer.from(typeof value === "string" ? value : `${json(value)}\n`);
}

// JSON.stringify refuses BigInts, and JSON has no bytes.
function json(value: PlainValue | null): string {
  if (typeof value === "bigint") return String(value);
  if (typeof value !== "object" || value === null) return JSON.stringify(value);
  if (value instanceof Uint8Array) return json({ base64: value.toBase64() });
  if (Array.isArray(value)) return `[${value.map(json).join(",")}]`;
  const entries = Object.entries(value).map(([key, item]) => `${JSON.stringify(key)}:${json(item)}`);
  return `{${entries.join(",")}}`;
}
