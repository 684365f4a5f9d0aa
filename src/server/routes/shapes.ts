// The shapes of answers, for the OpenAPI document. `satisfies` keeps them true to the runtime's types.

import { z } from "zod";
import type { Waiting } from "../../core/events.ts";
import type { ResultFields, Status } from "../../core/result.ts";

export const Problem = z.object({ code: z.string(), message: z.string() }).meta({ id: "Problem" });

export const Source = z.object({ url: z.string(), title: z.string().optional() }).meta({ id: "Source" });

export const Usage = z
  .object({
    inputTokens: z.number(),
    cachedTokens: z.number(),
    outputTokens: z.number(),
    cost: z.number().optional(),
  })
  .meta({ id: "Usage" });

export const WaitingShape = z
  .object({
    id: z.string(),
    kind: z.enum(["approval", "unknown-outcome", "signal", "timer", "child", "question", "task"]),
    tool: z.string().optional(),
    input: z.unknown().optional(),
    reason: z.string().optional(),
    preview: z.string().optional(),
    rules: z.array(z.string()).optional(),
    name: z.string().optional(),
    child: z.string().optional(),
    until: z.number().optional(),
    approver: z.enum(["user", "staff"]).optional(),
  })
  .meta({ id: "Waiting" }) satisfies z.ZodType<Waiting>;

const commonFields = { session: z.string(), waiting: z.array(WaitingShape), usage: Usage, error: Problem.optional() };

export const StatusShape = z
  .object({
    ...commonFields,
    state: z.enum(["idle", "running", "waiting", "suspended"]),
    agent: z.string(),
    version: z.string().optional(),
    model: z.string().optional(),
    title: z.string().optional(),
    workspace: z.string().optional(),
    owner: z.string().optional(),
    steps: z.number(),
    contextTokens: z.number(),
    archived: z.boolean(),
    createdAt: z.number(),
    updatedAt: z.number(),
  })
  .meta({ id: "Status" }) satisfies z.ZodType<Status>;

export const ResultShape = z
  .object({
    ...commonFields,
    status: z.enum(["completed", "failed", "waiting", "limit", "interrupted"]),
    text: z.string(),
    output: z.unknown().optional(),
    turnUsage: Usage.optional(),
    sources: z.array(Source).optional(),
  })
  .meta({ id: "Result" }) satisfies z.ZodType<ResultFields>;

/** `duplicate` is true if the same key, or another answer, came first. */
export const Receipt = z.object({ session: z.string(), duplicate: z.boolean() }).meta({ id: "Receipt" });
