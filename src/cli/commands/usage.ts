import { type Command, InvalidArgumentError } from "commander";
import { DIMENSIONS, type Dimension, type UsageQuery, type UsageRow, usage } from "../../observe/usage.ts";
import { type StoreFlags, withStoreFlags } from "../flags.ts";
import { describeCost, formatNumber, pluralise } from "../format.ts";
import { excerpt, inform, print, printJson, table } from "../output.ts";
import { withRuntime } from "../sessions.ts";

const HEADINGS = ["COST", "TOKENS IN", "CACHED", "TOKENS OUT", "REQUESTS", "CALLS", "SANDBOX SECONDS"];

export default (command: Command) =>
  withStoreFlags(command)
    .description("Show cost, tokens, calls and sandbox time")
    .option("--by <dimensions>", `what to group by, with commas: ${DIMENSIONS.join(", ")} (default: day)`, dimensions)
    .option("--since <day>", "the first day in UTC, as in 2026-01-31, or 7d for the last seven", firstDay)
    .option("--until <day>", "the last day")
    .option("--tenant <name>", "only this tenant")
    .option("--user <id>", "only this user")
    .option("--agent <name>", "only this agent")
    .option("--version <version>", "only this version of an agent")
    .option("--model <id>", "only this model")
    .option("--rebuild", "count every log again, and forget deleted sessions")
    .action(async (flags: StoreFlags & UsageQuery) => {
      const { by = ["day"] } = flags;
      const report = await withRuntime(flags, (runtime) => usage(runtime, flags));
      if (flags.json) return printJson(report);
      const { rows, total } = report;
      if (rows.length === 0) return print("No usage was found. It shows here once a session has run.");
      const lines = [
        [...by.map((dimension) => dimension.toUpperCase()), ...HEADINGS],
        ...rows.map((row) => [...by.map((dimension) => excerpt(row[dimension] || "-")), ...cellsOf(row)]),
        [...by.map((_, column) => (column ? "" : "total")), ...cellsOf(total)],
      ];
      await print(table(lines));
      if (total.unpriced) inform(`The cost leaves out ${pluralise(total.unpriced, "request")} with no known price.`);
    });

const cellsOf = (row: UsageRow) => [
  row.unpriced && !row.cost ? "unknown" : `${describeCost(row.cost)}${row.unpriced ? "+" : ""}`,
  formatNumber(row.inputTokens),
  `${Math.floor(100 * row.cachedShare)}%`,
  formatNumber(row.outputTokens),
  formatNumber(row.requests),
  formatNumber(row.calls),
  row.sandboxSeconds.toFixed(1),
];

function dimensions(text: string): Dimension[] {
  return [...new Set(text.toLowerCase().split(","))].map((word) => {
    const dimension = DIMENSIONS.find((known) => known === word.trim());
    if (dimension) return dimension;
    throw new InvalidArgumentError(`Use ${DIMENSIONS.join(", ")}, with commas between them.`);
  });
}

function firstDay(text: string): string {
  const days = Number(/^([1-9]\d{0,3})d$/i.exec(text)?.[1]);
  return days ? new Date(Date.now() - (days - 1) * 86_400_000).toISOString().slice(0, 10) : text;
}
