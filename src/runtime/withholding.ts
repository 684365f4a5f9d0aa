// Guardrails judge a message, a reply or a result before it is logged. Every view, trace and export is made from the
// log and the deltas, so none of them has to know what was withheld.

import type { Prompt } from "../context/prompt.ts";
import { contextOf, dataOf, fullTextOf, type Part, text, textOf } from "../core/content.ts";
import { messageOf } from "../core/errors.ts";
import type { Draft, LoggedVerdict } from "../core/events.ts";
import type { Call } from "../core/state.ts";
import { parseJson } from "../models/json.ts";
import type { Reply } from "../models/model.ts";
import { unjudgedPrefix } from "../store/leftovers.ts";
import type { Guardrail } from "../tools/extension.ts";
import { consult, type Ruling } from "../tools/guardrails.ts";
import type { ResourceFactory } from "../tools/resource.ts";
import { useResource } from "./app-context.ts";
import type { Run } from "./run.ts";

const WITHHELD = "[withheld]";

const verdictOf = ({ blocked, notes }: Pick<Ruling<string>, "blocked" | "notes">): LoggedVerdict => ({
  blocked,
  notes: notes.length ? notes : undefined,
});

export const judgesInput = ({ guardrails }: Run["agent"]) => guardrails?.some(({ input }) => input) === true;

export const blockedMessage = ({ data }: Draft<"message.received">, blocked: string): Draft<"message.received"> => ({
  type: "message.received",
  data: { ...data, context: undefined, verdict: { blocked } },
  content: [text(WITHHELD)],
});

/** A message as the input guardrails leave it, with their verdict. */
export async function judgeMessage(run: Run, message: Draft<"message.received">): Promise<Draft<"message.received">> {
  const { data, content = [] } = message;
  // The message has started no turn yet, so its sender and its context are not the session's.
  const given = data.context ? contextOf(content) : await run.context.latest();
  let context: unknown;
  try {
    context = await run.context.parse(given);
  } catch (error) {
    return blockedMessage(message, messageOf(error));
  }
  const ctx = Object.create(run.ctx, {
    user: { value: data.by ?? run.ctx.user },
    context: { value: context },
    use: { value: (factory: ResourceFactory<unknown>) => useResource(run.ctx, factory, given) },
  });
  const ruling = await consult(run.agent.guardrails ?? [], fullTextOf(content), (one, said) => one.input?.(said, ctx));
  if (ruling.blocked) return blockedMessage(message, ruling.blocked);
  // A file would still hold what was taken out of its text.
  const attached = content.filter((part) => part.type !== "json" && !("text" in part));
  const parts = ruling.rewritten ? [text(String(ruling.value)), ...attached] : content;
  return { type: "message.received", data: { ...data, verdict: verdictOf(ruling) }, content: parts };
}

/** The guardrails that judge a tool's calls. */
export const guardrailsFor = ({ guardrails }: Run, tool: string): readonly Guardrail[] =>
  guardrails.length ? guardrails.filter((guardrail) => guardrail.appliesTo?.(tool) ?? true) : guardrails;

/** The calls whose results a guardrail will judge, of this one and those that it is nested in. */
function judgedAround(run: Run, id: string | undefined): { run: Run; call: Call }[] {
  const call = id === undefined ? undefined : run.state.calls[id];
  if (!call) return run.parent ? judgedAround(run.parent, run.state.parent?.call) : [];
  const isJudged = call.kind === "tool" && guardrailsFor(run, call.name).some(({ afterCall }) => afterCall);
  return [...(isJudged ? [{ run, call }] : []), ...judgedAround(run, call.parent)];
}

/** A call's progress is part of its result, and of the result of any call around it. */
export const withholdsProgress = (run: Run, call: Call) => judgedAround(run, call.id).length > 0;

/** A subagent's replies are the result of the call that started it. */
export const withholdsReplies = (run: Run) =>
  run.agent.guardrails?.some(({ output }) => output) === true || judgedAround(run, undefined).length > 0;

async function judgeText(run: Run, said: string, final: boolean): Promise<Ruling<string>> {
  const own = await consult(run.agent.guardrails ?? [], said, (one, value) => one.output?.(value, run.ctx, { final }));
  if (own.blocked) return { ...own, value: WITHHELD };
  let { value } = own;
  for (const { run: above, call } of judgedAround(run, undefined)) {
    const input = structuredClone(dataOf(await above.journal.content(call.input)));
    const ruling = await consult(guardrailsFor(above, call.name), value, (one, output) =>
      one.afterCall?.({ tool: call.name, input, output, status: "ok" }, above.ctx),
    );
    value = ruling.blocked ? `${WITHHELD} ${ruling.blocked}` : ruling.value;
  }
  return { ...own, value: String(value) };
}

export type JudgedReply = Reply & { verdict?: LoggedVerdict };

