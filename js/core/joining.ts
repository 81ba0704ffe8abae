// Joining a site from an invitation's link. Only answers signed with the key that the link pins are believed.
import { base64, base64urlnopad } from "@scure/base";
import { hex, randomBytes, same, utf8 } from "./bytes.ts";
import { boxKey, hash, sign, signed, signKey, verify } from "./crypto.ts";
import { ifValid, messageOf, need, parsed } from "./errors.ts";
import { type Keys, type OwnKeys, readCredential } from "./identity.ts";
import type { Broker } from "./link.ts";
import { int, isMap, name as isName, oneOf, orNil, record, str } from "./shapes.ts";

const [KEY_BYTES, SECRET_BYTES, CHECK_BYTES, LINK_FORMAT] = [32, 18, 3, 1];
const [ANSWER_MS, RETRY_FOR_MS] = [20_000, 10_000];
const [TOO_MANY_TRIES, UNAVAILABLE] = [429, 503];

const REFUSALS = ["unknown", "spent", "expired", "withdrawn", "name", "role"] as const;
const isAnswer = record({ request: str(), refusal: orNil(oneOf(...REFUSALS)) });
const isAdmission = record({
  role: str(),
  zone: str(),
  settings: isMap,
  broker: record({ prefix: str(), max_message_bytes: int(1) }),
  credential: orNil(str()),
});

export class JoinError extends Error {
  readonly code: (typeof REFUSALS)[number] | "altered" | "impostor" | "busy" | "unreachable";

  constructor(code: JoinError["code"], message: string) {
    super(message);
    this.code = code;
  }
}

export interface Invitation {
  /** Its URL, which ends in a slash. */
  portal: string;
  siteKey: Uint8Array;
  /** The invitation's signing key. It never travels. */
  seed: Uint8Array;
}

export interface Settings {
  where?: Record<string, string[]>;
}

export function readLink(href: string): Invitation {
  const link = ifValid(() => {
    const [portal, token] = parsed(
      "a link",
      () => [new URL(".", href), base64urlnopad.decode(new URL(href).hash.slice(1))] as const,
    );
    const [body, tail] = [token.subarray(0, KEY_BYTES + SECRET_BYTES), token.subarray(KEY_BYTES + SECRET_BYTES)];
    need(same(tail, Uint8Array.of(...hash("link", body).subarray(0, CHECK_BYTES), LINK_FORMAT)), "a wrong check");
    return { portal: portal.href, siteKey: body.slice(0, KEY_BYTES), seed: hash("invitation", body.slice(KEY_BYTES)) };
  });
  if (!link) throw new JoinError("altered", "This link is incomplete or has been altered.");
  return link;
}

export const newKeys = (): OwnKeys => ({ sign_seed: randomBytes(32), box_secret: randomBytes(32) });

/** What the link offers. It spends nothing. */
export async function look(link: Invitation): Promise<{ role: string; zone: string; settings: Settings }> {
  const { role, zone, settings } = await ask(link, null);
  return { role, zone, settings };
}

/** Store the keys first. If the answer is lost, the same name and keys get it again, even from a spent link. */
export async function join(
  link: Invitation,
  name: string,
  { sign_seed, box_secret }: OwnKeys,
): Promise<{ keys: Keys; broker: Broker; settings: Settings }> {
  if (!isName(name)) {
    throw new JoinError("name", "A name has up to 40 letters, digits, - and _, and starts with a letter or digit.");
  }
  const [sign_key, box_key] = [signKey(sign_seed), boxKey(box_secret)];
  const answer = await ask(link, { name, sign_key: base64.encode(sign_key), box_key: base64.encode(box_key) });
  const credential = believed(() => {
    const bytes = parsed("a credential", () => base64.decode(answer.credential ?? ""));
    const me = readCredential(link.siteKey, bytes);
    need(me.name === name && same(me.sign_key, sign_key) && same(me.box_key, box_key), "another's credential");
    return bytes;
  });
  const { prefix, max_message_bytes } = answer.broker;
  const urls = [new URL("mqtt", link.portal).href.replace(/^http/, "ws")];
  const password = hex(sign(sign_seed, "portal login", link.siteKey));
  return {
    keys: { site_key: link.siteKey, credential, sign_seed, box_secret },
    broker: { urls, prefix, max_message_bytes, username: name, password },
    settings: answer.settings,
  };
}

async function ask({ portal, siteKey, seed }: Invitation, applicant: object | null) {
  const request = { invitation: base64.encode(signKey(seed)), nonce: hex(randomBytes(16)), applicant };
  const body = signed(seed, "join", utf8(JSON.stringify(request)));
  const reply = await post(new URL("join", portal), body);
  return believed(() => {
    const text = new TextDecoder().decode(verify(siteKey, "admission", reply));
    const answer: unknown = parsed("an answer", () => JSON.parse(text));
    need(isAnswer(answer) && answer.request === hex(hash("join", body)), "an answer to another request");
    if (answer.refusal)
      throw new JoinError(answer.refusal, "reason" in answer ? String(answer.reason) : answer.refusal);
    need(isAdmission(answer), "a malformed admission");
    return answer;
  });
}

function believed<T>(check: () => T): T {
  const result = ifValid(check);
  if (result === undefined) throw new JoinError("impostor", "The answer is not from the site that made this link.");
  return result;
}

/** A crowd that opens one link at once meets the portal's rate limit, so each waits its turn for a little. */
async function post(url: URL, body: Uint8Array): Promise<Uint8Array> {
  for (let waitedMs = 0; ;) {
    const { status, retryAfterS, reply } = await postOnce(url, body);
    if (status === 200) return reply;
    if (status !== TOO_MANY_TRIES && status !== UNAVAILABLE) {
      throw new JoinError("unreachable", `${url.host} answered with the status ${status}.`);
    }
    const waitMs = 1000 * retryAfterS + 500 * Math.random();
    waitedMs += waitMs;
    if (waitedMs > RETRY_FOR_MS) throw new JoinError("busy", "The site is busy. Try again in a minute.");
    await new Promise((resolve) => setTimeout(resolve, waitMs));
  }
}

async function postOnce(url: URL, body: Uint8Array) {
  try {
    const response = await fetch(url, { method: "POST", body: body.slice(), signal: AbortSignal.timeout(ANSWER_MS) });
    const retryAfterS = Math.max(1, Number(response.headers.get("Retry-After")) || 0);
    return { status: response.status, retryAfterS, reply: new Uint8Array(await response.arrayBuffer()) };
  } catch (error) {
    throw new JoinError("unreachable", `Cannot reach ${url.host}: ${messageOf(error)}`);
  }
}
