import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import type { SessionContext } from "../../index.ts";
import { WorkspaceCopy } from "../../workspace/copy.ts";
import { Transactions } from "../../workspace/transaction.ts";
import { type CopyMetadata, JOURNAL_FILE, METADATA_FILE, SALVAGED } from "./copies.ts";
import { howToRedo, type UnmergedChange, unmergedRecord } from "./isolated-task.ts";
import { type AgentFactory, keyOf, snapshotsFor } from "./writer.ts";

/** A cancelled call runs no more steps, so after its turn this ends its merge and jobs, and saves its work. */
export async function saveCancelledTasks(factory: AgentFactory, ctx: SessionContext, copies: string): Promise<void> {
  const snapshots = snapshotsFor(factory, ctx);
  const transactions = new Transactions(snapshots, join(copies, JOURNAL_FILE));
  await transactions.recover();
  const notes: string[] = [];
  for (const name of readdirSync(copies).filter((name) => existsSync(join(copies, name, METADATA_FILE)))) {
    const { base, end, readable, task }: CopyMetadata = JSON.parse(
      readFileSync(join(copies, name, METADATA_FILE), "utf8"),
    );
    const copy = new WorkspaceCopy(snapshots, join(copies, name));
    await factory.inCopy(copy.work, readable).coding.mainHandle(ctx).close();
    if (!task || !name.startsWith(`${keyOf(ctx, task.id)}-`)) continue;
    const { id, prompt, check } = task;
    if (transactions.outcomeOf(keyOf(ctx, id))?.length === 0) {
      notes.push(`The task ${id} was cancelled, but its change was merged.`);
      continue;
    }
    const kept: UnmergedChange = { from: base, to: end ?? (await copy.collect(base)), prompt, check };
    if (kept.from === kept.to) continue;
    await ctx.remember(unmergedRecord(id), kept, { local: true });
    notes.push(`The task ${id} was cancelled, and nothing of it was merged. ${howToRedo(id)}`);
  }
  if (notes.length) await ctx.remember(SALVAGED, notes.join("\n"), { local: true });
}
