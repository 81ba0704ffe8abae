// What a program or a page needs of the core.
export type PlainValue = boolean | number | bigint | string | Uint8Array | Nested[] | { [key: string]: Nested };
type Nested = PlainValue | null;
export interface Store {
  readonly data: Map<string, unknown>;
  write(changes: Record<string, unknown>): Promise<void>;
}
export interface Task {
  key: string;
  buyer: string;
  id: string;
  name: string;
  params: Record<string, unknown>;
  price: number;
  deliverMs: number;
}
export interface Receipt {
  id: number;
  time: number;
  buyer: string;
  task: string;
  price: number;
  round: number;
  size: number;
}
export interface Total {
  buyer: string;
  count: number;
  earned: number;
}
export interface Unsent {
  id: number;
  buyer: string;
  task: string;
  size: number;
}
export type Status = "connecting" | "waiting" | "joined" | "stopped";
export interface Wishes {
  /** The platform shows only listings of these names. To see a task and not sell it, name it here and refuse it in `rank`. */
  tasks: string[];
  minPrice: number;
  /** 0 pauses. */
  capacity: number;
  where: Record<string, string[]>;
  rank?: (task: Task) => number | null;
}
export interface OwnKeys {
  sign_seed: Uint8Array;
  box_secret: Uint8Array;
}
export interface Keys extends OwnKeys {
  site_key: Uint8Array;
  credential: Uint8Array;
}
export interface Broker {
  urls: string[];
  prefix: string;
  max_message_bytes: number;
  username?: string;
  password?: string;
}
export type StopCode = "revoked" | "unknown" | "superseded" | "fork" | "storage";
export interface SellerOptions {
  keys: Keys;
  broker: Broker;
  store: Store;
  wishes: Wishes;
  collect(task: Task, signal: AbortSignal): Promise<PlainValue>;
  onChange?(): void;
  onStop(error: Error & { code?: StopCode }): void;
}
export declare class Seller {
  constructor(options: SellerOptions);
  readonly status: Status;
  readonly problem: string;
  readonly listings: Task[];
  readonly unsent: Unsent[];
  readonly receipts: Receipt[];
  readonly totals: Total[];
  setWishes(wishes: Wishes): void;
  wake(): void;
  leave(): Promise<void>;
}
export interface Invitation {
  portal: string;
  siteKey: Uint8Array;
  seed: Uint8Array;
}
export interface Settings {
  where?: Record<string, string[]>;
}
export declare function readLink(href: string): Invitation;
export declare function newKeys(): OwnKeys;
export declare function look(link: Invitation): Promise<{ role: string; zone: string; settings: Settings }>;
export declare function join(
  link: Invitation,
  name: string,
  keys: OwnKeys,
): Promise<{ keys: Keys; broker: Broker; settings: Settings }>;
export declare class JoinError extends Error {
  readonly code:
    | "unknown"
    | "spent"
    | "expired"
    | "withdrawn"
    | "name"
    | "role"
    | "altered"
    | "impostor"
    | "busy"
    | "unreachable";
}
