import { compactWithProviderItems, compactWithSummary } from "../context/compaction.ts";
import { Conversation, isRewind } from "../context/conversation.ts";
import { overflowEvent } from "../context/overflow.ts";
import type { Setup } from "../context/prompt.ts";
import { conversationSpace, type PromptState, sizeOfRequest } from "../context/prompt-state.ts";
import { reduceContext } from "../context/reduce.ts";
import { MAX_RESULT } from "../context/render.ts";
import { promptOf } from "../context/request.ts";
import { bytesOf, sizeOfParts } from "../context/size.ts";
import { type Part, text, textOf } from "../core/content.ts";
import { PerdureError } from "../core/errors.ts";
import { type Config, type Draft, draft, type Event, type EventData, type Workaround } from "../core/events.ts";
import type { Pending, State } from "../core/state.ts";
import { NO_USAGE, type Usage } from "../core/usage.ts";
import { type Model, ModelError, type Reply, type RequestContext } from "../models/model.ts";
import { ReplyStream, readReply } from "../models/reading/reply-text.ts";
import { learnWorkaround, MAX_WORKAROUNDS, withWorkarounds } from "../models/workarounds.ts";
import { requestCall } from "../tools/arguments.ts";
import type { Extension } from "../tools/extension.ts";
import { maskOf } from "../tools/permission.ts";
import type { Stop } from "../tools/stop.ts";
import { agentFor, type Configuration, configure, freshInstructions, modelsOf } from "./configuration.ts";
import { Fallback, ModelRetries, withCost } from "./model-retries.ts";
import { estimateRequest } from "./request-estimate.ts";
import type { Run } from "./run.ts";
import {
  hasInputGuardrail,
  type ScreenedReply,
  screenMessage,
  UnfinishedAnswer,
  withholdsReplies,
} from "./screening.ts";
import { hasAnswered } from "./server-reached.ts";

/** A smaller first prompt fits any model, so it need not wait for the context window to be looked up. */
const ALWAYS_FITS_BYTES = 14_000;
/** The cap on one tool result: a share of the space for the conversation, with a minimum in characters. */
const RESULT = { share: 0.35, min: 1000 };

type ModelPromptState = PromptState & { model: Model; setup: Setup };

/**
 * The pending items that enter the next step. Notes go first, so that the user's message is the last thing the model
 * reads.
 */
function admitted({ pending }: State): Pending[] {
  if (!pending.length) return [];
  const messages = pending.filter(({ kind, mode }) => kind === "message" && mode !== "queue");
  return [...pending.filter(({ kind }) => kind === "note"), ...messages];
}

function refusalOf({ id }: Model, explanation: string): ModelError {
  const remedy = "Rephrase the request, undo the turn, or use another model.";
  return new ModelError("content-refused", `${id} refused to answer. ${explanation.slice(0, 1000)} ${remedy}`);
}

const isMessage = ({ kind }: Pending) => kind === "message";
const hasNotes = ({ notes }: Extension) => notes !== undefined;

/** Performs a session's model requests: what to log before one, the request itself, and what to log after it. */
export class ModelStep {
  readonly #run: Run;
  #configuration?: Configuration;
  /** Which of the agent's models is in use. Each epoch begins with the first. */
  #modelIndex = 0;
  readonly #unfinished: UnfinishedAnswer;
  readonly #retries = new ModelRetries();
  /** How many workarounds were added since the last reply. */
  #newWorkarounds = 0;
  #conversation?: Conversation;
  /** The last event that the conversation has seen. */
  #seen = 0;
  /** The topics of the extensions' latest notes. */
  #topics: string[] = [];

  constructor(run: Run) {
    this.#run = run;
    this.#unfinished = new UnfinishedAnswer(run);
  }

