import type { EvalReport } from "../../observe/evals/evaluate.ts";
import { failureOf } from "../../observe/evals/formats.ts";
import type { Estimate, Summary } from "../../observe/evals/statistics.ts";
import type { Trial } from "../../observe/evals/trial.ts";
import { describeCost, formatNumber, pluralise } from "../format.ts";
import { excerpt, paint, table } from "../output.ts";

const COLOURS = { passed: "green", failed: "red", error: "yellow" } as const;

export function describeTrial(trial: Trial): string {
  const { outcome, version, repeat, session } = trial;
  const line = `${paint(COLOURS[outcome], outcome.padEnd(6))}  ${excerpt(`${trial.case} #${repeat} · ${version} · ${session}`, 200)}`;
  return outcome === "passed" ? line : `${line}\n        ${excerpt(failureOf(trial), 400)}`;
}

export function describeReport({ candidate, baseline, difference, trials }: EvalReport): string {
  const summaries = baseline ? [baseline, candidate] : [candidate];
  const score = (name: string, { version }: Summary) => {
    const graded = trials.filter(
      (trial) => trial.case === name && trial.version === version && trial.outcome !== "error",
    );
    return `${graded.filter(({ outcome }) => outcome === "passed").length}/${graded.length}`;
  };
  const figure = (label: string, show: (summary: Summary) => string) => [label, ...summaries.map(show)];
  const rows = [
    figure("CASE", ({ version }) => excerpt(version)),
    ...[...new Set(trials.map((trial) => trial.case))].map((name) => figure(excerpt(name), (one) => score(name, one))),
    [],
    figure(
      "pass rate",
      ({ passRate: { value, low, high } }) => `${points(value)}% (${points(low)} to ${points(high)})`,
    ),
    figure("cost a trial", ({ cost }) => describeCost(cost)),
    figure("tokens a trial", ({ tokens }) => formatNumber(tokens)),
    figure("steps a trial", ({ steps }) => steps.toFixed(1)),
  ];
  const errors = trials.filter(({ outcome }) => outcome === "error").length;
  const labelled = trials.filter(({ grades }) => grades.some(({ by }) => by === "model-labelled")).length;
  return [
    table(rows),
    "\nIn brackets: the 95% interval.",
    difference && describeDifference(difference),
    labelled && `Model-labelled: ${pluralise(labelled, "trial")} of ${trials.length}.`,
    errors && `Not counted: ${pluralise(errors, "trial")} with an error. The same command tries only those again.`,
  ]
    .filter(Boolean)
    .join("\n");
}

const points = (share: number) => Math.round(100 * share);
const signed = (share: number) => `${points(share) > 0 ? "+" : ""}${points(share)}`;

function describeDifference({ value, low, high }: Estimate): string {
  const verdict = low > 0 ? "It is better." : high < 0 ? "It is worse." : "These trials do not tell the two apart.";
  return `Against the baseline: ${signed(value)} points (${signed(low)} to ${signed(high)}). ${verdict}`;
}
