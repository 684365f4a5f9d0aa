export { type Span, timeline } from "../transcript/timeline.ts";
export { type Case, loadCases } from "./evals/cases.ts";
export { type EvalOptions, type EvalReport, evaluate } from "./evals/evaluate.ts";
export { junit, trajectories } from "./evals/formats.ts";
export type { GradeFunction } from "./evals/graders.ts";
export { type ReplayOptions, type ReplayReport, replay } from "./replay.ts";
export { exportTraces, telemetry } from "./telemetry/exporter.ts";
export { type UsageQuery, type UsageReport, type UsageRow, usage } from "./usage.ts";
