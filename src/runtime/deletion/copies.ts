// Finds copies of a session's content in other sessions.

import { recall } from "../../core/state.ts";
import type { SessionRow, Store } from "../../store/store.ts";
import { eventsOf, sessionsOf } from "../../store/walk.ts";
import { Log } from "../log.ts";
import { SCHEDULE_AGENT } from "../schedules.ts";
import type { Kept } from "./footprint.ts";

/** The other sessions whose logs contain this exact event: later forks, and originals. */
export async function sessionsWithEvent(store: Store, row: SessionRow, event: { seq: number; hash: string }) {
  const [first] = await store.read(row, 0, 1);
  const found: SessionRow[] = [];
  for await (const other of sessionsOf(store, { tenant: row.tenant, workspace: row.workspace, parent: null })) {
    if (other.updatedAt < (first?.time ?? 0)) break;
    if (other.id !== row.id && (await store.read(other, event.seq - 1, 1))[0]?.hash === event.hash) found.push(other);
  }
  return found;
}

/** Removes the schedules that send to a session. Reports those that once did, and now send elsewhere. */
export async function removeSchedules(store: Store, { tenant, id }: SessionRow): Promise<Kept[]> {
  const kept: Kept[] = [];
  for await (const schedule of sessionsOf(store, { tenant, agent: SCHEDULE_AGENT })) {
    const { state } = await new Log(store, schedule).load();
    const unread = await store.inbox(schedule);
    if (recall<{ to: string }>(state, SCHEDULE_AGENT)?.to === id || unread.some(({ body }) => body.includes(id))) {
      await store.remove(schedule);
    } else if (await mentions(store, schedule, id)) {
      const name = schedule.name.replace(/^schedule-/, "");
      const message = `A prompt that the schedule ${name} once sent it. Remove that schedule, and set it again.`;
      kept.push({ kind: "schedule", session: schedule.name, message });
    }
  }
  return kept;
}

async function mentions(store: Store, row: SessionRow, id: string): Promise<boolean> {
  for await (const { content } of eventsOf(store, row)) if (content?.includes(id)) return true;
  return false;
}
