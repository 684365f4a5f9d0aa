import { setTimeout as sleep } from "node:timers/promises";
import { messageOf, PerdureError } from "../../core/errors.ts";
import type { Event } from "../../core/events.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import type { SessionRow, Store } from "../../store/store.ts";
import { treeOf } from "../../store/walk.ts";
import { newReading, type Reading } from "../timeline.ts";
import { Connection } from "./connection.ts";
import { type Destination, destinationOf } from "./environment.ts";
import { endedSpans, traceSpans } from "./traces.ts";

export interface TelemetryOptions {
  /** Sends messages, inputs and results too. By default, as the environment says. */
  content?: boolean;
  /** Hears that the endpoint has stopped taking spans. By default, a warning of the process. */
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
  const destination = destinationOf();
  // Resources close after the last commit, and before the store.
  if (destination)
    runtime.services.resources.get("", "telemetry", () => new LiveExporter(runtime, destination, options));
}

/** Sends the spans of a stored session and its children, whether or not they were sent before, and gives their traces. */
export async function exportTraces(
  { store }: { store: Store },
  sessions: Iterable<{ name: string; tenant: string }> | AsyncIterable<{ name: string; tenant: string }>,
  { content }: Pick<TelemetryOptions, "content"> = {},
): Promise<{ sessions: number; spans: number; traces: string[] }> {
  const destination = destinationOf();
  if (!destination?.traces) {
    const remedy = "Set OTEL_EXPORTER_OTLP_ENDPOINT, as in http://localhost:4318.";
    throw new PerdureError("invalid-telemetry", `Traces are turned off, or have no endpoint. ${remedy}`);
  }
  // Metrics are of the present, and old work would show as a burst of new.
  const connection = new Connection({ ...destination, metrics: undefined });
  const sent = { sessions: 0, spans: 0 };
  const traces = new Set<string>();
  try {
    for await (const { tenant, name } of sessions) {
      const root = await store.find(tenant, { name });
      if (!root)
        throw new PerdureError("no-session", `There is no session named ${name}. To list them, run: perdure sessions`);
      for (const row of await treeOf(store, root)) {
        const ended = await endedSpans(store, row, newReading(row.index.agent));
        const spans = await traceSpans(store, row, ended, content ?? destination.content);
        await connection.order("send", [JSON.stringify(spans)]).catch((error) => Promise.reject(refused(error)));
        for (const { traceId } of spans) traces.add(traceId);
        sent.sessions++;
        sent.spans += spans.length;
      }
    }
  } finally {
    await connection.close();
  }
  return { ...sent, traces: [...traces] };
}

function refused(error: unknown): PerdureError {
  const remedy = "Check OTEL_EXPORTER_OTLP_ENDPOINT and its headers. Nothing is lost: perdure trace sends them later.";
  return new PerdureError("telemetry-refused", `The OTLP endpoint took no spans (${messageOf(error)}). ${remedy}`);
}

interface Heard {
  tenant: string;
  name: string;
  events: Event[];
}

/**
 * A step only notes its events here. Each session's place is stored once the endpoint has taken what came before it,
 * so whoever next runs the session sends what a crash kept back.
 */
class LiveExporter {
  readonly #store: Store;
  readonly #destination: Destination;
  readonly #onError: (error: PerdureError) => void;
  readonly #timer: NodeJS.Timeout;
  #heard = new Map<string, Heard>();
  #connection?: Connection;
  #flushing?: Promise<void>;
  #failing = false;

  constructor(runtime: Runtime, destination: Destination, { content, onError }: TelemetryOptions) {
    this.#store = runtime.store;
    this.#destination = { ...destination, content: content ?? destination.content };
    this.#onError = onError ?? (({ message }) => process.emitWarning(message));
    this.#timer = setInterval(() => this.#flush(), destination.spanDelay).unref();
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
      await this.#connection?.close();
    };
    if (await Promise.race([finish(), sleep(CLOSING_WAIT, true, { ref: false })])) this.#fail("no answer in time");
  }

  #entryOf({ tenant, name }: Omit<Heard, "events">): Heard {
    const key = `${name} ${tenant}`;
    const entry = this.#heard.get(key) ?? { tenant, name, events: [] };
    this.#heard.set(key, entry);
    return entry;
  }

  #flush(): Promise<void> | undefined {
    if (this.#flushing || !this.#heard.size) return this.#flushing;
    const heard = [...this.#heard.values()];
    this.#heard = new Map();
    this.#flushing = this.#export(heard)
      .catch((error) => {
        for (const session of heard.slice(-MAX_BACKLOG)) this.#entryOf(session);
        this.#fail(error);
      })
      .finally(() => {
        this.#flushing = undefined;
      });
    return this.#flushing;
  }

  async #export(heard: Heard[]): Promise<void> {
    const store = this.#store;
    const places: { row: SessionRow; stored?: string; reading: Reading; batch: string }[] = [];
    for (const { tenant, name, events } of heard) {
      const row = await store.find(tenant, { name });
      if (!row) continue;
      const stored = await store.documents.get(tenant, placeKey(row));
      const reading: Reading = stored ? JSON.parse(stored) : newReading(row.index.agent);
      const ended = await endedSpans(store, row, reading, events);
      const spans = await traceSpans(store, row, ended, this.#destination.content);
      places.push({ row, stored, reading, batch: JSON.stringify(spans) });
    }
    const connection = this.#connection ?? new Connection(this.#destination);
    this.#connection = connection;
    await connection.order(
      "send",
      places.map(({ batch }) => batch),
    );
    this.#failing = false;
    await Promise.all(
      places.map(async ({ row, stored, reading, batch }) => {
        // A span that is sent twice has the same id. A measure has none, so only the process that moves the place takes it.
        if (await store.documents.swap(row.tenant, placeKey(row), stored, JSON.stringify(reading)))
          await connection.order("measure", [batch]);
      }),
    );
  }

  #fail(error: unknown): void {
    if (!this.#failing) this.#onError(error instanceof PerdureError ? error : refused(error));
    this.#failing = true;
  }
}

const placeKey = ({ id }: SessionRow) => `telemetry/${id}`;
