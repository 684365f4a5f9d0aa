import { existsSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { messageOf } from "../../core/errors.ts";
import type { SessionContext } from "../../index.ts";
import { WorkspaceCopy } from "../../workspace/copy.ts";
import { followSnapshot } from "../../workspace/saved.ts";
import { Transactions } from "../../workspace/transaction.ts";
import { type CopyMetadata, JOURNAL_FILE, METADATA_FILE, SALVAGED } from "./copies.ts";
import { howToRedo, type UnmergedChange, unmergedRecord } from "./isolated-task.ts";
import { type AgentFactory, keyOf, snapshotsFor } from "./writer.ts";

/** A cancelled call runs no more steps, so after its turn this ends its merge and jobs, and saves its work. */
export async function saveCancelledTasks(factory: AgentFactory, ctx: SessionContext, copies: string): Promise<void> {
  const files = readdirSync(copies)
    .map((name) => join(copies, name, METADATA_FILE))
    .filter(existsSync);
  const snapshots = snapshotsFor(factory, ctx);
  const transactions = new Transactions(snapshots, join(copies, JOURNAL_FILE));
  await transactions.recover();

  /** Returns what the model is told, if anything. */
  async function save(file: string): Promise<string | undefined> {
    const { base, end, transaction, readable, task }: CopyMetadata = JSON.parse(readFileSync(file, "utf8"));
    const copy = new WorkspaceCopy(snapshots, dirname(file));
    await factory.inCopy(copy.work, readable).coding.mainHandle(ctx).close();
    if (!task || !basename(dirname(file)).startsWith(`${keyOf(ctx, task.id)}-`)) return undefined;
    const { id, prompt, check } = task;
    followSnapshot(snapshots.context, end ?? base);
    if (transaction && transactions.outcomeOf(transaction)?.length === 0)
      return `The task ${id} was cancelled, but its change was merged.`;
    const kept: UnmergedChange = { from: base, to: end ?? (await copy.collect(base)), prompt, check };
    if (kept.from === kept.to) return undefined;
    await ctx.remember(unmergedRecord(id), kept, { local: true });
    return `The task ${id} was cancelled, and nothing of it was merged. ${howToRedo(id)}`;
  }

  const notes: string[] = [];
  for (const file of files) {
    const note = await save(file).catch((error) => ctx.notice(`A cancelled task's work is lost: ${messageOf(error)}`));
    if (note) notes.push(note);
  }
  if (notes.length) await ctx.remember(SALVAGED, notes.join("\n"), { local: true });
  // If a crash cuts the removal short, what is left of a copy must not be taken for the task's work.
  for (const file of files) rmSync(file);
}
