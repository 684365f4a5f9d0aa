import { useRef } from "preact/hooks";
import type { UsageRow } from "../../src/observe/usage.ts";
import type { Measure } from "../../src/transcript/figures.ts";
import { counted } from "../format.ts";
import { DayField } from "../parts/select.tsx";
import { Empty, Loading, LoadProblem } from "../parts/states.tsx";
import { type Query, replaceQuery } from "../place.ts";
import { Breakdown } from "./breakdown.tsx";
import { DayChart } from "./day-chart.tsx";
import { Filter } from "./filter.tsx";
import { lastDays, MEASURE_NAMES, MEASURES, scopeOf, shown, type UsageScope, useChart } from "./report.ts";

const PERIODS = [1, 7, 30, 90, 365];

export function UsagePage({ query, operator }: { query: Query; operator: boolean }) {
  const scope = scopeOf(query);
  const { value, error } = useChart({ ...scope, by: ["day"] });
  // With only local models, a chart of cost is empty. The ref holds the choice while the next figures load.
  const usual = useRef<Measure>("cost");
  if (value) usual.current = value.total.unpriced && !value.total.cost ? "tokens" : "cost";
  const measure = MEASURE_NAMES.find((name) => name === query.measure) ?? usual.current;
  const filter = { query, scope };
  const isEmpty = value?.count === 0 && !value.partial;
  return (
    <div class="page">
      <header class="page-head">
        <h1>Usage</h1>
        <Period scope={scope} />
      </header>
      <div class="filters">
        {operator && <Filter name="tenant" {...filter} />}
        <Filter name="agent" {...filter} />
        {query.version && <Filter name="version" {...filter} />}
        <Filter name="model" {...filter} />
        <Filter name="user" {...filter} />
      </div>
      <LoadProblem error={error} />
      {value?.partial && (
        <p class="working" role="status">
          Still counting, from the latest sessions back. These figures will grow.
        </p>
      )}
      {isEmpty && (
        <Empty icon="usage" title="Nothing was used in this period">
          Charts appear with the first reply or call. Try a longer period, or fewer filters.
        </Empty>
      )}
      {!isEmpty && (value || !error) && (
        <>
          <Totals total={value?.total} chosen={measure} />
          {scope.since !== scope.until && (
            <section class="card chart">
              <h2>
                {MEASURES[measure].label} by day <small>UTC</small>
              </h2>
              {value ? <DayChart scope={scope} rows={value.rows} measure={measure} /> : <Loading />}
            </section>
          )}
          <Breakdown query={query} scope={scope} measure={measure} operator={operator} />
        </>
      )}
      {value && value.total.unpriced > 0 && (
        <p class="muted">The cost leaves out {counted(value.total.unpriced, "request")} with no known price.</p>
      )}
    </div>
  );
}

function Period({ scope: { since, until } }: { scope: UsageScope }) {
  const days = PERIODS.find((count) => since === lastDays(count) && until === lastDays(1));
  const choose = (range: Query) => replaceQuery({ since, until, days: undefined, ...range });
  return (
    <div class="filters">
      <select
        aria-label="Period"
        value={days ?? ""}
        onChange={({ currentTarget }) => choose({ days: currentTarget.value, since: undefined, until: undefined })}
      >
        {!days && <option value="">Chosen days (UTC)</option>}
        {PERIODS.map((count) => (
          <option key={count} value={count}>
            {count === 1 ? "Today (UTC)" : `Last ${count} days`}
          </option>
        ))}
      </select>
      <DayField label="From" value={since} onChange={(day) => day && choose({ since: day })} />
      <DayField label="To" value={until} onChange={(day) => day && choose({ until: day })} />
    </div>
  );
}

const Totals = ({ total, chosen }: { total?: UsageRow; chosen: Measure }) => (
  <div class="totals" aria-busy={!total}>
    {MEASURE_NAMES.map((measure) => (
      <button
        key={measure}
        type="button"
        class="card"
        aria-pressed={measure === chosen}
        onClick={() => replaceQuery({ measure })}
      >
        <small>{MEASURES[measure].label}</small>
        <strong>{total ? shown(total, measure) : "…"}</strong>
      </button>
    ))}
  </div>
);
