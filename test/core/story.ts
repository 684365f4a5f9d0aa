// Builds a log by hand, and shows what `decide` makes of it. No store, clock or process is involved.
import { decide } from "../../src/core/decide.ts";
import { callId, waitId } from "../../src/core/events.ts";
import { apply } from "../../src/core/fold.ts";
import { initialState } from "../../src/core/state.ts";

export const usage = (inputTokens = 0, outputTokens = 0, cost = undefined) => ({
  inputTokens,
  cachedTokens: 0,
  outputTokens,
  cost,
});

/** An effect in a few words, such as `run c7`, `alarm 1500` or `call.finished c7 unknown`. */
function describe(effect) {
  if (effect.type === "record") {
    const { type, data } = effect.event;
    return [type, data.call ?? data.wait, data.status ?? data.kind ?? data.answer, (data.error ?? data.limit)?.code];
  }
  const flag = (effect.ahead && "ahead") || (effect.busy && "busy");
  return [effect.type, effect.call?.id ?? effect.at ?? effect.request ?? effect.answer, flag];
}

export class Story {
  state = initialState();
  now = 1000;

  constructor(limits = {}) {
    this.add("session.created", { format: 2, key: "key" });
    this.add("epoch.opened");
    this.add("config.changed", { agent: "a", model: "m", projection: 2, limits });
  }

  /** Gives the event's `seq`. */
  add(type, data = {}, content = undefined) {
    apply(this.state, { seq: this.state.seq + 1, time: this.now, type, data, content });
    return this.state.seq;
  }

  get effects() {
    return decide(this.state, this.now);
  }

  get next() {
    return this.effects.map((effect) => describe(effect).filter(Boolean).join(" "));
  }

  /** Logs what `decide` wants logged, once, and gives those events. */
  record() {
    const events = this.effects.flatMap(({ event }) => event ?? []);
    for (const { type, data, content } of events) this.add(type, data, content);
    return events;
  }

  /** A message, and the start of its turn. */
  begin(data = {}) {
    this.add("message.received", data);
    this.record();
    return this;
  }

  request(data = {}) {
    const admits = this.state.pending.filter(({ mode }) => mode !== "queue").map(({ seq }) => seq);
    return this.add("model.requested", { purpose: "step", admits, ...data });
  }

  /** A request and its reply. */
  reply(data = {}) {
    this.request();
    return this.add("model.replied", { usage: usage(), ...data });
  }

  /** A reply that makes these calls. Gives their ids. */
  step(...calls) {
    this.reply({ calls: calls.length });
    return calls.map((call) => this.call(call));
  }

  call(data = {}) {
    return callId(this.add("call.requested", { kind: "tool", name: "work", hash: `${this.state.seq}`, ...data }));
  }

  start(call, recovery = "ask", data = {}) {
    this.add("call.started", { call, recovery, ...data });
    return call;
  }

  finish(call, status = "ok", data = {}) {
    return this.add("call.finished", { call, status, ...data });
  }

  wait(call, kind, data = {}) {
    return waitId(this.add("wait.opened", { call, kind, ...data }));
  }

  /** A running workflow that the model called. */
  workflow() {
    return this.start(this.step({})[0], "replay");
  }

  /** A nested call of `parent` that waits. Gives the call's id. */
  nestedWait(parent, kind, data = {}, call = {}) {
    const id = this.call({ kind: kind === "child" ? "spawn" : "wait", parent, ...call });
    this.wait(id, kind, data);
    return id;
  }

  report(call, data = {}) {
    return this.add("child.reported", { call, seen: this.state.seq, usage: usage(), waiting: [], ...data });
  }
}

export const inTurn = (limits = {}) => new Story(limits).begin();
