import { PerdureError } from "../core/errors.ts";
import { checkOptions, type OptionNames } from "../core/options.ts";
import type { SessionContext } from "./context.ts";
import type { OutputOf, Schema } from "./schema.ts";
import type { Awaitable } from "./tool.ts";

/** Creates something that cannot be logged, such as a database handle. Get it with `ctx.use`. */
export interface ResourceFactory<T, Context = unknown> {
  /** Checks and types the context that `open` gets. */
  context?: Schema;
  /** Runs on first use, each time that the session wakes, and again for a message with another context. */
  open(facts: { context: Context; session: SessionContext["session"] }): Awaitable<T>;
  /** Runs when the session becomes idle or waits, or the runtime closes. */
  close?(value: T): unknown;
}

const OPTIONS: OptionNames<ResourceFactory<unknown>> = { context: true, open: true, close: true };

/** Defines something live that tools, guardrails and instructions share with each other and with subagents. */
export function resource<T, C extends Schema | undefined = undefined>(
  factory: ResourceFactory<T, C extends Schema ? OutputOf<C> : unknown> & { context?: C },
): ResourceFactory<T> {
  checkOptions(factory, OPTIONS, "resource()", "invalid-option");
  if (typeof factory?.open !== "function")
    throw new PerdureError("invalid-option", "A resource needs an open function.");
  return { ...factory } as ResourceFactory<T>;
}
