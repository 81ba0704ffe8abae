/** From an invitation to a membership. */
import type { Broker, Keys, OwnKeys, Settings, Store } from "../core/index.ts";
import { JoinError, join, look, newKeys, readLink } from "../core/index.ts";
import { hideLink, linkInAddress } from "./browser/address.ts";

const MEMBERSHIP = "page/membership";
const APPLICATION = "page/application";

export interface Membership {
  name: string;
  keys: Keys;
  broker: Broker;
  settings: Settings;
}

export interface Terms {
  zone: string;
  settings: Settings;
}

/** It has a `name` once the person has asked to join. The portal may then have admitted it, answered or not. */
interface Application {
  link: string;
  terms: Terms;
  keys: OwnKeys;
  name?: string;
}

export interface Person {
  chooseName(terms: Terms, refusedName?: string): Promise<string>;
  /** Tells them that the portal did not answer, and resolves when they want to try again. */
  retry(error: JoinError): Promise<void>;
}

/** The link is sound, but it is for an agent that runs as a program. */
export class OtherRole extends Error {
  readonly role: string;
  readonly link: string;

  constructor(role: string, link: string) {
    super(`the link is for the role ${role}`);
    this.role = role;
    this.link = link;
  }
}

export function storedMembership(store: Store): Membership | undefined {
  return store.data.get(MEMBERSHIP) as Membership | undefined;
}

/** Joins with the link in the address bar, or goes on with an earlier one. Gives undefined if there is neither. */
export async function enroll(store: Store, person: Person): Promise<Membership | undefined> {
  try {
    const application = await apply(store, person);
    return application && (await complete(application, store, person));
  } catch (error) {
    if (error instanceof JoinError && !linkInAddress()) await store.write({ [APPLICATION]: undefined });
    throw error;
  }
}

/** For a member that the site has forgotten. It keeps its name, its keys and its receipts. */
export async function rejoin(store: Store, { name, keys }: Membership, link: string): Promise<void> {
  await admit(store, link, name, keys);
}

/** Whether a link is for this member's site. */
export function siteOf(link: string, { keys }: Membership): "own" | "other" | "altered" {
  try {
    return readLink(link).siteKey.every((byte, index) => byte === keys.site_key[index]) ? "own" : "other";
  } catch {
    return "altered";
  }
}

async function apply(store: Store, person: Person): Promise<Application | undefined> {
  const link = linkInAddress();
  let application = store.data.get(APPLICATION) as Application | undefined;
  if (link && link !== application?.link) {
    const { role, ...terms } = await patiently(() => look(readLink(link)), person);
    if (role !== "seller") throw new OtherRole(role, link);
    application = { link, terms, keys: application?.keys ?? newKeys() };
    await store.write({ [APPLICATION]: application });
  }
  hideLink();
  return application;
}

/** The name and keys are stored first, since only the same request can get an answer that was lost. */
async function complete(application: Application, store: Store, person: Person): Promise<Membership> {
  const { link, terms, keys } = application;
  let name = application.name ?? (await person.chooseName(terms));
  for (;;) {
    await store.write({ [APPLICATION]: { ...application, name } });
    try {
      return await patiently(() => admit(store, link, name, keys), person);
    } catch (error) {
      if (!(error instanceof JoinError && error.code === "name")) throw error;
    }
    await store.write({ [APPLICATION]: { link, terms, keys } });
    name = await person.chooseName(terms, name);
  }
}

async function admit(store: Store, link: string, name: string, keys: OwnKeys): Promise<Membership> {
  const membership = { name, ...(await join(readLink(link), name, keys)) };
  await store.write({ [MEMBERSHIP]: membership, [APPLICATION]: undefined });
  return membership;
}

async function patiently<T>(ask: () => Promise<T>, person: Person): Promise<T> {
  for (;;) {
    try {
      return await ask();
    } catch (error) {
      if (!(error instanceof JoinError && (error.code === "busy" || error.code === "unreachable"))) throw error;
      await person.retry(error);
    }
  }
}
