import { type Part, text, textOf } from "../core/content.ts";
import { messageOf } from "../core/errors.ts";
import { type Draft, draft, type Event } from "../core/events.ts";
import { parseJson } from "../models/json.ts";
import type { Agent } from "../tools/agent.ts";
import { asInput, encodeLazily } from "../tools/codec.ts";
import { runGuardrails } from "../tools/guardrails.ts";
import { type Parsed, parse, type Schema } from "../tools/schema.ts";
import type { Run } from "./run.ts";

const CUT_SHORT = "Your reply hit the output limit. Go on from where it stopped.";
const EMPTY = "Your reply was empty. Carry on with the task, or give your answer.";

const sendBack = (message: string) => [draft("note.added", { correction: true }, [text(message)])];

/** Ends the turn with its answer, or sends the answer back to the model with a correction. */
export async function conclude(run: Run, answer: number): Promise<Draft[]> {
  const { journal, agent, state } = run;
  const event = await journal.at(answer);
  if (event.type === "call.finished") return concludeOrder(run, event);
  if (event.type === "model.replied" && event.data.cut) return sendBack(CUT_SHORT);
  const { answerText, earlier } = await wholeAnswer(run, textOf(event.content));
  // Some models end a finished job with an empty reply, so only the first one is sent back.
  if (!answerText.trim() && !state.turn?.spent.failures) return sendBack(EMPTY);

  // An answer in one piece passed the guardrails before it was logged.
  const verdict = event.type === "model.replied" ? event.data.verdict : undefined;
  const guardrails = (!verdict && agent.guardrails?.filter(({ output }) => output)) || [];
  if (guardrails.length) await journal.synced();
  const screened = {
    ...(await runGuardrails(guardrails, answerText, (guardrail, text) =>
      guardrail.output?.(text, run.ctx, { final: true }),
    )),
    ...verdict,
  };
  if (screened.blocked)
    return [draft("turn.ended", { status: "limit", error: { code: "blocked", message: screened.blocked } })];
  if (screened.notes?.length) return sendBack(screened.notes.join("\n"));

  const content: Part[] = screened.rewritten ? [text(String(screened.value))] : [];
  if (agent.output) {
    const parsed = await parseOutput(agent.output, screened.value);
    if (parsed.issues !== undefined) return sendBack(`Answer with only JSON that fits the schema:\n${parsed.issues}`);
    content.push(...asInput(await encodeLazily(parsed.value ?? null)));
  }
  return [draft("turn.ended", { status: "completed", answer, earlier }, content.length ? content : undefined)];
}

/** Joins the last reply to those that the output limit cut short before it. */
async function wholeAnswer({ journal, agent, state }: Run, last: string) {
  const earlier = state.turn?.earlier;
  if (!earlier) return { answerText: last };
  const pieces = await Promise.all(earlier.map((seq) => journal.content(seq)));
  const before = pieces.map(textOf).join("");
  return hasRestarted(agent, before, last) ? { answerText: last } : { answerText: before + last, earlier };
}

/** A server that enforces the schema makes the model start its JSON again, where it was asked to go on. */
export const hasRestarted = ({ output }: Agent, before: string, last: string) =>
  output !== undefined && !isJson(before + last) && isJson(last);

/** A model without native structured output tends to put its JSON in a code fence. */
const stripCodeFence = (answerText: string) => /^\s*```\w*\n([\s\S]*)```\s*$/.exec(answerText)?.[1] ?? answerText;
const isJson = (answerText: string) => parseJson(stripCodeFence(answerText)) !== undefined;

async function concludeOrder({ journal }: Run, { seq, data: { status } }: Event<"call.finished">): Promise<Draft[]> {
  if (status === "ok") return [draft("turn.ended", { status: "completed", answer: seq })];
  const message = textOf(await journal.content(seq)) || `The call ended as ${status}.`;
  return [draft("turn.ended", { status: "failed", error: { code: `call-${status}`, message } })];
}

async function parseOutput(schema: Schema, answerText: string): Promise<Parsed> {
  try {
    return await parse(schema, JSON.parse(stripCodeFence(answerText)));
  } catch (error) {
    return { issues: `- ${messageOf(error)}` };
  }
}
