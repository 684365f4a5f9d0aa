// Converts a chat history from another system into the events of finished turns. None of its calls is run.

import { json, type Part, text } from "../core/content.ts";
import { messageOf, PerdureError } from "../core/errors.ts";
import { type CallStatus, callId, type Draft, draft } from "../core/events.ts";
import { NO_USAGE } from "../core/usage.ts";
import { withText } from "../files/text.ts";
import { partOf, resultOf } from "../tools/ai-sdk-messages.ts";
import { partsOf } from "../tools/values.ts";

interface PastCall {
  id?: string;
  name: string;
  input: unknown;
  result?: { status: CallStatus; parts: Part[] };
}

type Step = { parts: Part[]; calls: PastCall[] };
type UserMessage = { id?: string; parts: Part[] };

/** The fields of the AI SDK's parts that are read here. */
interface SdkPart {
  type: string;
  toolCallId?: string;
  toolName?: string;
  state?: string;
  input?: unknown;
  output?: unknown;
  errorText?: string;
}

const NO_RESULT = { status: "unknown", parts: [text("The history holds no result of this call.")] } as const;

/**
 * Converts the AI SDK's `UIMessage`s or `ModelMessage`s into events that follow event `after`. `ids` are the answered
 * messages'.
 */
export async function eventsOfHistory(history: unknown, after: number): Promise<{ events: Draft[]; ids: string[] }> {
  const events: Draft[] = [];
  const add = (event: Draft) => after + events.push(event);
  const ids: string[] = [];
  for (const { messages, steps } of turnsOf(history)) {
    let admits: number[] | undefined = [];
    for (const { id, parts } of messages) admits.push(add(draft("message.received", { id }, await withText(parts))));
    add(draft("turn.started", {}));
    if (!steps.length) add(draft("model.requested", { purpose: "step", admits }));
    else ids.push(...messages.flatMap(({ id }) => id ?? []));
    let answer: number | undefined;
    for (const { parts, calls } of steps) {
      add(draft("model.requested", { purpose: "step", admits }));
      admits = undefined;
      answer = add(draft("model.replied", { usage: NO_USAGE, calls: calls.length || undefined }, parts));
      const seqs = calls.map(({ id, name, input }) =>
        add(draft("call.requested", { kind: "tool", name, hash: "", wireId: id }, [json(input ?? {})])),
      );
      for (const [index, { result = NO_RESULT }] of calls.entries()) {
        add(
          draft(
            "call.finished",
            { call: callId(seqs[index] ?? 0), status: result.status },
            await withText(result.parts),
          ),
        );
      }
    }
    add(draft("turn.ended", { status: steps.length ? "completed" : "interrupted", answer }));
  }
  return { events, ids };
}

function turnsOf(history: unknown): { messages: UserMessage[]; steps: Step[] }[] {
  const refuse = (problem: string) =>
    new PerdureError(
      "invalid-history",
      `${problem}. Give the AI SDK's UIMessages or ModelMessages. Nothing was stored.`,
    );
  if (!Array.isArray(history)) throw refuse("The history is not an array");
  const turns: { messages: UserMessage[]; steps: Step[] }[] = [];
  for (const [index, message] of history.entries()) {
    const { id, role, content, parts = typeof content === "string" ? [text(content)] : content } = Object(message);
    try {
      if (!["system", "user", "assistant", "tool"].includes(role)) throw new Error("it has no known role");
      if (!Array.isArray(parts)) throw new Error('it has neither "parts" nor "content"');
      // The instructions come from the agent.
      if (role === "system") continue;
      let turn = turns.at(-1);
      if (!turn || (role === "user" && turn.steps.length)) {
        turn = { messages: [], steps: [] };
        turns.push(turn);
      }
      if (role !== "user") addSteps(turn.steps, parts);
      else
        turn.messages.push({ id: typeof id === "string" ? id : undefined, parts: parts.filter(isContent).map(partOf) });
    } catch (error) {
      throw refuse(`Message ${index + 1} of the history cannot be read: ${messageOf(error).replace(/\.$/, "")}`);
    }
  }
  // Providers refuse a conversation that opens with the assistant, as one with a greeting does.
  if (turns[0] && !turns[0].messages.length) turns[0].messages.push({ parts: [text("(The chat begins.)")] });
  return turns;
}

const isContent = ({ type }: SdkPart) => ["text", "image", "file"].includes(type);

/** Reasoning is left out, since it is only of use to the provider that signed it. */
function addSteps(steps: Step[], parts: SdkPart[]): void {
  let step: Step | undefined;
  for (const part of parts) {
    const { type, toolCallId: id, toolName: name = type.slice("tool-".length), input } = part;
    if (type === "tool-result") {
      const call = steps.flatMap(({ calls }) => calls).findLast((call) => call.id === id);
      if (call) call.result = resultOf(part.output);
      continue;
    }
    const isCall = type === "dynamic-tool" || (type.startsWith("tool-") && !type.startsWith("tool-approval-"));
    if (type === "step-start" || (type === "text" && step?.calls.length)) step = undefined;
    if (!isCall && type !== "text") continue;
    if (!step) {
      step = { parts: [], calls: [] };
      steps.push(step);
    }
    if (isCall)
      step.calls.push({
        id: String(id).slice(0, 64),
        name: String(name).slice(0, 128),
        input,
        result: outcomeOf(part),
      });
    else step.parts.push(partOf(part));
  }
}

function outcomeOf({ state, output, errorText }: SdkPart): PastCall["result"] {
  if (state === "output-available") return { status: "ok", parts: partsOf(output) };
  if (state === "output-error") return { status: "error", parts: partsOf(errorText) };
  if (state === "output-denied") return { status: "denied", parts: [] };
  return state === "approval-requested" ? { status: "cancelled", parts: [] } : undefined;
}
