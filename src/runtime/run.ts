import { randomUUID } from "node:crypto";
import { MAX_RESULT } from "../context/render.ts";
import { text } from "../core/content.ts";
import { messageOf, PerdureError } from "../core/errors.ts";
import { callId, type Delta, type Draft, draft, type Event } from "../core/events.ts";
import { shareGlobally } from "../core/package-copies.ts";
import type { Result } from "../core/result.ts";
import { opaqueId } from "../core/session-id.ts";
import { type Call, recall, type State } from "../core/state.ts";
import { NO_USAGE } from "../core/usage.ts";
import { unjudgedPrefix } from "../store/leftovers.ts";
import type { SessionRow } from "../store/store.ts";
import type { Agent } from "../tools/agent.ts";
import type { SessionContext, Taint, ToolContext } from "../tools/context.ts";
import type { Extension, Guardrail } from "../tools/extension.ts";
import { HANDOFF, type Handoff } from "../tools/handoff.ts";
import type { Authority } from "../tools/permission.ts";
import { Stop } from "../tools/stop.ts";
import { partsOf } from "../tools/values.ts";
import { findHandoffTarget } from "./agents.ts";
import { AppContext, useResource } from "./app-context.ts";
import { Budget } from "./budget.ts";
import type { Journal } from "./journal.ts";
import { isAttended } from "./presence.ts";
import type { Replay } from "./replay.ts";
import { withholdsProgress } from "./screening.ts";
import type { Listener, Services } from "./services.ts";

export const TAINT = "taint";

const ENDS_ATTEMPT = /^(call\.(finished|returned|lost|reset)|wait\.opened)$/;

const INTERRUPTED = "Your last reply was interrupted. The user saw it as far as it goes.";

const STOP = Symbol("stop");
const CALL_SIGNAL = {
  signal: {
    get(this: { [STOP]: Stop }) {
      return this[STOP].signal;
    },
  },
};

const runs = shareGlobally("runs", new WeakMap<object, Run>());

/** The run behind a context, for built-in features that need the runtime's internals. */
export const runOf = (ctx: SessionContext) => runs.get(ctx.session) as Run;

/** Claims another session, such as a child's, and drives it until no work is left. */
export interface Owner {
  drive(row: SessionRow, child?: { agent: Agent; parent: Run }): Promise<{ result: Result; state: State }>;
}

interface Relations {
  listeners: Set<Listener>;
  parent?: Run;
  ownership: Owner;
}

/** One epoch of a session in this process. It holds what the driver's effects share. */
export class Run {
  readonly services: Services;
  readonly journal: Journal;
  readonly parent?: Run;
  /** The agent that the session began with. */
  readonly first: Agent;
  /** The current agent, after any handoffs. */
  agent: Agent;
  /** Listeners to this session and its children. */
  readonly listeners: Set<Listener>;
  /** The running workflows, by call id. */
  readonly replays = new Map<string, Replay>();
  /** Functions that release each call's slot under a shared limit, by call id. */
  readonly limitSlots = new Map<string, () => void>();
  readonly ownership: Owner;
  readonly ctx: SessionContext;
  readonly context: AppContext;
  readonly budget: Budget;
  /** The most characters of one result that the model is shown. */
  cap = MAX_RESULT;
  /** The latest step's request, and what has been shown of its reply. */
  replying?: { request: number; stream: { shown: string } };
  /** The runtime is closing: running effects may finish, and no new ones start. */
  draining = false;
  #wake?: () => void;
  readonly #ended = new Stop();
  readonly #callPrototype: SessionContext;

