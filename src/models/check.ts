import type { Message, Setup } from "../context/prompt.ts";
import { text, textOf } from "../core/content.ts";
import { messageOf } from "../core/errors.ts";
import { addUsage, NO_USAGE, type Usage } from "../core/usage.ts";
import type { Model, Reply } from "./model.ts";

export interface ModelCheck {
  ok: boolean;
  /** What was seen, and if that is not well, the remedy. */
  detail: string;
  usage: Usage;
}

const SECRET = "heron";
const QUESTION = "Call get_word, then answer with only the word that it returns.";
const TOOL = { name: "get_word", description: "Returns the word.", input: { type: "object", properties: {} } };

/** Two small requests that show whether a model answers, calls a tool, and takes back its reply with the result. */
export async function checkModel(model: Model, signal = AbortSignal.timeout(120_000)): Promise<ModelCheck> {
  const setup: Setup = { instructions: "", tools: [TOOL], options: model.options ?? {} };
  const question: Message = { role: "user", parts: [text(QUESTION)] };
  let usage = NO_USAGE;
  async function ask(step: number, ...messages: Message[]): Promise<Reply> {
    const context = { purpose: "check", step, signal, onDelta() {} };
    const reply = await model.reply({ setup, messages, session: "check" }, context);
    usage = addUsage(usage, reply.usage);
    return reply;
  }

  try {
    const { parts, calls } = await ask(0, question);
    const made = calls.find(({ name }) => name === TOOL.name);
    if (!made) return { ok: false, detail: `${model.id} answers, but called no tool. Use a model that can.`, usage };
    const last = await ask(
      1,
      question,
      { role: "assistant", parts, calls: [{ id: "call00001", name: TOOL.name, input: {}, opaque: made.opaque }] },
      { role: "results", results: [{ id: "call00001", error: false, parts: [text(SECRET)] }] },
    );
    const ok = textOf(last.parts).toLowerCase().includes(SECRET);
    const seen = ok ? "and reads their results" : "but ignored the result. Check the server's chat template";
    return { ok, detail: `${model.id} answers and calls tools, ${seen}.`, usage };
  } catch (error) {
    const detail = signal.aborted ? `${model.id} did not answer in time. Check its server.` : messageOf(error);
    return { ok: false, detail, usage };
  }
}
