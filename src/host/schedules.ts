import { setTimeout as sleep } from "node:timers/promises";
import { PerdureError } from "../core/errors.ts";
import { DEFAULT_TENANT } from "../core/tenant.ts";
import type { Runtime } from "../runtime/runtime.ts";
import { SCHEDULE_AGENT, scheduleOf } from "../runtime/schedules.ts";
import { fixTiming, type Timing } from "../runtime/timing.ts";

const POLL_MS = 100;

/**
 * Validates a timing that a person typed, before a session is created. Unlike a program's, it may not be in the past.
 */
export async function checkTiming(given: Timing): Promise<void> {
  const timing = await fixTiming(given, Date.now());
  if (given.at && "at" in timing && timing.at < Date.now()) {
    throw new PerdureError("invalid-schedule", `${given.at} has passed. Give a later date, or use --after.`);
  }
}

export async function keepsSchedule({ store }: Runtime, tenant: string, name: string): Promise<boolean> {
  const row = await store.find(tenant, { name }).catch(() => undefined);
  return row?.index.agent === SCHEDULE_AGENT;
}

/** Resolves when nothing is due here, and no other process, such as the daemon, is still running a schedule's work. */
export async function schedulesIdle(runtime: Runtime): Promise<void> {
  // Work passes from a schedule's own session to its target, so a single check could miss it.
  for (let before = ""; ; ) {
    await runtime.scheduler?.idle();
    const rows = await scheduleRows(runtime);
    const now = JSON.stringify(rows);
    if (rows.some((row) => row?.held)) await sleep(POLL_MS);
    else if (now === before) return;
    before = now;
  }
}

/** The sessions that keep schedules, and those that they send to. The daemon runs only the default tenant's. */
async function scheduleRows({ store, services }: Runtime) {
  const schedules = await store.list({ tenant: DEFAULT_TENANT, agent: SCHEDULE_AGENT, limit: 2 ** 30 });
  const targets = schedules.map(async (row) => {
    const name = (await scheduleOf(services, row))?.session;
    return name === undefined ? undefined : store.find(DEFAULT_TENANT, { name });
  });
  return [...schedules, ...(await Promise.all(targets))];
}
