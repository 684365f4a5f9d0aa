import type { Event } from "./events.ts";
import { applyToCalls, markAttemptsLost } from "./fold-calls.ts";
import { initialState, type State, type Turn } from "./state.ts";
import { addUsage, NO_USAGE, tokensOf, type Usage } from "./usage.ts";

/** Reduces events to a state. */
export function fold(events: Iterable<Event>, from: State = initialState()): State {
  const state = structuredClone(from);
  for (const event of events) apply(state, event);
  return state;
}

/** One step of `fold`. It changes `state` in place, so that a step's cost does not grow with the state. */
export function apply(state: State, event: Event): void {
  // A waiting session has no owner, so skipping the gaps between epochs leaves only running time.
  if (state.turn && event.type !== "epoch.opened" && !event.type.startsWith("session.")) {
    const jump = event.type === "clock.jumped" ? event.data.by : 0;
    state.turn.spent.time += Math.max(0, event.time - state.time - jump);
  }
  state.seq = event.seq;
  state.time = event.time;
  const { seq } = event;

  switch (event.type) {
    case "session.created":
      state.key = event.data.key;
      state.parent = event.data.parent;
      return;
    case "session.forked":
      return fork(state, event);
    case "session.imported":
      for (const call of Object.values(state.calls)) call.approved = undefined;
      return dropRecords(state, ["session", "store"]);
    case "clock.jumped":
      return;
    case "epoch.opened":
      state.epoch = seq;
      if (state.request?.estimate) addSpending(state, state.request.estimate);
      state.request = undefined;
      return markAttemptsLost(state, event);
    case "config.changed": {
      const { broke, ...config } = event.data;
      if (event.content) state.setup = seq;
      if (broke === "model") forgetWindow(state);
      if (broke) state.context.tokens = 0;
      state.request = undefined;
      state.config = config;
      return;
    }

    case "message.received":
      state.firstMessage ??= seq;
      state.pending.push({ seq, kind: "message", mode: event.data.queue ? "queue" : "join", ...senderOf(event) });
      return;
    case "message.screened":
      for (const item of state.pending) if (item.seq === event.data.message) item.screened = true;
      if (event.data.blocked) state.pending = state.pending.filter((item) => item.seq !== event.data.message);
      return;
    case "note.added":
      state.pending.push({ seq, kind: "note", mode: event.data.correction ? "join" : "held" });
      if (event.data.correction && state.turn) state.turn.spent.failures++;
      return;
    case "order.received":
      state.pending.push({
        seq,
        kind: "order",
        mode: "queue",
        resumes: event.data.resumes,
        origin: event.data.origin,
        tool: event.data.tool,
        ...senderOf(event),
      });
      return;
    case "signal.received":
      state.signals.push({ seq, ...event.data });
      return;
    case "interrupt.received":
      return interrupt(state, event);
    case "compaction.requested":
      state.context.compact = true;
      return;

    case "turn.started":
      return startTurn(state, event);
    case "turn.ended":
      state.last = { ...event.data, seq };
      state.turn = state.request = state.failure = undefined;
      state.context.overflows = 0;
      for (const item of state.pending) if (item.kind === "note") item.mode = "held";
      return;
    case "run.failed":
      state.failure = { ...event.data, epoch: state.epoch, time: event.time, count: (state.failure?.count ?? 0) + 1 };
      state.request = undefined;
      // The user may fix the error by giving the server a larger context window.
      if (!event.data.retryable) forgetWindow(state);
      return;

    case "model.requested":
      return request(state, event);
    case "model.replied":
      return reply(state, event);
    case "model.overflowed":
      state.request = undefined;
      state.context.window = event.data.window ?? state.context.window;
      state.context.ceiling = event.data.size;
      state.context.overflows++;
      return;
    case "context.replaced":
      return replace(state, event);

    case "record": {
      const { namespace, ...record } = event.data;
      state.records[namespace] = record;
      return;
    }
    case "child.reported":
      addSpending(state, addUsage(event.data.usage, state.calls[event.data.call]?.child?.usage ?? NO_USAGE, -1));
      return applyToCalls(state, event);
    default:
      return applyToCalls(state, event);
  }
}

const senderOf = ({ data: { by, context, trace } }: Event<"message.received" | "order.received">) => ({
  by,
  context,
  trace,
});

