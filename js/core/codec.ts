// msgpack as messages use it: no floats, no extension types, and only text as keys.
import { Decoder, type DecoderOptions, encode } from "@msgpack/msgpack";
import { invalid, parsed } from "./errors.ts";

/** The library has no options for these steps, so subclasses reach into it. Tests of the vectors cover each. */
declare class Steps {
  constructor(options: DecoderOptions);
  pos: number;
  bytes: Uint8Array;
  stack: { length: number };
  decode(bytes: Uint8Array): unknown;
  readF32(): number;
  readF64(): number;
  pushArrayState(size: number): void;
  pushMapState(size: number): void;
  decodeUtf8String(length: number, headLength: number): string;
}
export const OpenDecoder = Decoder as unknown as typeof Steps;

export const NO_EXTENSIONS = { tryToEncode: () => null, decode: () => invalid("an extension type") };

// Once decoded, the float 3.0 is the integer 3, so floats have to be stopped as they are read.
class MessageDecoder extends OpenDecoder {
  readF32 = () => invalid("a float");
  readF64 = this.readF32;
}

const decoder = new MessageDecoder({
  maxArrayLength: 65536,
  maxMapLength: 2048,
  extensionCodec: NO_EXTENSIONS,
  mapKeyConverter: (key) => (typeof key === "string" ? key : invalid("a key that is not a str")),
});

export const pack = (value: unknown): Uint8Array => encode(value);

export const unpack = (bytes: Uint8Array) => parsed("bad msgpack", () => decoder.decode(bytes));
