// Where isolated subagents' copies of the workspace are kept, and when they are removed.

import { existsSync } from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import type { Extension, SessionContext } from "../../index.ts";
import { lineage, rootOf } from "../records.ts";
import type { AgentFactory } from "./writer.ts";

/** The record of a subagent that works in a copy. It holds the copy's path. */
export const COPY = "copy";

/** The file, beside the copies, that says which merge is under way. */
export const JOURNAL_FILE = "merging";
/** The file, beside a copy's own, that holds its `CopyMetadata`. */
export const METADATA_FILE = "label.json";
/** The record of what the model is told of tasks that were cancelled. */
export const SALVAGED = "cancelled tasks";

export interface CopyTask {
  id: string;
  prompt: string;
  check?: string;
}

/** What is needed to close a copy whose call was cancelled. */
export interface CopyMetadata {
  base: string;
  /** The snapshot of its work, once that is taken. */
  end?: string;
  /** The key of the latest transaction that tried to apply its work. */
  transaction?: string;
  readable: string[];
  task?: CopyTask;
}

/** The copy that a session works in, if it or one above it is isolated. */
export const copyOf = (ctx: SessionContext) =>
  lineage(ctx)
    .map((one) => one.recall<string>(COPY))
    .find(Boolean);

/** Beside the tree's sandboxes, so that deleting the session deletes them too. */
export const copiesFolder = (home: string, ctx: SessionContext) =>
  join(home, "sandboxes", `${rootOf(ctx).session.id}-copies`);

export const removeAll = (folder: string) => rm(folder, { recursive: true, force: true, maxRetries: 3 });

/** A task removes its own copy. This removes those of cancelled tasks, once the turn is over. */
export const sweepCopies = (factory: AgentFactory): Extension => ({
  async rest(ctx) {
    const copies = copiesFolder(factory.coding.confinement.home, ctx);
    if (ctx.parent || ctx.turn || !existsSync(copies)) return;
    await (await import("./cancelled-tasks.ts")).saveCancelledTasks(factory, ctx, copies);
    await removeAll(copies);
  },
});

/** Skips an extension for the calls of subagents that work in a copy of the workspace. */
export function unlessInCopy(extension: Extension): Extension {
  const { beforeStart, shape, afterGuardrails } = extension;
  return {
    ...extension,
    beforeStart: beforeStart && ((call, ctx) => (copyOf(call.caller) ? undefined : beforeStart(call, ctx))),
    shape: shape && ((parts, call, ctx) => (copyOf(ctx) ? parts : shape(parts, call, ctx))),
    afterGuardrails:
      afterGuardrails && ((parts, call, ctx) => (copyOf(ctx) ? parts : afterGuardrails(parts, call, ctx))),
  };
}
