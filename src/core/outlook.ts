import { decide } from "./decide.ts";
import { isWork } from "./effects.ts";
import type { Waiting } from "./events.ts";
import { fold } from "./fold.ts";
import type { Call, State } from "./state.ts";

const FIRST_RETRY_MS = 30_000;
const LAST_RETRY_MS = 3_600_000;

export interface Outlook {
  state: "idle" | "waiting" | "suspended";
  /** When a process should next take the session without being asked. */
  wakeAt?: number;
}

/** Where a session stands with no owner: what `decide` would say to one that took it now. */
export function outlook(state: State, now: number): Outlook {
  const taken = fold([{ seq: state.seq + 1, time: now, type: "epoch.opened", data: {} }], state);
  const effects = decide(taken, now);
  if (effects.some(isWork)) return { state: "suspended", wakeAt: retryTime(state) ?? undefined };
  const alarms = effects.flatMap((effect) => (effect.type === "alarm" ? [effect.at] : []));
  if (!Object.keys(state.calls).length) return { state: "idle" };
  return { state: "waiting", wakeAt: alarms.length ? Math.ceil(Math.min(...alarms)) : undefined };
}

/** Unfinished work is due at once. After a fault it backs off, or waits for a person if trying again cannot help. */
function retryTime({ failure, epoch, time }: State): number | null {
  if (failure?.epoch !== epoch) return time;
  return failure.retryable ? failure.time + Math.min(FIRST_RETRY_MS * 2 ** (failure.count - 1), LAST_RETRY_MS) : null;
}

/** What the session waits for, less inputs and previews. */
export function openWaits(state: State): Waiting[] {
  return Object.values(state.calls).flatMap((call) => {
    const waits = waitsOf(call);
    return isHeldUp(call, state) ? waits.map((wait) => ({ ...wait, until: undefined })) : waits;
  });
}

function waitsOf({ wait, kind, name, child }: Call): Waiting[] {
  if (!wait) return [];
  const { binds: _, reserved: __, failures: _failures, busy: _busy, ...shown } = wait;
  // Whoever reads the list wants what they can answer, so a child that waits is shown by its waits.
  if (child?.waiting.length)
    return child.waiting.map((inner) => ({ child: wait.name, ...inner, id: `${wait.id}.${inner.id}` }));
  return [kind === "wait" || kind === "spawn" ? shown : { ...shown, tool: name }];
}

/** The code that made the call waits for a person, so until they answer, no time ends the call's own wait. */
function isHeldUp({ parent }: Call, state: State): boolean {
  const above = parent === undefined ? undefined : state.calls[parent];
  return above !== undefined && (above.phase === "waiting" || isHeldUp(above, state));
}
