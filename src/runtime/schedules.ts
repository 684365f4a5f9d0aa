// Each schedule is a session of the workflow below. A turn waits for one firing and then orders the next turn, so
// what has to be replayed never grows. Setting a schedule is a signal to that session.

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
  /** A session's id, which outlasts its name. */
  to: string;
  entry: Draft;
}

/** What one turn hands to the next. Firings up to `after` are dealt with. */
interface Standing {
  plan?: Plan;
  after: number;
  last?: number;
}

/** The agent of the sessions that keep schedules. */
export const KEEPER = "perdure-schedule";
const LATE_MS = 60_000;
const MAX_NAME = 100;
const NEVER = Number.MIN_SAFE_INTEGER;
const RETRY = { recovery: "retry" } as const;

export const scheduleKeeper: Tool = workflow({
  name: KEEPER,
  hidden: true,
  async run(standing: Standing, ctx) {
    const due = await ctx.step("plan", () => announce(standing, ctx), RETRY);
    const change = await changeBefore(due, ctx);
    const next = change ? replaced(standing, change) : await fire(standing, due ?? 0, ctx);
    const { services, journal } = runOf(ctx);
    await ctx.step("go on", ({ callId }) => services.store.post(postOf(journal.row, turnOf(next), callId)), RETRY);
  },
});

const turnOf = (standing: Standing) => draft("order.received", { tool: KEEPER }, [json(standing)]);

/** Finds the next firing, and records it for `listSchedules`. */
async function announce({ plan, after, last }: Standing, ctx: WorkflowContext): Promise<number | undefined> {
  if (!plan) return undefined;
  const { name, timing, to } = plan;
  const alive = await runOf(ctx).services.store.find(ctx.session.tenant, { id: to });
  const next = alive && (await nextFiring(timing, after));
  await ctx.remember(KEEPER, { name, ...timing, to, next, last });
  return next;
}

async function changeBefore(due: number | undefined, ctx: WorkflowContext): Promise<Standing | undefined> {
  const change = ctx.waitFor<Standing>("set");
  if (due === undefined) return change;
  await Promise.race([change, ctx.sleep(new Date(due))]);
  // A change may have been taken just after the timer, and must not be lost to the race.
  change.cancel();
  return change.catch(() => undefined);
}

/** A program may set its schedules whenever it starts. That neither repeats a firing nor forgets a missed one. */
function replaced(standing: Standing, change: Standing): Standing {
  return isDeepStrictEqual(standing.plan, change.plan) ? standing : { ...change, last: standing.last };
}

async function fire(standing: Standing, due: number, ctx: WorkflowContext): Promise<Standing> {
  const { timing, to, entry } = standing.plan as Plan;
  const schedule = fingerprint(JSON.stringify(standing.plan));
  const now = Math.max(due, ctx.now());
  if (timing.missed === "skip" && now - due > LATE_MS) return { ...standing, after: now - LATE_MS };
  const { store } = runOf(ctx).services;
  // The inbox takes each key once, so a delivery that is made again after a crash counts once.
  const deliver = async ({ idempotencyKey = "" }) => {
    const row = await store.find(ctx.session.tenant, { id: to });
    if (!row || (await hasQueued(store, row, schedule))) return false;
    const firing = { ...entry, data: { ...entry.data, schedule } } as Draft;
    return store.post(postOf(row, firing, `schedule ${idempotencyKey}`));
  };
  await ctx.step("deliver", deliver, RETRY);
  return { ...standing, after: now, last: now };
}

/** Whether an earlier firing has yet to get its turn. It then stands for this one too. */
async function hasQueued(store: Store, row: SessionRow, schedule: string): Promise<boolean> {
  const isFiring = ({ data }: Draft) => "schedule" in data && data.schedule === schedule;
  // Read in this order, an entry that is being taken shows in at least one of the two.
  if ((await store.inbox(row)).some(({ body }) => isFiring(JSON.parse(body)))) return true;
  const log = await new Log(store, row).load();
  for (const { seq, mode } of log.state.pending) if (mode !== "held" && isFiring(await log.at(seq))) return true;
  return false;
}

/** Checks a schedule, and gives the function that sets it, so that a wrong one creates no session to send to. */
export async function planSchedule(services: Services & { ownership: Owner }, name: string, when: Timing) {
  const keeperName = keeperOf(name);
  const { store, clock } = services;
  const now = clock.now();
  const timing = await fixTiming(when, now);
  return async ({ tenant, id: to }: SessionKey, entry: Draft): Promise<Schedule> => {
    await store.create([newSession({ tenant, name: keeperName, agent: KEEPER }, now)]);
    const row = await store.find(tenant, { name: keeperName });
    if (row?.index.agent !== KEEPER) {
      throw new PerdureError("name-taken", `The session ${keeperName} is in the way. Give the schedule another name.`);
    }
    if (!row.archived) await store.update(row, { archived: true });
    // A firing is no part of the trace that set its schedule.
    const { trace: _, ...data } = Object(entry.data);
    const plan: Plan = { name: name.normalize(), timing, to, entry: { ...entry, data } };
    const after = "at" in timing ? NEVER : now;
    await store.post(postOf(row, turnOf({ after: NEVER }), "start"));
    await store.post(postOf(row, draft("signal.received", { name: "set", sent: now }, partsOf({ plan, after }))));
    if (await takeChange(services, row)) return (await scheduleOf(services, row)) as Schedule;
    const session = (await store.find(tenant, { id: to }))?.name;
    return { name: plan.name, ...timing, session, next: await nextFiring(timing, after) };
  };
}

/** Drives the keeper, so that a list shows the change. False if another process has it, and will do that. */
async function takeChange({ ownership, store }: Services & { ownership: Owner }, row: SessionRow): Promise<boolean> {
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
  for (const row of await services.store.list({ tenant, agent: KEEPER, limit: 2 ** 30 })) {
    const schedule = await scheduleOf(services, row);
    if (schedule) schedules.push(schedule);
  }
  return schedules.sort((a, b) => (a.name < b.name ? -1 : 1));
}

async function scheduleOf({ store }: Services, row: SessionRow): Promise<Schedule | undefined> {
  const { state } = await new Log(store, row).load();
  const recorded = recall<Schedule & { to: string }>(state, KEEPER);
  if (!recorded || keeperOf(recorded.name) !== row.name) return undefined;
  const { to, next, ...schedule } = recorded;
  const session = (await store.find(row.tenant, { id: to }))?.name;
  const stopped = !session || (!state.turn && state.last?.status !== "completed");
  return { ...schedule, session, next: stopped ? undefined : next };
}

export async function removeSchedule({ store }: Services, tenant: string, name: string): Promise<boolean> {
  const row = await store.find(tenant, { name: keeperOf(name) });
  if (row?.index.agent !== KEEPER) return false;
  await store.remove(row);
  return true;
}

function keeperOf(name: string): string {
  if (typeof name === "string" && /^[\p{L}\p{M}\p{N}_-]+$/u.test(name) && name.length <= MAX_NAME) {
    return sessionName(`schedule-${name}`);
  }
  const shown = JSON.stringify(String(name).slice(0, MAX_NAME));
  const remedy = `Use 1 to ${MAX_NAME} letters, digits, "-" and "_".`;
  throw new PerdureError("invalid-name", `${shown} cannot name a schedule. ${remedy}`);
}
