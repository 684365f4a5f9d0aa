import { setTimeout as sleep } from "node:timers/promises";
import { nameSessions, type UsageQuery, type UsageRow, usage, usageBySessionId } from "../observe/usage.ts";
import type { Runtime } from "../runtime/runtime.ts";
import { amountOf, type Measure } from "../transcript/figures.ts";
import type { Host } from "./host.ts";

export interface ChartQuery extends UsageQuery {
  /** Ranks the rows by this. Otherwise the latest day comes first. */
  largest?: Measure;
  limit?: number;
}

/** A session's row has its `title`. Its `session` is "" if it was deleted, or the caller may not read it. */
export type ChartRow = UsageRow & { title?: string };

export interface Chart {
  rows: ChartRow[];
  /** How many rows there are, with those past the limit. */
  count: number;
  total: UsageRow;
  /** Older sessions are still being counted. */
  partial: boolean;
}

const COUNT_WAIT_MS = 1000;

/** Usage for pages. The first count of a store reads every log, so it runs once for them all, and none waits long. */
export class Charts {
  readonly #runtime: Runtime;
  #count?: { done: Promise<true>; slow: Promise<false> };

  constructor(runtime: Runtime) {
    this.#runtime = runtime;
  }

  async figures(host: Host, { largest, limit, ...query }: ChartQuery): Promise<Chart> {
    const partial = !(await this.#isCounted());
    const { rows: all, total } = await usageBySessionId(this.#runtime.store, { ...query, counted: true });
    const rows = all.sort(largest ? largestFirst(largest) : latestFirst).slice(0, limit);
    return { rows: query.by?.includes("session") ? await named(host, rows) : rows, count: all.length, total, partial };
  }

  #isCounted(): Promise<boolean> {
    this.#count ??= {
      done: usage(this.#runtime, { by: [] })
        .then(() => true as const)
        .finally(() => {
          this.#count = undefined;
        }),
      slow: sleep(COUNT_WAIT_MS, false, { ref: false }),
    };
    return Promise.race([this.#count.done, this.#count.slow]);
  }
}

const latestFirst = ({ day: one = "" }: UsageRow, { day: other = "" }: UsageRow) => other.localeCompare(one);

/** Tokens break ties, such as among models with no known price. */
const largestFirst = (measure: Measure) => (one: UsageRow, other: UsageRow) =>
  amountOf(other, measure) - amountOf(one, measure) || amountOf(other, "tokens") - amountOf(one, "tokens");

async function named(host: Host, rows: UsageRow[]): Promise<ChartRow[]> {
  const titles = await nameSessions(host.runtime.store, rows);
  const readable = new Set(await host.readable(rows.filter(({ session }) => session)));
  return rows.map((row, at) => (readable.has(row) ? { ...row, title: titles[at] } : { ...row, session: "" }));
}
