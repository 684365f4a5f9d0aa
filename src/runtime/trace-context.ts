/** The W3C Trace Context format. Later versions may add fields, and an all-zero id is invalid. */
const TRACEPARENT = /^(?!ff)[\da-f]{2}-((?!0{32})[\da-f]{32})-((?!0{16})[\da-f]{16})-[\da-f]{2}(?:-|$)/;

/** Every copy of OpenTelemetry's API uses these symbols, so the program's own is found without importing it. */
const API = Symbol.for("opentelemetry.js.api.1");
const SPAN = Symbol.for("OpenTelemetry Context Key SPAN");

export function parseTraceparent(text: unknown): { traceId: string; spanId: string } | undefined {
  const [, traceId, spanId] = (typeof text === "string" && TRACEPARENT.exec(text.trim())) || [];
  return traceId && spanId ? { traceId, spanId } : undefined;
}

/** The given span, or else the active one. A malformed one is ignored, as the standard requires. */
export function senderTrace(given?: string): string | undefined {
  const span = parseTraceparent(given) ?? Object(globalThis)[API]?.context?.active().getValue(SPAN)?.spanContext();
  const trace = span && `00-${span.traceId}-${span.spanId}-01`;
  return parseTraceparent(trace) && trace;
}
