// All use of OpenTelemetry's packages. Installed, they would take tens of megabytes, so the build bundles the part that
// is needed into one file, which runs on a thread of its own once there is something to send.

/*! This bundle holds parts of OpenTelemetry JS. Copyright The OpenTelemetry Authors.
    Licensed under the Apache License 2.0: https://www.apache.org/licenses/LICENSE-2.0 */

import { parentPort, workerData } from "node:worker_threads";
import { type HrTime, ROOT_CONTEXT, SpanKind, SpanStatusCode, TraceFlags } from "@opentelemetry/api";
import { ExportResultCode } from "@opentelemetry/core";
import { OTLPMetricExporter as JsonMetrics } from "@opentelemetry/exporter-metrics-otlp-http";
import { OTLPMetricExporter as ProtobufMetrics } from "@opentelemetry/exporter-metrics-otlp-proto";
import { OTLPTraceExporter as JsonTraces } from "@opentelemetry/exporter-trace-otlp-http";
import { OTLPTraceExporter as ProtobufTraces } from "@opentelemetry/exporter-trace-otlp-proto";
import { defaultResource, detectResources, envDetector, resourceFromAttributes } from "@opentelemetry/resources";
import { MeterProvider, PeriodicExportingMetricReader } from "@opentelemetry/sdk-metrics";
import { type ReadableSpan, SamplingDecision, TraceIdRatioBasedSampler } from "@opentelemetry/sdk-trace";
import type { Attributes } from "./conventions.ts";
import type { OtlpSettings } from "./environment.ts";
import type { WorkerReply, WorkerRequest } from "./export-worker.ts";
import type { TraceSpan } from "./traces.ts";

const BATCH = 512;
const SCOPE = { name: "perdure", schemaUrl: "https://opentelemetry.io/schemas/1.41.0" };
const LABELS = [
  "gen_ai.operation.name",
  "gen_ai.provider.name",
  "gen_ai.request.model",
  "gen_ai.agent.name",
  "gen_ai.tool.name",
  "error.type",
];

/** The conventions' buckets: each is a fixed multiple of the last. */
const buckets = (first: number, factor: number) => ({
  explicitBucketBoundaries: Array.from({ length: 14 }, (_, index) => first * factor ** index),
});

const hrTime = (milliseconds: number): HrTime => [
  Math.floor(milliseconds / 1000),
  Math.floor((milliseconds % 1000) * 1e6),
];

type Actions = Record<WorkerRequest["action"], (spans: TraceSpan[]) => Promise<void>>;

function connect({ traces, metrics, ratio, metricDelay }: OtlpSettings): Actions {
  const resource = defaultResource()
    .merge(resourceFromAttributes({ "service.name": "perdure" }))
    .merge(detectResources({ detectors: [envDetector] }));
  const exporter = traces && (traces === "http/json" ? new JsonTraces() : new ProtobufTraces());
  const sampler = new TraceIdRatioBasedSampler(ratio);
  const isKept = ({ traceId }: TraceSpan) =>
    ratio >= 1 || sampler.shouldSample(ROOT_CONTEXT, traceId).decision === SamplingDecision.RECORD_AND_SAMPLED;
  const meters =
    metrics && metersOf(metrics === "http/json" ? new JsonMetrics() : new ProtobufMetrics(), resource, metricDelay);

  return {
    async send(spans) {
      const kept = spans.filter(isKept);
      for (let first = 0; exporter && first < kept.length; first += BATCH) {
        const batch = kept.slice(first, first + BATCH).map((span) => readable(span, resource));
        await new Promise<void>((resolve, reject) =>
          exporter.export(batch, ({ code, error }) => (code === ExportResultCode.SUCCESS ? resolve() : reject(error))),
        );
      }
    },
    async measure(spans) {
      if (meters) for (const span of spans) meters.measure(span);
    },
    async close() {
      await Promise.all([exporter?.shutdown(), meters?.provider.shutdown()]);
    },
  };
}

type Resource = ReadableSpan["resource"];

function readable(span: TraceSpan, resource: Resource): ReadableSpan {
  const { name, client, attributes, traceId, spanId, parentId, start, end, message } = span;
  const context = { traceId, spanId, traceFlags: TraceFlags.SAMPLED };
  return {
    name,
    kind: client ? SpanKind.CLIENT : SpanKind.INTERNAL,
    spanContext: () => context,
    parentSpanContext: parentId ? { ...context, spanId: parentId } : undefined,
    startTime: hrTime(start),
    endTime: hrTime(end),
    duration: hrTime(end - start),
    status: attributes["error.type"] ? { code: SpanStatusCode.ERROR, message } : { code: SpanStatusCode.UNSET },
    attributes,
    links: [],
    events: [],
    ended: true,
    resource,
    instrumentationScope: SCOPE,
    droppedAttributesCount: 0,
    droppedEventsCount: 0,
    droppedLinksCount: 0,
  };
}

function metersOf(exporter: JsonMetrics | ProtobufMetrics, resource: Resource, exportIntervalMillis: number) {
  // Totals start from zero in each process, and only this keeps two processes' totals apart.
  const instance = resourceFromAttributes({ "service.instance.id": crypto.randomUUID() }).merge(resource);
  const reader = new PeriodicExportingMetricReader({ exporter, exportIntervalMillis });
  const provider = new MeterProvider({ resource: instance, readers: [reader] });
  const meter = provider.getMeter(SCOPE.name, undefined, { schemaUrl: SCOPE.schemaUrl });
  const duration = meter.createHistogram("gen_ai.client.operation.duration", { unit: "s", advice: buckets(0.01, 2) });
  const tokens = meter.createHistogram("gen_ai.client.token.usage", { unit: "{token}", advice: buckets(1, 4) });
  const cost = meter.createCounter("perdure.cost", { unit: "{USD}" });
  const crashes = meter.createCounter("perdure.crashes", { unit: "{crash}" });

  function measure({ name, attributes, start, end }: TraceSpan): void {
    const labels: Attributes = {};
    for (const label of LABELS) if (attributes[label] !== undefined) labels[label] = attributes[label];
    if (name === "crash") crashes.add(1, labels);
    if (labels["gen_ai.operation.name"]) duration.record((end - start) / 1000, labels);
    for (const type of ["input", "output"]) {
      const count = attributes[`gen_ai.usage.${type}_tokens`];
      if (typeof count === "number") tokens.record(count, { ...labels, "gen_ai.token.type": type });
    }
    if (typeof attributes["perdure.cost"] === "number") cost.add(attributes["perdure.cost"], labels);
  }
  return { provider, measure };
}

const actions = connect(workerData);
let last = Promise.resolve();
parentPort?.on("message", ({ action, batches }: WorkerRequest) => {
  last = last
    .then(() => actions[action](batches.flatMap((batch) => JSON.parse(batch))))
    .then(
      (): WorkerReply => undefined,
      (error): WorkerReply =>
        typeof error?.code === "number" ? `status ${error.code}` : `${error?.message || error?.code}`,
    )
    .then((reply) => parentPort?.postMessage(reply));
});
