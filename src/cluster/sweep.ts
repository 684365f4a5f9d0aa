import { hash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { SessionKey, SessionRow, Store } from "../store/store.ts";

const SWEEP_MS = 1000;
/** The minimum time between sweeps, so that a burst of hints causes only one. */
const GATHER_MS = 20;
const PAGE = 200;
const CONCURRENCY = 20;
/** Workflows keep their own timers. The sweep steps in only when one is this late. */
const LATE_MS = 2000;
/** How often a session that stays due is announced again, in case Temporal has lost its workflow. */
const REPEAT_MS = 30_000;

interface SweepOptions {
  wake(session: SessionKey, requestId: string): Promise<unknown>;
  onError(error: unknown): void;
  signal: AbortSignal;
}

/**
 * Tells Temporal of each session that is due, until the signal aborts. So a sender needs only the store, and a message
 * that was committed is acted on even if Temporal was down at the time.
 */
export async function sweep(store: Store, { wake, onError, signal }: SweepOptions): Promise<void> {
  let hinted = new AbortController();
  const hint = () => hinted.abort();
  const unwatch = store.watch(undefined, hint);
  signal.addEventListener("abort", hint);
  let signalled = new Set<string>();

  async function pass(): Promise<void> {
    const now = Date.now();
    const seen = new Set<string>();
    for (let page: SessionRow[] = [], more = true; more && !signal.aborted; more = page.length === PAGE) {
      page = await store.due(now - LATE_MS, PAGE, page.at(-1));
      const requests = page.map((row) => ({ row, id: requestId(row, now) }));
      for (const { id } of requests) seen.add(id);
      const unsignalled = requests.filter(({ id }) => !signalled.has(id));
      while (unsignalled.length && !signal.aborted) {
        await Promise.all(
          unsignalled.splice(0, CONCURRENCY).map(({ row, id }) => wake(row, id).then(() => signalled.add(id))),
        );
      }
    }
    signalled = seen;
  }

  while (!signal.aborted) {
    hinted = new AbortController();
    try {
      await pass();
      await sleep(SWEEP_MS, undefined, { signal: hinted.signal }).catch(() => sleep(GATHER_MS));
    } catch (error) {
      if (!signal.aborted) onError(error);
      await sleep(SWEEP_MS, undefined, { signal }).catch(() => {});
    }
  }
  unwatch();
}

/** The same on every worker that sees the row, so Temporal records the signal once. */
function requestId({ id, updatedAt, wakeAt }: SessionRow, now: number): string {
  const digest = hash("sha256", `${id} ${updatedAt} ${wakeAt} ${Math.floor(now / REPEAT_MS)}`);
  return digest.replace(/^(.{8})(.{4})(.{4})(.{4})(.{12}).*/, "$1-$2-$3-$4-$5");
}
