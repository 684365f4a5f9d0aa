import { decide } from "../core/decide.ts";
import { type Effect, isWork } from "../core/effects.ts";
import { codeOf, messageOf, PerdureError } from "../core/errors.ts";
import { type Draft, draft } from "../core/events.ts";
import { ModelError } from "../models/model.ts";
import { Stop } from "../tools/stop.ts";
import { performCall } from "./calls.ts";
import { performChild } from "./children.ts";
import { conclude } from "./final-answer.ts";
import { Inbox } from "./inbox.ts";
import { ModelStep } from "./model-step.ts";
import { indexOf } from "./report.ts";
import type { Run } from "./run.ts";
import { eraseScreened } from "./screening.ts";

type Task = Exclude<Effect, { type: "record" | "alarm" }>;

interface Running {
  key: string;
  effect: Task;
  stop: Stop;
  /** The last round in which `decide` listed it. */
  wantedIn: number;
}

/**
 * The one impure loop: decide, log the decision, perform it, log the outcome. It keeps the running effects equal to
 * what `decide` lists, and returns when no work is left.
 */
export class Driver {
  readonly run: Run;
  readonly #modelStep: ModelStep;
  readonly #inbox: Inbox;
  readonly #running = new Map<string, Running>();
  #rounds = 0;
  #alarm?: { at: number; cancel(): void };
  /** The latest time that a lost call was said to wait for. */
  #announced = 0;
  #fatal?: { error: unknown };

  constructor(run: Run) {
    this.run = run;
    this.#modelStep = new ModelStep(run);
    this.#inbox = new Inbox(run, () => this.#decide());
    run.journal.emitter.on("broken", (error) => this.#fail(error));
  }

  /** Throws only if the store fails. */
  async drive(): Promise<void> {
    const { run } = this;
    const { journal } = run;
    const unwatch = run.services.store.watch(journal.row, ({ type }) => {
      if (type === "fenced") this.#fail(new PerdureError("fenced", "Another process has taken over this session."));
      if (type !== "inbox") return;
      this.#inbox.stale = true;
      run.notify();
    });
    try {
      await this.#modelStep.configure().catch((error) => run.record(failure(error)));
      await this.#inbox.take();
      journal.include({ index: await indexOf(journal, "suspended") });
      await this.#loop();
      if (run.guardrails.some(({ input, afterCall }) => input || afterCall)) await eraseScreened(run);
    } finally {
      unwatch();
      this.#alarm?.cancel();
      this.abort();
      for (const replay of run.replays.values()) replay.drop();
      this.#running.clear();
      await run.budget.close();
    }
  }

  /** Stops all running effects. Calls that do not end in time are logged as lost. */
  abort(): void {
    this.run.draining = true;
    for (const { stop } of this.#running.values()) stop.stop("shutdown");
    this.run.notify();
  }

  #fail(error: unknown): void {
    this.#fatal ??= { error };
    this.run.notify();
  }

  async #loop(): Promise<void> {
    const { state } = this.run;
    const inbox = this.#inbox;
    for (;;) {
      if (inbox.stale) await inbox.take();
      let effects = this.#decide();
      // The safe point: read the inbox before a step begins or a turn ends, so that no earlier message is missed.
      if (effects.some(this.#isSafePoint)) {
        const decided = state.seq;
        await inbox.take();
        if (state.seq !== decided || this.#stopping) effects = this.#decide();
      }
      if (this.#fatal) throw this.#fatal.error;
      if (inbox.isScreening) effects = effects.filter((effect) => !this.#isSafePoint(effect));
      if (this.run.context.isStale && effects.some(isWork)) {
        // A turn that is being stopped must be able to end, whatever is wrong with its context.
        await this.run.context.load().catch((error) => state.turn?.stopping || this.run.record(failure(error)));
        continue;
      }
      this.#reconcile(effects);
      if (!effects.some(isRequest)) this.run.budget.release();

      if (!this.#isBusy(effects)) {
        if (!this.#park()) return;
      } else if (!inbox.stale) await this.run.notified();
    }
  }

  readonly #isSafePoint = (effect: Effect) =>
    (effect.type === "prepare" || effect.type === "conclude") && !this.#running.has(keyOf(effect));

  get #stopping(): boolean {
    const { state, root, draining } = this.run;
    return draining || root.draining || state.failure?.epoch === state.epoch;
  }

  /** Appends the events that `decide` asks for, until it asks for none, and returns the remaining effects. */
  #decide(): Effect[] {
    const { run } = this;
    while (!this.#stopping && !this.#fatal) {
      const effects = decide(run.state, run.journal.now());
      if (!effects.some(isRecord)) return effects;
      for (const effect of effects) if (isRecord(effect)) run.record(effect.event);
    }
    return [];
  }

  #reconcile(effects: Effect[]): void {
    const round = ++this.#rounds;
    let alarm = Number.POSITIVE_INFINITY;
    for (const effect of effects) {
      if (effect.type === "alarm") alarm = Math.min(alarm, effect.at);
      if (effect.type === "alarm" && effect.busy) this.#announceWait(effect.at);
      if (effect.type === "alarm" || effect.type === "record") continue;
      const key = keyOf(effect);
      const running = this.#running.get(key) ?? this.#start(key, effect);
      running.wantedIn = round;
    }
    for (const { key, effect, stop, wantedIn } of this.#running.values()) {
      if (hasSideEffects(effect)) {
        // Its outcome must be logged even if it is no longer wanted, so it is asked to stop and then awaited.
        if (effect.type !== "check" && effect.call.cancelled) stop.stop("cancelled");
      } else if (wantedIn !== round) {
        this.#running.delete(key);
        stop.stop("cancelled");
      }
    }
    this.#setAlarm(alarm);
  }

  /** Nothing is logged during this wait, which can last minutes, so it would look like a hang. */
  #announceWait(until: number): void {
    if (until <= this.#announced) return;
    this.#announced = until;
    const seconds = Math.ceil((until - this.run.services.clock.now()) / 1000);
    this.run.root.ctx.notice(`The previous process may still be running a call. Waiting ${seconds} s for its timeout.`);
  }

  #setAlarm(at: number): void {
    if (at === (this.#alarm?.at ?? Number.POSITIVE_INFINITY)) return;
    const { clock } = this.run.services;
    this.#alarm?.cancel();
    const ring = () => {
      this.#alarm = undefined;
      this.run.notify();
    };
    this.#alarm = Number.isFinite(at) ? { at, cancel: clock.after(at - clock.now(), ring) } : undefined;
  }

  #start(key: string, effect: Task): Running {
    const stop = new Stop();
    const running = { key, effect, stop, wantedIn: 0 };
    this.#running.set(key, running);
    this.#perform(effect, stop).then(
      (outcome) => this.#end(running, outcome),
      (error) => this.#end(running, [failure(error)]),
    );
    return running;
  }

  #end(running: Running, outcome: Draft[]): void {
    const { run } = this;
    if (this.#running.get(running.key) !== running) return;
    this.#running.delete(running.key);
    try {
      if (isCurrent(running, run)) for (const event of outcome) run.record(event);
    } catch (error) {
      this.#fail(error);
    }
    run.notify();
  }

  #perform(effect: Task, stop: Stop): Promise<Draft[]> {
    switch (effect.type) {
      case "prepare":
        return this.#modelStep.prepare(stop);
      case "ask":
        return this.#modelStep.ask(effect.request, stop);
      case "conclude":
        return conclude(this.run, effect.answer);
      case "child":
        return performChild(this.run, effect.call, stop);
      default:
        return performCall(this.run, effect, stop);
    }
  }

