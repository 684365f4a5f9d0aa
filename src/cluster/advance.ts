import { codeOf, messageOf, PerdureError } from "../core/errors.ts";
import { Log } from "../runtime/log.ts";
import type { Metrics } from "../runtime/metrics.ts";
import { isStoreError } from "../runtime/ownership.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { SessionKey, SessionRow, Store } from "../store/store.ts";
import { takeSlot } from "./slots.ts";
import type { Temporal } from "./temporal.ts";
import type { Logger, WorkerOptions } from "./worker.ts";

export interface Activities {
  /** Runs a session until it has nothing to do. Returns the milliseconds until it is next due, if it has a wake time. */
  advance(key: SessionKey): Promise<{ wakeIn?: number }>;
}

interface ActivityOptions extends Pick<WorkerOptions, "perTenant"> {
  runtime: Runtime;
  sdk: Temporal["activity"];
  metrics: Metrics;
  log: Logger;
}

const HEARTBEATS_PER_TIMEOUT = 4;
/** Reasons for a retry that are normal in a fleet, and so are not logged. */
const EXPECTED_RETRIES = ["session-busy", "closed", "quota-concurrency"];

/** Temporal only chooses the worker. If it gives a session to two, the store lets one in, and the other tries later. */
export function activities({ runtime, sdk, metrics, log, perTenant }: ActivityOptions): Activities {
  const { store } = runtime;

  async function drive(row: SessionRow): Promise<void> {
    if (row.held) throw new PerdureError("session-busy", "Another process is running the session.");
    const limit = await perTenant?.(row.tenant, store.documents);
    const free = limit === undefined ? undefined : await takeSlot(store, row, limit);
    metrics.running++;
    try {
      let lost = await attemptsLeft(store, row);
      // They count as lost only once this worker has claimed the session, which it may fail to do.
      const onEvent = () => {
        metrics.count("perdure_lost_attempts_total", { by: lost });
        lost = 0;
      };
      const result = await runtime.attach(row.name, { tenant: row.tenant }).resume(lost ? { onEvent } : {});
      if (result.error && isStoreError(result)) throw new PerdureError(result.error.code, result.error.message);
      const { tenant, name: session } = row;
      log({ level: "info", event: "rested", tenant, session, status: result.status, code: result.error?.code });
    } finally {
      metrics.running--;
      await free?.();
    }
  }

  return {
    async advance({ tenant, id }) {
      const context = sdk.Context.current();
      const { heartbeatTimeoutMs = 0, currentAttemptScheduledTimestampMs: scheduled } = context.info;
      metrics.queued(Date.now() - scheduled);
      const beating = setInterval(() => context.heartbeat(), heartbeatTimeoutMs / HEARTBEATS_PER_TIMEOUT);
      let row: SessionRow | undefined;
      try {
        row = await store.find(tenant, { id });
        // A wake-up can be stale, and must not retry a session that stopped at an error.
        if (row?.wakeAt !== undefined && row.wakeAt <= Date.now()) {
          await drive(row);
          row = await store.find(tenant, { id });
        }
        return row?.wakeAt === undefined ? {} : { wakeIn: Math.max(0, Math.ceil(row.wakeAt - Date.now())) };
      } catch (error) {
        const code = codeOf(error, "internal");
        metrics.count("perdure_retries_total", { code });
        if (!EXPECTED_RETRIES.includes(code)) {
          log({ level: "warn", event: "retrying", tenant, session: row?.name, code, message: messageOf(error) });
        }
        // A message could quote the session, so Temporal is told the code alone.
        throw sdk.ApplicationFailure.create({ message: code, type: code, category: "BENIGN" });
      } finally {
        clearInterval(beating);
      }
    },
  };
}

/** Counts the calls and model requests that the last owner left unfinished, in a session and its subagents. */
async function attemptsLeft(store: Store, row: SessionRow): Promise<number> {
  if (row.index.state !== "suspended") return 0;
  const { calls, request } = (await new Log(store, row).load()).state;
  let count = request ? 1 : 0;
  for (const { phase, wait } of Object.values(calls)) {
    const child = wait?.kind === "child" && (await store.find(row.tenant, { name: wait.name ?? "" }));
    if (child) count += await attemptsLeft(store, child);
    else if (phase === "running" || phase === "checking") count++;
  }
  return count;
}
