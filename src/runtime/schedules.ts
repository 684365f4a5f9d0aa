// Each schedule is a session of the workflow below. A turn waits for one firing and then orders the next turn, so the
// history to replay never grows. Setting a schedule sends a signal to that session.

import { isDeepStrictEqual } from "node:util";
import { json } from "../core/content.ts";
import { PerdureError } from "../core/errors.ts";
import { type Draft, draft } from "../core/events.ts";
import { recall } from "../core/state.ts";
import type { SessionKey, SessionRow, Store } from "../store/store.ts";
import { type Tool, workflow } from "../tools/tool.ts";
import { fingerprint, partsOf } from "../tools/values.ts";
import type { WorkflowContext } from "../tools/workflow.ts";
import { newSession, sessionName } from "./creation.ts";
import { postOf } from "./inbox.ts";
import { Log } from "./log.ts";
import { type Owner, runOf } from "./run.ts";
import type { Services } from "./services.ts";
import { type FixedTiming, fixTiming, nextFiring, type Timing } from "./timing.ts";

/** A named schedule. Times are in milliseconds since 1970. */
export interface Schedule {
  name: string;
  /** The session that it sends to. Absent once that is deleted. */
  session?: string;
  cron?: string;
  timeZone?: string;
  at?: number;
  missed: "once" | "skip";
  /** Absent if it will not fire again. */
  next?: number;
  /** When it last fired. */
  last?: number;
}

interface Plan {
  name: string;
  timing: FixedTiming;
  /** The target session's id, which survives a rename. */
  to: string;
  entry: Draft;
}

/** What one turn passes to the next. Firings up to `after` have been handled. */
interface ScheduleState {
  plan?: Plan;
  after: number;
  last?: number;
}

/** The agent name of the sessions that run schedules. */
export const SCHEDULE_AGENT = "perdure-schedule";
const LATE_MS = 60_000;
const MAX_NAME = 100;
const NEVER = Number.MIN_SAFE_INTEGER;
const RETRY = { recovery: "retry" } as const;

export const scheduleWorkflow: Tool = workflow({
  name: SCHEDULE_AGENT,
  hidden: true,
  async run(current: ScheduleState, ctx) {
    const due = await ctx.step("plan", () => recordNextFiring(current, ctx), RETRY);
    const change = await changeBefore(due, ctx);
    const next = change ? replaced(current, change) : await fire(current, due ?? 0, ctx);
    const { services, journal } = runOf(ctx);
    await ctx.step("go on", ({ callId }) => services.store.post(postOf(journal.row, turnOf(next), callId)), RETRY);
  },
});

const turnOf = (current: ScheduleState) => draft("order.received", { tool: SCHEDULE_AGENT }, [json(current)]);

/** Finds the next firing, and records it for `listSchedules`. */
async function recordNextFiring(
  { plan, after, last }: ScheduleState,
  ctx: WorkflowContext,
): Promise<number | undefined> {
  if (!plan) return undefined;
  const { name, timing, to } = plan;
  const alive = await runOf(ctx).services.store.find(ctx.session.tenant, { id: to });
  const next = alive && (await nextFiring(timing, after));
  await ctx.remember(SCHEDULE_AGENT, { name, ...timing, to, next, last });
  return next;
}

async function changeBefore(due: number | undefined, ctx: WorkflowContext): Promise<ScheduleState | undefined> {
  const change = ctx.waitFor<ScheduleState>("set");
  if (due === undefined) return change;
  await Promise.race([change, ctx.sleep(new Date(due))]);
  // A change may have been taken just after the timer, and must not be lost to the race.
  change.cancel();
  return change.catch(() => undefined);
}

/** A program may set the same schedule at every start. That must not repeat a firing or drop a missed one. */
function replaced(current: ScheduleState, change: ScheduleState): ScheduleState {
  return isDeepStrictEqual(current.plan, change.plan) ? current : { ...change, last: current.last };
}

async function fire(current: ScheduleState, due: number, ctx: WorkflowContext): Promise<ScheduleState> {
  const { timing, to, entry } = current.plan as Plan;
  const schedule = fingerprint(JSON.stringify(current.plan));
  const now = Math.max(due, ctx.now());
  if (timing.missed === "skip" && now - due > LATE_MS) return { ...current, after: now - LATE_MS };
  const { store } = runOf(ctx).services;
  // The inbox takes each key once, so a delivery that is made again after a crash counts once.
  const deliver = async ({ idempotencyKey = "" }) => {
    const row = await store.find(ctx.session.tenant, { id: to });
    if (!row || (await hasQueued(store, row, schedule))) return false;
    const firing = { ...entry, data: { ...entry.data, schedule } } as Draft;
    return store.post(postOf(row, firing, `schedule ${idempotencyKey}`));
  };
  await ctx.step("deliver", deliver, RETRY);
  return { ...current, after: now, last: now };
}

