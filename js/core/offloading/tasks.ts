// What a device holds of a task and of each attempt at it.
import type { Payload, PlainValue } from "../values.ts";
import type { Lane } from "./lane.ts";
import type { Held, Place } from "./passes.ts";

export interface OpenTask extends Payload {
  job: Uint8Array;
  kind: string;
  params: string;
  /** Whether it may not be run in a batch. */
  alone: boolean;
  began: number;
  deadline: number;
  attempts: Attempt[];
  /** Whether its label is chosen. A fresh one has a pass of its `own`, and until that comes a request to `withdraw`. */
  labelled: boolean;
  own?: Held;
  withdraw?(): void;
  /** Why it has no result yet. */
  why?: string;
  /** The last that a supplier reported. */
  failure?: Error;
  resolve(result: PlainValue): void;
  reject(error: Error): void;
}

export interface Attempt {
  id: number;
  task: OpenTask;
  held: Held;
  place: Place;
  lane: Lane;
  lesson: { epsilon: number; trip_us: number } | null;
  /** Its number among the task's attempts. */
  tries: number;
  /** The device's tasks at that server, with this one. */
  crowd: number;
  /** Of the envelope that announced it. */
  stamp: number;
  quietSince: number;
  /** Of the last poll, if that is unanswered. */
  polledAt?: number;
  /** Unanswered polls in a row. */
  silent: number;
  /** Whether its result is coming in chunks. */
  fetching?: boolean;
  ended?: boolean;
  /** Whether it ended in a way that lets the task go back to the same supplier. */
  lost?: boolean;
}
