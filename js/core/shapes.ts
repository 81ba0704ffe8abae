// Checks of what was decoded. Each is also the type of what passes it.
export type Is<T> = (x: unknown) => x is T;
export type Shape<Check> = Check extends Is<infer T> ? T : never;
type Shapes<Checks> = { [K in keyof Checks]: Shape<Checks[K]> };

export const int =
  (low = -Infinity, high = Infinity) =>
  (x: unknown): x is number =>
    typeof x === "number" && Number.isSafeInteger(x) && x >= low && x <= high;

export const str =
  (low = 0, high = Infinity) =>
  (x: unknown): x is string =>
    typeof x === "string" && int(low, high)([...x].length);

export const bin =
  (low = 0, high = Infinity) =>
  (x: unknown): x is Uint8Array =>
    x instanceof Uint8Array && int(low, high)(x.length);

export const list =
  <T>(item: Is<T>, most = Infinity) =>
  (x: unknown): x is T[] =>
    Array.isArray(x) && x.length <= most && x.every(item);

export const tuple =
  <Checks extends Is<unknown>[]>(...items: Checks) =>
  (x: unknown): x is Shapes<Checks> =>
    Array.isArray(x) && x.length === items.length && items.every((is, i) => is(x[i]));

export const isMap = (x: unknown): x is Record<string, unknown> =>
  typeof x === "object" && x !== null && [Object.prototype, null].includes(Object.getPrototypeOf(x));

export const map =
  <T>(value: Is<T>) =>
  (x: unknown): x is Record<string, T> =>
    isMap(x) && Object.values(x).every(value);

export const record =
  <Checks extends Record<string, Is<unknown>>>(fields: Checks) =>
  (x: unknown): x is Shapes<Checks> =>
    isMap(x) && Object.entries(fields).every(([key, is]) => is(x[key]));

export const oneOf =
  <const Values extends unknown[]>(...values: Values) =>
  (x: unknown): x is Values[number] =>
    values.includes(x);

export const orNil =
  <T>(is: Is<T>) =>
  (x: unknown): x is T | null =>
    x === null || is(x);

export const name = (x: unknown): x is string => typeof x === "string" && /^[A-Za-z0-9][A-Za-z0-9_-]{0,39}$/.test(x);
