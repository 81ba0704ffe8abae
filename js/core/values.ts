// Plain values: what a payload holds when it is `packed`. Unlike messages, they may have floats and 64-bit integers.
import { encode } from "@msgpack/msgpack";
import { utf8 } from "./bytes.ts";
import { NO_EXTENSIONS, OpenDecoder } from "./codec.ts";
import { invalid, need, parsed } from "./errors.ts";
import { MAX_PAYLOAD_BYTES } from "./limits.ts";
import { isMap } from "./shapes.ts";

const MAX_VALUE_ITEMS = 4_194_304;
const MAX_JOB_PARAMS_BYTES = 65_536;
const MAX_DEPTH = 1024;

type Nested = PlainValue | null;
export type PlainValue = boolean | number | bigint | string | Uint8Array | Nested[] | { [key: string]: Nested };

export interface Payload {
  data: Uint8Array;
  packed: boolean;
}

const strictText = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

// Items are counted as they are announced, so that a few bytes cannot claim gigabytes.
class ValueDecoder extends OpenDecoder {
  #room = MAX_VALUE_ITEMS;

  constructor() {
    super({
      useBigInt64: true,
      extensionCodec: NO_EXTENSIONS,
      mapKeyConverter: (key) =>
        typeof key === "object" && key !== null ? invalid("bytes, an array or a map as a key") : String(key),
    });
  }

  #enter(size: number) {
    this.#room -= size;
    need(this.#room >= 0, `more than ${MAX_VALUE_ITEMS} items`);
    need(this.stack.length < MAX_DEPTH, `more than ${MAX_DEPTH} levels`);
    return size;
  }

  pushArrayState(size: number) {
    super.pushArrayState(this.#enter(size));
  }

  pushMapState(size: number) {
    super.pushMapState(this.#enter(size));
  }

  decodeUtf8String(length: number, headLength: number) {
    const start = this.pos + headLength;
    strictText.decode(this.bytes.subarray(start, start + length));
    return super.decodeUtf8String(length, headLength);
  }
}

/** Keys become strings, and integers that were sent in 64 bits become BigInts. */
export const plainValue = (packed: Uint8Array) =>
  parsed("not a plain value", () => new ValueDecoder().decode(packed) ?? invalid("nil")) as PlainValue;

/** Bytes go as they are. It throws for what the receiver would refuse. */
export function payloadOf(value: PlainValue): Payload {
  const packed = !(value instanceof Uint8Array);
  const data = packed ? encode(encodable(value), { useBigInt64: true, maxDepth: MAX_DEPTH }) : value;
  if (data.length > MAX_PAYLOAD_BYTES) throw new RangeError(`a payload has at most ${MAX_PAYLOAD_BYTES} bytes`);
  if (packed) plainValue(data);
  return { data, packed };
}

// The library would write a long integer as a float, half of a surrogate pair as bad UTF-8, and a Map or a Blob as {}.
function encodable(value: unknown): unknown {
  if (typeof value === "number") return Number.isSafeInteger(value) && (value | 0) !== value ? BigInt(value) : value;
  if (typeof value === "string") return strictText.decode(utf8(value));
  if (typeof value === "bigint" && value >= -(2n ** 63n) && value < 2n ** 64n) return value;
  if (value == null || typeof value === "boolean" || value instanceof Uint8Array) return value;
  if (Array.isArray(value)) return value.map(encodable);
  if (isMap(value)) return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, encodable(item)]));
  throw new TypeError(`not a plain value: ${String(value)}`);
}

/** `Tasks.params`: a JSON object in ASCII, or empty. */
export function paramsJson(params: Record<string, unknown>): string {
  if (!isMap(params)) throw new TypeError("params must be a table");
  const escaped = (unit: string) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const text = JSON.stringify(params).replace(/[^ -~]/g, escaped);
  if (text.length > MAX_JOB_PARAMS_BYTES)
    throw new RangeError(`params have at most ${MAX_JOB_PARAMS_BYTES} bytes as JSON`);
  return text === "{}" ? "" : text;
}
