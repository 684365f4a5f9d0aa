import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import type { SessionContext } from "../../index.ts";
import { WorkspaceCopy } from "../../workspace/copy.ts";
import { Transactions } from "../../workspace/transaction.ts";
import { JOURNAL, LABEL, type Label, SALVAGED } from "./copies.ts";
import { howToRedo, type Kept, keptAs } from "./isolated-task.ts";
import { keyOf, snapshotsFor, type Workshop } from "./writer.ts";

/** A cancelled call takes no further step. So when its turn is over, this ends its merge and its jobs, and keeps its work. */
export async function salvage(workshop: Workshop, ctx: SessionContext, copies: string): Promise<void> {
  const snapshots = snapshotsFor(workshop, ctx);
  const transactions = new Transactions(snapshots, join(copies, JOURNAL));
  await transactions.recover();
  const news: string[] = [];
  for (const name of readdirSync(copies).filter((name) => existsSync(join(copies, name, LABEL)))) {
    const { base, end, readable, task }: Label = JSON.parse(readFileSync(join(copies, name, LABEL), "utf8"));
    const copy = new WorkspaceCopy(snapshots, join(copies, name));
    await workshop.elsewhere(copy.work, readable).bench.ownHands(ctx).close();
    if (!task || !name.startsWith(`${keyOf(ctx, task.id)}-`)) continue;
    const { id, prompt, check } = task;
    if (transactions.outcomeOf(keyOf(ctx, id))?.length === 0) {
      news.push(`The task ${id} was cancelled, but its change was merged.`);
      continue;
    }
    const kept: Kept = { from: base, to: end ?? (await copy.collect(base)), prompt, check };
    if (kept.from === kept.to) continue;
    await ctx.remember(keptAs(id), kept, { local: true });
    news.push(`The task ${id} was cancelled, and nothing of it was merged. ${howToRedo(id)}`);
  }
  if (news.length) await ctx.remember(SALVAGED, news.join("\n"), { local: true });
}
