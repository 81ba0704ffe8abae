// The protocol's hashes, signatures and sealed boxes.
import { hsalsa, xsalsa20poly1305 } from "@noble/ciphers/salsa.js";
import { ed25519, x25519 } from "@noble/curves/ed25519.js";
import { sha256 } from "@noble/hashes/sha2.js";
import { concat, copy, utf8 } from "./bytes.ts";
import { need, parsed } from "./errors.ts";

const SIGNATURE_BYTES = 64;

const inDomain = (purpose: string, data: Uint8Array) => concat(utf8(`hushmatch/1/${purpose}\0`), data);

export const hash = (purpose: string, data: Uint8Array): Uint8Array => sha256(inDomain(purpose, data));

export const signKey = (seed: Uint8Array): Uint8Array => ed25519.getPublicKey(seed);

export const sign = (seed: Uint8Array, purpose: string, data: Uint8Array): Uint8Array =>
  ed25519.sign(inDomain(purpose, data), seed);

/** Makes `signature + data`. */
export const signed = (seed: Uint8Array, purpose: string, data: Uint8Array): Uint8Array =>
  concat(sign(seed, purpose, data), data);

/** Checks `signature + data`, and returns the data. */
export function verify(key: Uint8Array, purpose: string, both: Uint8Array): Uint8Array {
  const [signature, data] = [both.subarray(0, SIGNATURE_BYTES), both.subarray(SIGNATURE_BYTES)];
  need(
    data.length && ed25519.verify(signature, inDomain(purpose, data), key, { zip215: false }),
    `a forged ${purpose}`,
  );
  return data;
}

export const boxKey = (secret: Uint8Array): Uint8Array => x25519.getPublicKey(secret);

/** NaCl's `crypto_box_beforenm`. */
export function sharedKey(secret: Uint8Array, theirs: Uint8Array): Uint8Array {
  const words = (bytes: Uint8Array) => new Uint32Array(copy(bytes).buffer);
  const point = parsed("a weak box key", () => x25519.getSharedSecret(secret, theirs));
  const key = new Uint32Array(8);
  hsalsa(words(utf8("expand 32-byte k")), words(point), new Uint32Array(4), key);
  return new Uint8Array(key.buffer);
}

export const seal = (key: Uint8Array, nonce: Uint8Array, body: Uint8Array): Uint8Array =>
  xsalsa20poly1305(key, nonce).encrypt(body);

export const unseal = (key: Uint8Array, nonce: Uint8Array, box: Uint8Array): Uint8Array =>
  parsed("a broken seal", () => xsalsa20poly1305(key, nonce).decrypt(box));