  constructor(services: Services, journal: Journal, agent: Agent, { listeners, parent, ownership }: Relations) {
    this.ownership = ownership;
    this.services = services;
    this.journal = journal;
    this.listeners = listeners;
    this.parent = parent;
    this.first = agent;
    const handedOff = recall<Handoff>(this.state, HANDOFF)?.from === agent.name;
    this.agent = (handedOff && findHandoffTarget(agent, this.state.config?.agent)) || agent;
    this.context = new AppContext(this);
    this.ctx = sessionContext(this, this.#ended);
    this.#callPrototype = Object.create(this.ctx, CALL_SIGNAL);
    this.budget = new Budget(this);
    runs.set(this.ctx.session, this);
    journal.emitter.on("committed", (events) => {
      for (const event of events) this.publish(event);
    });
  }

  /** Tells the driver that there is something to decide. */
  notify(): void {
    this.#wake?.();
    this.#wake = undefined;
  }

  /** Resolves at the next `notify`. Only the driver waits for it. */
  notified(): Promise<void> {
    return new Promise((resolve) => {
      this.#wake = resolve;
    });
  }

  get state(): State {
    return this.journal.state;
  }

  get root(): Run {
    return this.parent?.root ?? this;
  }

  get extensions(): readonly Extension[] {
    const { extensions = [] } = this.agent;
    return this.services.extensions.length ? [...this.services.extensions, ...extensions] : extensions;
  }

  /** A child is subject to its ancestors' permissions and extensions too. */
  get authorities(): Authority[] {
    const own = { permissions: this.agent.permissions, extensions: this.extensions, ctx: this.ctx };
    return this.parent ? [own, ...this.parent.authorities] : [own];
  }

  /** The guardrails for calls, which include the ancestors'. */
  get guardrails(): readonly Guardrail[] {
    const { guardrails = [] } = this.agent;
    return this.parent ? [...new Set([...guardrails, ...this.parent.guardrails])] : guardrails;
  }

  record(draft: Draft): Event {
    if (draft.type === "interrupt.received") this.#logPartialReply();
    const { parent, detached, name } = (draft.type === "call.finished" && this.state.calls[draft.data.call]) || {};
    // The call's request may have been compacted away by the time it ends, so the result names the tool.
    if (detached) Object.assign(draft.data, { detached: name });
    const event = this.journal.append(draft);
    if (this.limitSlots.size && "call" in event.data && ENDS_ATTEMPT.test(event.type))
      this.limitSlots.get(event.data.call)?.();
    if (event.type === "call.finished" && parent) this.replays.get(parent)?.receive(event);
    if (event.type === "call.cancelled") this.replays.get(event.data.call)?.receive(event);
    this.notify();
    return event;
  }

  /** The user's next message may refer to the partial reply that they saw, so the model must see it too. */
  #logPartialReply(): void {
    const { request, stream } = this.replying ?? {};
    const usage = this.state.request && this.budget.unansweredUsage;
    if (request !== this.state.request?.seq || !stream?.shown.trim()) {
      if (usage) this.record(draft("model.replied", { usage, refused: true }));
      return;
    }
    this.record(
      draft("model.replied", { usage: usage ?? NO_USAGE, interrupted: true }, [text(stream.shown.toWellFormed())]),
    );
    this.record(draft("note.added", {}, [text(INTERRUPTED)]));
  }

  /** A listener's error never fails the session. */
  publish(event: Event | Delta): void {
    if (event.type === "delta") this.services.store.publish(this.journal.row, { ...event, after: this.state.seq });
    for (let run: Run | undefined = this; run; run = run.parent) this.#notifyListeners(run.listeners, event);
    this.#notifyListeners(this.services.listeners, event);
  }

