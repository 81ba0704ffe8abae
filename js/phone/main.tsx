/** A visit to the page, from the link to leaving. */
import { type ComponentChild, render } from "preact";
import { JoinError } from "../core/index.ts";
import { hideLink, linkInAddress } from "./browser/address.ts";
import { keepOnThisPhone, removeOfflineCopy } from "./browser/offline.ts";
import { PhoneStore } from "./browser/store.ts";
import { announceErasure, inTurn, onErasureElsewhere } from "./browser/tabs.ts";
import { enroll, type Membership, OtherRole, type Person, rejoin, storedMembership } from "./joining.ts";
import { Selling } from "./selling/selling.ts";
import { Market } from "./views/market.tsx";
import { Erased, Notice, OtherRoleNotice, REFUSALS, SITUATIONS } from "./views/notices.tsx";
import { Welcome } from "./views/welcome.tsx";

// These are how browsers say that storage is blocked or full.
const STORAGE_ERRORS = ["SecurityError", "InvalidStateError", "UnknownError", "QuotaExceededError"];

const root = document.querySelector("main") as HTMLElement;
const show = (screen: ComponentChild) => render(screen, root);
const reload = { label: "Try again", act: () => location.reload() };

const person: Person = {
  chooseName: (terms, refusedName) =>
    new Promise((resolve) => show(<Welcome terms={terms} refusedName={refusedName} onJoin={resolve} />)),
  retry: async ({ code }) => {
    await new Promise<void>((act) => show(<Notice {...REFUSALS[code]} action={{ label: "Try again", act }} />));
    show(<Notice {...SITUATIONS.asking} />);
  },
};

async function visit(): Promise<void> {
  if (!isSecureContext) return show(<Notice {...SITUATIONS.insecure} />);
  if (!navigator.locks) return show(<Notice {...SITUATIONS.oldBrowser} />);
  let isErased = false;
  onErasureElsewhere(() => {
    if (linkInAddress()) return; // This tab was waiting to join, and now it can.
    isErased = true;
    show(<Erased link={null} />);
  });
  await inTurn(
    async () => (isErased ? undefined : serve()),
    (act) => show(<Notice {...SITUATIONS.otherTab} action={{ label: "Sell in this tab", act }} />),
  );
}

async function serve(): Promise<void> {
  const store = await PhoneStore.open();
  const membership = storedMembership(store) ?? (await enroll(store, person));
  if (!membership) return show(<Notice {...SITUATIONS.noLink} />);
  const link = linkInAddress();
  hideLink();
  keepOnThisPhone();
  await sell(store, membership, link);
  announceErasure();
  await store.erase();
  await removeOfflineCopy();
  show(<Erased link={link} />);
}

/** Resolves when the person has chosen to leave, and the seller has stopped. */
async function sell(store: PhoneStore, membership: Membership, link: string | null): Promise<void> {
  const selling = new Selling(store, membership);
  const onRejoin = (link: string) => rejoin(store, membership, link).then(() => location.reload());
  await new Promise<void>((leave) =>
    show(<Market selling={selling} link={link} onRejoin={onRejoin} onLeave={leave} />),
  );
  await selling.close();
}

function explain(error: Error): void {
  if (error instanceof OtherRole) show(<OtherRoleNotice role={error.role} link={error.link} />);
  else if (error instanceof JoinError) show(<Notice {...REFUSALS[error.code]} />);
  else if (error.name === "VersionError") show(<Notice {...SITUATIONS.newerStore} action={reload} />);
  else if (STORAGE_ERRORS.includes(error.name)) show(<Notice {...SITUATIONS.noStorage} action={reload} />);
  else show(<Notice title="Something went wrong" text={error.message} action={reload} />);
}

// Opening a link while the page is open changes only the fragment, and loads nothing.
addEventListener("hashchange", () => location.reload());
root.replaceChildren();
show(<Notice {...SITUATIONS.asking} />);
visit().catch(explain);
