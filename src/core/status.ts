import { decide } from "./decide.ts";
import { isWork } from "./effects.ts";
import type { Waiting } from "./events.ts";
import { fold } from "./fold.ts";
import type { Call, State } from "./state.ts";

const FIRST_RETRY_MS = 30_000;
const LAST_RETRY_MS = 3_600_000;

export interface UnownedStatus {
  state: "idle" | "waiting" | "suspended";
  /** When the scheduler should next run the session. */
  wakeAt?: number;
}

/** The status of a session that no process owns, found by asking `decide` what a new owner would do. */
export function unownedStatus(state: State, now: number): UnownedStatus {
  const taken = fold([{ seq: state.seq + 1, time: now, type: "epoch.opened", data: {} }], state);
  const effects = decide(taken, now);
  if (effects.some(isWork)) return { state: "suspended", wakeAt: retryTime(state) ?? undefined };
  const alarms = effects.flatMap((effect) => (effect.type === "alarm" ? [effect.at] : []));
  if (!Object.keys(state.calls).length) return { state: "idle" };
  return { state: "waiting", wakeAt: alarms.length ? Math.ceil(Math.min(...alarms)) : undefined };
}

/**
 * Unfinished work is due at once. After a retryable failure it backs off, and after any other it waits for a person.
 */
function retryTime({ failure, epoch, time }: State): number | null {
  if (failure?.epoch !== epoch) return time;
  return failure.retryable ? failure.time + Math.min(FIRST_RETRY_MS * 2 ** (failure.count - 1), LAST_RETRY_MS) : null;
}

/** What the session waits for, without inputs and previews. */
export function openWaits(state: State): Waiting[] {
  return Object.values(state.calls).flatMap((call) => {
    const waits = waitsOf(call);
    return isBlockedByParent(call, state) ? waits.map((wait) => ({ ...wait, until: undefined })) : waits;
  });
}

function waitsOf({ wait, kind, name, child }: Call): Waiting[] {
  if (!wait) return [];
  const { binds: _, reserved: __, failures: _failures, busy: _busy, ...shown } = wait;
  // A waiting child is listed as its own waits, since those are what a person can answer.
  if (child?.waiting.length)
    return child.waiting.map((inner) => ({ child: wait.name, ...inner, id: `${wait.id}.${inner.id}` }));
  return [kind === "wait" || kind === "spawn" ? shown : { ...shown, tool: name }];
}

/** An enclosing workflow waits for a person. Until they answer, the call's own wait cannot expire. */
function isBlockedByParent({ parent }: Call, state: State): boolean {
  const above = parent === undefined ? undefined : state.calls[parent];
  return above !== undefined && (above.phase === "waiting" || isBlockedByParent(above, state));
}
