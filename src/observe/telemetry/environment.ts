import { PerdureError } from "../../core/errors.ts";

const PROTOCOLS = ["http/protobuf", "http/json"] as const;
export type Protocol = (typeof PROTOCOLS)[number];

/** What the standard variables ask for. The exporters themselves read the endpoints, headers and certificates. */
export interface OtlpSettings {
  /** Absent for a signal that is not sent. */
  traces?: Protocol;
  metrics?: Protocol;
  /** The share of traces that is kept. */
  ratio: number;
  content: boolean;
  /** Milliseconds between exports of spans, and of metrics. */
  spanDelay: number;
  metricDelay: number;
}

const variable = (name: string) => process.env[`OTEL_${name}`]?.trim() || undefined;
const lowercased = (name: string) => variable(name)?.toLowerCase();
const delay = (name: string, fallback: number) => (Number(variable(name)) > 0 ? Number(variable(name)) : fallback);

/** Undefined unless an endpoint or an exporter is named, so that nothing is sent by default. */
export function otlpSettings(): OtlpSettings | undefined {
  if (lowercased("SDK_DISABLED") === "true") return undefined;
  const [traces, metrics] = [protocolOf("TRACES"), protocolOf("METRICS")];
  if (!traces && !metrics) return undefined;
  return {
    traces,
    metrics,
    ratio: ratioOf(lowercased("TRACES_SAMPLER")),
    content: /^(true|span_only|span_and_event)$/.test(
      lowercased("INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT") ?? "",
    ),
    spanDelay: delay("BSP_SCHEDULE_DELAY", 5000),
    metricDelay: delay("METRIC_EXPORT_INTERVAL", 60_000),
  };
}

function protocolOf(signal: "TRACES" | "METRICS"): Protocol | undefined {
  const nameOf = (setting: string) => [`EXPORTER_OTLP_${signal}_${setting}`, `EXPORTER_OTLP_${setting}`].find(variable);
  const endpoint = nameOf("ENDPOINT");
  const exporters = lowercased(`${signal}_EXPORTER`)?.split(/\s*,\s*/) ?? (endpoint ? ["otlp"] : []);
  if (!exporters.includes("otlp")) return undefined;
  // The exporters would silently fall back to localhost.
  const url = endpoint && variable(endpoint);
  if (url && !(/^https?:\/\//i.test(url) && URL.canParse(url))) {
    throw invalid(`OTEL_${endpoint} is not an http or https URL. Write it as in http://localhost:4318.`);
  }
  const setting = nameOf("PROTOCOL");
  const protocol = PROTOCOLS.find((known) => !setting || known === lowercased(setting));
  if (protocol) return protocol;
  throw invalid(`OTEL_${setting} must be ${PROTOCOLS.join(" or ")}. A collector usually takes those on port 4318.`);
}

function ratioOf(sampler = ""): number {
  if (sampler.endsWith("always_off")) return 0;
  const ratio = Number(variable("TRACES_SAMPLER_ARG"));
  return sampler.endsWith("traceidratio") && ratio >= 0 ? ratio : 1;
}

const invalid = (message: string) => new PerdureError("invalid-telemetry", message);
