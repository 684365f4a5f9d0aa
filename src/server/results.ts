import type { Result } from "../core/result.ts";
import { endingFor } from "../runtime/history.ts";
import { Log } from "../runtime/log.ts";
import { resultOf } from "../runtime/report.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { SessionRow } from "../store/store.ts";
import type { Exchange } from "./route.ts";

/** Hints can be lost, so the row is also looked at unasked. */
const POLL_MS = 250;

/**
 * Waits, whichever process runs the session, until it rests or the turn ends that took the message with this id.
 * Undefined if the caller cannot wait that long.
 */
export async function resultFor(
  runtime: Runtime,
  row: SessionRow,
  id: string | undefined,
  lasting: Exchange["lasting"],
) {
  const done = new AbortController();
  const signal = lasting(done.signal);
  let wake = () => {};
  let turnEnded = true;
  const unwatch = runtime.store.watch(row, ({ type }) => type === "log" && wake());
  const poll = setInterval(() => wake(), POLL_MS);
  try {
    for (let seen = 0; !signal.aborted; turnEnded = false) {
      const woken = new Promise<void>((resolve) => {
        wake = resolve;
      });
      const rests = await isResting(runtime, row);
      const news = await runtime.store.read(row, seen);
      seen = news.at(-1)?.seq ?? seen;
      turnEnded ||= news.some(({ type }) => type === "turn.ended");
      const result = (rests || (turnEnded && id)) && (await look(runtime, row, id, rests));
      if (result) return result;
      await woken;
    }
    return undefined;
  } finally {
    done.abort();
    unwatch();
    clearInterval(poll);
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
