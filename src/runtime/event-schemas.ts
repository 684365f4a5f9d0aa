// Schemas for events from outside, checked before `fold` trusts their types. Unknown fields pass, since a later version
// may add fields within one format.

import { z } from "zod";
import type { EventType } from "../core/events.ts";

const shape = z.object;
const anything = shape({});
const text = z.string();
const number = z.number();
const optionalText = text.optional();
const optionalNumber = number.optional();
const call = text.regex(/^c\d+$/);
const limits = z.record(text, number.nullable());
const problem = shape({ code: text, message: text });
const usage = shape({ inputTokens: number, cachedTokens: number, outputTokens: number, cost: optionalNumber });
const status = z.enum(["ok", "error", "denied", "cancelled", "unknown"]);
const verdict = shape({ blocked: optionalText, notes: text.array().optional() }).optional();
const resumption = { resumes: call.optional(), origin: call.optional() };
const causes = call.array().optional();
const wait = {
  kind: z.enum(["approval", "unknown-outcome", "signal", "timer", "child", "question", "task"]),
  reason: optionalText,
  rules: text.array().optional(),
  name: optionalText,
  until: optionalNumber,
  approver: z.enum(["user", "staff"]).optional(),
};

export const EVENT_DATA: Record<EventType, z.ZodType> = {
  "session.created": shape({ format: number, key: text, parent: shape({ session: text, call, limits }).optional() }),
  "session.forked": shape({ key: text, session: text }),
  "session.imported": anything,
  "clock.jumped": shape({ by: z.number() }),
  "epoch.opened": anything,
  "config.changed": shape({
    agent: text,
    version: optionalText,
    model: text,
    projection: number,
    limits,
    server: optionalText,
    workarounds: shape({ name: text, parts: text.array().optional() }).array().optional(),
  }),
  "message.received": shape({ id: optionalText, by: optionalText, verdict }),
  "message.screened": shape({ message: number }),
  "note.added": shape({ topic: optionalText }),
  "order.received": shape({ ...resumption, tool: text, id: optionalText, by: optionalText }),
  "signal.received": shape({ name: text }),
  "interrupt.received": shape({ by: optionalText, limit: problem.optional() }),
  "compaction.requested": anything,
  "turn.started": shape({ order: optionalNumber, by: optionalText }),
  "turn.ended": shape({
    status: z.enum(["completed", "failed", "limit", "interrupted"]),
    answer: optionalNumber,
    earlier: number.array().optional(),
    error: problem.optional(),
  }),
  "run.failed": problem,
  "model.requested": shape({
    purpose: text,
    admits: number.array().optional(),
    allowed: text.array().optional(),
    maxOutputTokens: optionalNumber,
    estimate: usage.optional(),
  }),
  "model.replied": shape({ usage, verdict, size: optionalNumber, calls: optionalNumber }),
  "model.overflowed": shape({ size: number, window: optionalNumber }),
  "context.replaced": z.union([
    shape({
      cause: z.literal("cleared"),
      strip: number,
      drop: number,
      cap: optionalNumber,
      capped: number.array().optional(),
    }),
    shape({ cause: z.literal("compacted"), keep: number, from: number }),
    shape({ cause: z.literal("rewound"), to: number, tokens: optionalNumber }),
  ]),
  "call.requested": shape({
    kind: z.enum(["tool", "step", "undo", "wait", "spawn"]),
    name: text,
    hash: text,
    parent: call.optional(),
    ...resumption,
    repeats: call.optional(),
    scope: optionalText,
    exclusive: optionalText,
    by: optionalText,
  }),
  "call.reviewed": shape({ call, edited: z.literal(true).optional() }),
  "call.started": shape({
    call,
    recovery: z.enum(["ask", "retry", "check", "report", "replay"]),
    deadline: optionalNumber,
  }),
  "call.lost": shape({ call, cause: text }),
  "call.reset": shape({ call }),
  "call.parked": shape({ call }),
  "call.cancelled": shape({ call }),
  "call.detached": shape({ call }),
  "call.returned": shape({ call, status, causes }),
  "call.finished": shape({ call, status, causes, from: optionalNumber, cap: optionalNumber, detached: optionalText }),
  "wait.opened": shape({ call, ...wait, failures: optionalNumber }),
  "wait.answered": shape({
    wait: text,
    answer: z.enum(["approve", "deny", "done", "retry", "failed"]),
    by: optionalText,
  }),
  "child.reported": shape({ call, seen: number, usage, waiting: shape({ id: text, ...wait }).array() }),
  record: shape({ namespace: text.refine((name) => name !== "__proto__") }),
};

export const PART = z.union([
  shape({ type: z.enum(["text", "reasoning"]), text }),
  shape({ type: z.literal("image"), mediaType: text, data: text }),
  shape({
    type: z.literal("file"),
    mediaType: text,
    data: text,
    name: optionalText,
    text: optionalText,
    pages: optionalNumber,
  }),
  shape({ type: z.literal("source"), url: text, title: optionalText }),
  shape({ type: z.literal("detail"), kind: text }),
  shape({ type: z.enum(["json", "opaque"]) }),
]);
const CONTENT = PART.array().optional();

export const fits = (schema: z.ZodType, value: unknown) => schema.safeParse(value).success;

export function isWellFormed({ type, data, content }: { type: EventType; data: unknown; content?: unknown }): boolean {
  return fits(EVENT_DATA[type], data) && fits(CONTENT, content);
}
