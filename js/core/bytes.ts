// Byte strings, and random ones.
import { concatBytes, hexToBytes as fromHex, bytesToHex as hex, randomBytes } from "@noble/hashes/utils.js";

export { concatBytes as concat, fromHex, hex, randomBytes };

export const EMPTY: Uint8Array = new Uint8Array(0);

export const utf8 = (text: string) => new TextEncoder().encode(text);

/** A slice of a received message would keep all of it alive, and a browser would store all of it. */
export const copy = (bytes: Uint8Array) => new Uint8Array(bytes);

export function compare(a: Uint8Array, b: Uint8Array): number {
  const first = a.findIndex((byte, i) => byte !== b[i]);
  return first < 0 || first >= b.length ? a.length - b.length : a[first] - b[first];
}

export const same = (a: Uint8Array, b: Uint8Array) => compare(a, b) === 0;

/** The first eight bytes, big-endian. */
export const uint64 = (bytes: Uint8Array) => new DataView(bytes.buffer, bytes.byteOffset).getBigUint64(0);

export const randomBits = (count: number) => Number(uint64(randomBytes(8)) >> BigInt(64 - count));
