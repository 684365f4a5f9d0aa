// Builds and validates inbox entries. An invalid message or order throws to its sender, and nothing is stored.

import { contextOf, contextPart, type Part, text, textOf } from "../core/content.ts";
import { PerdureError } from "../core/errors.ts";
import { type Draft, draft } from "../core/events.ts";
import type { SessionRow } from "../store/store.ts";
import type { Agent } from "../tools/agent.ts";
import { asInput, encodeLazily } from "../tools/codec.ts";
import { parseInput } from "../tools/gateway.ts";
import { checkedParts } from "../tools/parts.ts";
import type { MessageInput } from "../transcript/session-api.ts";
import { parseContext } from "./app-context.ts";
import { Log } from "./log.ts";
import type { Services } from "./services.ts";
import { senderTrace } from "./trace-context.ts";

/** In characters, images and files included. */
const MAX_MESSAGE = 50_000_000;
const MAX_CONTEXT = 1_000_000;

interface EntryOptions {
  id?: string;
  by?: string;
  queue?: boolean;
  quiet?: boolean;
  context?: unknown;
  traceparent?: string;
}

export function messageEntry(input: MessageInput, { id, by, queue, context, traceparent }: EntryOptions): Draft {
  if (typeof input !== "string" && !Array.isArray(input)) {
    throw new PerdureError("invalid-message", "A message is a string, or an array of parts.");
  }
  const parts = typeof input === "string" ? [text(input)] : checkedParts(input, "message");
  if (!(textOf(parts).trim() || parts.some((part) => "data" in part))) {
    throw new PerdureError("invalid-message", "The message is empty. Give some text.");
  }
  const size = parts.reduce((sum, part) => sum + ("data" in part ? part.data.length : 0), textOf(parts).length);
  if (size > MAX_MESSAGE) {
    throw new PerdureError(
      "invalid-message",
      `The message has over ${MAX_MESSAGE} characters. Put it in a file, and name that.`,
    );
  }
  const data = {
    id,
    by,
    trace: senderTrace(traceparent),
    queue: queue || undefined,
    context: context !== undefined || undefined,
  };
  return draft("message.received", data, [...parts, ...contextParts(context)]);
}

export async function orderEntry(
  tool: string,
  input: unknown,
  { id, by, quiet, context, traceparent }: EntryOptions,
): Promise<Draft> {
  const data = {
    tool,
    id,
    by,
    trace: senderTrace(traceparent),
    quiet: quiet || undefined,
    context: context !== undefined || undefined,
  };
  return draft("order.received", data, [...asInput(await encodeLazily(input ?? {})), ...contextParts(context)]);
}

/** Rejects non-JSON values. `JSON.stringify` would silently turn a database handle into `{}`. */
function contextParts(context: unknown): Part[] {
  if (context === undefined) return [];
  const refuse = (problem: string) => new PerdureError("invalid-context", `The context ${problem}.`);
  const ancestors: unknown[] = [];
  const serialised = JSON.stringify(context, function (key, value) {
    ancestors.length = ancestors.indexOf(this) + 1;
    const isPlain = Array.isArray(value) || [Object.prototype, null].includes(Object.getPrototypeOf(value ?? {}));
    const isData = typeof value === "object" ? isPlain : !["function", "bigint", "symbol"].includes(typeof value);
    if (!isData || ancestors.includes(value)) {
      throw refuse(
        `is logged, so it must be JSON, and ${key ? `"${key}"` : "it"} is not. Make live things with resource()`,
      );
    }
    if (typeof value === "object" && value) ancestors.push(value);
    return value;
  });
  if (serialised.length > MAX_CONTEXT)
    throw refuse(`has over ${MAX_CONTEXT} characters. Give ids, and look up the rest`);
  return [contextPart(JSON.parse(serialised))];
}

/**
 * Rejects a context that is missing or does not fit the agent's schema. An entry with none inherits the session's last.
 */
export async function checkContext(
  agent: Agent,
  { content }: Draft,
  hasEarlier: () => Promise<boolean>,
): Promise<void> {
  const given = contextOf(content);
  if (!agent.context || (given === undefined && (await hasEarlier()))) return;
  await parseContext(agent.context, given, `"${agent.name}"`);
}

export async function hasContext({ store }: Services, row: SessionRow | undefined): Promise<boolean> {
  if (!row) return false;
  // Read the inbox first, so that an entry which is moving to the log shows in at least one of them.
  if ((await store.inbox(row)).some(({ body }) => JSON.parse(body).data.context)) return true;
  const { state } = await new Log(store, row).load();
  return state.contextFrom !== undefined || state.pending.some(({ context }) => context);
}

/** Refuses an order whose input does not fit the schema of its tool or workflow. */
export async function checkInput(agent: Agent, entry: Draft): Promise<void> {
  const tool = entry.type === "order.received" && agent.tools.find(({ name }) => name === entry.data.tool);
  if (!tool) return;
  const { issues } = await parseInput(tool, entry.content ?? []);
  if (issues === undefined) return;
  throw new PerdureError("invalid-input", `The input does not fit the schema of "${tool.name}":\n${issues}`);
}

/**
 * Validates an entry when the sender does not have the session's agent. Building an agent can be expensive, so it is
 * done only for a context or a workflow's input. If the agent is unavailable, the process that runs the session
 * validates.
 */
export async function checkForSession(services: Services, row: SessionRow, entry: Draft): Promise<void> {
  const mayBeRefused =
    entry.type === "order.received" ||
    contextOf(entry.content) !== undefined ||
    services.agents.versions(row.index.agent).some(({ context }) => context);
  if (!mayBeRefused) return;
  const { state } = await new Log(services.store, row).load();
  const agent = await services.agents.of(row, state).catch(() => undefined);
  if (!agent) return;
  await checkContext(agent, entry, () => hasContext(services, row));
  await checkInput(agent, entry);
}
