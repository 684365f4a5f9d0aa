import type { Event } from "../core/events.ts";
import { decodeEvent } from "../store/chain.ts";
import type { SessionContext } from "../tools/context.ts";
import { runOf } from "./run.ts";

/** The logs of the subagents that these of a session's events started, at any depth. A fork has none of its original's. */
export async function childLogs(ctx: SessionContext, events: readonly Event[]): Promise<Map<string, Event[]>> {
  const { host, journal } = runOf(ctx);
  const logs = new Map<string, Event[]>();
  async function read(parent: string, events: readonly Event[]): Promise<void> {
    for (const event of events) {
      if (event.type !== "wait.opened" || event.data.kind !== "child") continue;
      const row = await host.store.find(ctx.session.tenant, { name: event.data.name ?? "" });
      if (row?.parent !== parent || logs.has(row.name)) continue;
      const log = (await host.store.read(row, 0)).map(decodeEvent);
      logs.set(row.name, log);
      await read(row.id, log);
    }
  }
  await read(journal.row.id, events);
  return logs;
}
