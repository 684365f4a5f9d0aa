// The context that an app sends with a message. It is stored as content, so erasing the message erases it too.

import { randomUUID } from "node:crypto";
import { contextOf } from "../core/content.ts";
import { PerdureError } from "../core/errors.ts";
import type { State } from "../core/state.ts";
import type { SessionContext } from "../tools/context.ts";
import type { ResourceFactory } from "../tools/resource.ts";
import { parse, type Schema } from "../tools/schema.ts";
import type { Run } from "./run.ts";

/** Validates the context, and returns the schema's output. */
export async function parseContext(schema: Schema | undefined, given: unknown, owner: string): Promise<unknown> {
  const { value, issues } = await parse(schema, structuredClone(given));
  if (issues === undefined) return value;
  const message =
    given === undefined
      ? `${owner} needs a context, and the session has none. Give one, as in run(text, { context }). A server takes it from authenticate.`
      : `The context does not fit the schema of ${owner}:\n${issues}`;
  throw new PerdureError("invalid-context", message);
}

/** The event whose context is in effect. Open calls keep the context that they were requested with. */
function sourceOf({ turn, request, calls, pending, contextFrom }: State): number | undefined {
  const entering = pending.findLast(({ kind, mode, context }) => context && kind === "message" && mode !== "queue");
  const isBetweenSteps = entering && turn && !turn.order && !request && !Object.keys(calls).length;
  return isBetweenSteps ? entering.seq : contextFrom;
}

/** A run's context, which is loaded before any effect starts. A subagent has its parent's. */
export class AppContext {
  /** As logged. */
  raw: unknown;
  /** As parsed by the agent's schema. */
  value: unknown;
  readonly #run: Run;
  #loaded: { source?: number; schema?: Schema } = {};

  constructor(run: Run) {
    this.#run = run;
    this.raw = run.parent?.context.raw;
    this.value = run.parent?.context.value;
  }

  get #schema(): Schema | undefined {
    return this.#run.agent.context ?? this.#run.first.context;
  }

  get isStale(): boolean {
    return this.#loaded.source !== sourceOf(this.#run.state) || this.#loaded.schema !== this.#schema;
  }

  /** Throws if the context does not fit, as after a change to the schema. */
  async load(): Promise<void> {
    const { state, journal, parent } = this.#run;
    const source = sourceOf(state);
    this.#loaded = { source, schema: this.#schema };
    this.raw = source ? contextOf(await journal.content(source)) : parent?.context.raw;
    this.value = undefined;
    this.value = parent && !source && !this.#schema ? parent.context.value : await this.parse(this.raw);
  }

  /** The context that a message without one would inherit. */
  async latest(): Promise<unknown> {
    const { state, journal, parent } = this.#run;
    const source = state.pending.findLast(({ context }) => context)?.seq ?? state.contextFrom;
    return source ? contextOf(await journal.content(source)) : parent?.context.raw;
  }

  parse(given: unknown): Promise<unknown> {
    return parseContext(this.#schema, given, `"${this.#run.agent.name}"`);
  }
}

const factoryIds = new WeakMap<object, string>();

/** Opens the resource for this context, once for the session and all of its subagents. */
export function useResource<T>(ctx: SessionContext, factory: ResourceFactory<T>, given: unknown): Promise<T> {
  if (typeof factory?.open !== "function")
    throw new PerdureError("invalid-option", "ctx.use takes what resource() made.");
  if (!factoryIds.has(factory)) factoryIds.set(factory, randomUUID());
  const held = ctx.resource(`${factoryIds.get(factory)} ${JSON.stringify(given)}`, () => ({
    opening: undefined as Promise<T> | undefined,
    async close() {
      if (this.opening) await factory.close?.(await this.opening);
    },
  }));
  let root = ctx;
  while (root.parent) root = root.parent;
  held.opening ??= parseContext(factory.context, given, "a resource")
    .then((context) => factory.open({ context, session: root.session }))
    .catch((error) => {
      // The next use tries again.
      held.opening = undefined;
      throw error;
    });
  return held.opening;
}
