import { useState } from "preact/hooks";
import type { UsageRow } from "../../src/observe/usage.ts";
import { addFigures, amountOf, type Measure, NO_FIGURES } from "../../src/transcript/figures.ts";
import { dayName } from "../format.ts";
import { hrefWith } from "../place.ts";
import { DAY_MS, dayOf, MEASURES, shown, type UsageScope } from "./report.ts";

/** In a longer range, a bar stands for several days. */
const MOST_BARS = 100;

/** The least round number that is as large. */
function ceiling(amount: number): number {
  const power = 10 ** Math.floor(Math.log10(amount || 1));
  return power * ([1, 2, 4, 6, 8].find((step) => step * power >= amount) ?? 10);
}

function barsOf({ since, until }: UsageScope, rows: UsageRow[]) {
  const [start, end] = [Date.parse(since), Date.parse(until)];
  const span = end + DAY_MS - start;
  const width = DAY_MS * Math.ceil(span / DAY_MS / MOST_BARS);
  const bars = Array.from({ length: Math.ceil(span / width) }, (_, at) => ({
    since: dayOf(start + at * width),
    until: dayOf(Math.min(end, start + (at + 1) * width - DAY_MS)),
    figures: { ...NO_FIGURES },
  }));
  for (const row of rows) {
    const bar = bars[Math.floor((Date.parse(row.day ?? "") - start) / width)];
    if (bar) addFigures(bar.figures, row);
  }
  return bars;
}

/** Each bar opens its days. The chart is one stop for Tab, and the arrow keys move within it. */
export function DayChart({ scope, rows, measure }: { scope: UsageScope; rows: UsageRow[]; measure: Measure }) {
  const bars = barsOf(scope, rows);
  const last = bars.length - 1;
  const [focused, setFocused] = useState(last);
  const top = ceiling(Math.max(...bars.map(({ figures }) => amountOf(figures, measure))));
  function move(event: KeyboardEvent & { currentTarget: HTMLElement }, from: number) {
    const to = { ArrowLeft: from - 1, ArrowRight: from + 1, Home: 0, End: last }[event.key];
    if (to === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    event.currentTarget.closest("ol")?.querySelectorAll("a")[to]?.focus();
  }
  return (
    <div class="plot">
      <div class="scale" aria-hidden="true">
        {[1, 0.5, 0].map((share) => (
          <small key={share}>{MEASURES[measure].show(top * share)}</small>
        ))}
      </div>
      <ol>
        {bars.map(({ since, until, figures }, at) => (
          <li key={since}>
            <a
              href={hrefWith({ since, until, days: undefined, by: since === until ? "session" : "day" })}
              tabIndex={at === Math.min(focused, last) ? 0 : -1}
              onFocus={() => setFocused(at)}
              onKeyDown={(event) => move(event, at)}
            >
              <span class="tip">
                {dayName(since)}
                {until !== since && ` to ${dayName(until)}`}: {shown(figures, measure)}
              </span>
              <i style={{ height: `${(100 * amountOf(figures, measure)) / top}%` }} />
            </a>
          </li>
        ))}
      </ol>
      <div class="axis" aria-hidden="true">
        <small>{dayName(scope.since)}</small>
        <small>{dayName(scope.until)}</small>
      </div>
    </div>
  );
}
