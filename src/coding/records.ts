import { seqOf } from "../core/events.ts";
import type { SessionContext, ToolContext } from "../index.ts";

/** Every value recorded in a namespace since this call was requested. `recall` has only the last. */
export async function recordedSince<T>(ctx: ToolContext, namespace: string): Promise<T[]> {
  const events = await ctx.events(seqOf(ctx.callId));
  return events.flatMap((event) =>
    event.type === "record" && event.data.namespace === namespace ? [event.data.value as T] : [],
  );
}

/** The session, and then each one above it. */
export const lineage = (ctx: SessionContext): SessionContext[] => [ctx, ...(ctx.parent ? lineage(ctx.parent) : [])];

/** The topmost session of a subagent's tree. */
export const rootOf = (ctx: SessionContext): SessionContext => (ctx.parent ? rootOf(ctx.parent) : ctx);

/** The options of a workflow step that is safe to run again. */
export const RETRY = { recovery: "retry" } as const;
