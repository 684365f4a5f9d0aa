import { PerdureError } from "../core/errors.ts";
import { draft } from "../core/events.ts";
import { unownedStatus } from "../core/status.ts";
import { MIGRATION, versionOf } from "../runtime/agents.ts";
import { Journal } from "../runtime/journal.ts";
import { Log } from "../runtime/log.ts";
import type { SessionRow, Store } from "../store/store.ts";
import { sessionsOf } from "../store/walk.ts";
import type { Agent } from "../tools/agent.ts";
import { systemClock } from "../tools/clock.ts";
import { dryRun } from "./dry-run.ts";

/** How far the clocks of two workers may disagree. */
const CLOCK_SKEW_MS = 60_000;

export interface MigrationResult {
  tenant: string;
  session: string;
  /** The version that it was on. */
  from?: string;
  verdict: "fits" | "moved" | "diverges" | "running";
  reason?: string;
}

/** The sessions that have begun, of every tenant, each with its version. An archived one can still be woken. */
export async function* versionedSessions(store: Store, agent?: string) {
  // Newest first, and a commit only makes a row newer. So reading again down to where the last pass began misses none.
  const seen = new Set<string>();
  for (let floor = Number.NEGATIVE_INFINITY, found = true, pass = 0; found && pass < 3; pass++) {
    const newest = (await store.list({ agent, parent: null, limit: 1 }))[0]?.updatedAt ?? 0;
    found = false;
    for await (const row of sessionsOf(store, { agent, parent: null })) {
      if (row.updatedAt < floor) break;
      if (seen.has(row.id)) continue;
      seen.add(row.id);
      found = true;
      const { state } = await new Log(store, row).load();
      if (state.config) yield { row, version: versionOf(state) };
    }
    floor = newest - CLOCK_SKEW_MS;
  }
}

/** A dry run, which changes nothing. */
export async function check(
  store: Store,
  row: SessionRow,
  agent: Agent,
): Promise<Pick<MigrationResult, "verdict" | "reason">> {
  const reason = await dryRun(store, row, agent);
  return reason ? { verdict: "diverges", reason } : { verdict: "fits" };
}

/** Moves a session that is not running to the agent's version, if the dry run passes. It is claimed meanwhile, so it cannot change. */
export async function migrate(store: Store, row: SessionRow, agent: Agent): ReturnType<typeof check> {
  if (agent.version === undefined) {
    throw new PerdureError("invalid-agent", `The agent "${agent.name}" has no version to move to. Give it one.`);
  }
  const claim = await store.claim(row);
  if (!claim)
    return {
      verdict: "running",
      reason: "Run this again when it has stopped running, or once its worker has drained.",
    };
  const journal = new Journal(store, row, claim.epoch, systemClock);
  try {
    const { state } = await journal.load();
    const reason = await dryRun(store, row, agent);
    // Only one claim is told that the last owner may still be running, and the next owner must know it too.
    if (claim.overlapping) journal.append(draft("epoch.opened", { overlapping: true }));
    if (!reason) journal.append(draft("record", { namespace: MIGRATION, value: agent.version }));
    await journal.release(undefined, unownedStatus(state, systemClock.now()).wakeAt);
    return reason ? { verdict: "diverges", reason } : { verdict: "moved" };
  } catch (error) {
    await journal.abandon(error);
    throw error;
  }
}
