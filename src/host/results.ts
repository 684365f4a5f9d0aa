import type { Result } from "../core/result.ts";
import { endingFor } from "../runtime/history.ts";
import { Log } from "../runtime/log.ts";
import { resultOf } from "../runtime/report.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { SessionRow } from "../store/store.ts";

/** Hints can be lost, and a release may bring none, so the row is looked at unasked: soon after news, then seldom. */
const POLL_MS = { first: 50, last: 2000 };

/**
 * Waits, whichever process runs the session, until it rests or the turn ends that took the message with this id.
 * Undefined if the caller cannot wait that long.
 */
export async function resultFor(
  runtime: Runtime,
  row: SessionRow,
  id: string | undefined,
  lasting: (done: AbortSignal) => AbortSignal,
) {
  const done = new AbortController();
  const signal = lasting(done.signal);
  let wake = () => {};
  let poll: NodeJS.Timeout | undefined;
  const unwatch = runtime.store.watch(row, ({ type }) => type === "log" && wake());
  signal.addEventListener("abort", () => wake());
  try {
    for (let seen = 0, delay = POLL_MS.first; !signal.aborted; clearTimeout(poll)) {
      const woken = new Promise<void>((resolve) => {
        wake = resolve;
      });
      const rests = await isResting(runtime, row);
      const news = await runtime.store.read(row, seen);
      seen = news.at(-1)?.seq ?? seen;
      const mayBeOver = rests || (id !== undefined && news.some(({ type }) => type === "turn.ended"));
      const result = mayBeOver && (await look(runtime, row, id, rests));
      if (result) return result;
      delay = news.length ? POLL_MS.first : Math.min(delay * 4, POLL_MS.last);
      poll = setTimeout(wake, delay);
      await woken;
    }
    return undefined;
  } finally {
    done.abort();
    unwatch();
  }
}

/** Unfinished work and unread entries keep a session due. After a fault it is due later, if at all. */
async function isResting({ store, host }: Runtime, { tenant, id }: SessionRow): Promise<boolean> {
  const { held, wakeAt = Number.POSITIVE_INFINITY } = (await store.find(tenant, { id })) ?? {};
  return !held && wakeAt > host.clock.now();
}

async function look({ store, host }: Runtime, row: SessionRow, id: string | undefined, rests: boolean) {
  const log = await new Log(store, row).load();
  const ending = id === undefined ? undefined : await endingFor(log, id);
  if (ending) return { session: row.name, waiting: [], usage: log.state.usage, ...ending } satisfies Result;
  const result = rests ? await resultOf(log, host.clock.now()) : undefined;
  // More work came in between the two looks.
  return result?.error?.code === "suspended" ? undefined : result;
}
