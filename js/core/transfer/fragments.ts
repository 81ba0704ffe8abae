// An envelope that is too large for the broker travels as fragments: [version, id, length, offset, data].
import { hex, randomBytes } from "../bytes.ts";
import { pack } from "../codec.ts";
import { need } from "../errors.ts";
import { LEAST_CHUNK_BYTES, VERSION } from "../limits.ts";
import { remember } from "../maps.ts";
import { read } from "../schema.ts";

const FIRST_BYTE = 0x95; // a msgpack array of five items
const HEAD_BYTES = 32;
const MAX_UNFINISHED = 8;

/** The MQTT payloads that carry an envelope. */
export function payloadsOf(envelope: Uint8Array, mostBytes: number): Uint8Array[] {
  if (envelope.length <= mostBytes) return [envelope];
  const [id, step] = [randomBytes(8), mostBytes - HEAD_BYTES];
  return Array.from({ length: Math.ceil(envelope.length / step) }, (_, n) =>
    pack([VERSION, id, envelope.length, n * step, envelope.subarray(n * step, (n + 1) * step)]),
  );
}

/** Nothing here is proved: the envelope is, once it is whole. The oldest fragments make way for new ones. */
export class Reassembly {
  #unfinished = new Map<string, { envelope: Uint8Array; offsets: Set<number>; size: number }>();

  /** Returns an envelope as it is, and one that a fragment completes. Otherwise it returns null. */
  take(topic: string, payload: Uint8Array): Uint8Array | null {
    if (payload[0] !== FIRST_BYTE) return payload;
    const [, id, length, offset, data] = read("fragment", payload);
    const end = offset + data.length;
    need(end === length || (end < length && data.length >= LEAST_CHUNK_BYTES), "a fragment that does not fit");
    const key = `${topic} ${hex(id)} ${length}`;
    const held = this.#unfinished.get(key) ?? { envelope: new Uint8Array(length), offsets: new Set<number>(), size: 0 };
    remember(this.#unfinished, key, held, MAX_UNFINISHED);
    if (held.offsets.has(offset)) return null;
    held.offsets.add(offset);
    held.envelope.set(data, offset);
    held.size += data.length;
    if (held.size < length) return null;
    this.#unfinished.delete(key);
    return held.envelope;
  }
}
