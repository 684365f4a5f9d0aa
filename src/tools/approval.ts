// Requests approval for a call, and checks whether an earlier approval still covers it.

import { cut } from "../context/render.ts";
import { dataOf, type Part, text } from "../core/content.ts";
import { milliseconds } from "../core/duration.ts";
import { messageOf } from "../core/errors.ts";
import { type Draft, draft } from "../core/events.ts";
import type { Permission } from "../policy/permission.ts";
import type { CallContext } from "./gateway.ts";
import { permissionFor } from "./permission.ts";
import { jsonSchemaOf } from "./schema.ts";
import { settingFor } from "./tool.ts";
import { fingerprint } from "./values.ts";

type Ask = Extract<Permission, { verdict: "ask" }>;

/** The detail part that stores the tool's JSON Schema with an approval, so that any process can validate an edit. */
export const INPUT_SCHEMA = "input-schema";
const MAX_QUOTED = 20_000;

/** The `permit` functions that only stand in for an asynchronous `approval`. */
export const plainApprovals = new WeakSet<object>();

/** The event that asks for approval, unless the call has one that still holds. */
export async function approvalNeeded(context: CallContext, input: unknown, ask: Ask): Promise<Draft | undefined> {
  const { call, tool, ctx, clock, content, asked = content } = context;
  const approver = await approverOf(context, input);
  const schema = jsonSchemaOf(tool.input, tool.name);
  // An approval is void once the tool's definition or input changes, or a new reason arises that no rule can grant.
  const bindingOf = (parts: Part[]) => {
    const bound = [[tool.name, tool.description, schema], dataOf(parts), ask.rules ? "" : ask.reason];
    return fingerprint(JSON.stringify(approver ? [...bound, approver] : bound));
  };
  if (call.approved === bindingOf(asked)) return undefined;

  let preview: string | undefined;
  try {
    preview = await tool.preview?.(input, ctx);
  } catch (error) {
    preview = `There is no preview: ${messageOf(error)}`;
  }
  const timeout = settingFor(tool.approvalTimeout, input);
  const until = timeout === undefined ? undefined : clock.now() + milliseconds(timeout);
  const { reason, rules } = ask;
  return draft(
    "wait.opened",
    { call: call.id, kind: "approval", reason, rules, binds: bindingOf(content), approver, until },
    [...(preview ? [text(preview)] : []), { type: "detail", kind: INPUT_SCHEMA, value: schema }],
  );
}

/**
 * An end user may only approve what the tool itself asks for. Anything that a rule, taint or an extension asks is for
 * staff.
 */
async function approverOf({ tool, ctx, authorities }: CallContext, input: unknown): Promise<"user" | undefined> {
  if (settingFor(tool.approver, input) !== "user") return undefined;
  const permit = tool.permit && plainApprovals.has(tool.permit) ? undefined : tool.permit;
  const others = await permissionFor(
    { ...tool, approval: false, irreversible: false, permit },
    input,
    ctx,
    authorities,
  );
  return others.verdict === "allow" ? "user" : undefined;
}

/** Tells the model of an input that an approver changed, once: as the call first starts, or is refused. */
export function editNote({ call, tool, content }: CallContext, reviewed: Draft[]): Draft[] {
  const isDecided = reviewed.some(({ type }) => type === "call.started" || type === "call.finished");
  if (!call.edited || call.recovery || !isDecided) return [];
  const input = cut(JSON.stringify(dataOf(content)), MAX_QUOTED);
  const message = `The approver changed the input of the call to ${tool.name}. Its result is for this input: ${input}`;
  return [draft("note.added", {}, [text(message)])];
}
