// Events, deltas and items, as the OpenAPI document names them.

import { z } from "zod";
import { EVENT_DATA, PART } from "../../host/event-shapes.ts";
import { Source, Usage, WaitingShape } from "./shapes.ts";

const optionalText = z.string().optional();
const flag = z.literal(true).optional();
const Parts = z.array(PART.meta({ id: "Part" }));

/** `model.replied` is `ModelRepliedEvent`. */
const nameOf = (type: string) => `${type.replace(/(?:^|\.)(\w)/g, (_, first) => first.toUpperCase())}Event`;

export const EventShape = z
  .xor(
    Object.entries(EVENT_DATA).map(([type, data]) =>
      z
        .object({ seq: z.int(), time: z.number(), type: z.literal(type), data, content: Parts.optional() })
        .meta({ id: nameOf(type) }),
    ),
  )
  .meta({ id: "Event", description: "One entry of a session's log. A later version may add types and fields." });

const Delta = z
  .object({
    type: z.literal("delta"),
    kind: z.enum(["text", "reasoning", "output", "input", "child", "reset", "notice"]),
    text: z.string(),
    call: optionalText,
    index: z.int().optional(),
    tool: optionalText,
    session: optionalText,
    event: EventShape.optional(),
    until: z.number().optional(),
  })
  .meta({ id: "Delta", description: "Output as it is made, which is not stored. `reset` voids the reply so far." });

export const Streamed = z.xor([EventShape, Delta]).meta({ id: "StreamedEvent" });

const item = <Kind extends string>(id: string, kinds: Kind[], fields: z.ZodRawShape) =>
  z.object({ kind: z.enum(kinds), id: z.string(), turn: optionalText, ...fields }).meta({ id });

const Ask = WaitingShape.pick({ id: true, kind: true, reason: true })
  .extend({
    answer: z.enum(["approve", "deny", "done", "retry", "failed"]).optional(),
    by: optionalText,
    scope: z.literal("session").optional(),
    expired: flag,
    edited: flag,
    text: optionalText,
  })
  .meta({ id: "Ask" });

export const ItemShape: z.ZodType = z
  .xor([
    item("MessageItem", ["message"], {
      parts: Parts,
      sentAs: optionalText,
      by: optionalText,
      queued: z.enum(["step", "turn"]).optional(),
      order: z.object({ tool: z.string(), quiet: flag }).optional(),
    }),
    item("StepItem", ["step"], { request: z.int(), purpose: z.enum(["step", "compaction"]), usage: Usage.optional() }),
    item("TextItem", ["reply", "reasoning", "input"], {
      text: z.string(),
      tool: optionalText,
      sources: z.array(Source).optional(),
      final: flag,
      interrupted: flag,
      replaced: flag,
    }),
    item("CallItem", ["call"], {
      callKind: z.enum(["tool", "step", "undo", "wait", "spawn"]),
      tool: z.string(),
      input: z.unknown().optional(),
      status: z.enum(["waiting", "running", "ok", "error", "denied", "cancelled", "unknown"]),
      asks: z.array(Ask),
      result: Parts,
      parent: optionalText,
      follows: optionalText,
      preview: optionalText,
      recovery: z.enum(["lost", "checking", "not-done"]).optional(),
      background: flag,
      child: z.object({ session: z.string(), items: z.array(z.lazy(() => ItemShape)) }).optional(),
      endedAt: z.number().optional(),
    }),
    item("NoteItem", ["note"], { text: z.string(), topic: optionalText }),
    item("NoticeItem", ["notice"], {
      code: z.string(),
      level: z.enum(["info", "warning", "error"]),
      text: z.string(),
      session: optionalText,
    }),
  ])
  .meta({ id: "Item", description: "One thing in a conversation." });
