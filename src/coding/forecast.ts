import { apply } from "../core/fold.ts";
import { initialState } from "../core/state.ts";
import { addUsage, NO_USAGE, tokensOf } from "../core/usage.ts";
import type { Event, Usage } from "../index.ts";
import { GOAL, type Goal } from "./goal/features.ts";
import type { Todo } from "./knowledge/todos.ts";

interface Range {
  low: number;
  high: number;
}

/** An estimate for the rest of a todo or feature list, based on its finished items. */
export interface Forecast {
  list: "todos" | "features";
  done: number;
  left: number;
  tokens: Range;
  /** In US dollars. Absent when the price is unknown. */
  cost?: Range;
}

/** The namespaces of the records that a forecast can be made from. */
export const FORECAST_NAMESPACES = [GOAL, "todos"];
/** Until one item is finished, each is estimated at between 1 and this many times the usage so far. */
const UNMEASURED_FACTOR = 5;

interface Tally extends Pick<Forecast, "list" | "done" | "left"> {
  /** The session's usage when the list began, or last had an item finished. */
  since: Usage;
  /** What each finished item took. */
  samples: { usage: Usage; items: number }[];
}

/** Forecasts from a session's whole log, if its latest list is unfinished. */
export function forecast(events: Iterable<Event>): Forecast | undefined {
  const state = initialState();
  let tally: Tally | undefined;
  for (const event of events) {
    apply(state, event);
    // A fork's usage begins again from nothing.
    if (event.type === "session.forked" && tally) tally.since = NO_USAGE;
    const counts = event.type === "record" ? countsOf(event.data.namespace, event.data.value) : undefined;
    if (!counts) continue;
    if (!tally?.left || tally.list !== counts.list) tally = { ...counts, since: state.usage, samples: [] };
    const usage = addUsage(state.usage, tally.since, -1);
    const items = counts.done - tally.done;
    if (items > 0 && tokensOf(usage) > 0)
      tally = { ...tally, since: state.usage, samples: [...tally.samples, { usage, items }] };
    Object.assign(tally, counts);
  }
  if (!tally?.left || !tokensOf(state.usage)) return undefined;

  const { list, done, left, samples } = tally;
  const rangeOf = (measure: (usage: Usage) => number): Range => {
    const each = samples.flatMap(({ usage, items }) => Array<number>(items).fill(measure(usage) / items));
    const { low, high } = each.length
      ? spread(each)
      : { low: measure(state.usage), high: measure(state.usage) * UNMEASURED_FACTOR };
    return { low: low * left, high: high * left };
  };
  const { low, high } = rangeOf(tokensOf);
  const cost = state.usage.cost === undefined ? undefined : rangeOf((usage) => usage.cost ?? 0);
  return { list, done, left, tokens: { low: Math.round(low), high: Math.round(high) }, cost };
}

/** The range from the cheapest item to the most expensive, widened while there are few samples. */
function spread(each: number[]): Range {
  const mean = each.reduce((sum, one) => sum + one, 0) / each.length;
  const margin = 1 + 1 / Math.sqrt(each.length);
  return { low: Math.min(...each, mean / margin), high: Math.max(...each, mean * margin) };
}

function countsOf(namespace: string, value: unknown): Pick<Forecast, "list" | "done" | "left"> | undefined {
  const items: unknown = namespace === GOAL ? (value as Goal | null)?.features : value;
  if (!FORECAST_NAMESPACES.includes(namespace) || !Array.isArray(items)) return undefined;
  const done = items.filter((item?: Todo & { passing: boolean }) => item?.passing || item?.status === "done").length;
  return { list: namespace === GOAL ? "features" : "todos", done, left: items.length - done };
}
