// What the totals are made of, by one dimension. A row opens its sessions, and a session opens itself.

import { useEffect, useRef } from "preact/hooks";
import { pause } from "../../src/client/transport.ts";
import type { Chart, ChartRow } from "../../src/host/charts.ts";
import type { Dimension } from "../../src/observe/usage.ts";
import { amountOf, type Figures, type Measure, NO_FIGURES } from "../../src/transcript/figures.ts";
import { downloadCsv } from "../csv.ts";
import { dayName, grouped } from "../format.ts";
import { useKept } from "../kept.ts";
import { LIVE_MS, useAction } from "../loading.ts";
import { Loading, LoadProblem, Problem } from "../parts/states.tsx";
import { Tabs } from "../parts/tabs.tsx";
import { hrefWith, open, type Query, sessionHref } from "../place.ts";
import { getChart, MEASURE_NAMES, MEASURES, NONE, shown, type UsageScope, useChart } from "./report.ts";

const TABS: Record<Dimension, string> = {
  agent: "Agent",
  version: "Version",
  model: "Model",
  tenant: "Tenant",
  user: "User",
  day: "Day",
  session: "Session",
};
const PAGE = 50;

interface Props {
  query: Query;
  scope: UsageScope;
  measure: Measure;
  operator: boolean;
}

export function Breakdown({ query, scope, measure, operator }: Props) {
  const tabs = (Object.keys(TABS) as Dimension[]).filter((name) => operator || name !== "tenant");
  const tab = tabs.find((name) => name === query.by) ?? "agent";
  const by: Dimension[] = tab === "version" ? ["agent", "version"] : [tab];
  const request = { ...scope, by, largest: tab === "day" ? undefined : measure };
  const [limit, setLimit] = useKept(`rows by ${tab}`, PAGE);
  const { value, error } = useChart({ ...request, limit });
  const exporting = useAction();
  const heading = useRef<HTMLHeadingElement>(null);
  // A link that was followed goes with the figures that it stood among, so the keyboard goes on from here.
  useEffect(() => {
    if (document.activeElement === document.body) heading.current?.focus({ preventScroll: true });
  }, [JSON.stringify(request)]);

  async function exportAll() {
    let chart = await getChart(request);
    // A file cannot say that its figures will grow, so it waits for the count to end.
    while (chart.partial) chart = await pause(LIVE_MS).then(() => getChart(request));
    const texts: (Dimension | "title")[] = tab === "session" ? ["tenant", "session", "title"] : by;
    const numbers = Object.keys(NO_FIGURES) as (keyof Figures)[];
    downloadCsv(`usage-by-${tab}-${scope.since}-to-${scope.until}.csv`, [
      [...texts, ...numbers],
      ...chart.rows.map((row) => [...texts.map((name) => row[name] ?? ""), ...numbers.map((name) => row[name])]),
    ]);
  }

  return (
    <section class="card breakdown">
      <header>
        <h2 ref={heading} tabIndex={-1}>
          By {tab} <small>{describe(scope)}</small>
        </h2>
        <button type="button" disabled={exporting.busy} onClick={() => exporting.run(exportAll)}>
          Export CSV
        </button>
      </header>
      <Tabs names={tabs} labels={TABS} chosen={tab} onChoose={(by) => open({ by })} />
      <Problem error={exporting.error} />
      <LoadProblem error={error} />
      {!value && !error && <Loading />}
      {value && <Table chart={value} tab={tab} by={by} measure={measure} />}
      {value && value.count > value.rows.length && (
        <button type="button" class="more" onClick={() => setLimit(limit * 2)}>
          Show more of {grouped(value.count)}
        </button>
      )}
    </section>
  );
}

function describe({ since, until, ...filters }: UsageScope): string {
  const days = since === until ? dayName(since) : `${dayName(since)} to ${dayName(until)}`;
  return [days, ...Object.entries(filters).map(([name, value]) => value || `no ${name}`)].join(" · ");
}

function Table({ chart, tab, by, measure }: { chart: Chart; tab: Dimension; by: Dimension[]; measure: Measure }) {
  const top = Math.max(...chart.rows.map((row) => amountOf(row, measure))) || 1;
  const classOf = (name: Measure) => (name === measure ? "number" : "number muted wide");
  return (
    <table class="rows">
      <thead>
        <tr>
          <th>{TABS[tab]}</th>
          {MEASURE_NAMES.map((name) => (
            <th key={name} class={classOf(name)}>
              {MEASURES[name].label}
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {chart.rows.map((row, at) => (
          <tr key={JSON.stringify([row.tenant, ...by.map((name) => row[name] || at)])}>
            <td>
              {tab === "session" ? <SessionLink row={row} /> : <FilterLink row={row} by={by} />}
              <i style={{ width: `${(100 * amountOf(row, measure)) / top}%` }} />
            </td>
            {MEASURE_NAMES.map((name) => (
              <td key={name} class={classOf(name)}>
                {shown(row, name)}
              </td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  );
}

function SessionLink({ row: { tenant = "", session, title } }: { row: ChartRow }) {
  if (!session) return <span class="muted">Deleted or not visible to you</span>;
  return (
    <>
      <a class="clipped" href={sessionHref({ tenant, session })}>
        {title ?? session}
      </a>
      <small class="clipped">
        {tenant} / {session}
      </small>
    </>
  );
}

function FilterLink({ row, by }: { row: ChartRow; by: Dimension[] }) {
  const { day } = row;
  const filters = day
    ? { since: day, until: day, days: undefined }
    : Object.fromEntries(by.map((name) => [name, row[name] || NONE]));
  return (
    <a class="clipped" href={hrefWith({ ...filters, by: "session" })}>
      {day ? dayName(day) : by.map((name) => row[name] || `(no ${name})`).join(" ")}
    </a>
  );
}
