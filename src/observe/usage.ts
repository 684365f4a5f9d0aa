import { PerdureError } from "../core/errors.ts";
import type { Store } from "../store/store.ts";
import { addFigures, type Figures, NO_FIGURES } from "./figures.ts";
import { countedCells, currentCells } from "./usage-index.ts";

export const DIMENSIONS = ["day", "tenant", "user", "agent", "version"] as const;
export type Dimension = (typeof DIMENSIONS)[number];

export interface UsageQuery {
  /** What the rows are grouped by: the day, by default. */
  by?: readonly Dimension[];
  /** The first and the last day, in UTC, as in `2026-01-31`. */
  since?: string;
  until?: string;
  /** Every tenant, if absent. */
  tenant?: string;
  user?: string;
  agent?: string;
  version?: string;
  /** Counts every log again, which forgets the sessions that were deleted. */
  rebuild?: boolean;
  /** @internal Reads no log, and gives what has been counted so far. */
  counted?: boolean;
}

/** It has the dimensions that were asked for. `cachedShare` is of the input tokens, from 0 to 1. */
export type UsageRow = Figures & { cachedShare: number } & { [D in Dimension]?: string };

export interface UsageReport {
  /** In the order of their dimensions. A day with no use has no row. */
  rows: UsageRow[];
  total: UsageRow;
}

/** What the store's sessions have used. It reads only the logs that have grown since anyone last asked. */
export async function usage({ store }: { store: Store }, query: UsageQuery = {}): Promise<UsageReport> {
  const { by = ["day"], since = "0000-01-01", until = "9999-12-31" } = query;
  for (const day of [since, until]) checkDay(day);
  if (since > until) throw invalid(`The first day, ${since}, is after the last, ${until}. Swap them.`);
  const unknown = by.find((dimension) => !DIMENSIONS.includes(dimension));
  if (unknown !== undefined) throw invalid(`Usage has no "${unknown}" to group by. Use ${DIMENSIONS.join(", ")}.`);

  const differsAt = [...since].findIndex((character, index) => character !== until[index]);
  const prefix = differsAt < 0 ? since : since.slice(0, differsAt);
  const cells = await (query.counted ? countedCells(store, prefix) : currentCells(store, prefix, query.rebuild));
  const filters = (["tenant", "user", "agent", "version"] as const).filter((name) => query[name] !== undefined);
  const groups = new Map<string, Figures>();
  const total = { ...NO_FIGURES };
  for (const stored of cells) {
    const cell = { ...stored, user: stored.user ?? "" };
    if (cell.day < since || cell.day > until || filters.some((name) => cell[name] !== query[name])) continue;
    const key = by.map((dimension) => cell[dimension]).join("\0");
    const group = groups.get(key) ?? { ...Object.fromEntries(by.map((name) => [name, cell[name]])), ...NO_FIGURES };
    groups.set(key, group);
    for (const sum of [group, total]) addFigures(sum, cell);
  }
  const sorted = [...groups].sort(([one], [other]) => (one < other ? -1 : 1));
  return { rows: sorted.map(([, figures]) => rowOf(figures)), total: rowOf(total) };
}

/** Rounds away the dust that sums of fractions leave. */
const rowOf = (figures: Figures): UsageRow => ({
  ...figures,
  cost: Number(figures.cost.toFixed(9)),
  sandboxSeconds: Number(figures.sandboxSeconds.toFixed(3)),
  cachedShare: figures.cachedTokens / (figures.inputTokens || 1),
});

function checkDay(day: string): void {
  if (new Date(day).toJSON()?.slice(0, 10) !== day) throw invalid(`"${day}" is not a day. Write it as in 2026-01-31.`);
}

const invalid = (message: string) => new PerdureError("invalid-query", message);