  /** The configuration that was last logged, unless the agent or the model has changed since. */
  get #configured(): Configuration | undefined {
    const current = this.#configuration;
    return current?.agent === this.#run.agent && current.model === modelsOf(this.#run)[this.#modelIndex]
      ? current
      : undefined;
  }

  async configure(instructions?: string): Promise<Configuration> {
    this.#configuration = await configure(this.#run, modelsOf(this.#run)[this.#modelIndex], instructions);
    return this.#configuration;
  }

  async prepare(stop: Stop): Promise<Draft[]> {
    const run = this.#run;
    const { state, ctx } = run;
    const entering = admitted(state).filter(isMessage);
    for (const { seq } of entering.filter(({ screened }) => !screened)) {
      const message = (run.journal.cached(seq) ?? (await run.journal.at(seq))) as Event<"message.received">;
      if (message.data.verdict || hasInputGuardrail(run.agent)) return this.#screen(message);
    }
    for (const extension of state.turn ? run.extensions : []) {
      const limit = extension.limit && (await extension.limit(ctx));
      if (limit) return [draft("interrupt.received", { limit })];
    }
    const agent = agentFor(run);
    if (agent !== run.agent) this.#modelIndex = 0;
    run.agent = agent;
    if (run.context.isStale) await run.context.load();
    const instructions = typeof agent.instructions === "function" ? await freshInstructions(run) : undefined;
    if (stop.cause) return [];
    const configuration = (instructions === undefined && this.#configured) || (await this.configure(instructions));
    if (state.turn) this.#topics = run.extensions.some(hasNotes) ? await this.#addNotes(stop) : [];

    const promptState = this.#promptState(configuration, this.#catchUp() ?? (await this.#rebuildConversation()));
    if (state.steps || state.context.overflows || sizeOfRequest(promptState) >= ALWAYS_FITS_BYTES)
      this.#applyWindow(promptState, await promptState.model.window(sizeOfRequest(promptState)));
    const reduction = reduceContext(promptState);
    const allowed = this.#allowed(configuration);
    if (reduction?.type === "model.requested") {
      const size = promptState.setupSize + promptState.conversation.size + sizeOfParts(reduction.content ?? []);
      return this.#request({ allowed, ...reduction.data }, size, promptState, stop, reduction.content);
    }
    if (reduction) return [reduction];
    // A message that came meanwhile has not been screened.
    const admits = admitted(state).filter((item) => !isMessage(item) || entering.includes(item));
    const data = {
      purpose: "step",
      admits: admits.length ? admits.map(({ seq }) => seq) : undefined,
      allowed,
    } as const;
    return this.#request(data, sizeOfRequest(promptState) + bytesOf(this.#unfinished.text), promptState, stop);
  }

  /**
   * Reserves the worst case of a request of `size` bytes, and returns its event, or an interrupt if it is over budget.
   */
  async #request(
    data: EventData["model.requested"],
    size: number,
    promptState: ModelPromptState,
    stop: Stop,
    content?: Part[],
  ): Promise<Draft[]> {
    const { budget, state, ctx } = this.#run;
    const estimate = () =>
      estimateRequest({ model: promptState.model, purpose: data.purpose, size, usage: state.usage }, promptState);
    const reserved = await budget.reserve(estimate, stop).catch((error) => {
      if (!stop.cause) throw error;
    });
    if (stop.cause) return [];
    if (!reserved) return [draft("model.requested", data, content)];
    if ("code" in reserved) {
      if (!state.turn) ctx.notice(reserved.message);
      return [draft("interrupt.received", { limit: reserved })];
    }
    return [
      draft(
        "model.requested",
        { ...data, maxOutputTokens: reserved.maxOutput, estimate: budget.unansweredUsage },
        content,
      ),
    ];
  }

  /** Applies a message's verdict. A message that was logged before the agent had a guardrail is checked now. */
  async #screen(logged: Event<"message.received">): Promise<Draft[]> {
    const { state, journal } = this.#run;
    const message = logged.seq;
    if (!logged.data.verdict) await journal.synced();
    const { data, content } = logged.data.verdict ? logged : await screenMessage(this.#run, logged);
    const verdict = data.verdict ?? {};
    if (!verdict.blocked) {
      const notes = (verdict.notes ?? []).map((note) => draft("note.added", {}, [text(note)]));
      return [draft("message.screened", { message }, content === logged.content ? undefined : content), ...notes];
    }
    const blocked = draft("message.screened", { message, blocked: true }, [text(verdict.blocked)]);
    const continues =
      state.turn?.spent.steps || state.pending.some(({ seq, mode }) => seq !== message && mode === "join");
    if (!state.turn || continues) return [blocked];
    return [blocked, draft("turn.ended", { status: "limit", error: { code: "blocked", message: verdict.blocked } })];
  }

  /** Logs the notes whose text changed, and returns the topics of all notes. */
  async #addNotes(stop: Stop): Promise<string[]> {
    const run = this.#run;
    const notes = (await Promise.all(run.extensions.map((extension) => extension.notes?.(run.ctx) ?? []))).flat();
    const conversation = this.#catchUp() ?? (await this.#rebuildConversation());
    for (const { topic, text: message } of stop.cause ? [] : notes) {
      if (textOf(conversation.noteOn(topic)?.parts) !== message)
        run.record(draft("note.added", { topic }, [text(message)]));
    }
    return [...new Set(notes.map(({ topic }) => topic))];
  }

  /** The names of the tools that can be used now, unless that is all of them. */
  #allowed({ setup }: Configuration): string[] | undefined {
    const { agent, authorities } = this.#run;
    const usable = agent.tools.filter((tool) => !tool.hidden && maskOf(tool, authorities) === undefined);
    return usable.length === setup.tools.length ? undefined : usable.map(({ name }) => name);
  }

  /** Adds the latest events to the conversation. Undefined if it has to be rebuilt. */
  #catchUp(): Conversation | undefined {
    const { journal, state } = this.#run;
    while (this.#conversation && this.#seen < state.seq) {
      const event = journal.cached(++this.#seen);
      if (!event || isRewind(event)) this.#conversation = undefined;
      else this.#conversation.add(event);
    }
    return this.#conversation;
  }

  async #rebuildConversation(): Promise<Conversation> {
    const { journal, state } = this.#run;
    const events = await journal.after(Math.max(0, state.context.from - 1));
    this.#conversation = Conversation.of(events);
    this.#seen = events.at(-1)?.seq ?? 0;
    return this.#catchUp() ?? this.#rebuildConversation();
  }

  #promptState({ agent, model, setup, size: setupSize }: Configuration, conversation: Conversation): ModelPromptState {
    if (!model) throw new PerdureError("no-model", `The agent "${agent.name}" has no model. Give it one.`);
    const { state } = this.#run;
    return {
      conversation,
      context: state.context,
      setupSize,
      model,
      setup,
      seq: this.#seen,
      incoming: admitted(state).flatMap((item) => conversation.unadmitted.get(item.seq) ?? []),
      pinned: this.#topics.flatMap((topic) => conversation.noteOn(topic) ?? []),
      pending: state.pending.map((item) => item.seq),
      window: Number.POSITIVE_INFINITY,
      maxOutputTokens: setup.options.maxOutputTokens,
      native: model.compact !== undefined,
    };
  }

  /** Sets the context window, and derives the cap on tool results from it. */
  #applyWindow(promptState: ModelPromptState, window: number): void {
    promptState.window = Math.min(window, promptState.context.window ?? Number.POSITIVE_INFINITY);
    this.#run.cap = Math.min(
      MAX_RESULT,
      Math.max(RESULT.min, Math.floor(conversationSpace(promptState) * RESULT.share)),
    );
  }

  async ask(seq: number, stop: Stop): Promise<Draft[]> {
    const run = this.#run;
    const { journal, state } = run;
    const request = (journal.cached(seq) ?? (await journal.at(seq))) as Event<"model.requested">;
    const { purpose } = request.data;
    await journal.synced();
    const configuration = this.#configured ?? (await this.configure());
    const promptState = this.#promptState(configuration, this.#catchUp() ?? (await this.#rebuildConversation()));
    if (stop.cause) return [];
    const { model, conversation, setup, setupSize } = promptState;
    const logged = promptOf(conversation, setup, request, run.ctx.session.id, state.config?.projection);
    const prompt = purpose === "step" ? this.#unfinished.insertInto(logged) : logged;
    const size = setupSize + conversation.size + (prompt === logged ? 0 : bytesOf(this.#unfinished.text));
    const withheld = withholdsReplies(run);
    const isStreamed = purpose === "step" && !withheld;
    const stream = new ReplyStream(setup, (delta) => {
      if (!stop.cause && (isStreamed || delta.kind === "notice")) run.publish(delta);
    });
    if (isStreamed) run.replying = { request: seq, stream };
    const onDelta: RequestContext["onDelta"] = (delta) => {
      if (delta.kind !== "notice") run.budget.streamed += bytesOf(delta.text);
      stream.take(delta);
    };
    const context = { purpose, step: state.steps, lastTool: state.lastTool, signal: stop.signal, onDelta };
    const workarounds = state.config?.workarounds;
    const sent = withWorkarounds(prompt, workarounds);
    const workaroundFor = (error: unknown) =>
      error instanceof ModelError &&
      this.#newWorkarounds < MAX_WORKAROUNDS &&
      learnWorkaround(error, prompt, workarounds);
    let refusedUsage: Usage | undefined;
    const attempt = async (given: RequestContext) => {
      const reply = await (sent.compact && model.compact ? model.compact(sent, given) : model.reply(sent, given));
      if (!reply.refusal) return readReply(reply, prompt);
      if (purpose !== "step") return { parts: [], calls: [], usage: reply.usage };
      refusedUsage = (await withCost(model, reply)).usage;
      throw refusalOf(model, withheld ? "Its explanation is withheld, since no guardrail has seen it." : reply.refusal);
    };
    const wasted = () => refusedUsage ?? (run.budget.streamed ? run.budget.unansweredUsage : undefined);
    const refused = () => {
      const usage = wasted();
      return usage ? [draft("model.replied", { usage, refused: true })] : [];
    };
    let reply: Reply | Fallback;
    try {
      reply = await this.#retries.ask({
        model,
        models: modelsOf(run),
        context,
        attempt,
        hasAnswered: () => hasAnswered(run, model),
        hasWorkaround: (error) => Boolean(workaroundFor(error)),
        usedReservation: () => wasted() !== undefined,
      });
    } catch (error) {
      if (stop.cause) return [];
      // The same model would refuse again, so there is nothing to resume.
      if (purpose === "step" && error instanceof ModelError && error.code === "content-refused") {
        stream.take({ type: "delta", kind: "reset", text: "" });
        const problem = { code: error.code, message: error.message };
        return [...refused(), draft("turn.ended", { status: "failed", error: problem })];
      }
      const learned = workaroundFor(error);
      if (learned) return [...refused(), ...this.#workAround(error as ModelError, learned)];
      return [...refused(), ...this.#onError(error, request, size, promptState)];
    }
    this.#newWorkarounds = 0;
    if (reply instanceof Fallback) return stop.cause ? [] : this.#switchTo(reply.model, refused());
    // A first request may have skipped looking up the window, which is needed to cap its calls' results.
    if (purpose !== "step" || (!state.steps && reply.calls.length))
      this.#applyWindow(promptState, await model.window(sizeOfRequest(promptState)));
    if (stop.cause) return [];
    stream.end(reply);
    if (purpose === "step") return this.#replied(withheld ? await this.#unfinished.screen(reply) : reply, size, setup);
    const compaction = (prompt.compact ? compactWithProviderItems : compactWithSummary)(promptState, reply);
    if (!compaction) run.ctx.notice("The model gave no whole summary.");
    return [draft("model.replied", { usage: reply.usage }), ...(compaction ? [compaction] : [])];
  }

  #replied(
    { parts, calls, usage, cut, paused, untrusted, verdict }: ScreenedReply,
    size: number,
    setup: Setup,
  ): Draft[] {
    const { agent, ctx } = this.#run;
    if (untrusted) ctx.addTaint({ untrusted: "a hosted tool" });
    const data = {
      usage,
      size: usage.inputTokens ? size : undefined,
      calls: calls.length || undefined,
      cut: cut || undefined,
      paused: paused || undefined,
      verdict,
    };
    const requests = calls.map((call, index) => {
      const tool = agent.tools.find(({ name }) => name === call.name);
      const facts = { by: ctx.user, cut: (cut && index === calls.length - 1) || undefined };
      return requestCall(call, tool, facts, setup.tools.find(({ name }) => name === call.name)?.input);
    });
    return [draft("model.replied", data, parts.length ? parts : undefined), ...requests];
  }

  /** Changing the configuration ends the request, so the next one is logged with the workaround. */
  #workAround({ summary }: ModelError, { plan, workarounds }: { plan: string; workarounds: Workaround[] }): Draft[] {
    const run = this.#run;
    this.#newWorkarounds++;
    run.publish({ type: "delta", kind: "reset", text: "" });
    run.ctx.notice(`${summary} Asking again ${plan}.`);
    return [draft("config.changed", { ...(run.state.config as Config), workarounds })];
  }

  /** Either these events or the change of configuration end the request. */
  async #switchTo(model: Model, ending: Draft[]): Promise<Draft[]> {
    this.#modelIndex = modelsOf(this.#run).indexOf(model);
    if (!ending.length) await this.configure();
    return ending;
  }

  /** An overflow is logged so that the prompt is shortened. Other errors fail the run. */
  #onError(error: unknown, request: Event<"model.requested">, size: number, promptState: PromptState): Draft[] {
    const run = this.#run;
    if (!(error instanceof ModelError)) throw error;
    const { code, message } = error;
    const unanswered = request.data.purpose === "compaction" && code === "model-refused";
    const failedAttempt = draft("model.replied", { usage: NO_USAGE });
    if (unanswered && !request.content) {
      run.ctx.notice(`${message} Asking for a text summary.`);
      return [failedAttempt];
    }
    const overflow = overflowEvent(error, size, promptState);
    if (overflow) return [overflow];
    // The server may be rejecting every request, so report it. It counts as a failed summary, so an outline is used in
    // the end.
    if (unanswered) return [failedAttempt, draft("run.failed", { code, message })];
    return [draft("run.failed", { code, message, retryable: error.retryable || undefined })];
  }
}
