import { PerdureError } from "../core/errors.ts";
import type { Result } from "../core/result.ts";
import { turnResultFor } from "../runtime/history.ts";
import { Log } from "../runtime/log.ts";
import { resultOf } from "../runtime/report.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { SessionRow } from "../store/store.ts";
import type { Runner } from "./runner.ts";

/** Hints can be lost, and a release may bring none, so the row is looked at unasked: soon after news, then seldom. */
const POLL_MS = { first: 20, last: 2000 };

/** Waits, whichever process runs the session, until it rests or the turn ends that took the message with this id. */
export async function resultFor(
  { runtime, runner }: { runtime: Runtime; runner?: Runner },
  row: SessionRow,
  id: string | undefined,
  given?: AbortSignal,
): Promise<Result> {
  const { store } = runtime;
  const signal = AbortSignal.any([runtime.services.closed, ...(given ? [given] : [])]);
  let wake = (_isNews: boolean) => {};
  let poll: NodeJS.Timeout | undefined;
  const unwatch = store.watch(row, ({ type }) => type === "log" && wake(true));
  signal.addEventListener("abort", () => wake(false));
  try {
    for (let seen: number | undefined, delay = POLL_MS.first; !signal.aborted; clearTimeout(poll)) {
      const woken = new Promise<boolean>((resolve) => {
        wake = resolve;
      });
      const now = await store.find(row.tenant, { id: row.id });
      if (!now) throw new PerdureError("no-session", `The session ${row.name} has been deleted.`);
      // Unfinished work and unread entries keep a session due. After an error it is due later, if at all.
      const isDue = (now.wakeAt ?? Number.POSITIVE_INFINITY) <= runtime.services.clock.now();
      const rests = !now.held && !isDue;
      const news = id === undefined || seen === undefined ? [] : await store.read(row, seen);
      seen = news.at(-1)?.seq ?? seen;
      if (rests || (id !== undefined && seen === undefined) || news.some(({ type }) => type === "turn.ended")) {
        const log = await new Log(store, row).load();
        const result = await resultIn(log, id, rests, runtime.services.clock.now());
        if (result) return result;
        seen = log.state.seq;
      }
      const { problem, willRun } = (await runner?.outlook(row)) ?? {};
      if (problem) throw new PerdureError(problem.code, problem.message);
      // A process that dies sends no hint.
      if (willRun && isDue && !now.held) runtime.scheduler?.wake();
      poll = setTimeout(wake, delay, false);
      delay = (await woken) ? POLL_MS.first : Math.min(delay * 4, POLL_MS.last);
    }
    throw new PerdureError("closed", "The wait was cut short, and the work goes on. Ask again, with the same key.");
  } finally {
    unwatch();
  }
}

async function resultIn(log: Log, id: string | undefined, rests: boolean, now: number) {
  const ending = id === undefined ? undefined : await turnResultFor(log, id);
  if (ending) return { session: log.row.name, waiting: [], usage: log.state.usage, ...ending } satisfies Result;
  const result = rests ? await resultOf(log, now) : undefined;
  // More work came in between the two looks.
  return result?.error?.code === "suspended" ? undefined : result;
}
