export { type Span, timeline } from "./timeline.ts";
export { type UsageQuery, type UsageReport, type UsageRow, usage } from "./usage.ts";
