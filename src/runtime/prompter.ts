import { compactedByProvider, summarised } from "../context/compaction.ts";
import { Conversation, isRewind } from "../context/conversation.ts";
import { type Load, roomOf, sizeOfRequest } from "../context/load.ts";
import { relieve } from "../context/pressure.ts";
import type { Setup } from "../context/prompt.ts";
import { overflowOf } from "../context/refusal.ts";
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
import { learnWorkaround, MOST_WORKAROUNDS, withWorkarounds } from "../models/workarounds.ts";
import type { Extension } from "../tools/extension.ts";
import { requestCall } from "../tools/intake.ts";
import { maskOf } from "../tools/permission.ts";
import type { Stop } from "../tools/stop.ts";
import { agentFor, type Configuration, configure, freshInstructions, modelsOf } from "./configuration.ts";
import { demandOf } from "./demand.ts";
import { hasAnswered } from "./reached.ts";
import { Fallback, priced, Retries } from "./retries.ts";
import type { Run } from "./run.ts";
import { type JudgedReply, judgeMessage, judgesInput, UnfinishedAnswer, withholdsReplies } from "./withholding.ts";

/** A first prompt of fewer bytes fits any model, so it need not wait for the window to be looked up. */
const SURELY_FITS = 14_000;
/** How much of the room for the conversation one result may take, and the characters that it gets at least. */
const RESULT = { share: 0.35, least: 1000 };

type ModelLoad = Load & { model: Model; setup: Setup };

/** What the next step admits. Notes go first, so that a person's words are the last that the model reads. */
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

/** Everything between a session and its model: what to log before a request, the request, and what to log after. */
export class Prompter {
  readonly #run: Run;
  #configuration?: Configuration;
  /** Which of the agent's models is in use. Each epoch begins with the first. */
  #choice = 0;
  readonly #unfinished: UnfinishedAnswer;
  readonly #retries = new Retries();
  /** How many workarounds were learnt since the last reply. */
  #learnt = 0;
  #conversation?: Conversation;
  /** The last event that the conversation has seen. */
  #seen = 0;
  /** Of the notes that the extensions last asked for. */
  #topics: string[] = [];

  constructor(run: Run) {
    this.#run = run;
    this.#unfinished = new UnfinishedAnswer(run);
  }

