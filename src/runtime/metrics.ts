import type { Delta, Event } from "../core/events.ts";

/** In seconds. */
const DELAY_BUCKETS = [0.01, 0.05, 0.25, 1, 5, 30, 120, Number.POSITIVE_INFINITY];

type Counter =
  `perdure_${"steps" | "lost_attempts" | "takeovers" | "retries" | "turns" | "calls" | "faults" | "tokens" | "cost_dollars"}_total`;

/** How many of the store's sessions are in each state. */
type CountSessions = () => Promise<Record<string, number>>;

/** This process's counters and the store's session counts, in Prometheus's text format. */
export class Metrics {
  running = 0;
  readonly #countSessions: CountSessions;
  readonly #delays = { sum: 0, buckets: DELAY_BUCKETS.map((max) => ({ max, count: 0 })) };
  /** By name, then by labels. */
  readonly #counters: Record<Counter, Record<string, number>> = {
    perdure_steps_total: { "": 0 },
    perdure_lost_attempts_total: { "": 0 },
    perdure_takeovers_total: { "": 0 },
    perdure_retries_total: {},
    perdure_turns_total: { '{status="completed"}': 0, '{status="failed"}': 0 },
    perdure_calls_total: { '{status="ok"}': 0, '{status="error"}': 0 },
    perdure_faults_total: {},
    perdure_tokens_total: {},
    perdure_cost_dollars_total: { "": 0 },
  };

  constructor(countSessions: CountSessions) {
    this.#countSessions = countSessions;
  }

  count(
    name: Counter,
    { by = 1, ...given }: { by?: number; code?: string; status?: string; kind?: string } = {},
  ): void {
    const pairs = Object.entries(given).flatMap(([label, value]) => (value ? `${label}=${JSON.stringify(value)}` : []));
    const labels = pairs.length ? `{${pairs.join()}}` : "";
    this.#counters[name][labels] = (this.#counters[name][labels] ?? 0) + by;
  }

  queued(milliseconds: number): void {
    const seconds = Math.max(0, milliseconds) / 1000;
    this.#delays.sum += seconds;
    for (const bucket of this.#delays.buckets) if (seconds <= bucket.max) bucket.count++;
  }

  observe(event: Event | Delta): void {
    if (event.type === "model.replied") {
      const { usage } = event.data;
      this.count("perdure_steps_total");
      this.count("perdure_cost_dollars_total", { by: usage.cost ?? 0 });
      for (const kind of ["input", "cached", "output"] as const)
        this.count("perdure_tokens_total", { kind, by: usage[`${kind}Tokens`] });
    }
    if (event.type === "turn.ended") this.count("perdure_turns_total", { status: event.data.status });
    if (event.type === "call.finished") this.count("perdure_calls_total", { status: event.data.status });
    if (event.type === "run.failed") this.count("perdure_faults_total", { code: event.data.code });
    if (event.type === "call.lost") this.count("perdure_lost_attempts_total");
    if (event.type === "epoch.opened" && event.data.overlapping) this.count("perdure_takeovers_total");
  }

  /** While the store is unreachable, the session counts are left out. */
  async text(): Promise<string> {
    const sessions = await this.#countSessions().catch(() => ({}));
    const { sum, buckets } = this.#delays;
    const bound = (max: number) => (Number.isFinite(max) ? max : "+Inf");
    const delays = [
      ...buckets.map(({ max, count }) => [`_bucket{le="${bound(max)}"}`, count]),
      ["_sum", sum],
      ["_count", buckets.at(-1)?.count],
    ];
    const gauges = Object.entries({ running: this.running, ...sessions });
    return [
      family("perdure_queue_delay_seconds", "histogram", delays),
      ...Object.entries(this.#counters).map(([name, series]) => family(name, "counter", Object.entries(series))),
      ...gauges.map(([state, count]) => family(`perdure_sessions_${state}`, "gauge", [["", count]])),
    ].join("");
  }
}

const family = (name: string, type: string, series: unknown[][]) =>
  `# TYPE ${name} ${type}\n${series.map(([suffix, value]) => `${name}${suffix} ${value}\n`).join("")}`;
