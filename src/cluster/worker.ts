import { once } from "node:events";
import type { AddressInfo } from "node:net";
import { type Duration, milliseconds } from "../core/duration.ts";
import { messageOf, PerdureError } from "../core/errors.ts";
import { pickOptions } from "../core/options.ts";
import { OPEN_OPTIONS, type OpenOptions, open, type Runtime } from "../runtime/runtime.ts";
import { openStore } from "../store/index.ts";
import { Database } from "../store/postgres/database.ts";
import { settingsOf } from "../store/postgres/settings.ts";
import type { Documents } from "../store/store.ts";
import { activities } from "./advance.ts";
import { serveProbes, workerMetrics } from "./metrics.ts";
import { sweep } from "./sweep.ts";
import { connect, loadTemporal, workflowBundle } from "./temporal.ts";
import { byVersion } from "./versions.ts";

/** Receives one line of a worker's log. No line holds a session's content. */
export type Logger = (line: { level: "info" | "warn"; event: string; [field: string]: unknown }) => void;

export interface WorkerOptions extends Omit<OpenOptions, "store" | "clock"> {
  /** A `postgres://` URL. */
  store: string;
  /** Temporal's `host:port`, in place of `TEMPORAL_ADDRESS`. */
  temporal?: string;
  /** Temporal's task queue, `perdure` by default. Each store needs its own. */
  queue?: string;
  /** How many sessions this worker runs at once. 100 by default. */
  concurrency?: number;
  /** How many of a tenant's sessions the whole fleet runs at once. */
  perTenant?(tenant: string, documents: Documents): number | undefined | Promise<number | undefined>;
  /** Whether this worker looks for due sessions, as at least one must. True by default. */
  sweep?: boolean;
  /** Where to answer health checks and serve metrics. On loopback, unless a host is given. */
  listen?: { port: number; host?: string };
  log?: Logger;
}

export interface Worker {
  readonly runtime: Runtime;
  /** Of its health checks and metrics, if it listens. */
  readonly url?: string;
  /** Settles when it has closed, and rejects if Temporal stopped it for good. */
  readonly closed: Promise<void>;
  /** Takes no more sessions, gives running calls `grace` to end, and hands unfinished turns to other workers. */
  close(options?: { grace?: Duration }): Promise<void>;
}

/** How long to wait for the last activities to be reported to Temporal. After that, their heartbeats time out. */
const FINAL_REPORT_MS = 3000;

/** Starts to advance a store's sessions, as Temporal hands them out. */
export async function startWorker(options: WorkerOptions): Promise<Worker> {
  if (!/^postgres(ql)?:\/\//i.test(options?.store)) {
    const remedy = "Give a postgres:// URL as the store, or start a local one with: perdure cluster";
    throw new PerdureError("invalid-store", `Workers share their sessions through PostgreSQL. ${remedy}`);
  }
  const opened: (() => unknown)[] = [];
  const closeAll = async () => {
    for (const close of opened.splice(0).reverse()) await Promise.allSettled([close()]);
  };
  return assemble(options, opened, closeAll).catch(async (error) => {
    await closeAll();
    throw error;
  });
}

async function assemble(options: WorkerOptions, opened: (() => unknown)[], closeAll: () => Promise<void>) {
  const { queue = "perdure", concurrency = 100, log = () => {}, perTenant, listen } = options;
  const { url: databaseUrl, lease } = settingsOf(options.store);
  const sdk = await loadTemporal();
  const store = await openStore(options.store);
  const database = new Database(databaseUrl, 1);
  opened.push(() => Promise.all([store.close(), database.close()]));
  const temporal = await connect(sdk, options.temporal, log);
  opened.push(() => temporal.connection.close());

  const runtime = await open({
    ...pickOptions<OpenOptions>(options, OPEN_OPTIONS),
    store,
    agents: [],
    resolve: byVersion(store.documents, options),
  });
  const metrics = workerMetrics(database);
  runtime.listen((event) => metrics.observe(event));
  const draining = new AbortController();
  const ready = async () => {
    if (draining.signal.aborted) throw new Error("The worker is draining.");
    await Promise.all([
      database.send({ sql: "SELECT", retryFor: 0 }).catch(() => Promise.reject(new Error("The store is unreachable."))),
      temporal.check().catch(() => Promise.reject(new Error("Temporal is unreachable."))),
    ]);
    return "ready\n";
  };
  const paths = { "/healthz": async () => "ok\n", "/healthz?ready": ready, "/metrics": () => metrics.text() };
  const probes = listen && (await serveProbes({ host: "127.0.0.1", ...listen }, new Map(Object.entries(paths))));
  opened.push(() => probes?.close().closeAllConnections());

  const poller = await sdk.worker.Worker.create({
    connection: temporal.connection,
    namespace: temporal.namespace,
    taskQueue: queue,
    workflowBundle: { codePath: workflowBundle() },
    activities: activities({ runtime, sdk: sdk.activity, metrics, log, perTenant }),
    maxConcurrentActivityTaskExecutions: concurrency,
    // The activity paces its own heartbeats. The SDK would hold each back for 80% of the timeout, leaving no room for a stall.
    maxHeartbeatThrottleInterval: "100ms",
    // How long a workflow waits for the worker that has it cached, which may be dead. Its history is short to replay.
    stickyQueueScheduleToStartTimeout: "2s",
    maxCachedWorkflows: 2000,
  });
  const onError = (error: unknown) => log({ level: "warn", event: "sweep-failed", message: messageOf(error) });
  const wake = temporal.waker(queue, lease);
  const sweeping = options.sweep === false ? undefined : sweep(store, { wake, onError, signal: draining.signal });
  const polling = poller.run();

  const graceAsked = once(draining.signal, "abort").then((): number => draining.signal.reason);
  const closed = Promise.race([graceAsked, polling.then(() => 0)]).then(drain, async (cause) => {
    await drain(0);
    const message = `Temporal stopped the worker: ${messageOf(cause)}. Check its settings, and start it again.`;
    throw new PerdureError("temporal-unreachable", message, { cause });
  });
  closed.catch(onError);

  async function drain(grace: number): Promise<void> {
    draining.abort(grace);
    log({ level: "info", event: "draining", running: metrics.running });
    if (poller.getState() === "RUNNING") poller.shutdown();
    await runtime.close({ grace });
    let timer: NodeJS.Timeout | undefined;
    const timeout = new Promise((resolve) => {
      timer = setTimeout(resolve, FINAL_REPORT_MS);
    });
    await Promise.race([Promise.allSettled([polling, sweeping]), timeout]);
    clearTimeout(timer);
    await closeAll();
    log({ level: "info", event: "closed" });
  }

  const bound = probes?.address() as AddressInfo | undefined;
  const url = bound && `http://${bound.family === "IPv6" ? `[${bound.address}]` : bound.address}:${bound.port}`;
  log({ level: "info", event: "started", store: database.place, temporal: temporal.address, queue, concurrency, url });
  const close: Worker["close"] = ({ grace = "25s" } = {}) => {
    draining.abort(milliseconds(grace));
    return closed;
  };
  return { runtime, url, closed, close };
}
