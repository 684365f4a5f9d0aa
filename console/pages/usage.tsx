import type { Figures } from "../../src/host/charts.ts";
import type { Dimension, UsageReport, UsageRow } from "../../src/observe/usage.ts";
import { get } from "../api.ts";
import { compact, counted, dollars, duration, grouped, percent } from "../format.ts";
import { useLoaded, useUntilWhole } from "../loading.ts";
import { Select } from "../parts/select.tsx";
import { Empty, Loading, LoadProblem } from "../parts/states.tsx";
import { type Query, refine } from "../place.ts";

interface Measure {
  label: string;
  of(row: UsageRow): number;
  show(amount: number): string;
}

const COST: Measure = { label: "Cost", of: (row) => row.cost, show: dollars };
const MEASURES: Record<string, Measure> = {
  cost: COST,
  tokens: { label: "Tokens", of: (row) => row.inputTokens + row.outputTokens, show: compact },
  cached: { label: "Cached share", of: (row) => row.cachedShare, show: percent },
  sandbox: { label: "Sandbox time", of: (row) => row.sandboxSeconds, show: (seconds) => duration(seconds * 1000) },
  calls: { label: "Calls", of: (row) => row.calls, show: (count) => grouped(Math.round(count)) },
};

const DAY = 86_400_000;
const SPANS = ["7", "90", "365"];
const REFRESH_MS = 15_000;
const GROUPINGS: Dimension[][] = [["day"], ["tenant"], ["agent"], ["agent", "version"]];
const MOST_RANKED = 12;

export function UsagePage({ query, operator }: { query: Query; operator: boolean }) {
  const length = SPANS.includes(query.days ?? "") ? Number(query.days) : 30;
  const days = Array.from({ length }, (_, n) =>
    new Date(Date.now() - (length - 1 - n) * DAY).toISOString().slice(0, 10),
  );
  const filters = { since: days[0], tenant: query.tenant, agent: query.agent };
  async function load(signal: AbortSignal) {
    const reports: Figures[] = [];
    for (const by of GROUPINGS)
      reports.push(await get(["console", "usage"], { query: { ...filters, by: by.join() }, signal }));
    return reports;
  }
  const { value: [daily, tenants, agents, versions] = [], error, reload } = useLoaded(load, filters, REFRESH_MS);
  useUntilWhole(daily, reload);
  const measure = Object.entries(MEASURES).find(([name]) => name === query.measure)?.[1] ?? COST;
  return (
    <div class="page">
      <header class="page-head">
        <h1>Usage</h1>
        <div class="filters">
          {operator && (
            <Select
              label="Tenant"
              name="tenant"
              query={query}
              unset="All tenants"
              options={tenants?.rows.map((row) => row.tenant) ?? []}
            />
          )}
          <Select
            label="Agent"
            name="agent"
            query={query}
            unset="All agents"
            options={agents?.rows.map((row) => row.agent) ?? []}
          />
          <Select
            label="Period"
            name="days"
            query={query}
            unset="Last 30 days"
            options={SPANS}
            describe={(span) => `Last ${span} days`}
          />
        </div>
      </header>
      <LoadProblem error={error} />
      {!daily && !error && <Loading />}
      {daily?.partial && (
        <p class="working" role="status">
          Still counting, from the latest sessions back. These figures will grow.
        </p>
      )}
      {daily?.rows.length === 0 && !daily.partial && (
        <Empty icon="usage" title="Nothing was used in this period">
          Charts appear with the first reply or call. Try a longer period.
        </Empty>
      )}
      {daily?.rows[0] && (
        <>
          <Totals total={daily.total} chosen={measure} />
          <DayChart days={days} rows={daily.rows} measure={measure} />
          <div class="rankings">
            <Ranking by="tenant" report={tenants} measure={measure} />
            <Ranking by="agent" report={agents} measure={measure} />
            <Ranking by="version" report={versions} measure={measure} />
          </div>
          {daily.total.unpriced > 0 && (
            <p class="muted">The cost leaves out {counted(daily.total.unpriced, "request")} with no known price.</p>
          )}
        </>
      )}
    </div>
  );
}

const Totals = ({ total, chosen }: { total: UsageRow; chosen: Measure }) => (
  <div class="totals">
    {Object.entries(MEASURES).map(([name, measure]) => (
      <button
        key={name}
        type="button"
        class="card"
        aria-pressed={measure === chosen}
        onClick={() => refine({ measure: name })}
      >
        <small>{measure.label}</small>
        <strong>{measure.show(measure.of(total))}</strong>
      </button>
    ))}
  </div>
);

/** The least round number that is as large. */
function ceiling(amount: number): number {
  const power = 10 ** Math.floor(Math.log10(amount || 1));
  return power * ([1, 2, 4, 6, 8].find((step) => step * power >= amount) ?? 10);
}

const dayName = (day = "") =>
  new Date(day).toLocaleDateString("en", { month: "short", day: "numeric", timeZone: "UTC" });

function DayChart({ days, rows, measure }: { days: string[]; rows: UsageRow[]; measure: Measure }) {
  const amounts = new Map(rows.map((row) => [row.day, measure.of(row)]));
  const top = ceiling(Math.max(...amounts.values()));
  return (
    <section class="card chart">
      <h2>
        {measure.label} by day <small>UTC</small>
      </h2>
      <div class="plot">
        <div class="scale" aria-hidden="true">
          {[1, 0.5, 0].map((share) => (
            <small key={share}>{measure.show(top * share)}</small>
          ))}
        </div>
        <ol class={days.length > 90 ? "dense" : undefined}>
          {days.map((day) => (
            <li key={day}>
              <span class="tip">
                {dayName(day)}: {measure.show(amounts.get(day) ?? 0)}
              </span>
              <i style={{ height: `${(100 * (amounts.get(day) ?? 0)) / top}%` }} />
            </li>
          ))}
        </ol>
        <div class="axis" aria-hidden="true">
          {[0, days.length >> 1, -1].map((at) => (
            <small key={at}>{dayName(days.at(at))}</small>
          ))}
        </div>
      </div>
    </section>
  );
}

function Ranking({ by, report, measure }: { by: Dimension; report?: UsageReport; measure: Measure }) {
  const rows = report?.rows.toSorted((one, other) => measure.of(other) - measure.of(one)) ?? [];
  const top = (rows[0] && measure.of(rows[0])) || 1;
  return (
    <section class="card ranking">
      <h2>By {by}</h2>
      <ol>
        {rows.slice(0, MOST_RANKED).map((row) => (
          <li>
            <span class="clipped">
              {row.tenant ?? row.agent} <small>{by === "version" && (row.version || "unversioned")}</small>
            </span>
            <span class="number">{measure.show(measure.of(row))}</span>
            <i style={{ width: `${(100 * measure.of(row)) / top}%` }} />
          </li>
        ))}
      </ol>
      {rows.length > MOST_RANKED && (
        <small>
          And {rows.length - MOST_RANKED} more. <code>perdure usage</code> lists all.
        </small>
      )}
    </section>
  );
}
