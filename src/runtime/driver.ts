import { decide } from "../core/decide.ts";
import { type Effect, isWork } from "../core/effects.ts";
import { messageOf, PerdureError } from "../core/errors.ts";
import { type Draft, draft } from "../core/events.ts";
import { ModelError } from "../models/model.ts";
import { Stop } from "../tools/stop.ts";
import { performCall } from "./calls.ts";
import { performChild } from "./children.ts";
import { conclude } from "./conclude.ts";
import { Inbox } from "./inbox.ts";
import { Prompter } from "./prompter.ts";
import { indexOf } from "./report.ts";
import type { Run } from "./run.ts";

type Task = Exclude<Effect, { type: "record" | "alarm" }>;

/**
 * The one impure loop: decide, log what was decided, perform it, log how it went. It keeps what is under way equal to
 * what `decide` lists, and returns when that is nothing.
 */
export class Driver {
  readonly run: Run;
  readonly #prompter: Prompter;
  readonly #inbox: Inbox;
  readonly #running = new Map<string, { effect: Task; stop: Stop }>();
  #alarm?: { at: number; cancel(): void };
  /** Serves one preparation after another, until one is stopped. */
  #preparing = new Stop();
  #wake?: () => void;
  #fault?: { error: unknown };

  constructor(run: Run) {
    this.run = run;
    this.#prompter = new Prompter(run);
    this.#inbox = new Inbox(run, () => this.#decide());
    run.stir = () => {
      this.#wake?.();
      this.#wake = undefined;
    };
    run.journal.listener = {
      committed: (events) => {
        for (const event of events) run.publish(event);
      },
      broken: (error) => this.#break(error),
    };
  }

