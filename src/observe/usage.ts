import { PerdureError } from "../core/errors.ts";
import type { Store } from "../store/store.ts";
import { readCells } from "../store/usage-index.ts";
import { addFigures, amountOf, type Figures, NO_FIGURES } from "../transcript/figures.ts";

export const DIMENSIONS = ["day", "tenant", "user", "agent", "version", "model", "session"] as const;
export type Dimension = (typeof DIMENSIONS)[number];

const FILTERS = ["tenant", "user", "agent", "version", "model"] as const;
const LOOKUPS_AT_ONCE = 100;

export interface UsageQuery {
  /** What the rows are grouped by: the day, by default. Rows by session also name their tenant. */
  by?: readonly Dimension[];
  /** The first and the last day, in UTC, as in `2026-01-31`. */
  since?: string;
  until?: string;
  /** Every tenant, if absent. */
  tenant?: string;
  user?: string;
  agent?: string;
  version?: string;
  model?: string;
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
  const { rows, total } = await usageBySessionId(store, query);
  const by = groupingOf(query);
  if (by.includes("session")) await nameSessions(store, rows);
  const keyed = rows.map((row) => [keyOf(row, by), row] as const);
  return { rows: keyed.sort(([one], [other]) => (one < other ? -1 : 1)).map(([, row]) => row), total };
}

/** As `usage`, but in no order, and a row's `session` is an id. Looking up names is the slow part of a long report. */
export async function usageBySessionId(store: Store, query: UsageQuery): Promise<UsageReport> {
  const by = groupingOf(query);
  const { since = "0000-01-01", until = "9999-12-31" } = query;
  for (const day of [since, until]) checkDay(day);
  if (since > until) throw invalid(`The first day, ${since}, is after the last, ${until}. Swap them.`);
  const unknown = by.find((dimension) => !DIMENSIONS.includes(dimension));
  if (unknown !== undefined) throw invalid(`Usage has no "${unknown}" to group by. Use ${DIMENSIONS.join(", ")}.`);

  const differsAt = [...since].findIndex((character, index) => character !== until[index]);
  const prefix = differsAt < 0 ? since : since.slice(0, differsAt);
  const { rebuild, counted } = query;
  const cells = await readCells(store, prefix, { rebuild, counted, bySession: by.includes("session") });
  const filters = FILTERS.filter((name) => query[name] !== undefined);
  const groups = new Map<string, Figures>();
  const total = { ...NO_FIGURES };
  for (const cell of cells) {
    if (cell.day < since || cell.day > until || filters.some((name) => (cell[name] ?? "") !== query[name])) continue;
    const key = keyOf(cell, by);
    const group = groups.get(key) ?? {
      ...Object.fromEntries(by.map((name) => [name, cell[name] ?? ""])),
      ...NO_FIGURES,
    };
    groups.set(key, group);
    for (const sum of [group, total]) addFigures(sum, cell);
  }
  return { rows: [...groups.values()].map(rowOf), total: rowOf(total) };
}

/** Replaces each row's session id with the session's name, or with "" if it was deleted. Gives the titles. */
export async function nameSessions(store: Store, rows: UsageRow[]): Promise<(string | undefined)[]> {
  const titles: (string | undefined)[] = [];
  for (let start = 0; start < rows.length; start += LOOKUPS_AT_ONCE) {
    const lookups = rows.slice(start, start + LOOKUPS_AT_ONCE).map(async (row) => {
      const found = await store.find(row.tenant ?? "", { id: row.session ?? "" });
      row.session = found?.name ?? "";
      return found?.index.title;
    });
    titles.push(...(await Promise.all(lookups)));
  }
  return titles;
}

const groupingOf = ({ by = ["day"] }: UsageQuery): readonly Dimension[] =>
  by.includes("session") && !by.includes("tenant") ? [...by, "tenant"] : by;

const keyOf = (row: { [D in Dimension]?: string }, by: readonly Dimension[]) =>
  by.map((dimension) => row[dimension] ?? "").join("\0");

/** Rounds off floating-point error. */
const rowOf = (figures: Figures): UsageRow => ({
  ...figures,
  cost: Number(figures.cost.toFixed(9)),
  sandboxSeconds: Number(figures.sandboxSeconds.toFixed(3)),
  cachedShare: amountOf(figures, "cached"),
});

function checkDay(day: string): void {
  if (new Date(day).toJSON()?.slice(0, 10) !== day) throw invalid(`"${day}" is not a day. Write it as in 2026-01-31.`);
}

const invalid = (message: string) => new PerdureError("invalid-query", message);