  /** A workflow that only waits does not keep the session busy. No workflow does, once the run is stopping. */
  #isBusy(effects: Effect[]): boolean {
    if (this.#inbox.isScreening && !this.run.draining) return true;
    for (const { effect } of this.#running.values()) {
      const replay = effect.type === "run" ? this.run.replays.get(effect.call.id) : undefined;
      if (!replay || !(replay.idle || this.#stopping)) return true;
    }
    return effects.some((effect) => effect.type === "alarm" && isWork(effect));
  }

  /** Drops the running workflows, so that a waiting session needs no memory. Returns whether there were any. */
  #park(): boolean {
    const { run } = this;
    if (!this.#running.size) return false;
    const stopping = this.#stopping;
    this.#running.clear();
    for (const [call, replay] of [...run.replays]) {
      replay.drop();
      run.record(stopping ? draft("call.lost", { call, cause: "shutdown" }) : draft("call.parked", { call }));
    }
    return true;
  }
}

function keyOf(effect: Effect): string {
  switch (effect.type) {
    case "ask":
      return `ask ${effect.request}`;
    case "conclude":
      return `conclude ${effect.answer}`;
    case "review":
      return `review ${effect.call.id} ${effect.call.since} ${effect.ahead}`;
    default:
      return "call" in effect ? `${effect.type} ${effect.call.id} ${effect.call.since}` : effect.type;
  }
}

const isRequest = ({ type }: Effect) => type === "prepare" || type === "ask";
const isRecord = (effect: Effect) => effect.type === "record";

function hasSideEffects(effect: Task): effect is Extract<Task, { type: "run" | "check" | "child" }> {
  return effect.type === "run" || effect.type === "check" || effect.type === "child";
}

/** An effect can end after an event made it obsolete, but before the loop has dropped it. */
function isCurrent({ effect, key }: Running, { state }: Run): boolean {
  if (!("call" in effect)) {
    if (state.turn?.stopping) return false;
    if (effect.type === "prepare") return state.turn !== undefined || state.context.compact === true;
    return effect.type === "ask" ? state.request?.seq === effect.request : state.turn?.answer === effect.answer;
  }
  const open = state.calls[effect.call.id] === effect.call && keyOf(effect) === key;
  return open && (effect.type !== "review" || !effect.call.cancelled);
}

function failure(error: unknown): Draft {
  const code = codeOf(error, "internal");
  const retryable = (error instanceof ModelError ? error.retryable : code.startsWith("store-")) || undefined;
  return draft("run.failed", { code, message: messageOf(error), retryable });
}
