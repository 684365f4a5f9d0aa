import { Conversation } from "../context/conversation.ts";
import { compacted, estimate, type Load, relieve } from "../context/pressure.ts";
import type { Message, Prompt, Setup } from "../context/prompt.ts";
import { MAX_RESULT } from "../context/render.ts";
import { text, textOf } from "../core/content.ts";
import { PerdureError } from "../core/errors.ts";
import { type Draft, draft, type Event } from "../core/events.ts";
import { type Model, ModelError, type Reply, type RequestContext } from "../models/model.ts";
import { consult } from "../tools/guardrails.ts";
import { requestCall } from "../tools/intake.ts";
import { agentFor, type Configuration, configure, modelsOf } from "./configuration.ts";
import type { Run } from "./run.ts";

/** A first prompt of fewer tokens fits any model, so it need not wait for the window to be looked up. */
const SURELY_FITS = 3500;
const MAX_OVERFLOWS = 4;
const NATIVE_SUMMARY = text("See the compacted item before this message. If there is none, it was another model's.");

/** The prompt of a logged request, given the conversation up to it. */
export function promptOf(
  conversation: Conversation,
  setup: Setup,
  request: Event<"model.requested">,
  session: string,
): Prompt {
  const words: Message[] = request.content ? [{ role: "user", parts: [text(textOf(request.content))] }] : [];
  return { setup, messages: conversation.messages.concat(words), allowed: request.data.allowed, session };
}

/** Everything between a session and its model: what to log before a request, the request, and what to log after. */
export class Prompter {
  readonly #run: Run;
  #configuration?: Configuration;
  /** Which of the agent's models is in use. Each epoch begins with the first. */
  #choice = 0;
  #conversation?: Conversation;
  /** The last event that the conversation has seen. */
  #seen = 0;

  constructor(run: Run) {
    this.#run = run;
  }

  async configure(): Promise<Configuration> {
    const run = this.#run;
    const model = modelsOf(run)[this.#choice];
    const current = this.#configuration;
    if (current?.agent === run.agent && current.model === model) return current;
    this.#configuration = await configure(run, model);
    return this.#configuration;
  }

  async prepare(signal: AbortSignal): Promise<Draft[]> {
    const run = this.#run;
    const { state, ctx } = run;
    const messages = state.pending.filter(({ kind, mode }) => kind === "message" && mode !== "queue");
    const unscreened = messages.find(({ screened }) => !screened);
    if (unscreened && run.agent.guardrails?.some(({ input }) => input)) return this.#screen(unscreened.seq);
    for (const extension of state.turn ? run.extensions : []) {
      const limit = extension.limit && (await extension.limit(ctx));
      if (limit) return [draft("interrupt.received", { limit })];
    }
    const agent = agentFor(run);
    if (agent !== run.agent) this.#choice = 0;
    run.agent = agent;
    await this.configure();
    if (state.turn) await this.#addNotes(signal);

    const relief = relieve(await this.#load());
    const allowed = this.#allowed();
    if (relief?.type === "model.requested") return [draft(relief.type, { ...relief.data, allowed }, relief.content)];
    if (relief) return [relief];
    // Notes go first, so that a person's words are the last that the model reads.
    const admits = [...state.pending.filter(({ kind }) => kind === "note"), ...messages].map(({ seq }) => seq);
    return [draft("model.requested", { purpose: "step", admits: admits.length ? admits : undefined, allowed })];
  }

  /** Shows a message to the guardrails. */
  async #screen(message: number): Promise<Draft[]> {
    const { agent, state, journal, ctx } = this.#run;
    await journal.synced();
    const parts = await journal.content(message);
    const ruling = await consult(agent.guardrails ?? [], textOf(parts), (guardrail, text) =>
      guardrail.input?.(text, ctx),
    );
    if (!ruling.blocked) {
      const rewritten = [text(String(ruling.value)), ...parts.filter(({ type }) => type === "image")];
      const notes = ruling.notes.map((note) => draft("note.added", {}, [text(note)]));
      return [draft("message.screened", { message }, ruling.rewritten ? rewritten : undefined), ...notes];
    }
    const blocked = draft("message.screened", { message, blocked: true }, [text(ruling.blocked)]);
    const goesOn = state.turn?.spent.steps || state.pending.some(({ seq, mode }) => seq !== message && mode === "join");
    if (!state.turn || goesOn) return [blocked];
    return [blocked, draft("turn.ended", { status: "limit", error: { code: "blocked", message: ruling.blocked } })];
  }

  async #addNotes(signal: AbortSignal): Promise<void> {
    const run = this.#run;
    const sources = run.extensions.filter(({ notes }) => notes);
    if (!sources.length) return;
    const notes = (await Promise.all(sources.map((extension) => extension.notes?.(run.ctx) ?? []))).flat();
    const conversation = await this.#catchUp();
    for (const { topic, text: words } of signal.aborted ? [] : notes) {
      if (textOf(conversation.noteOn(topic)) !== words) run.record(draft("note.added", { topic }, [text(words)]));
    }
  }

