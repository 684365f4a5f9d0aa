import { PerdureError } from "../core/errors.ts";
import type { Result } from "../core/result.ts";
import { turnResultFor } from "../runtime/history.ts";
import { Log } from "../runtime/log.ts";
import { resultOf } from "../runtime/report.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { SessionRow } from "../store/store.ts";
import type { Runner } from "./runner.ts";

/** Hints can be lost, and a release may send none, so the row is polled: quickly after an event, then with back-off. */
const POLL_MS = { first: 20, last: 2000 };

/**
 * Waits until the session is idle or waiting, or the turn that handled this message id ends. Any process may run it.
 */
export async function resultFor(
  { runtime, runner }: { runtime: Runtime; runner?: Runner },
  row: SessionRow,
  id: string | undefined,
  given?: AbortSignal,
): Promise<Result> {
  const { store } = runtime;
  const signal = AbortSignal.any([runtime.services.closed, ...(given ? [given] : [])]);
  let wake = (_hasNewEvents: boolean) => {};
  let poll: NodeJS.Timeout | undefined;
  const unwatch = store.watch(row, ({ type }) => type === "log" && wake(true));
  // Node keeps a combined signal alive for as long as it has a listener.
  const onAbort = () => wake(false);
  signal.addEventListener("abort", onAbort);
  try {
    for (let seen: number | undefined, delay = POLL_MS.first; !signal.aborted; clearTimeout(poll)) {
      const woken = new Promise<boolean>((resolve) => {
        wake = resolve;
      });
      const now = await store.find(row.tenant, { id: row.id });
      if (!now) throw new PerdureError("no-session", `The session ${row.name} has been deleted.`);
      // Unfinished work and unread entries keep a session due. After an error it is due later, if at all.
      const isDue = (now.wakeAt ?? Number.POSITIVE_INFINITY) <= runtime.services.clock.now();
      const isSettled = !now.held && !isDue;
      const newEvents = id === undefined || seen === undefined ? [] : await store.read(row, seen);
      seen = newEvents.at(-1)?.seq ?? seen;
      if (
        isSettled ||
        (id !== undefined && seen === undefined) ||
        newEvents.some(({ type }) => type === "turn.ended")
      ) {
        const log = await new Log(store, row).load();
        const result = await resultIn(log, id, isSettled, runtime.services.clock.now());
        if (result) return result;
        seen = log.state.seq;
      }
      const { problem, willRun } = (await runner?.runStatus(row)) ?? {};
      if (problem) throw new PerdureError(problem.code, problem.message);
      // A process that dies sends no hint.
      if (willRun && isDue && !now.held) runtime.scheduler?.wake();
      poll = setTimeout(wake, delay, false);
      delay = (await woken) ? POLL_MS.first : Math.min(delay * 4, POLL_MS.last);
    }
    throw new PerdureError("closed", "The wait was cut short, and the work continues. Ask again, with the same key.");
  } finally {
    unwatch();
    signal.removeEventListener("abort", onAbort);
  }
}

async function resultIn(log: Log, id: string | undefined, isSettled: boolean, now: number) {
  const ending = id === undefined ? undefined : await turnResultFor(log, id);
  if (ending) return { session: log.row.name, waiting: [], usage: log.state.usage, ...ending } satisfies Result;
  const result = isSettled ? await resultOf(log, now) : undefined;
  // More work arrived between the two reads.
  return result?.error?.code === "suspended" ? undefined : result;
}
