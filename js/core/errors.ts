// The two kinds of error that an agent expects. Any other is a fault of ours, and must not be swallowed with them.

/** Input that breaks the protocol. It is dropped, and the agent goes on. */
export class Invalid extends Error {}

export type StopCode = "revoked" | "unknown" | "superseded" | "fork" | "storage";

/** A reason why the agent cannot go on. */
export class Stop extends Error {
  readonly code?: StopCode;

  constructor(message: string, code?: StopCode) {
    super(message);
    this.code = code;
  }
}

export function invalid(why: string): never {
  throw new Invalid(why);
}

export function need(condition: unknown, why: string): asserts condition {
  if (!condition) invalid(why);
}

/** What `action` returns, or undefined if it met invalid input. */
export function ifValid<T>(action: () => T): T | undefined {
  try {
    return action();
  } catch (error) {
    if (!(error instanceof Invalid)) throw error;
    return undefined;
  }
}

export const messageOf = (error: unknown) => (error instanceof Error ? error.message : String(error));

/** Runs a library's parser on others' bytes, so that whatever it throws counts as invalid input. */
export function parsed<T>(what: string, parse: () => T): T {
  try {
    return parse();
  } catch (error) {
    invalid(`${what}: ${messageOf(error)}`);
  }
}
