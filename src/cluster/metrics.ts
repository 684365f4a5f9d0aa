import { once } from "node:events";
import { createServer, type Server } from "node:http";
import { messageOf, PerdureError } from "../core/errors.ts";
import type { Delta, Event } from "../core/events.ts";
import type { Database } from "../store/postgres/database.ts";

/** In seconds. */
const DELAYS = [0.01, 0.05, 0.25, 1, 5, 30, 120, Number.POSITIVE_INFINITY];

const CENSUS = `
  SELECT count(*) FILTER (WHERE state = 'waiting') AS waiting,
         count(*) FILTER (WHERE wake_at <= $1 AND owners.id IS NULL) AS due
  FROM perdure.sessions LEFT JOIN perdure.owners ON owners.id = owner AND expires_at > now()
  WHERE parent IS NULL AND (state = 'waiting' OR wake_at <= $1)`;

type Counter = `perdure_${"steps" | "lost_attempts" | "takeovers" | "retries"}_total`;

/** What one worker has done, and how the fleet's sessions stand, in Prometheus's text format. */
export class Metrics {
  running = 0;
  readonly #database: Database;
  readonly #delays = { sum: 0, buckets: DELAYS.map((most) => ({ most, count: 0 })) };
  /** By name, then by labels. */
  readonly #counters: Record<Counter, Record<string, number>> = {
    perdure_steps_total: { "": 0 },
    perdure_lost_attempts_total: { "": 0 },
    perdure_takeovers_total: { "": 0 },
    perdure_retries_total: {},
  };

  constructor(database: Database) {
    this.#database = database;
  }

  count(name: Counter, { code, by = 1 }: { code?: string; by?: number } = {}): void {
    const labels = code ? `{code=${JSON.stringify(code)}}` : "";
    this.#counters[name][labels] = (this.#counters[name][labels] ?? 0) + by;
  }

  queued(milliseconds: number): void {
    const seconds = Math.max(0, milliseconds) / 1000;
    this.#delays.sum += seconds;
    for (const bucket of this.#delays.buckets) if (seconds <= bucket.most) bucket.count++;
  }

  hear(event: Event | Delta): void {
    if (event.type === "model.replied") this.count("perdure_steps_total");
    if (event.type === "call.lost") this.count("perdure_lost_attempts_total");
    if (event.type === "epoch.opened" && event.data.overlapping) this.count("perdure_takeovers_total");
  }

  /** While the store is away, the figures that come from it are left out. */
  async text(): Promise<string> {
    const census = { sql: CENSUS, values: [Date.now()], patience: 0 };
    const [fleet] = await this.#database.send<Record<string, number>>(census).catch(() => []);
    const { sum, buckets } = this.#delays;
    const bound = (most: number) => (Number.isFinite(most) ? most : "+Inf");
    const delays = [
      ...buckets.map(({ most, count }) => [`_bucket{le="${bound(most)}"}`, count]),
      ["_sum", sum],
      ["_count", buckets.at(-1)?.count],
    ];
    const gauges = Object.entries({ running: this.running, ...fleet });
    return [
      family("perdure_queue_delay_seconds", "histogram", delays),
      ...Object.entries(this.#counters).map(([name, series]) => family(name, "counter", Object.entries(series))),
      ...gauges.map(([state, count]) => family(`perdure_sessions_${state}`, "gauge", [["", count]])),
    ].join("");
  }
}

const family = (name: string, type: string, series: unknown[][]) =>
  `# TYPE ${name} ${type}\n${series.map(([suffix, value]) => `${name}${suffix} ${value}\n`).join("")}`;

/** Answers each path with what its function gives, or with 503 and the reason that it throws. */
export async function serveProbes(
  { port, host }: { port: number; host: string },
  paths: Map<string, () => Promise<string>>,
): Promise<Server> {
  const server = createServer(async ({ url = "" }, response) => {
    const answer = (status: number, text: string) =>
      void response.writeHead(status, { "content-type": "text/plain; version=0.0.4" }).end(text);
    const probe = paths.get(url);
    if (!probe) return answer(404, `Ask for one of: ${[...paths.keys()].join(" ")}\n`);
    await probe().then(
      (text) => answer(200, text),
      (error) => answer(503, `${messageOf(error)}\n`),
    );
  });
  await once(server.listen(port, host), "listening").catch((error) => {
    const cause = error.code === "EADDRINUSE" ? "another program has that port" : messageOf(error);
    throw new PerdureError(
      "invalid-address",
      `Cannot listen on ${host}:${port}: ${cause}. Choose another with --port.`,
    );
  });
  return server;
}
