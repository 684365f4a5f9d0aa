// Guardrails screen each message, reply and result before it is logged. Every view, trace and export is made from the
// log and the deltas, so none of them has to know what was withheld.

import type { Prompt } from "../context/prompt.ts";
import { contextOf, dataOf, fullTextOf, type Part, text, textOf } from "../core/content.ts";
import { messageOf } from "../core/errors.ts";
import type { Draft, LoggedVerdict } from "../core/events.ts";
import type { Call } from "../core/state.ts";
import type { Reply } from "../models/model.ts";
import { unjudgedPrefix } from "../store/leftovers.ts";
import type { Guardrail } from "../tools/extension.ts";
import { type GuardrailOutcome, runGuardrails } from "../tools/guardrails.ts";
import type { ResourceFactory } from "../tools/resource.ts";
import { useResource } from "./app-context.ts";
import { hasRestarted } from "./final-answer.ts";
import type { Run } from "./run.ts";

const WITHHELD = "[withheld]";

const verdictOf = ({ blocked, notes }: Pick<GuardrailOutcome<string>, "blocked" | "notes">): LoggedVerdict => ({
  blocked,
  notes: notes.length ? notes : undefined,
});

export const hasInputGuardrail = ({ guardrails }: Run["agent"]) => guardrails?.some(({ input }) => input) === true;

export const blockedMessage = ({ data }: Draft<"message.received">, blocked: string): Draft<"message.received"> => ({
  type: "message.received",
  data: { ...data, context: undefined, verdict: { blocked } },
  content: [text(WITHHELD)],
});

/** The message after the input guardrails, with their verdict. */
export async function screenMessage(run: Run, message: Draft<"message.received">): Promise<Draft<"message.received">> {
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
  const verdict = await runGuardrails(run.agent.guardrails ?? [], fullTextOf(content), (one, original) =>
    one.input?.(original, ctx),
  );
  if (verdict.blocked) return blockedMessage(message, verdict.blocked);
  // Files are dropped, since they would still contain what was removed from the text.
  const attached = content.filter((part) => part.type !== "json" && !("text" in part));
  const parts = verdict.rewritten ? [text(String(verdict.value)), ...attached] : content;
  return { type: "message.received", data: { ...data, verdict: verdictOf(verdict) }, content: parts };
}

/** The guardrails that apply to a tool's calls. */
export const guardrailsFor = ({ guardrails }: Run, tool: string): readonly Guardrail[] =>
  guardrails.length ? guardrails.filter((guardrail) => guardrail.appliesTo?.(tool) ?? true) : guardrails;

/** This call and its enclosing calls, where a guardrail will screen the result. */
function screenedCalls(run: Run, id: string | undefined): { run: Run; call: Call }[] {
  const call = id === undefined ? undefined : run.state.calls[id];
  if (!call) return run.parent ? screenedCalls(run.parent, run.state.parent?.call) : [];
  const isScreened = call.kind === "tool" && guardrailsFor(run, call.name).some(({ afterCall }) => afterCall);
  return [...(isScreened ? [{ run, call }] : []), ...screenedCalls(run, call.parent)];
}

/** A call's progress is part of its result, and of the result of any call around it. */
export const withholdsProgress = (run: Run, call: Call) => screenedCalls(run, call.id).length > 0;

/** A subagent's replies are the result of the call that started it. */
export const withholdsReplies = (run: Run) =>
  run.agent.guardrails?.some(({ output }) => output) === true || screenedCalls(run, undefined).length > 0;

async function screenText(run: Run, original: string, final: boolean): Promise<GuardrailOutcome<string>> {
  const own = await runGuardrails(run.agent.guardrails ?? [], original, (one, value) =>
    one.output?.(value, run.ctx, { final }),
  );
  if (own.blocked) return { ...own, value: WITHHELD };
  let { value } = own;
  for (const { run: above, call } of screenedCalls(run, undefined)) {
    const input = structuredClone(dataOf(await above.journal.content(call.input)));
    const verdict = await runGuardrails(guardrailsFor(above, call.name), value, (one, output) =>
      one.afterCall?.({ tool: call.name, input, output, status: "ok" }, above.ctx),
    );
    value = verdict.blocked ? `${WITHHELD} ${verdict.blocked}` : verdict.value;
  }
  return { ...own, value: String(value) };
}

export type ScreenedReply = Reply & { verdict?: LoggedVerdict };

/**
 * The pieces of an answer that the output limit split. A guardrail cannot check half a value, so they stay in memory
 * until the last arrives. After a crash the model sees none of them, and starts again.
 */
export class UnfinishedAnswer {
  readonly #run: Run;
  #text = "";

