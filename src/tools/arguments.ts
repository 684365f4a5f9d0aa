import { json, type Part, text } from "../core/content.ts";
import { messageOf } from "../core/errors.ts";
import { type Draft, draft } from "../core/events.ts";
import type { ReplyCall } from "../models/model.ts";
import { coerce } from "./coerce.ts";
import type { JsonSchema } from "./schema.ts";
import { settingFor, type Tool } from "./tool.ts";
import { fingerprint } from "./values.ts";

/** Deeper values would overflow the stack of whatever walks them. */
const MAX_NESTING = 64;

/** Parses a model's raw arguments into an input, or says why they are invalid. */
export function parseArguments(
  raw: string,
  schema?: unknown,
): { input: unknown; error?: undefined } | { error: string } {
  try {
    const given: unknown = raw.trim() ? JSON.parse(raw) : {};
    if (typeof given !== "object" || given === null || Array.isArray(given)) return { error: "they are not an object" };
    const input = coerce(given, schema);
    return isTooDeep(input, MAX_NESTING) ? { error: `they nest more than ${MAX_NESTING} deep` } : { input };
  } catch (error) {
    return { error: messageOf(error) };
  }
}

function isTooDeep(value: unknown, left: number): boolean {
  if (typeof value !== "object" || value === null) return false;
  return left === 0 || Object.values(value).some((inner) => isTooDeep(inner, left - 1));
}

/**
 * The event for one of a reply's tool calls. Type mistakes are corrected before it is logged, so that rules, guardrails
 * and people all see the input that runs.
 */
export function requestCall(
  call: ReplyCall,
  tool: Tool | undefined,
  facts: { by?: string; cut?: true },
  schema?: JsonSchema,
): Draft {
  const read = parseArguments(call.arguments, schema);
  const content: Part[] = [read.error === undefined ? json(read.input) : text(call.arguments)];
  if (call.opaque) content.push(call.opaque);
  const readOnly = (read.error === undefined && isReadOnly(tool, read.input)) || undefined;
  const name = call.name.slice(0, 128).toWellFormed();
  const hash = fingerprint(`${name} ${call.arguments}`);
  return draft(
    "call.requested",
    { kind: "tool", name, hash, wireId: call.id?.slice(0, 64), readOnly, ...facts },
    content,
  );
}

/** The input has not been validated yet, so the tool's function may throw. */
export function isReadOnly(tool: Tool | undefined, input: unknown): boolean {
  try {
    return settingFor(tool?.readOnly, input) === true;
  } catch {
    return false;
  }
}