  /** The configuration that was last logged, unless the agent or the model has changed since. */
  get #configured(): Configuration | undefined {
    const current = this.#configuration;
    return current?.agent === this.#run.agent && current.model === modelsOf(this.#run)[this.#choice]
      ? current
      : undefined;
  }

  async configure(instructions?: string): Promise<Configuration> {
    this.#configuration = await configure(this.#run, modelsOf(this.#run)[this.#choice], instructions);
    return this.#configuration;
  }

  async prepare(stop: Stop): Promise<Draft[]> {
    const run = this.#run;
    const { state, ctx } = run;
    const entering = admitted(state).filter(isMessage);
    for (const { seq } of entering.filter(({ screened }) => !screened)) {
      const message = (run.journal.held(seq) ?? (await run.journal.at(seq))) as Event<"message.received">;
      if (message.data.verdict || judgesInput(run.agent)) return this.#screen(message);
    }
    for (const extension of state.turn ? run.extensions : []) {
      const limit = extension.limit && (await extension.limit(ctx));
      if (limit) return [draft("interrupt.received", { limit })];
    }
    const agent = agentFor(run);
    if (agent !== run.agent) this.#choice = 0;
    run.agent = agent;
    if (run.context.isStale) await run.context.load();
    const instructions = typeof agent.instructions === "function" ? await freshInstructions(run) : undefined;
    if (stop.cause) return [];
    const configuration = (instructions === undefined && this.#configured) || (await this.configure(instructions));
    if (state.turn) this.#topics = run.extensions.some(hasNotes) ? await this.#addNotes(stop) : [];

    const load = this.#load(configuration, this.#catchUp() ?? (await this.#recollect()));
    if (state.steps || state.context.overflows || sizeOfRequest(load) >= SURELY_FITS)
      this.#fit(load, await load.model.window(sizeOfRequest(load)));
    const relief = relieve(load);
    const allowed = this.#allowed(configuration);
    if (relief?.type === "model.requested") {
      const size = load.setupSize + load.conversation.size + sizeOfParts(relief.content ?? []);
      return this.#request({ allowed, ...relief.data }, size, load, stop, relief.content);
    }
    if (relief) return [relief];
    // A message that came meanwhile has not been screened.
    const admits = admitted(state).filter((item) => !isMessage(item) || entering.includes(item));
    const data = {
      purpose: "step",
      admits: admits.length ? admits.map(({ seq }) => seq) : undefined,
      allowed,
    } as const;
    return this.#request(data, sizeOfRequest(load) + bytesOf(this.#unfinished.said), load, stop);
  }

  /** The event of a request of `size` bytes, once its worst case is reserved, or that of the limit which forbids it. */
  async #request(
    data: EventData["model.requested"],
    size: number,
    load: ModelLoad,
    stop: Stop,
    content?: Part[],
  ): Promise<Draft[]> {
    const { budget, state, ctx } = this.#run;
    const estimate = () => demandOf({ model: load.model, purpose: data.purpose, size, usage: state.usage }, load);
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
      draft("model.requested", { ...data, maxOutputTokens: reserved.mostOutput, estimate: budget.unanswered }, content),
    ];
  }

  /** Acts on a message's verdict. One that was logged before the agent had a guardrail is judged now. */
  async #screen(logged: Event<"message.received">): Promise<Draft[]> {
    const { state, journal } = this.#run;
    const message = logged.seq;
    if (!logged.data.verdict) await journal.synced();
    const { data, content } = logged.data.verdict ? logged : await judgeMessage(this.#run, logged);
    const ruling = data.verdict ?? {};
    if (!ruling.blocked) {
      const notes = (ruling.notes ?? []).map((note) => draft("note.added", {}, [text(note)]));
      return [draft("message.screened", { message }, content === logged.content ? undefined : content), ...notes];
    }
    const blocked = draft("message.screened", { message, blocked: true }, [text(ruling.blocked)]);
    const goesOn = state.turn?.spent.steps || state.pending.some(({ seq, mode }) => seq !== message && mode === "join");
    if (!state.turn || goesOn) return [blocked];
    return [blocked, draft("turn.ended", { status: "limit", error: { code: "blocked", message: ruling.blocked } })];
  }

  /** Logs the notes whose words have changed, and gives the topics of all. */
  async #addNotes(stop: Stop): Promise<string[]> {
    const run = this.#run;
    const notes = (await Promise.all(run.extensions.map((extension) => extension.notes?.(run.ctx) ?? []))).flat();
    const conversation = this.#catchUp() ?? (await this.#recollect());
    for (const { topic, text: words } of stop.cause ? [] : notes) {
      if (textOf(conversation.noteOn(topic)?.parts) !== words)
        run.record(draft("note.added", { topic }, [text(words)]));
    }
    return [...new Set(notes.map(({ topic }) => topic))];
  }

  /** The names of the tools that can be used now, unless that is all of them. */
  #allowed({ setup }: Configuration): string[] | undefined {
    const { agent, authorities } = this.#run;
    const usable = agent.tools.filter((tool) => !tool.hidden && maskOf(tool, authorities) === undefined);
    return usable.length === setup.tools.length ? undefined : usable.map(({ name }) => name);
  }

  /** The conversation with the latest events added, unless it has to be made anew. */
  #catchUp(): Conversation | undefined {
    const { journal, state } = this.#run;
    while (this.#conversation && this.#seen < state.seq) {
      const event = journal.held(++this.#seen);
      if (!event || isRewind(event)) this.#conversation = undefined;
      else this.#conversation.add(event);
    }
    return this.#conversation;
  }

  async #recollect(): Promise<Conversation> {
    const { journal, state } = this.#run;
    const events = await journal.after(Math.max(0, state.context.from - 1));
    this.#conversation = Conversation.of(events);
    this.#seen = events.at(-1)?.seq ?? 0;
    return this.#catchUp() ?? this.#recollect();
  }

  #load({ agent, model, setup, size: setupSize }: Configuration, conversation: Conversation): ModelLoad {
    if (!model) throw new PerdureError("no-model", `The agent "${agent.name}" has no model. Give it one.`);
    const { state } = this.#run;
    return {
      conversation,
      context: state.context,
      setupSize,
      model,
      setup,
      seq: this.#seen,
      arriving: admitted(state).flatMap((item) => conversation.unadmitted.get(item.seq) ?? []),
      standing: this.#topics.flatMap((topic) => conversation.noteOn(topic) ?? []),
      pending: state.pending.map((item) => item.seq),
      window: Number.POSITIVE_INFINITY,
      maxOutputTokens: setup.options.maxOutputTokens,
      native: model.compact !== undefined,
    };
  }

  /** Gives the load its model's window, and results their share of that. */
  #fit(load: ModelLoad, window: number): void {
    load.window = Math.min(window, load.context.window ?? Number.POSITIVE_INFINITY);
    this.#run.cap = Math.min(MAX_RESULT, Math.max(RESULT.least, Math.floor(roomOf(load) * RESULT.share)));
  }

  async ask(seq: number, stop: Stop): Promise<Draft[]> {
    const run = this.#run;
    const { journal, state } = run;
    const request = (journal.held(seq) ?? (await journal.at(seq))) as Event<"model.requested">;
    const { purpose } = request.data;
    await journal.synced();
    const configuration = this.#configured ?? (await this.configure());
    const load = this.#load(configuration, this.#catchUp() ?? (await this.#recollect()));
    if (stop.cause) return [];
    const { model, conversation, setup, setupSize } = load;
    const logged = promptOf(conversation, setup, request, run.ctx.session.id, state.config?.projection);
    const prompt = purpose === "step" ? this.#unfinished.shownIn(logged) : logged;
    const size = setupSize + conversation.size + (prompt === logged ? 0 : bytesOf(this.#unfinished.said));
    const withheld = withholdsReplies(run);
    const shows = purpose === "step" && !withheld;
    const stream = new ReplyStream(setup, (delta) => {
      if (!stop.cause && (shows || delta.kind === "notice")) run.publish(delta);
    });
    if (shows) run.replying = { request: seq, stream };
    const onDelta: RequestContext["onDelta"] = (delta) => {
      if (delta.kind !== "notice") run.budget.streamed += bytesOf(delta.text);
      stream.take(delta);
    };
    const context = { purpose, step: state.steps, lastTool: state.lastTool, signal: stop.signal, onDelta };
    const workarounds = state.config?.workarounds;
    const sent = withWorkarounds(prompt, workarounds);
    const cure = (error: unknown) =>
      error instanceof ModelError && this.#learnt < MOST_WORKAROUNDS && learnWorkaround(error, prompt, workarounds);
    let refusedUsage: Usage | undefined;
    const attempt = async (given: RequestContext) => {
      const reply = await (sent.compact && model.compact ? model.compact(sent, given) : model.reply(sent, given));
      if (!reply.refusal) return readReply(reply, prompt);
      if (purpose !== "step") return { parts: [], calls: [], usage: reply.usage };
      refusedUsage = (await priced(model, reply)).usage;
      throw refusalOf(model, withheld ? "Its explanation is withheld, since no guardrail has seen it." : reply.refusal);
    };
    const wasted = () => refusedUsage ?? (run.budget.streamed ? run.budget.unanswered : undefined);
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
        isCurable: (error) => Boolean(cure(error)),
        isSpent: () => wasted() !== undefined,
      });
    } catch (error) {
      if (stop.cause) return [];
      // The same model would refuse again, so there is nothing to resume.
      if (purpose === "step" && error instanceof ModelError && error.code === "content-refused") {
        stream.take({ type: "delta", kind: "reset", text: "" });
        const problem = { code: error.code, message: error.message };
        return [...refused(), draft("turn.ended", { status: "failed", error: problem })];
      }
      const learnt = cure(error);
      if (learnt) return [...refused(), ...this.#workAround(error as ModelError, learnt)];
      return [...refused(), ...this.#refused(error, request, size, load)];
    }
    this.#learnt = 0;
    if (reply instanceof Fallback) return stop.cause ? [] : this.#switchTo(reply.model, refused());
    // A first request may have gone without the window, which caps the results of its calls.
    if (purpose !== "step" || (!state.steps && reply.calls.length))
      this.#fit(load, await model.window(sizeOfRequest(load)));
    if (stop.cause) return [];
    stream.end(reply);
    if (purpose === "step") return this.#replied(withheld ? await this.#unfinished.judge(reply) : reply, size, setup);
    const compaction = (prompt.compact ? compactedByProvider : summarised)(load, reply);
    if (!compaction) run.ctx.notice("The model gave no whole summary.");
    return [draft("model.replied", { usage: reply.usage }), ...(compaction ? [compaction] : [])];
  }

  #replied({ parts, calls, usage, cut, paused, untrusted, verdict }: JudgedReply, size: number, setup: Setup): Draft[] {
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

  /** A change of configuration ends the request, so the next is logged with what it really holds. */
  #workAround({ words }: ModelError, { plan, workarounds }: { plan: string; workarounds: Workaround[] }): Draft[] {
    const run = this.#run;
    this.#learnt++;
    run.publish({ type: "delta", kind: "reset", text: "" });
    run.ctx.notice(`${words} Asking again ${plan}.`);
    return [draft("config.changed", { ...(run.state.config as Config), workarounds })];
  }

  /** The request ends with these events, or else with the change of configuration. */
  async #switchTo(model: Model, ending: Draft[]): Promise<Draft[]> {
    this.#choice = modelsOf(this.#run).indexOf(model);
    if (!ending.length) await this.configure();
    return ending;
  }

  /** A prompt that was too long is made shorter. */
  #refused(error: unknown, request: Event<"model.requested">, size: number, load: Load): Draft[] {
    const run = this.#run;
    if (!(error instanceof ModelError)) throw error;
    const { code, message } = error;
    const unanswered = request.data.purpose === "compaction" && code === "model-refused";
    const failedTry = draft("model.replied", { usage: NO_USAGE });
    if (unanswered && !request.content) {
      run.ctx.notice(`${message} Asking for a summary in words.`);
      return [failedTry];
    }
    const overflow = overflowOf(error, size, load);
    if (overflow) return [overflow];
    // Every request may be refused, so a person should hear of it. But it uses up a try, so an outline comes in the end.
    if (unanswered) return [failedTry, draft("run.failed", { code, message })];
    return [draft("run.failed", { code, message, retryable: error.retryable || undefined })];
  }
}