/**
 * What the model has said of an answer that its output limit cut short. No guardrail can judge half a value, so the
 * pieces stay in memory until the last has come. After a crash the model sees none of them, and starts again.
 */
export class UnfinishedAnswer {
  readonly #run: Run;
  #said = "";

  constructor(run: Run) {
    this.#run = run;
  }

  /** A new turn, or new words from a person, leave it behind. */
  get said(): string {
    if (!this.#run.state.turn?.cut) this.#said = "";
    return this.#said;
  }

  /** The prompt with the pieces in place of the last reply, which was logged empty. */
  shownIn(prompt: Prompt): Prompt {
    const at = this.said ? prompt.messages.findLastIndex(({ role }) => role === "assistant") : -1;
    const last = prompt.messages[at];
    if (last?.role !== "assistant" || last.calls.length) return prompt;
    return { ...prompt, messages: prompt.messages.with(at, { ...last, parts: [text(this.said.toWellFormed())] }) };
  }

  /** What to log of a reply: nothing of a piece, and with the last piece the whole, as the guardrails leave it. */
  async judge(reply: Reply): Promise<JudgedReply> {
    const [earlier, last] = [this.said, textOf(reply.parts)];
    const isPiece = reply.cut && !reply.calls.length;
    this.#said = isPiece && (earlier + last).trim() ? earlier + last : "";
    if (isPiece) return { ...reply, parts: [] };
    if (!earlier) return judgeReply(this.#run, reply);
    // A server that enforces the schema makes the model start its JSON again.
    const restarted =
      this.#run.agent.output && parseJson(earlier + last) === undefined && parseJson(last) !== undefined;
    const others = reply.parts.filter(({ type }) => type !== "text");
    return judgeReply(this.#run, restarted ? reply : { ...reply, parts: [...others, text(earlier + last)] });
  }
}

/** Whether the log holds words that the next reply continues, as it does after a hosted tool's pause. */
async function continuesLogged({ state: { turn }, journal }: Run): Promise<boolean> {
  const pieces = turn?.cut && turn.lastReply ? [...(turn.earlier ?? []), turn.lastReply] : [];
  return (await Promise.all(pieces.map((seq) => journal.content(seq)))).some((parts) => textOf(parts));
}

/** A reply as the guardrails leave it. Only one that is the turn's whole answer carries their verdict. */
async function judgeReply(run: Run, reply: Reply): Promise<JudgedReply> {
  const { parts } = reply;
  const final = !(reply.calls.length || reply.paused || (await continuesLogged(run)));
  const said = textOf(parts);
  const ruling = said.trim() ? await judgeText(run, said, final) : undefined;
  const verdict = ruling && final ? verdictOf(ruling) : undefined;
  // Reasoning, sources and the provider's own items may all repeat what was taken out.
  if (ruling && ruling.value !== said) return { ...reply, parts: [text(ruling.value)], verdict };
  const thought = parts.flatMap((part) => (part.type === "reasoning" ? [part.text] : [])).join("\n");
  const isClean = !thought.trim() || (await judgeText(run, thought, false)).value === thought;
  const left = isClean ? parts : parts.filter(({ type }) => type !== "reasoning" && type !== "opaque");
  return { ...reply, parts: left, verdict };
}

/** Keeps a result beside the log until its verdict, so that a crash neither loses it nor runs the call again. */
export async function keepUnjudged({ services, journal }: Run, call: Call, parts: Part[]): Promise<void> {
  const { documents } = services.store;
  const [tenant, key] = [journal.row.tenant, unjudgedPrefix(journal.row) + call.id];
  const value = JSON.stringify(parts);
  // An earlier attempt may have died between this write and its commit.
  if (!(await documents.swap(tenant, key, undefined, value)))
    await documents.swap(tenant, key, await documents.get(tenant, key), value);
}

/** Logs of format 1 hold the result themselves. An export does not carry it. */
export async function readUnjudged({ services, journal }: Run, call: Call): Promise<Part[]> {
  const kept = await services.store.documents.get(journal.row.tenant, unjudgedPrefix(journal.row) + call.id);
  if (kept !== undefined) return JSON.parse(kept);
  return (await journal.at(call.since)).content ?? [text("The call ran, but its result stayed in the original store.")];
}

/** Erases the kept results whose verdicts are on disk. */
export async function dropJudged({ services, journal, state }: Run): Promise<void> {
  const { documents } = services.store;
  const prefix = unjudgedPrefix(journal.row);
  const kept = await documents.list(journal.row.tenant, prefix);
  const judged = kept.filter(({ key }) => !state.calls[key.slice(prefix.length)]);
  if (judged.length) await journal.synced();
  for (const { key, value } of judged) await documents.swap(journal.row.tenant, key, value, undefined);
}

/** Leaves no old copy of a judged message or result in the store's files. */
export async function eraseJudged(run: Run): Promise<void> {
  await dropJudged(run);
  if (!run.services.store.checkpoint) return;
  await run.journal.synced();
  await run.services.store.checkpoint();
}
