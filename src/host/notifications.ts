import { Log } from "../runtime/log.ts";
import { statusOf, turnResultOf } from "../runtime/report.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { SessionRow } from "../store/store.ts";
import { needsPerson } from "../transcript/asking.ts";

export type { SessionRow };

/** How far a session has been notified: the position in its log, and the waits that were then open. */
export interface Cursor {
  seq: number;
  waits: string[];
}

interface Notification {
  /** Deterministic, and unique within the session. */
  key: string;
  type: "turn.ended" | "session.failed" | "session.waiting";
  timestamp: string;
  data: object;
}

/** The notifications for what happened after a cursor, except those older than `since`. */
export async function notificationsOf(
  { store, services }: Runtime,
  row: SessionRow,
  cursor: Cursor | undefined,
  since: number,
) {
  const log = await new Log(store, row).load();
  const events = await log.after(cursor?.seq ?? 0);
  const notifications: Notification[] = [];
  const add = (type: Notification["type"], key: string | number, time: number, more: object) => {
    const data = { tenant: row.tenant, session: row.name, ...more };
    if (time >= since) notifications.push({ key: String(key), type, timestamp: new Date(time).toISOString(), data });
  };

  // What a fork or an import inherited happened to another session.
  const own = events.findLastIndex(({ type }) => type === "session.forked" || type === "session.imported") + 1;
  for (const event of events.slice(own)) {
    const { seq, time } = event;
    if (event.type === "turn.ended") add("turn.ended", seq, time, { seq, ...(await turnResultOf(log, event)) });
    if (event.type === "run.failed") add("session.failed", seq, time, { seq, error: event.data });
  }
  const waiting = (await statusOf(log, [], services.clock.now())).waiting.filter(needsPerson);
  for (const wait of waiting) {
    if (!cursor?.waits.includes(wait.id)) add("session.waiting", wait.id, row.updatedAt, { waiting: wait });
  }
  return { notifications, cursor: { seq: events.at(-1)?.seq ?? cursor?.seq ?? 0, waits: waiting.map(({ id }) => id) } };
}
