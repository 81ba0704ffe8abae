// What a program or a page needs of the core.
export type { StopCode } from "./errors.ts";
export type { Keys, OwnKeys } from "./identity.ts";
export { type Invitation, JoinError, join, look, newKeys, readLink, type Settings } from "./joining.ts";
export type { Broker } from "./link.ts";
export { Device, type DeviceOptions } from "./offloading/device.ts";
export { DEVICE_DEFAULTS, type DeviceSettings } from "./offloading/settings.ts";
export type { Store } from "./store.ts";
export type { Receipt, Total } from "./trading/books.ts";
export type { Task } from "./trading/catalogs.ts";
export { Seller, type SellerOptions, type Status, type Unsent } from "./trading/seller.ts";
export type { Wishes } from "./trading/wishes.ts";
export type { PlainValue } from "./values.ts";
