// Maps a timeline's spans to OpenTelemetry's GenAI conventions, version 1.41.

import { cut } from "../../context/render.ts";
import { dataOf, type Part, textOf } from "../../core/content.ts";
import type { Log } from "../../runtime/log.ts";
import type { SessionRow } from "../../store/store.ts";
import type { Span } from "../../transcript/timeline.ts";

export type Attributes = Record<string, string | number | boolean | string[] | undefined>;

export interface Description {
  name: string;
  /** It is a request to another service. */
  client?: boolean;
  attributes: Attributes;
}

const ERROR_STATUSES = new Set(["error", "failed", "limit", "unknown", "lost"]);
/** Collectors refuse a whole batch that is too large. */
const MAX_TEXT = 8000;

export function describe(span: Span, row: SessionRow, owner?: string): Description {
  const description = describeKind(span);
  const { attributes } = description;
  attributes["gen_ai.conversation.id"] = row.id;
  attributes["gen_ai.agent.name"] = span.agent;
  attributes["gen_ai.agent.version"] = span.version;
  attributes["user.id"] = span.user ?? owner;
  attributes["perdure.session"] = row.name;
  attributes["perdure.tenant"] = row.tenant;
  attributes["perdure.seq"] = span.seq;
  attributes["perdure.status"] = span.status;
  if (ERROR_STATUSES.has(span.status ?? "")) attributes["error.type"] = span.error?.code ?? span.status;
  return description;
}

function describeKind(span: Span): Description {
  switch (span.kind) {
    case "turn": {
      const operation = span.ordered ? "invoke_workflow" : "invoke_agent";
      const about = span.ordered ? { "gen_ai.workflow.name": span.name } : modelOf(span.model ?? "");
      return { name: `${operation} ${span.name}`, attributes: { "gen_ai.operation.name": operation, ...about } };
    }
    case "model": {
      const about = modelOf(span.name);
      const attributes = {
        "gen_ai.operation.name": "chat",
        ...about,
        "gen_ai.request.stream": true,
        "gen_ai.response.finish_reasons": span.usage && [finishReason(span)],
        "gen_ai.usage.input_tokens": span.usage?.inputTokens,
        "gen_ai.usage.cache_read.input_tokens": span.usage?.cachedTokens,
        "gen_ai.usage.output_tokens": span.usage?.outputTokens,
        "perdure.cost": span.usage?.cost,
        "perdure.purpose": span.purpose,
        "perdure.step": span.step,
      };
      return { name: `chat ${about["gen_ai.request.model"]}`, client: true, attributes };
    }
    case "call": {
      if (span.callKind !== "tool") {
        return { name: `${span.callKind} ${span.name}`, attributes: { "perdure.attempts": span.attempts } };
      }
      const attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": span.name,
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": span.wireId ?? span.call,
        "perdure.attempts": span.attempts,
      };
      return { name: `execute_tool ${span.name}`, attributes };
    }
    case "wait":
      return { name: `wait ${span.waitKind}`, attributes: {} };
    case "child":
    case "crash":
      return { name: span.kind, attributes: {} };
  }
}

function modelOf(id: string) {
  const [provider, ...rest] = id.split("/");
  return {
    "gen_ai.provider.name": provider || undefined,
    "gen_ai.request.model": rest.join("/") || provider || undefined,
  };
}

function finishReason({ refused, interrupted, cut, calls }: Span & { kind: "model" }): string {
  if (refused) return "content_filter";
  if (interrupted) return "interrupted";
  return cut ? "length" : calls ? "tool_call" : "stop";
}

/** A span's messages. A request has only the ones that it added, since its whole prompt would repeat all earlier ones. */
export async function contentOf(span: Span, log: Log): Promise<Attributes> {
  const { seq, endSeq = seq } = span;
  if (span.kind === "call") {
    const [input, result] = [await log.content(seq), await log.content(endSeq)];
    return { "gen_ai.tool.call.arguments": clippedText(input), "gen_ai.tool.call.result": clippedText(result) };
  }
  if (span.kind !== "model") return {};
  const request = await log.at(seq);
  const input = [];
  for (const admitted of (request.type === "model.requested" && request.data.admits) || []) {
    input.push({
      role: "user",
      parts: [{ type: "text", content: clippedText(await screenedMessage(log, admitted, seq)) }],
    });
  }
  const attributes = { "gen_ai.input.messages": input.length ? JSON.stringify(input) : undefined };
  if (!span.usage) return attributes;

  const text = clippedText(await log.content(endSeq));
  const parts: object[] = text ? [{ type: "text", content: text }] : [];
  for (let index = 1; index <= (span.calls ?? 0); index++) {
    const call = await log.at(endSeq + index);
    if (call.type !== "call.requested") continue;
    const given = textOf(call.content).length > MAX_TEXT ? clippedText(call.content) : dataOf(call.content);
    parts.push({ type: "tool_call", id: call.data.wireId, name: call.data.name, arguments: given });
  }
  const output = [{ role: "assistant", parts, finish_reason: finishReason(span) }];
  return { ...attributes, "gen_ai.output.messages": JSON.stringify(output) };
}

/** A guardrail may have redacted a message, and the original must not be exported. */
async function screenedMessage(log: Log, message: number, request: number): Promise<Part[]> {
  for (let seq = request - 1; seq > message; seq--) {
    const event = await log.at(seq);
    if (event.type === "message.screened" && event.data.message === message && event.content) return event.content;
  }
  return log.content(message);
}

const clippedText = (parts?: Part[]) => cut(textOf(parts), MAX_TEXT);
