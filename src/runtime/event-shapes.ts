// What an event from outside must look like before `fold` may trust its type.

import type { EventType } from "../core/events.ts";

export type Check = (value: unknown) => boolean;

export const isObject = (value: unknown): value is Record<string, unknown> =>
  typeof value === "object" && value !== null && !Array.isArray(value);
export const text: Check = (value) => typeof value === "string";
export const number: Check = Number.isFinite;
export const matching =
  (pattern: RegExp): Check =>
  (value) =>
    typeof value === "string" && pattern.test(value);
export const oneOf =
  (...options: unknown[]): Check =>
  (value) =>
    options.includes(value);
export const maybe =
  (check: Check): Check =>
  (value) =>
    value === undefined || check(value);
const listOf =
  (check: Check): Check =>
  (value) =>
    Array.isArray(value) && value.every(check);
const either =
  (...checks: Check[]): Check =>
  (value) =>
    checks.some((check) => check(value));

/** Fields that are not named pass, since a later version may add some within one format. */
export const shape =
  (fields: Record<string, Check>): Check =>
  (value) =>
    isObject(value) && Object.entries(fields).every(([name, check]) => check(value[name]));

const call = matching(/^c\d+$/);
const by = maybe(text);
const seq = maybe(number);
const limits: Check = (value) => isObject(value) && Object.values(value).every(either(number, oneOf(null)));
const problem = shape({ code: text, message: text });
const usage = shape({ inputTokens: number, cachedTokens: number, outputTokens: number, cost: maybe(number) });
const status = oneOf("ok", "error", "denied", "cancelled", "unknown");
const wait = {
  kind: oneOf("approval", "unknown-outcome", "signal", "timer", "child", "question", "task"),
  reason: maybe(text),
  rules: maybe(listOf(text)),
  name: maybe(text),
  until: maybe(number),
};

export const DATA_SHAPES: Record<EventType, Check> = {
  "session.created": shape({ format: number, key: text, parent: maybe(shape({ session: text, call, limits })) }),
  "session.forked": shape({ key: text, session: text }),
  "session.imported": isObject,
  "epoch.opened": isObject,
  "config.changed": shape({ agent: text, version: maybe(text), model: text, projection: number, limits }),
  "message.received": shape({ id: maybe(text), by }),
  "message.screened": shape({ message: number }),
  "note.added": shape({ topic: maybe(text) }),
  "order.received": shape({ tool: text, id: maybe(text), by }),
  "signal.received": shape({ name: text }),
  "interrupt.received": shape({ by, limit: maybe(problem) }),
  "compaction.requested": isObject,
  "turn.started": shape({ order: seq }),
  "turn.ended": shape({
    status: oneOf("completed", "failed", "limit", "interrupted"),
    answer: seq,
    error: maybe(problem),
  }),
  "run.failed": problem,
  "model.requested": shape({ purpose: text, admits: maybe(listOf(number)), allowed: maybe(listOf(text)) }),
  "model.replied": shape({ usage, size: maybe(number), calls: maybe(number) }),
  "model.overflowed": shape({ size: number, window: maybe(number) }),
  "context.replaced": either(
    shape({ cause: oneOf("cleared"), strip: number, drop: number, cap: maybe(number), capped: maybe(listOf(number)) }),
    shape({ cause: oneOf("compacted"), keep: number, from: number }),
    shape({ cause: oneOf("rewound"), to: number }),
  ),
  "call.requested": shape({
    kind: oneOf("tool", "step", "undo", "wait", "spawn"),
    name: text,
    hash: text,
    parent: maybe(call),
    exclusive: maybe(text),
    by,
  }),
  "call.reviewed": shape({ call }),
  "call.started": shape({
    call,
    recovery: oneOf("ask", "retry", "check", "report", "replay"),
    deadline: maybe(number),
  }),
  "call.lost": shape({ call, cause: text }),
  "call.reset": shape({ call }),
  "call.parked": shape({ call }),
  "call.cancelled": shape({ call }),
  "call.returned": shape({ call, status }),
  "call.finished": shape({ call, status, from: seq, cap: maybe(number) }),
  "wait.opened": shape({ call, ...wait }),
  "wait.answered": shape({ wait: text, answer: oneOf("approve", "deny", "done", "retry", "failed"), by }),
  "child.reported": shape({ call, seen: number, usage, waiting: listOf(shape({ id: text, ...wait })) }),
  record: shape({ namespace: (name) => text(name) && name !== "__proto__" }),
};

export const CONTENT_SHAPE = listOf(
  either(
    shape({ type: oneOf("text", "reasoning"), text }),
    shape({ type: oneOf("image"), mediaType: text, data: text }),
    shape({ type: oneOf("detail"), kind: text }),
    shape({ type: oneOf("json", "opaque") }),
  ),
);
