// Bytes: msgpack, hashes and signatures.
import { createHash, randomBytes } from "node:crypto";
import { Decoder, encode } from "@msgpack/msgpack";
import nacl from "tweetnacl";

export const EMPTY = Buffer.alloc(0);
export const hex = (bytes) => Buffer.from(bytes).toString("hex");
export const same = (a, b) => Buffer.compare(a, b) === 0;
export const sum = (numbers) => numbers.reduce((a, b) => a + b, 0n);
export const randomId = () => Number(randomBytes(8).readBigUInt64BE() >> 12n);

/** Input that breaks the protocol. Any other error is a fault of ours, and must not be swallowed with it. */
export class Invalid extends Error {}

export function need(condition, why) {
  if (!condition) throw new Invalid(why);
}

/** What `action` returns, or undefined if it met invalid input. */
export function ifValid(action) {
  try {
    return action();
  } catch (error) {
    if (!(error instanceof Invalid)) throw error;
  }
}

// Once decoded, the float 3.0 is the integer 3, so floats have to be stopped as they are read.
class StrictDecoder extends Decoder {
  readF32 = () => need(false, "a float");
  readF64 = this.readF32;
}

const decoder = new StrictDecoder({
  maxArrayLength: 65536,
  maxMapLength: 2048,
  extensionCodec: { decode: () => need(false, "an extension type") },
  mapKeyConverter: (key) => (typeof key === "string" ? key : need(false, "a key that is not a str")),
});

export const pack = (value) => encode(value);

export function unpack(bytes) {
  try {
    return decoder.decode(bytes);
  } catch (error) {
    throw new Invalid(`bad msgpack: ${error.message}`);
  }
}

const inDomain = (purpose, data) => Buffer.concat([Buffer.from(`hushmatch/1/${purpose}\0`), data]);

export const hash = (purpose, data) => createHash("sha256").update(inDomain(purpose, data)).digest();
export const sign = (secret, purpose, data) => nacl.sign.detached(inDomain(purpose, data), secret);

/** Checks `signature + data`, and returns the data. */
export function verify(key, purpose, signed) {
  const [signature, data] = [signed.subarray(0, 64), signed.subarray(64)];
  need(data.length && nacl.sign.detached.verify(inDomain(purpose, data), signature, key), `a forged ${purpose}`);
  return data;
}
