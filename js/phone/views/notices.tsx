/** Screens that say one thing, and what to do about it. */
import type { ComponentChildren } from "preact";
import type { JoinError } from "../../core/index.ts";
import { Brand, Title } from "./parts.tsx";

type Words = { title: string; text: string };

const ASK_AGAIN = "Ask whoever invited you for a new link.";

export const REFUSALS: Record<JoinError["code"], Words> = {
  spent: { title: "This link has been used up", text: `As many have joined with it as it allows. ${ASK_AGAIN}` },
  expired: { title: "This link has expired", text: ASK_AGAIN },
  withdrawn: { title: "This link was withdrawn", text: ASK_AGAIN },
  unknown: { title: "This link is not known here", text: `The site has no such invitation. ${ASK_AGAIN}` },
  role: { title: "This link is not for a phone", text: "Ask whoever invited you for a seller's link." },
  name: { title: "That name is taken", text: "Another seller has it. To use another name, leave and join afresh." },
  altered: {
    title: "This link is damaged",
    text: "Part of it is missing or changed. Copy the whole link again, or scan its QR code.",
  },
  impostor: {
    title: "This link is for another site",
    text: `The site at this address is not the one that made the link, so you have not joined it. ${ASK_AGAIN}`,
  },
  busy: { title: "The site is busy", text: "Too many are joining just now. Wait a minute, then try again." },
  unreachable: { title: "The site does not answer", text: "Check your connection, then try again." },
};

export const SITUATIONS = {
  asking: { title: "One moment", text: "Getting ready…" },
  noLink: {
    title: "You need an invitation",
    text: "This page lets a phone sell readings, photos and answers. To join, open your link or scan its QR code.",
  },
  otherTab: {
    title: "Open in another tab",
    text: "Only one tab can sell at a time. This one takes over when the other closes, or now if you prefer.",
  },
  insecure: {
    title: "This address is not secure",
    text: "Browsers keep their sensors from pages without HTTPS. Ask whoever invited you for a link that starts with https://.",
  },
  oldBrowser: { title: "This browser is too old", text: "Update it, or open your link in another browser." },
  newerStore: {
    title: "This page is out of date",
    text: "A newer version of it has run on this phone. Nothing is lost. Try again when you are online.",
  },
  noStorage: {
    title: "This page cannot store anything",
    text: "It must keep your keys and receipts on this phone. Allow cookies and site data for it, or free some space.",
  },
} satisfies Record<string, Words>;

export function Notice(props: Words & { action?: { label: string; act(): void }; children?: ComponentChildren }) {
  const { title, text, action, children } = props;
  return (
    <div class="screen">
      <Brand />
      <Title>{title}</Title>
      <p class="lead">{text}</p>
      {children}
      {action && (
        <button type="button" class="primary" onClick={() => action.act()}>
          {action.label}
        </button>
      )}
    </div>
  );
}

export function OtherRoleNotice({ role, link }: { role: string; link: string }) {
  const text = `It invites a program, in the role "${role}". On the machine that is to join, run this with a name of your choice:`;
  return (
    <Notice title={REFUSALS.role.title} text={text}>
      <code>hushmatch join '{link}' NAME</code>
    </Notice>
  );
}

/** `link` is an invitation that the person opened while they were still a member. */
export function Erased({ link }: { link: string | null }) {
  const text = "Your keys, receipts and settings are erased from this phone. Buyers keep what they have bought.";
  const action = link ? { label: "Use the link that you opened", act: () => location.replace(link) } : undefined;
  return <Notice title="You have left" text={text} action={action} />;
}