  #notifyListeners(listeners: Set<Listener>, event: Event | Delta): void {
    if (!listeners.size) return;
    for (const listener of listeners) {
      try {
        listener(event, this.ctx.session);
      } catch (error) {
        process.emitWarning(`A listener to the session ${this.ctx.session.name} threw: ${messageOf(error)}`);
      }
    }
  }

  end(): void {
    this.#ended.stop("shutdown");
    for (const release of this.limitSlots.values()) release();
  }

  idempotencyKeyOf({ id, origin = id }: Pick<Call, "id" | "origin">): string {
    return `${this.state.key}-${origin}`;
  }

  /** Resolves at the end of the call, or else of this run. */
  #untilFinished(call: string): Promise<void> {
    return new Promise((resolve) => {
      const check = () => {
        if (this.state.calls[call]) return;
        this.journal.emitter.off("committed", check);
        resolve();
      };
      this.journal.emitter.on("committed", check);
      this.#ended.signal.addEventListener("abort", () => resolve());
    });
  }

  /** `atOutcome` collects events that must share the commit of the call's outcome. */
  toolContext(call: Call, stop: Stop, atOutcome: Draft[]): ToolContext {
    const extras: Omit<ToolContext, keyof SessionContext> = {
      callId: call.id,
      idempotencyKey: this.idempotencyKeyOf(call),
      attempt: (call.failures ?? 0) + 1,
      compensating: call.kind === "undo",
      progress: (text) => {
        if (!withholdsProgress(this, call)) this.publish({ type: "delta", kind: "output", call: call.id, text });
      },
      keepAlive() {},
      credentials: async () => {
        const { session, agent, user } = this.ctx;
        return this.services.credentials?.({
          tenant: session.tenant,
          session: session.name,
          agent,
          user,
          tool: call.name,
        });
      },
      follow: (tool, input) => void atOutcome.push(following(call, tool, input)),
      followNow: (tool, input) => {
        if (this.journal.closed || !isAttended(this.services.store, this.root.journal.row)) return undefined;
        return this.#untilFinished(callId(this.record(following(call, tool, input)).seq));
      },
      isAttended: () => !call.parent && isAttended(this.services.store, this.root.journal.row),
      unscreenedKey: () =>
        withholdsProgress(this, call) ? `${unjudgedPrefix(this.journal.row)}${call.id}/own` : undefined,
      rewind: (to, { tokens } = {}) => {
        if (!this.state.turn?.order)
          throw new PerdureError("invalid-rewind", "Only a call made by session.call can rewind.");
        atOutcome.push(draft("context.replaced", { cause: "rewound", to, tokens }));
      },
    };
    return Object.assign(Object.create(this.#callPrototype), extras, { [STOP]: stop });
  }
}

const following = (call: Call, { name }: { name: string }, input: unknown) =>
  draft("call.requested", { kind: "tool", name, hash: "", follows: call.id }, partsOf(input));

function sessionContext(run: Run, ended: Stop): SessionContext {
  const { services, journal } = run;
  const ctx: SessionContext = {
    session: { name: journal.row.name, tenant: journal.row.tenant, id: opaqueId(run.state.key) },
    parent: run.parent?.ctx,
    documents: services.store.documents,
    storeFile: services.store.file,
    get signal() {
      return ended.signal;
    },
    get agent() {
      return run.agent.name;
    },
    get user() {
      return run.state.turn?.by ?? run.parent?.ctx.user;
    },
    get context() {
      return run.context.value;
    },
    get turn() {
      return run.state.turn?.seq ?? 0;
    },
    get steps() {
      return run.state.steps;
    },
    get usage() {
      return run.state.usage;
    },
    get taint() {
      return { ...run.parent?.ctx.taint, ...recall<Taint>(run.state, TAINT) };
    },
    now: () => services.clock.now(),
    recall: (namespace) => structuredClone(recall(run.state, namespace)),
    remember(namespace, given, { local } = {}) {
      const value = JSON.parse(JSON.stringify(given ?? null));
      if (!journal.closed) run.record(draft("record", { namespace, value, local: local ? "session" : undefined }));
      const synced = journal.synced();
      // Not every caller waits, and the driver reports a failed commit anyway.
      synced.catch(() => {});
      return synced;
    },
    addTaint(more) {
      const taint = recall<Taint>(run.state, TAINT) ?? {};
      const grown = { private: taint.private ?? more.private, untrusted: taint.untrusted ?? more.untrusted };
      if (grown.private !== taint.private || grown.untrusted !== taint.untrusted) void ctx.remember(TAINT, grown);
    },
    note(message) {
      if (!journal.closed) run.record(draft("note.added", {}, [text(message)]));
    },
    notice: (text) => run.publish({ type: "delta", kind: "notice", text }),
    wake(note) {
      if (!services.wakes || run.state.turn || run.state.last?.status !== "completed") return;
      const { tenant, id } = journal.row;
      const post = (entry: Draft) =>
        services.store.post({ to: { tenant, id }, key: randomUUID(), body: JSON.stringify(entry) });
      // If posting fails, the model still learns of it at the session's next step.
      post(draft("note.added", {}, [text(note)]))
        .then(() => post(draft("turn.started", {})))
        .catch(() => {});
    },
    events: (after = 0) => journal.after(after),
    resource: (name, create) => services.resources.get(run.root.journal.row.id, name, create),
    use: (factory) => useResource(ctx, factory, run.context.raw),
  };
  return ctx;
}