  /** Throws only if the store fails. */
  async drive(): Promise<void> {
    const { run } = this;
    const { journal } = run;
    const unwatch = run.host.store.watch(journal.row, ({ type }) => {
      if (type === "fenced") this.#break(new PerdureError("fenced", "Another process has taken over this session."));
      if (type !== "inbox") return;
      this.#inbox.stale = true;
      run.stir();
    });
    try {
      await this.#prompter.configure().catch((error) => run.record(failure(error)));
      await this.#inbox.take();
      journal.include({ index: await indexOf(journal, "suspended") });
      while (await this.#round());
    } finally {
      unwatch();
      this.#alarm?.cancel();
      this.abort();
      for (const replay of run.replays.values()) replay.drop();
      this.#running.clear();
    }
  }

  /** Stops all that is under way. Calls that do not end in time are logged as lost. */
  abort(): void {
    this.run.draining = true;
    for (const { stop } of this.#running.values()) stop.stop("shutdown");
    this.run.stir();
  }

  #break(error: unknown): void {
    this.#fault ??= { error };
    this.run.stir();
  }

  /** Says whether there is more to do. */
  async #round(): Promise<boolean> {
    if (this.#inbox.stale) await this.#inbox.take();
    let effects = this.#decide();
    // The safe point: whatever was sent before a step begins, or a turn ends, is in time for it.
    if (effects.some((effect) => isSafePoint(effect) && !this.#running.has(keyOf(effect)))) {
      await this.#inbox.take();
      effects = this.#decide();
    }
    if (this.#fault) throw this.#fault.error;
    this.#reconcile(effects);

    if (!this.#isBusy(effects)) return this.#park();
    if (this.#inbox.stale) return true;
    await new Promise<void>((resolve) => {
      this.#wake = resolve;
    });
    return true;
  }

  get #stopping(): boolean {
    const { state, root, draining } = this.run;
    return draining || root.draining || state.failure?.epoch === state.epoch;
  }

  /** Logs what `decide` wants logged, until only effects are left. */
  #decide(): Effect[] {
    const { run } = this;
    while (!this.#stopping && !this.#fault) {
      const effects = decide(run.state, run.host.clock.now());
      if (!effects.some(({ type }) => type === "record")) return effects;
      for (const effect of effects) if (effect.type === "record") run.record(effect.event);
    }
    return [];
  }

  #reconcile(effects: Effect[]): void {
    const wanted = new Set<string>();
    let alarm = Number.POSITIVE_INFINITY;
    for (const effect of effects) {
      if (effect.type === "alarm") alarm = Math.min(alarm, effect.at);
      if (effect.type === "alarm" || effect.type === "record") continue;
      const key = keyOf(effect);
      wanted.add(key);
      if (!this.#running.has(key)) void this.#start(key, effect);
    }
    for (const [key, { effect, stop }] of this.#running) {
      if (touchesWorld(effect)) {
        // Its outcome matters even if nobody wants it any more, so it is asked to stop, and then waited for.
        if (effect.type !== "check" && effect.call.cancelled) stop.stop("cancelled");
      } else if (!wanted.has(key)) {
        this.#running.delete(key);
        stop.stop("cancelled");
      }
    }
    this.#setAlarm(alarm);
  }

  #setAlarm(at: number): void {
    if (at === (this.#alarm?.at ?? Number.POSITIVE_INFINITY)) return;
    const { clock } = this.run.host;
    this.#alarm?.cancel();
    const ring = () => {
      this.#alarm = undefined;
      this.run.stir();
    };
    this.#alarm = Number.isFinite(at) ? { at, cancel: clock.after(at - clock.now(), ring) } : undefined;
  }

  async #start(key: string, effect: Task): Promise<void> {
    if (this.#preparing.cause) this.#preparing = new Stop();
    const running = { effect, stop: effect.type === "prepare" ? this.#preparing : new Stop() };
    this.#running.set(key, running);
    const outcome = await this.#perform(effect, running.stop).catch((error) => [failure(error)]);
    if (this.#running.get(key) !== running) return;
    this.#running.delete(key);
    try {
      if (isCurrent(effect, key, this.run)) for (const event of outcome) this.run.record(event);
    } catch (error) {
      this.#break(error);
    }
    this.run.stir();
  }

  #perform(effect: Task, stop: Stop): Promise<Draft[]> {
    switch (effect.type) {
      case "prepare":
        return this.#prompter.prepare(stop.signal);
      case "ask":
        return this.#prompter.ask(effect.request, stop.signal);
      case "conclude":
        return conclude(this.run, effect.answer);
      case "child":
        return performChild(this.run, effect.call, stop);
      default:
        return performCall(this.run, effect, stop);
    }
  }

  /** Replayed code that only waits is no reason to stay. Nor is any, once the run is stopping. */
  #isBusy(effects: Effect[]): boolean {
    for (const { effect } of this.#running.values()) {
      const replay = effect.type === "run" ? this.run.replays.get(effect.call.id) : undefined;
      if (!replay || !(replay.idle || this.#stopping)) return true;
    }
    return effects.some((effect) => effect.type === "alarm" && isWork(effect));
  }

  /** Drops the replayed code, so that a waiting session needs no memory. Says whether there was any. */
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

const isSafePoint = ({ type }: Effect) => type === "prepare" || type === "conclude";

function touchesWorld(effect: Task): effect is Extract<Task, { type: "run" | "check" | "child" }> {
  return effect.type === "run" || effect.type === "check" || effect.type === "child";
}

/** An effect can end just after the event that made it needless, and before the loop has come round to drop it. */
function isCurrent(effect: Task, key: string, { state }: Run): boolean {
  if (!("call" in effect)) {
    if (state.turn?.stopping) return false;
    if (effect.type === "prepare") return state.turn !== undefined || state.context.compact === true;
    return effect.type === "ask" ? state.request?.seq === effect.request : state.turn?.answer === effect.answer;
  }
  const open = state.calls[effect.call.id] === effect.call && keyOf(effect) === key;
  return open && (effect.type !== "review" || !effect.call.cancelled);
}

function failure(error: unknown): Draft {
  const code = error instanceof PerdureError ? error.code : "internal";
  const retryable = (error instanceof ModelError ? error.retryable : code.startsWith("store-")) || undefined;
  return draft("run.failed", { code, message: messageOf(error), retryable });
}