  constructor(run: Run) {
    this.#run = run;
  }

  /** A new turn, a new message or a background call's result discards it. */
  get text(): string {
    if (!this.#run.state.turn?.cut) this.#text = "";
    return this.#text;
  }

  /** The prompt with the pieces in place of the last reply, which was logged empty. */
  insertInto(prompt: Prompt): Prompt {
    const at = this.text ? prompt.messages.findLastIndex(({ role }) => role === "assistant") : -1;
    const last = prompt.messages[at];
    if (last?.role !== "assistant" || last.calls.length) return prompt;
    return { ...prompt, messages: prompt.messages.with(at, { ...last, parts: [text(this.text.toWellFormed())] }) };
  }

  /** What to log for a reply: nothing for a piece, and the whole screened answer with the last piece. */
  async screen(reply: Reply): Promise<ScreenedReply> {
    const [earlier, last] = [this.text, textOf(reply.parts)];
    const isPiece = reply.cut && !reply.calls.length;
    this.#text = isPiece && (earlier + last).trim() ? earlier + last : "";
    if (isPiece) return { ...reply, parts: [] };
    if (!earlier || hasRestarted(this.#run.agent, earlier, last)) return screenReply(this.#run, reply);
    const others = reply.parts.filter(({ type }) => type !== "text");
    return screenReply(this.#run, { ...reply, parts: [...others, text(earlier + last)] });
  }
}

/** Whether the next reply continues logged text, as it does after a hosted tool's pause. */
async function continuesLogged({ state: { turn }, journal }: Run): Promise<boolean> {
  const pieces = turn?.cut && turn.lastReply ? [...(turn.earlier ?? []), turn.lastReply] : [];
  return (await Promise.all(pieces.map((seq) => journal.content(seq)))).some((parts) => textOf(parts));
}

/** The reply after the guardrails. It carries their verdict only if it is the turn's whole answer. */
async function screenReply(run: Run, reply: Reply): Promise<ScreenedReply> {
  const { parts } = reply;
  const final = !(reply.calls.length || reply.paused || (await continuesLogged(run)));
  const original = textOf(parts);
  const screened = original.trim() ? await screenText(run, original, final) : undefined;
  const verdict = screened && final ? verdictOf(screened) : undefined;
  // Reasoning, sources and the provider's own items may all repeat what was taken out.
  if (screened && screened.value !== original) return { ...reply, parts: [text(screened.value)], verdict };
  const thought = parts.flatMap((part) => (part.type === "reasoning" ? [part.text] : [])).join("\n");
  const isClean = !thought.trim() || (await screenText(run, thought, false)).value === thought;
  const left = isClean ? parts : parts.filter(({ type }) => type !== "reasoning" && type !== "opaque");
  return { ...reply, parts: left, verdict };
}

/** Stores a result outside the log until its verdict, so that a crash neither loses it nor runs the call again. */
export async function saveUnscreened({ services, journal }: Run, call: Call, parts: Part[]): Promise<void> {
  const { documents } = services.store;
  const [tenant, key] = [journal.row.tenant, unjudgedPrefix(journal.row) + call.id];
  const value = JSON.stringify(parts);
  // An earlier attempt may have died between this write and its commit.
  if (!(await documents.swap(tenant, key, undefined, value)))
    await documents.swap(tenant, key, await documents.get(tenant, key), value);
}

/** In format 1 the result is in the log. An export does not include it. */
export async function readUnscreened({ services, journal }: Run, call: Call): Promise<Part[]> {
  const kept = await services.store.documents.get(journal.row.tenant, unjudgedPrefix(journal.row) + call.id);
  if (kept !== undefined) return JSON.parse(kept);
  return (await journal.at(call.since)).content ?? [text("The call ran, but its result stayed in the original store.")];
}

/** Removes the stored results whose verdicts are on disk. */
export async function dropScreened({ services, journal, state }: Run): Promise<void> {
  const { documents } = services.store;
  const prefix = unjudgedPrefix(journal.row);
  const kept = await documents.list(journal.row.tenant, prefix);
  const screened = kept.filter(({ key }) => !state.calls[key.slice(prefix.length).replace(/\/.*/, "")]);
  if (screened.length) await journal.synced();
  for (const { key, value } of screened) await documents.swap(journal.row.tenant, key, value, undefined);
}

/** Also removes old copies of screened messages and results from the store's files. */
export async function eraseScreened(run: Run): Promise<void> {
  await dropScreened(run);
  if (!run.services.store.checkpoint) return;
  await run.journal.synced();
  await run.services.store.checkpoint();
}
