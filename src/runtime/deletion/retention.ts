import { untouchedSince } from "../../store/erasure.ts";
import type { SessionRow } from "../../store/store.ts";
import { listSchedules, SCHEDULE_AGENT } from "../schedules.ts";
import type { Services } from "../services.ts";
import { type DeleteOptions, deleteSessions } from "./delete.ts";

/** Deletes the sessions that have been idle for `age` milliseconds, unless a schedule has yet to send to them. */
export async function deleteExpired(services: Services, age: number, options: DeleteOptions, stop: AbortSignal) {
  const { store, clock } = services;
  const scheduled = new Map<string, Set<string | undefined>>();
  async function isScheduled({ tenant, name }: SessionRow): Promise<boolean> {
    if (!scheduled.has(tenant)) {
      const pending = (await listSchedules(services, tenant)).filter(({ next }) => next !== undefined);
      scheduled.set(tenant, new Set(pending.map(({ session }) => session)));
    }
    return scheduled.get(tenant)?.has(name) === true;
  }
  async function* expired() {
    for await (const row of untouchedSince(store, clock.now() - age)) {
      if (stop.aborted) return;
      const isIdle = row.index.state === "idle" && row.wakeAt === undefined && row.index.agent !== SCHEDULE_AGENT;
      if (isIdle && !(await isScheduled(row))) yield row;
    }
  }
  // Every deletion scrubs the store, which is expensive, so skip it if nothing expired.
  if ((await expired().next()).done) return;
  await deleteSessions(store, expired(), { ...options, ifRunning: "keep" });
}
