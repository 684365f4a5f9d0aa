import { PerdureError } from "../core/errors.ts";
import type { Runtime } from "../runtime/runtime.ts";
import { KEEPER } from "../runtime/schedules.ts";
import { fixTiming, type Timing } from "../runtime/timing.ts";

/** For a timing that a person has just typed, before a session is made for it. A program may set a past date again. */
export async function checkTiming(given: Timing): Promise<void> {
  const timing = await fixTiming(given, Date.now());
  if (given.at && "at" in timing && timing.at < Date.now()) {
    throw new PerdureError("invalid-schedule", `${given.at} has passed. Give a later date, or use --after.`);
  }
}

export async function keepsSchedule({ store }: Runtime, tenant: string, name: string): Promise<boolean> {
  const row = await store.find(tenant, { name }).catch(() => undefined);
  return row?.index.agent === KEEPER;
}