  /** The names of the tools that can be used now, unless that is all of them. */
  #allowed(): string[] | undefined {
    const { agent, authorities } = this.#run;
    const listed = this.#configuration?.setup.tools ?? [];
    const usable = agent.tools.filter(
      (tool) =>
        !tool.hidden && !authorities.some(({ extensions, ctx }) => extensions.some((one) => one.mask?.(tool, ctx))),
    );
    return usable.length === listed.length ? undefined : usable.map(({ name }) => name);
  }

  async #catchUp(): Promise<Conversation> {
    const { journal, state } = this.#run;
    while (!this.#conversation || this.#seen < state.seq) {
      const known = this.#conversation;
      const events = await journal.after(known ? this.#seen : Math.max(0, state.context.from - 1));
      const fresh = known ? events.filter(({ seq }) => seq > this.#seen) : events;
      if (known && fresh.some((event) => event.type === "context.replaced" && event.data.cause === "rewound")) {
        this.#conversation = undefined;
        continue;
      }
      if (known) for (const event of fresh) known.add(event);
      this.#conversation = known ?? Conversation.of(fresh);
      this.#seen = fresh.at(-1)?.seq ?? this.#seen;
    }
    return this.#conversation;
  }

  async #load(): Promise<Load & { model: Model; setup: Setup }> {
    const run = this.#run;
    const { model, setup, size: setupSize } = await this.configure();
    if (!model) throw new PerdureError("no-model", `The agent "${run.agent.name}" has no model. Give it one.`);
    const { context, steps } = run.state;
    const known = { conversation: await this.#catchUp(), setupSize, context, model, setup };
    if (!steps && !context.window && estimate(known) < SURELY_FITS)
      return { ...known, window: Number.POSITIVE_INFINITY };
    const window = Math.min(await model.window(), context.window ?? Number.POSITIVE_INFINITY);
    run.cap = Math.min(MAX_RESULT, Math.floor(window * 0.75));
    return { ...known, window };
  }

  async ask(seq: number, signal: AbortSignal): Promise<Draft[]> {
    const run = this.#run;
    const { journal, state } = run;
    const request = (await journal.at(seq)) as Event<"model.requested">;
    const { purpose } = request.data;
    await journal.synced();
    const load = await this.#load();
    if (signal.aborted) return [];
    const prompt = promptOf(load.conversation, load.setup, request, run.ctx.session.id);
    const onDelta: RequestContext["onDelta"] = (delta) => {
      if (!signal.aborted && (purpose === "step" || delta.kind === "notice")) run.publish(delta);
    };
    try {
      const { model } = load;
      const context = { purpose, step: state.steps, lastTool: state.lastTool, signal, onDelta };
      const native = purpose === "compaction" ? await model.compact?.(prompt, context) : undefined;
      const reply = native ?? (await model.reply(prompt, context));
      if (signal.aborted) return [];
      return purpose === "step" ? this.#replied(reply) : this.#summarised(reply, load, Boolean(native));
    } catch (error) {
      return signal.aborted ? [] : this.#refused(error, load);
    }
  }

  #replied({ parts, calls, usage, cut, paused, untrusted }: Reply): Draft[] {
    const { agent, ctx } = this.#run;
    if (untrusted) ctx.addTaint({ untrusted: "a hosted tool" });
    const data = { usage, calls: calls.length || undefined, cut: cut || undefined, paused: paused || undefined };
    const requests = calls.map((call, index) => {
      const tool = agent.tools.find(({ name }) => name === call.name);
      return requestCall(call, tool, { by: ctx.user, cut: (cut && index === calls.length - 1) || undefined });
    });
    return [draft("model.replied", data, parts.length ? parts : undefined), ...requests];
  }

  #summarised({ parts, usage }: Reply, load: Load, native: boolean): Draft[] {
    const { seq, pending } = this.#run.state;
    const replied = draft("model.replied", { usage });
    const summary = native && parts.length ? [...parts, NATIVE_SUMMARY] : parts.filter(({ type }) => type === "text");
    if (textOf(summary).trim())
      return [
        replied,
        compacted(
          load,
          summary,
          seq,
          pending.map(({ seq }) => seq),
        ),
      ];
    const message = "The model gave an empty summary, so nothing was compacted. Resume to try again.";
    return [replied, draft("run.failed", { code: "empty-summary", message })];
  }

  /** A prompt that was too long is made shorter, and a server that is down gives way to the next model. */
  async #refused(error: unknown, load: Load): Promise<Draft[]> {
    const run = this.#run;
    if (!(error instanceof ModelError)) throw error;
    if (error.code === "context-overflow" && load.context.overflows < MAX_OVERFLOWS) {
      return [draft("model.overflowed", { window: Math.min(error.window ?? load.window, estimate(load)) })];
    }
    const next = modelsOf(run)[this.#choice + 1];
    if (!error.retryable || !next) throw error;
    run.publish({ type: "delta", kind: "reset", text: "" });
    run.ctx.notice(`${error.message} Falling back to ${next.id}.`);
    this.#choice++;
    await this.configure();
    return [];
  }
}