function fork(state: State, { data }: Event<"session.forked">): void {
  const continues = data.continues && !state.turn?.order;
  if (!continues) state.turn = undefined;
  state.key = data.key;
  state.parent = state.request = state.failure = state.context.compact = undefined;
  state.calls = {};
  state.pending = [];
  state.signals = [];
  state.usage = NO_USAGE;
  state.turnUsage = undefined;
  dropRecords(state, ["session"]);
}

function dropRecords(state: State, scopes: string[]): void {
  for (const [namespace, { local }] of Object.entries(state.records)) {
    if (local && scopes.includes(local)) delete state.records[namespace];
  }
}

function interrupt(state: State, { data }: Event<"interrupt.received">): void {
  state.context.compact = state.request = undefined;
  if (!state.turn) return;
  state.turn.stopping ??= data.limit ? { status: "limit", error: data.limit } : { status: "interrupted" };
  for (const item of state.pending) if (item.mode === "join") item.mode = "held";
}

function startTurn(state: State, { seq, data: { order, by } }: Event<"turn.started">): void {
  const first = state.pending.find((item) => item.mode !== "held");
  if (state.pending.some((item) => item.seq === order && item.context)) state.contextFrom = order;
  if (order) state.pending = state.pending.filter((item) => item.seq !== order);
  else if (first) first.mode = "join";
  const spent: Turn["spent"] = { steps: 0, tokens: 0, cost: 0, time: 0, failures: 0, repeats: 0, children: 0 };
  state.turnUsage = undefined;
  state.turn = { seq, by: first?.by ?? by, order, spent, recent: [] };
}

function request(state: State, { seq, data: { purpose, admits, estimate } }: Event<"model.requested">): void {
  state.request = { seq, purpose, estimate };
  const { turn } = state;
  if (turn && purpose === "step") turn.answer = undefined;
  if (!admits) return;
  for (const item of state.pending) {
    if (!turn || !admits.includes(item.seq)) continue;
    // The next reply answers this, and does not continue a reply that was cut short.
    if (item.kind === "message" || (item.isResult && item.mode === "join")) turn.cut = undefined;
    if (item.kind !== "message") continue;
    // A new message may get the model unstuck, so the counters start again.
    turn.spent.failures = turn.spent.repeats = 0;
    turn.by = item.by ?? turn.by;
    if (item.context) state.contextFrom = item.seq;
  }
  state.pending = state.pending.filter((item) => !admits.includes(item.seq));
}

function reply(state: State, { seq, data }: Event<"model.replied">): void {
  const { turn, request } = state;
  state.request = state.failure = undefined;
  addSpending(state, data.usage);
  const { context } = state;
  // Counted as failed for now. An accepted summary resets the count in the same commit.
  if (request?.purpose === "compaction" && !data.refused) context.failedSummaries = (context.failedSummaries ?? 0) + 1;
  if (request?.purpose !== "step" || !turn || data.refused) return;
  state.steps++;
  turn.earlier = turn.cut && turn.lastReply ? [...(turn.earlier ?? []), turn.lastReply] : undefined;
  turn.cut = data.calls ? undefined : (data.cut ?? data.paused);
  turn.lastReply = seq;
  if (data.interrupted) return;
  context.tokens = tokensOf(data.usage);
  if (data.size) context.counted = { tokens: data.usage.inputTokens, size: data.size };
  if (context.overflows && !context.refusedBefore) Object.assign(context, { ceiling: undefined, refusedBefore: true });
  context.overflows = 0;
  turn.spent.steps++;
  if (!data.calls && !data.paused) turn.answer = seq;
}

function replace({ context }: State, { data }: Event<"context.replaced">): void {
  context.tokens = 0;
  if (data.cause === "cleared" && data.preparatory) return;
  context.compact = context.failedSummaries = undefined;
  if (data.cause === "compacted") context.from = data.from;
  if (data.cause === "rewound") [context.from, context.tokens] = [0, data.tokens ?? 0];
}

function forgetWindow({ context }: State): void {
  context.counted = context.window = context.ceiling = context.refusedBefore = undefined;
  context.overflows = 0;
}

function addSpending(state: State, usage: Usage): void {
  state.usage = addUsage(state.usage, usage);
  if (!state.turn) return;
  state.turnUsage = addUsage(state.turnUsage ?? NO_USAGE, usage);
  state.turn.spent.tokens += tokensOf(usage);
  state.turn.spent.cost += usage.cost ?? 0;
  if (usage.cost === undefined && tokensOf(usage) > 0) state.turn.unpriced = true;
}
