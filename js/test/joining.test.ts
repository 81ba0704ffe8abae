import assert from "node:assert/strict";
import test, { type TestContext } from "node:test";
import { concat, fromHex, hex, randomBytes, utf8 } from "../core/bytes.ts";
import { pack } from "../core/codec.ts";
import { hash, signed, signKey, verify } from "../core/crypto.ts";
import { join, look, newKeys, readLink } from "../core/index.ts";
import { virtualTime } from "./virtual-time.ts";

const [site, secret] = [randomBytes(32), randomBytes(18)];
const pinned = concat(signKey(site), secret);
const token = concat(pinned, hash("link", pinned).subarray(0, 3), Uint8Array.of(1)).toBase64({ alphabet: "base64url" });
const href = `https://portal.invalid/market/#${token}`;

/** Answers each request with the next of `statuses`, and then as a portal does, but for `changes`. */
function portal(t: TestContext, { changes = {}, signer = site, statuses = [] as number[] } = {}) {
  return t.mock.method(globalThis, "fetch", async (_url: URL, { body }: { body: Uint8Array }) => {
    if (statuses.length) return new Response(null, { status: statuses.shift(), headers: { "Retry-After": "2" } });
    const { applicant } = JSON.parse(Buffer.from(verify(signKey(hash("invitation", secret)), "join", body)).toString());
    const keys = applicant && {
      sign_key: Uint8Array.fromBase64(applicant.sign_key),
      box_key: Uint8Array.fromBase64(applicant.box_key),
    };
    const fields = applicant && { zone: "town", name: applicant.name, role: "seller", owner: "", ...keys };
    const credential = fields && signed(site, "credential", pack(fields)).toBase64();
    const offer = { role: "seller", zone: "town", settings: {}, broker: { prefix: "p", max_message_bytes: 64_000 } };
    const answer = { request: hex(hash("join", body)), refusal: null, reason: "", credential, ...offer, ...changes };
    return new Response(signed(signer, "admission", utf8(JSON.stringify(answer))).slice());
  });
}

test("a link that is cut or changed anywhere is altered", () => {
  const changed = [...token].map((c, i) =>
    href.replace(token, token.slice(0, i) + (c === "A" ? "B" : "A") + token.slice(i + 1)),
  );
  for (const wrong of [...changed, href.slice(0, -1), `${href}AAAA`, "https://portal.invalid/", "nonsense"]) {
    assert.throws(() => readLink(wrong), { code: "altered" });
  }
});

test("joining gives a login at the portal's own path", async (t) => {
  const fetch = portal(t);
  assert.deepEqual(await look(readLink(href)), { role: "seller", zone: "town", settings: {} });
  const { keys, broker } = await join(readLink(href), "ada", newKeys());
  assert.equal(String(fetch.mock.calls[1].arguments[0]), "https://portal.invalid/market/join");
  assert.deepEqual([broker.urls, broker.username], [["wss://portal.invalid/market/mqtt"], "ada"]);
  assert.ok(verify(signKey(keys.sign_seed), "portal login", concat(fromHex(broker.password ?? ""), signKey(site))));
});

for (const [why, code, behaviour] of [
  ["a refusal", "spent", { changes: { refusal: "spent", role: null } }],
  ["another site's answer", "impostor", { signer: randomBytes(32) }],
  ["an answer to another request", "impostor", { changes: { request: "00" } }],
  ["an answer with no credential", "impostor", { changes: { credential: null } }],
  ["a proxy's error", "unreachable", { statuses: [502] as number[] }],
] as const) {
  test(`${why} is ${code}`, async (t) => {
    portal(t, behaviour);
    await assert.rejects(join(readLink(href), "ada", newKeys()), { code });
  });
}

test("a busy portal is tried again, but not for long", async (t) => {
  const pass = virtualTime(t);
  const statuses = [429, 503];
  portal(t, { statuses });
  assert.equal((await Promise.all([look(readLink(href)), pass(6000)]))[0].zone, "town");
  statuses.push(...Array(9).fill(429));
  await Promise.all([assert.rejects(look(readLink(href)), { code: "busy" }), pass(12_000)]);
});