/** Whether an earlier firing is still queued. If so, this one is skipped. */
async function hasQueued(store: Store, row: SessionRow, schedule: string): Promise<boolean> {
  const isFiring = ({ data }: Draft) => "schedule" in data && data.schedule === schedule;
  // Read the inbox first, so that an entry which is moving to the log shows in at least one of them.
  if ((await store.inbox(row)).some(({ body }) => isFiring(JSON.parse(body)))) return true;
  const log = await new Log(store, row).load();
  for (const { seq, mode } of log.state.pending) if (mode !== "held" && isFiring(await log.at(seq))) return true;
  return false;
}

/** Validates a schedule and returns a function that sets it, so that an invalid one creates no target session. */
export async function planSchedule(services: Services & { ownership: Owner }, name: string, when: Timing) {
  const ownName = scheduleSessionName(name);
  const { store, clock } = services;
  const now = clock.now();
  const timing = await fixTiming(when, now);
  return async ({ tenant, id: to }: SessionKey, entry: Draft): Promise<Schedule> => {
    await store.create([newSession({ tenant, name: ownName, agent: SCHEDULE_AGENT }, now)]);
    const row = await store.find(tenant, { name: ownName });
    if (row?.index.agent !== SCHEDULE_AGENT) {
      throw new PerdureError("name-taken", `The session ${ownName} is in the way. Give the schedule another name.`);
    }
    if (!row.archived) await store.update(row, { archived: true });
    // A firing is no part of the trace that set its schedule.
    const { trace: _, ...data } = Object(entry.data);
    const plan: Plan = { name: name.normalize(), timing, to, entry: { ...entry, data } };
    const after = "at" in timing ? NEVER : now;
    await store.post(postOf(row, turnOf({ after: NEVER }), "start"));
    await store.post(postOf(row, draft("signal.received", { name: "set", sent: now }, partsOf({ plan, after }))));
    if (await applyChange(services, row)) return (await scheduleOf(services, row)) as Schedule;
    const session = (await store.find(tenant, { id: to }))?.name;
    return { name: plan.name, ...timing, session, next: await nextFiring(timing, after) };
  };
}

/**
 * Drives the schedule's session, so that listings show the change. False if another process owns it, and will do that.
 */
async function applyChange({ ownership, store }: Services & { ownership: Owner }, row: SessionRow): Promise<boolean> {
  try {
    const { state, result } = await ownership.drive(row);
    if (state.turn) return result.status === "waiting";
    // Someone interrupted it, which ended its chain of turns.
    await store.post(postOf(row, turnOf({ after: NEVER }), `start ${state.seq}`));
    return (await ownership.drive(row)).result.status === "waiting";
  } catch (error) {
    if (error instanceof PerdureError && error.code === "session-busy") return false;
    throw error;
  }
}

export async function listSchedules(services: Services, tenant: string): Promise<Schedule[]> {
  const schedules: Schedule[] = [];
  for (const row of await services.store.list({ tenant, agent: SCHEDULE_AGENT, limit: 2 ** 30 })) {
    const schedule = await scheduleOf(services, row);
    if (schedule) schedules.push(schedule);
  }
  return schedules.sort((a, b) => (a.name < b.name ? -1 : 1));
}

export async function scheduleOf({ store }: Services, row: SessionRow): Promise<Schedule | undefined> {
  const { state } = await new Log(store, row).load();
  const recorded = recall<Schedule & { to: string }>(state, SCHEDULE_AGENT);
  if (!recorded || scheduleSessionName(recorded.name) !== row.name) return undefined;
  const { to, next, ...schedule } = recorded;
  const session = (await store.find(row.tenant, { id: to }))?.name;
  const stopped = !session || (!state.turn && state.last?.status !== "completed");
  return { ...schedule, session, next: stopped ? undefined : next };
}

export async function removeSchedule({ store }: Services, tenant: string, name: string): Promise<boolean> {
  const row = await store.find(tenant, { name: scheduleSessionName(name) });
  if (row?.index.agent !== SCHEDULE_AGENT) return false;
  await store.remove(row);
  return true;
}

const scheduleSessionName = (name: string) => `schedule-${sessionName(name, "schedule", MAX_NAME)}`;
