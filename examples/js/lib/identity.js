// An agent's keys: makes envelopes, and opens those of others.
import { randomBytes } from "node:crypto";
import nacl from "tweetnacl";
import { EMPTY, hex, need, pack, sign, verify } from "./codec.js";
import { MAX_MESSAGE_BYTES, MESSAGES, VERSION, read } from "./schema.js";

export class Identity {
  #keys;
  #secret;
  #peers = new Map(); // by credential, since the curve arithmetic is the slow part
  #revoked = new Set();
  revocations = { version: 0, signed: EMPTY };

  constructor(keys) {
    this.#keys = keys;
    this.#secret = nacl.sign.keyPair.fromSeed(keys.sign_seed).secretKey;
    this.me = this.#credential(keys.credential);
  }

  #credential(bytes) {
    return read("credential", verify(this.#keys.site_key, "credential", bytes));
  }

  /** Checks a credential, and returns its fields. */
  peer(credential) {
    let peer = this.#peers.get(hex(credential));
    if (!peer) {
      peer = this.#credential(Buffer.from(credential)); // a copy, so as not to keep the whole envelope alive
      need(peer.zone === this.me.zone, "a credential of another zone");
      peer.shared = nacl.box.before(peer.box_key, this.#keys.box_secret);
      this.#peers.set(hex(credential), peer);
    }
    need(!this.isRevoked(peer), `${peer.name} is revoked`);
    return peer;
  }

  isRevoked(peer) {
    return this.#revoked.has(hex(peer.sign_key));
  }

  /** Takes the site's revocations if they are newer, and says whether they were. */
  revoke(signed) {
    const { version, keys } = read("revocations", verify(this.#keys.site_key, "revocations", signed));
    if (version <= this.revocations.version) return false;
    [this.revocations, this.#revoked] = [{ version, signed }, new Set(keys.map(hex))];
    return true;
  }

  sign(purpose, data) {
    return sign(this.#secret, purpose, data);
  }

  signed(message) {
    const body = pack(["", 0, 0, [message]]);
    const version = message[0] === "Hello" ? 1 : VERSION; // Every release can read a Hello.
    return pack([version, this.#keys.credential, EMPTY, Buffer.concat([this.sign("message", body), body])]);
  }

  sealed(peer, messages, { session = 0, serial = 0, stamp, echo }) {
    const nonce = randomBytes(24);
    const payload = nacl.box.after(pack([peer.name, session, serial, messages, stamp, echo]), nonce, peer.shared);
    return pack([VERSION, this.#keys.credential, nonce, payload]);
  }

  open(envelope) {
    need(envelope.length <= MAX_MESSAGE_BYTES, "an oversized envelope");
    const [version, credential, nonce, payload] = read("envelope", envelope);
    const from = this.peer(credential);
    const signed = nonce.length === 0;
    const body = signed
      ? verify(from.sign_key, "message", payload)
      : nonce.length === 24 && nacl.box.open.after(payload, nonce, from.shared);
    need(body, "a broken seal");
    const [to, , , messages, stamp = 0, echo = 0] = read(signed || version !== VERSION ? "body" : "stamped body", body);
    need(signed ? to === "" && messages.length === 1 : to === this.me.name, "not for this agent");
    for (const [type, fields] of messages) {
      const rule = MESSAGES.get(type);
      need(rule?.signed === signed && rule.routes.includes(`${from.role}>${this.me.role}`), `${type} is off its route`);
      need(rule.fits(fields), `a malformed ${type}`);
    }
    return { from, messages, stamp, echo };
  }
}
