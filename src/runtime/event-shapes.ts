// What an event from outside must look like before `fold` may trust its type. Fields that are not named pass, since a
// later version may add some within one format.

import { z } from "zod";
import type { EventType } from "../core/events.ts";

const shape = z.object;
const anything = shape({});
const text = z.string();
const number = z.number();
const words = text.optional();
const amount = number.optional();
const call = text.regex(/^c\d+$/);
const limits = z.record(text, number.nullable());
const problem = shape({ code: text, message: text });
const usage = shape({ inputTokens: number, cachedTokens: number, outputTokens: number, cost: amount });
const status = z.enum(["ok", "error", "denied", "cancelled", "unknown"]);
const verdict = shape({ blocked: words, notes: text.array().optional() }).optional();
const resumption = { resumes: call.optional(), origin: call.optional() };
const causes = call.array().optional();
const wait = {
  kind: z.enum(["approval", "unknown-outcome", "signal", "timer", "child", "question", "task"]),
  reason: words,
  rules: text.array().optional(),
  name: words,
  until: amount,
  approver: z.enum(["user", "staff"]).optional(),
};

export const DATA: Record<EventType, z.ZodType> = {
  "session.created": shape({ format: number, key: text, parent: shape({ session: text, call, limits }).optional() }),
  "session.forked": shape({ key: text, session: text }),
  "session.imported": anything,
  "clock.jumped": shape({ by: z.number() }),
  "epoch.opened": anything,
  "config.changed": shape({
    agent: text,
    version: words,
    model: text,
    projection: number,
    limits,
    server: words,
    workarounds: shape({ name: text, parts: text.array().optional() }).array().optional(),
  }),
  "message.received": shape({ id: words, by: words, verdict }),
  "message.screened": shape({ message: number }),
  "note.added": shape({ topic: words }),
  "order.received": shape({ ...resumption, tool: text, id: words, by: words }),
  "signal.received": shape({ name: text }),
  "interrupt.received": shape({ by: words, limit: problem.optional() }),
  "compaction.requested": anything,
  "turn.started": shape({ order: amount, by: words }),
  "turn.ended": shape({
    status: z.enum(["completed", "failed", "limit", "interrupted"]),
    answer: amount,
    earlier: number.array().optional(),
    error: problem.optional(),
  }),
  "run.failed": problem,
  "model.requested": shape({
    purpose: text,
    admits: number.array().optional(),
    allowed: text.array().optional(),
    maxOutputTokens: amount,
    estimate: usage.optional(),
  }),
  "model.replied": shape({ usage, verdict, size: amount, calls: amount }),
  "model.overflowed": shape({ size: number, window: amount }),
  "context.replaced": z.union([
    shape({ cause: z.literal("cleared"), strip: number, drop: number, cap: amount, capped: number.array().optional() }),
    shape({ cause: z.literal("compacted"), keep: number, from: number }),
    shape({ cause: z.literal("rewound"), to: number, tokens: amount }),
  ]),
  "call.requested": shape({
    kind: z.enum(["tool", "step", "undo", "wait", "spawn"]),
    name: text,
    hash: text,
    parent: call.optional(),
    ...resumption,
    repeats: call.optional(),
    scope: words,
    exclusive: words,
    by: words,
  }),
  "call.reviewed": shape({ call, edited: z.literal(true).optional() }),
  "call.started": shape({ call, recovery: z.enum(["ask", "retry", "check", "report", "replay"]), deadline: amount }),
  "call.lost": shape({ call, cause: text }),
  "call.reset": shape({ call }),
  "call.parked": shape({ call }),
  "call.cancelled": shape({ call }),
  "call.detached": shape({ call }),
  "call.returned": shape({ call, status, causes }),
  "call.finished": shape({ call, status, causes, from: amount, cap: amount, detached: words }),
  "wait.opened": shape({ call, ...wait, failures: amount }),
  "wait.answered": shape({ wait: text, answer: z.enum(["approve", "deny", "done", "retry", "failed"]), by: words }),
  "child.reported": shape({ call, seen: number, usage, waiting: shape({ id: text, ...wait }).array() }),
  record: shape({ namespace: text.refine((name) => name !== "__proto__") }),
};

export const PART = z.union([
  shape({ type: z.enum(["text", "reasoning"]), text }),
  shape({ type: z.literal("image"), mediaType: text, data: text }),
  shape({ type: z.literal("file"), mediaType: text, data: text, name: words, text: words, pages: amount }),
  shape({ type: z.literal("source"), url: text, title: words }),
  shape({ type: z.literal("detail"), kind: text }),
  shape({ type: z.enum(["json", "opaque"]) }),
]);
const CONTENT = PART.array().optional();

export const fits = (schema: z.ZodType, value: unknown) => schema.safeParse(value).success;

export function isWellFormed({ type, data, content }: { type: EventType; data: unknown; content?: unknown }): boolean {
  return fits(DATA[type], data) && fits(CONTENT, content);
}
