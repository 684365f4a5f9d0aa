import type { Event, WorkflowContext } from "../../index.ts";

/** The logs of the subagents that these events started, at any depth. A fork does not inherit any. */
export async function childLogs({ sessions, session }: WorkflowContext, events: readonly Event[]) {
  const logs = new Map<string, Event[]>();
  async function read(parent: string | undefined, events: readonly Event[]): Promise<void> {
    for (const event of events) {
      if (event.type !== "wait.opened" || event.data.kind !== "child") continue;
      const row = await sessions.find(event.data.name ?? "");
      if (!row || row.parent !== parent || logs.has(row.name)) continue;
      const log = await sessions.events(row.name);
      logs.set(row.name, log);
      await read(row.id, log);
    }
  }
  await read((await sessions.find(session.name))?.id, events);
  return logs;
}
