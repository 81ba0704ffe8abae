/** Why the seller has stopped, or why a link that a member opened was not used. */
import { useState } from "preact/hooks";
import { JoinError, type StopCode } from "../../core/index.ts";
import { siteOf } from "../joining.ts";
import type { Selling } from "../selling/selling.ts";
import { REFUSALS } from "./notices.tsx";

/** `link` is an invitation that was opened on this visit, by someone who had already joined. */
export type Invited = { link: string | null; onRejoin(link: string): Promise<void> };

const STOPS: Record<StopCode, string> = {
  revoked:
    "The site has removed this phone, so it can sell no more. Save your receipts below. To join again, leave and " +
    "erase everything, then open a new link.",
  unknown:
    "The site no longer knows this phone, as can happen after it is restored from a backup. Ask for a new link and " +
    "open it here. You keep your name and receipts.",
  superseded: "A copy of this seller has started somewhere else, so this one has stopped.",
  fork: "The site signed two different histories, so this phone has stopped trusting it. Tell whoever invited you.",
  storage: "This phone could not store its receipts, so it has stopped selling. Free some space, then start again.",
};

const UNUSED_LINKS = {
  own: "",
  other: "The link that you opened is for another site, and was not used. To join that site, leave this one first.",
  altered: "The link that you opened is damaged, and was not used. You had already joined, so you need none.",
};

export function Banner({ selling: { stop, membership }, link, onRejoin }: Invited & { selling: Selling }) {
  const [refusal, setRefusal] = useState("");
  const site = link ? siteOf(link, membership) : null;
  const mendingLink = stop?.code === "unknown" && site === "own" && link;
  const why = stop && (stop.code ? STOPS[stop.code] : `Selling has stopped: ${stop.message}`);
  const sentences = [
    mendingLink ? "The site had forgotten this phone. Your link can mend that." : why,
    site && UNUSED_LINKS[site],
    refusal,
  ].filter(Boolean);

  function explain(error: Error) {
    setRefusal(
      error instanceof JoinError ? `${REFUSALS[error.code].title}. ${REFUSALS[error.code].text}` : error.message,
    );
  }

  return (
    <div class="banner" role="alert">
      {sentences.map((sentence) => (
        <p key={sentence}>{sentence}</p>
      ))}
      {mendingLink && (
        <button type="button" onClick={() => onRejoin(mendingLink).catch(explain)}>
          Join again
        </button>
      )}
      {stop && !mendingLink && stop.code !== "revoked" && (
        <button type="button" onClick={() => location.reload()}>
          Start again
        </button>
      )}
    </div>
  );
}
