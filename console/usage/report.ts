// What the usage page asks the server, and how it shows each measure.

import { useEffect } from "preact/hooks";
import type { Chart, ChartQuery } from "../../src/host/charts.ts";
import type { Dimension } from "../../src/observe/usage.ts";
import { amountOf, type Figures, type Measure } from "../../src/transcript/figures.ts";
import { get } from "../api.ts";
import { compact, dollars, duration, grouped, percent } from "../format.ts";
import { LIVE_MS, useLoaded } from "../loading.ts";
import type { Query } from "../place.ts";

export const MEASURES: Record<Measure, { label: string; show(amount: number): string }> = {
  cost: { label: "Cost", show: dollars },
  tokens: { label: "Tokens", show: compact },
  cached: { label: "Cached share", show: percent },
  sandbox: { label: "Sandbox time", show: (seconds) => duration(seconds * 1000) },
  calls: { label: "Calls", show: (count) => grouped(Math.round(count)) },
};
export const MEASURE_NAMES = Object.keys(MEASURES) as Measure[];

export function shown(figures: Figures, measure: Measure): string {
  if (measure === "cost" && figures.unpriced) return figures.cost ? `${dollars(figures.cost)}+` : "No price";
  return MEASURES[measure].show(amountOf(figures, measure));
}

/** In an address, where an empty value means no filter, this selects the usage that has no user, model or version. */
export const NONE = "(none)";
const FILTERS = ["tenant", "agent", "version", "model", "user"] as const;

export const DAY_MS = 86_400_000;
export const dayOf = (time: number) => new Date(time).toISOString().slice(0, 10);
export const lastDays = (count: number) => dayOf(Date.now() - (count - 1) * DAY_MS);

export type UsageScope = Pick<ChartQuery, (typeof FILTERS)[number]> & { since: string; until: string };

/** The days and filters that an address selects. Without dates, it is the last `days` days. */
export function scopeOf(query: Query): UsageScope {
  const days = /^[1-9]\d{0,3}$/.test(query.days ?? "") ? Number(query.days) : 30;
  const scope: UsageScope = { since: query.since || lastDays(days), until: query.until || lastDays(1) };
  for (const name of FILTERS) if (query[name]) scope[name] = query[name] === NONE ? "" : query[name];
  return scope;
}

type ChartRequest = Partial<UsageScope> & Pick<ChartQuery, "largest" | "limit"> & { by: Dimension[] };

export const getChart = ({ by, ...query }: ChartRequest, signal?: AbortSignal) =>
  get<Chart>(["console", "usage"], { query: { ...query, by: by.join() }, signal });

const REFRESH_MS = 15_000;

/** It has no value while it loads for a new request, so figures never stand under a filter that is not theirs. */
export function useChart({ limit, ...request }: ChartRequest, every = REFRESH_MS) {
  const { value, error, stale, reload } = useLoaded(
    (signal) => getChart({ ...request, limit }, signal),
    request,
    every,
    limit,
  );
  // The server may still be counting.
  useEffect(() => {
    const timer = value?.partial ? setTimeout(reload, LIVE_MS) : undefined;
    return () => clearTimeout(timer);
  }, [value]);
  return { value: stale ? undefined : value, error };
}
