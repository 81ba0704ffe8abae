// An agent's keys: makes envelopes, and opens those of others.
import { copy, EMPTY, hex, randomBytes } from "./bytes.ts";
import { pack } from "./codec.ts";
import { seal, sharedKey, sign, signed, unseal, verify } from "./crypto.ts";
import { need } from "./errors.ts";
import { MAX_MESSAGE_BYTES, VERSION } from "./limits.ts";
import { getOrMake } from "./maps.ts";
import { type Credential, type Incoming, type Outgoing, RULES, read } from "./schema.ts";

export interface OwnKeys {
  sign_seed: Uint8Array;
  box_secret: Uint8Array;
}

export interface Keys extends OwnKeys {
  site_key: Uint8Array;
  credential: Uint8Array;
}

export interface Peer extends Credential {
  credential: Uint8Array;
  shared: Uint8Array;
}

export interface Opened {
  from: Peer;
  messages: Incoming[];
  stamp: number;
  echo: number;
}

export const readCredential = (siteKey: Uint8Array, credential: Uint8Array) =>
  read("credential", verify(siteKey, "credential", credential));

export class Identity {
  readonly me: Credential;
  revocations = { version: 0, signed: EMPTY };
  #keys: Keys;
  #peers = new Map<string, Peer>(); // by credential, since the curve arithmetic is the slow part
  #revoked = new Set<string>();

  constructor(keys: Keys) {
    this.#keys = keys;
    this.me = readCredential(keys.site_key, keys.credential);
  }

  /** Checks a credential, though not whether it is revoked. */
  peer(bytes: Uint8Array): Peer {
    return getOrMake(this.#peers, hex(bytes), () => {
      const credential = copy(bytes);
      const fields = readCredential(this.#keys.site_key, credential);
      need(fields.zone === this.me.zone, "a credential of another zone");
      return { ...fields, credential, shared: sharedKey(this.#keys.box_secret, fields.box_key) };
    });
  }

  isRevoked(peer: Credential): boolean {
    return this.#revoked.has(hex(peer.sign_key));
  }

  /** Takes the site's revocations if they are newer, and says whether they were. */
  revoke(signed: Uint8Array): boolean {
    const { version, keys } = read("revocations", verify(this.#keys.site_key, "revocations", signed));
    if (version <= this.revocations.version) return false;
    [this.revocations, this.#revoked] = [{ version, signed }, new Set(keys.map((key) => hex(key)))];
    return true;
  }

  sign(purpose: string, data: Uint8Array): Uint8Array {
    return sign(this.#keys.sign_seed, purpose, data);
  }

  signed(message: Outgoing): Uint8Array {
    const payload = signed(this.#keys.sign_seed, "message", pack(["", 0, 0, [message]]));
    const version = message[0] === "Hello" ? 1 : VERSION; // Every release can read a Hello.
    return pack([version, this.#keys.credential, EMPTY, payload]);
  }

  sealed(peer: Peer, messages: Outgoing[], { session = 0, serial = 0, stamp = 0, echo = 0 }): Uint8Array {
    const nonce = randomBytes(24);
    const payload = seal(peer.shared, nonce, pack([peer.name, session, serial, messages, stamp, echo]));
    return pack([VERSION, this.#keys.credential, nonce, payload]);
  }

  open(envelope: Uint8Array): Opened {
    need(envelope.length <= MAX_MESSAGE_BYTES, "an oversized envelope");
    const [version, credential, nonce, payload] = read("envelope", envelope);
    const from = this.peer(credential);
    need(!this.isRevoked(from), `${from.name} is revoked`);
    const isSigned = nonce.length === 0;
    const body = isSigned ? verify(from.sign_key, "message", payload) : unseal(from.shared, nonce, payload);
    const isStamped = !isSigned && version === VERSION;
    const [to, , , messages, stamp = 0, echo = 0] = read(isStamped ? "stamped body" : "body", body);
    need(isSigned ? to === "" && messages.length === 1 : to === this.me.name, "not for this agent");
    for (const [type, fields] of messages) {
      const rule = RULES.get(type);
      need(
        rule?.signed === isSigned && rule.routes.includes(`${from.role}>${this.me.role}`),
        `${type} is off its route`,
      );
      need(rule.fits(fields), `a malformed ${type}`);
    }
    return { from, messages: messages as Incoming[], stamp, echo };
  }
}
