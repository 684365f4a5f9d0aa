import { setTimeout as sleep } from "node:timers/promises";
import { messageOf, PerdureError } from "../../core/errors.ts";
import type { Event } from "../../core/events.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import type { SessionRow, Store } from "../../store/store.ts";
import { treeOf } from "../../store/walk.ts";
import { newTimelineState, type TimelineState } from "../../transcript/timeline.ts";
import { type OtlpSettings, otlpSettings } from "./environment.ts";
import { ExportWorker } from "./export-worker.ts";
import { endedSpans, traceSpans } from "./traces.ts";

export interface TelemetryOptions {
  /** Sends messages, inputs and results too. By default, as the environment says. */
  content?: boolean;
  /** Called when the endpoint stops accepting spans. By default, emits a process warning. */
  onError?(error: PerdureError): void;
}

/** How long a closing runtime waits for an endpoint. What is left is sent when its session next runs. */
const CLOSING_WAIT = 5000;
/** How many sessions are tried again while an endpoint is down. */
const MAX_BACKLOG = 1000;
/** A session with this many events to send does not wait for the timer. They make about one request of spans. */
const FULL_BATCH = 1200;

/**
 * Sends spans and metrics of what this runtime drives, until it closes, to where the `OTEL_` variables say.
 * With none of those set it does nothing.
 */
export function telemetry(runtime: Runtime, options: TelemetryOptions = {}): void {
  const settings = otlpSettings();
  // Resources close after the last commit, and before the store.
  if (settings) runtime.services.resources.get("", "telemetry", () => new LiveExporter(runtime, settings, options));
}

/** Sends the spans of a stored session and its children, whether or not they were sent before, and gives their traces. */
export async function exportTraces(
  { store }: { store: Store },
  sessions: Iterable<{ name: string; tenant: string }> | AsyncIterable<{ name: string; tenant: string }>,
  { content }: Pick<TelemetryOptions, "content"> = {},
): Promise<{ sessions: number; spans: number; traces: string[] }> {
  const settings = otlpSettings();
  if (!settings?.traces) {
    const remedy = "Set OTEL_EXPORTER_OTLP_ENDPOINT, as in http://localhost:4318.";
    throw new PerdureError("invalid-telemetry", `Traces are turned off, or have no endpoint. ${remedy}`);
  }
  // Metrics carry the time of export, so old work would show as a spike now.
  const worker = new ExportWorker({ ...settings, metrics: undefined });
  const sent = { sessions: 0, spans: 0 };
  const traces = new Set<string>();
  try {
    for await (const { tenant, name } of sessions) {
      const root = await store.find(tenant, { name });
      if (!root)
        throw new PerdureError("no-session", `There is no session named ${name}. To list them, run: perdure sessions`);
      for (const row of await treeOf(store, root)) {
        const ended = await endedSpans(store, row, newTimelineState(row.index.agent));
        const spans = await traceSpans(store, row, ended, content ?? settings.content);
        await worker.request("send", [JSON.stringify(spans)]).catch((error) => Promise.reject(refused(error)));
        for (const { traceId } of spans) traces.add(traceId);
        sent.sessions++;
        sent.spans += spans.length;
      }
    }
  } finally {
    await worker.close();
  }
  return { ...sent, traces: [...traces] };
}

function refused(error: unknown): PerdureError {
  const remedy = "Check OTEL_EXPORTER_OTLP_ENDPOINT and its headers. Nothing is lost: perdure trace sends them later.";
  return new PerdureError("telemetry-refused", `The OTLP endpoint accepted no spans (${messageOf(error)}). ${remedy}`);
}

interface PendingSession {
  tenant: string;
  name: string;
  events: Event[];
}

/**
 * A step only queues its events here. A session's position is stored once the endpoint has accepted the spans before it,
 * so after a crash the next process to run the session sends the rest.
 */
class LiveExporter {
  readonly #store: Store;
  readonly #settings: OtlpSettings;
  readonly #onError: (error: PerdureError) => void;
  readonly #timer: NodeJS.Timeout;
  #pending = new Map<string, PendingSession>();
  #worker?: ExportWorker;
  #flushing?: Promise<void>;
  #failing = false;

  constructor(runtime: Runtime, settings: OtlpSettings, { content, onError }: TelemetryOptions) {
    this.#store = runtime.store;
    this.#settings = { ...settings, content: content ?? settings.content };
    this.#onError = onError ?? (({ message }) => process.emitWarning(message));
    this.#timer = setInterval(() => this.#flush(), settings.spanDelay).unref();
    runtime.listen((event, session) => {
      if (event.type === "delta") return;
      if (this.#entryOf(session).events.push(event) >= FULL_BATCH && !this.#failing) void this.#flush();
    });
  }

  async close(): Promise<void> {
    clearInterval(this.#timer);
    const finish = async () => {
      await this.#flushing;
      await this.#flush();
      await this.#worker?.close();
    };
    if (await Promise.race([finish(), sleep(CLOSING_WAIT, true, { ref: false })])) this.#fail("no answer in time");
  }

  #entryOf({ tenant, name }: Omit<PendingSession, "events">): PendingSession {
    const key = `${name} ${tenant}`;
    const entry = this.#pending.get(key) ?? { tenant, name, events: [] };
    this.#pending.set(key, entry);
    return entry;
  }

  #flush(): Promise<void> | undefined {
    if (this.#flushing || !this.#pending.size) return this.#flushing;
    const pending = [...this.#pending.values()];
    this.#pending = new Map();
    this.#flushing = this.#export(pending)
      .catch((error) => {
        for (const session of pending.slice(-MAX_BACKLOG)) this.#entryOf(session);
        this.#fail(error);
      })
      .finally(() => {
        this.#flushing = undefined;
      });
    return this.#flushing;
  }

  async #export(pending: PendingSession[]): Promise<void> {
    const store = this.#store;
    const positions: { row: SessionRow; stored?: string; state: TimelineState; batch: string }[] = [];
    for (const { tenant, name, events } of pending) {
      const row = await store.find(tenant, { name });
      if (!row) continue;
      const stored = await store.documents.get(tenant, positionKey(row));
      const state: TimelineState = stored ? JSON.parse(stored) : newTimelineState(row.index.agent);
      const ended = await endedSpans(store, row, state, events);
      const spans = await traceSpans(store, row, ended, this.#settings.content);
      positions.push({ row, stored, state, batch: JSON.stringify(spans) });
    }
    this.#worker ??= new ExportWorker(this.#settings);
    const worker = this.#worker;
    const batches = positions.map(({ batch }) => batch);
    await worker.request("send", batches);
    this.#failing = false;
    await Promise.all(
      positions.map(async ({ row, stored, state, batch }) => {
        // A span that is sent twice has the same id. A metric has none, so only the process that advances the position records it.
        if (await store.documents.swap(row.tenant, positionKey(row), stored, JSON.stringify(state)))
          await worker.request("measure", [batch]);
      }),
    );
  }

  #fail(error: unknown): void {
    if (!this.#failing) this.#onError(error instanceof PerdureError ? error : refused(error));
    this.#failing = true;
  }
}

const positionKey = ({ id }: SessionRow) => `telemetry/${id}`;
