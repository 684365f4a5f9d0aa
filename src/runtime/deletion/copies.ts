// The other sessions of a store that hold a session's words.

import { recall } from "../../core/state.ts";
import type { SessionRow, Store } from "../../store/store.ts";
import { eventsOf, sessionsOf } from "../../store/walk.ts";
import { Log } from "../log.ts";
import { KEEPER } from "../schedules.ts";
import type { Kept } from "./footprint.ts";

/** The sessions whose logs have this very event: forks made after it, and originals. */
export async function sharing(store: Store, row: SessionRow, event: { seq: number; hash: string }) {
  const [first] = await store.read(row, 0, 1);
  const found: SessionRow[] = [];
  for await (const other of sessionsOf(store, { tenant: row.tenant, workspace: row.workspace, parent: null })) {
    if (other.updatedAt < (first?.time ?? 0)) break;
    if (other.id !== row.id && (await store.read(other, event.seq - 1, 1))[0]?.hash === event.hash) found.push(other);
  }
  return found;
}

/** Removes the schedules that send to a session. One that has since been pointed at another is named. */
export async function removeSchedules(store: Store, { tenant, id }: SessionRow): Promise<Kept[]> {
  const kept: Kept[] = [];
  for await (const keeper of sessionsOf(store, { tenant, agent: KEEPER })) {
    const { state } = await new Log(store, keeper).load();
    const unread = await store.inbox(keeper);
    if (recall<{ to: string }>(state, KEEPER)?.to === id || unread.some(({ body }) => body.includes(id))) {
      await store.remove(keeper);
    } else if (await mentions(store, keeper, id)) {
      const name = keeper.name.replace(/^schedule-/, "");
      const message = `A prompt that the schedule ${name} once sent it. Remove that schedule, and set it again.`;
      kept.push({ kind: "schedule", session: keeper.name, message });
    }
  }
  return kept;
}

async function mentions(store: Store, row: SessionRow, id: string): Promise<boolean> {
  for await (const { content } of eventsOf(store, row)) if (content?.includes(id)) return true;
  return false;
}
