import { setImmediate as tick } from "node:timers/promises";
import type { Part } from "../core/content.ts";
import { PerdureError } from "../core/errors.ts";
import { type CallStatus, callId, draft, type Event, type EventData, seqOf } from "../core/events.ts";
import type { Call } from "../core/state.ts";
import type { Agent } from "../tools/agent.ts";
import type { Tool } from "../tools/tool.ts";
import type { Computing, SpawnOptions } from "../tools/workflow.ts";
import type { Run } from "./run.ts";

/**
 * How long code may await things of its own, while the log holds a call that it has not made again. Code that has ended
 * or asked for something else has `strayed`. Code that is only `silent` may just be slow, as when it loads a module.
 */
const PATIENCE_MS = { strayed: 500, silent: 5000 };

export class Divergence extends PerdureError {
  constructor(call: Call, how: string) {
    const remedy = "Nothing was changed. Resume with the code that it began with, or interrupt the session.";
    super("divergence", `The workflow ${call.name} diverged from its log: ${how}. ${remedy}`);
  }
}

/** A nested call, as the code made it. */
export interface NestedCall {
  data: Pick<EventData["call.requested"], "kind" | "name" | "hash" | "readOnly" | "exclusive" | "shielded">;
  input?: Part[];
  tool?(): Tool | undefined | Promise<Tool | undefined>;
  wait?: Omit<EventData["wait.opened"], "call">;
  /** `undoes` names a child that has ended, and is to run the compensations of its calls. */
  spawn?: { agent: Agent; undoes?: string } & SpawnOptions;
  settle(status: CallStatus, content: Part[], id: string): void;
  /** Once it is in the log. */
  id?: string;
  cancelled?: boolean;
}

type Heard = Event<"call.finished" | "call.cancelled">;

/**
 * Joins running code to the log of its nested calls. A call is matched by its kind, name and occurrence. Outcomes are
 * handed over one at a time in the log's order, each after the code has done all that it can with the last. That holds
 * live and on replay, so races replay true.
 */
export class Replay {
  readonly #run: Run;
  readonly #call: Call;
  /** Calls in the log that the code has not made again yet, by kind and name, oldest last. */
  readonly #recorded = new Map<string, Event<"call.requested">[]>();
  #unmatched = 0;
  /** Calls that are in the log, and whose outcomes the code has not been given. */
  readonly #open = new Map<string, NestedCall>();
  /** New calls, which wait until the code has caught up with the log. */
  readonly #held: NestedCall[] = [];
  #heard: Heard[] = [];
  #next = 0;
  readonly #askers = new Map<string, ((call: NestedCall) => void)[]>();
  /** Work that the code is doing elsewhere, and the signal that stops it. */
  readonly #computing = new Set<Promise<void>>();
  readonly #unwanted = new AbortController();
  #cancelledAt?: number;
  #busy = true;
  #dropped = false;
  #patience?: NodeJS.Timeout;
  #whenQuiet?: { resolve(): void; ending: boolean };
  #diverge!: (error: unknown) => void;
  readonly #diverged = new Promise<never>((_, reject) => {
    this.#diverge = reject;
  });
  /** The time of the last outcome that the code was given. */
  time = 0;
  onCancel?: () => void;

  constructor(run: Run, call: Call) {
    this.#run = run;
    this.#call = call;
    this.#diverged.catch(() => {});
    run.replays.set(call.id, this);
  }

  /** Reads the history. To undo a finished call, `of` names it, and its nested calls count as this one's. */
  async load(of = this.#call.id): Promise<void> {
    const events = await this.#run.journal.after(seqOf(of) - 1);
    const last = events.at(-1)?.seq ?? 0;
    const meanwhile = this.#heard.filter(({ seq }) => seq > last);
    const nested = new Set<string>();
    this.#heard = [];
    this.time = events[0]?.time ?? 0;
    for (const event of events) {
      if (event.type === "call.requested" && (event.data.parent === of || event.data.parent === this.#call.id)) {
        const name = `${event.data.kind} ${event.data.name}`;
        if (!this.#recorded.get(name)?.push(event)) this.#recorded.set(name, [event]);
        nested.add(callId(event.seq));
      } else if (event.type === "call.finished" && nested.has(event.data.call)) this.#heard.push(event);
      else if (event.type === "call.cancelled" && event.data.call === this.#call.id) this.#heard.push(event);
    }
    for (const recorded of this.#recorded.values()) recorded.reverse();
    this.#unmatched = nested.size;
    this.#heard.push(...meanwhile);
    this.#cancelledAt = this.#heard.find(({ type }) => type === "call.cancelled")?.seq;
    void tick().then(() => this.#deliver(true));
  }

  /** All that the code can do is wait for its open calls. */
  get idle(): boolean {
    return !this.#busy && !this.#dropped && !this.#unmatched && this.#open.size > 0;
  }

  orDivergence<T>(promise: Promise<T>): Promise<T> {
    return Promise.race([promise, this.#diverged]);
  }

  issue(nested: NestedCall): void {
    if (this.#dropped || this.#run.journal.closed) return;
    const { kind, name, hash } = nested.data;
    const recorded = this.#recorded.get(`${kind} ${name}`)?.pop();
    if (!recorded) this.#held.push(nested);
    else if (recorded.data.hash === hash) {
      this.#unmatched--;
      this.#register(callId(recorded.seq), nested);
    } else this.#fail(`the ${kind} "${name}" now has another input than at event ${recorded.seq}`);
    if (!this.#unmatched && !this.#dropped) for (const held of this.#held.splice(0)) this.#log(held);
    void this.#deliver();
  }

  #log(nested: NestedCall): void {
    const run = this.#run;
    const data = { ...nested.data, parent: this.#call.id, by: run.ctx.user };
    const { seq } = run.record(draft("call.requested", data, nested.input));
    if (nested.wait) run.record(draft("wait.opened", { ...nested.wait, call: callId(seq) }));
    this.#register(callId(seq), nested);
  }

  #register(id: string, nested: NestedCall): void {
    nested.id = id;
    this.#open.set(id, nested);
    for (const resolve of this.#askers.get(id) ?? []) resolve(nested);
    this.#askers.delete(id);
    if (nested.cancelled) this.cancel(nested);
  }

  /** The nested call with this id, once the code has made it. Its closures are what runs. */
  issued(id: string): NestedCall | Promise<NestedCall> {
    const ask = (resolve: (call: NestedCall) => void) =>
      this.#askers.set(id, [...(this.#askers.get(id) ?? []), resolve]);
    return this.#open.get(id) ?? this.orDivergence(new Promise(ask));
  }

  cancel(nested: NestedCall): void {
    nested.cancelled = true;
    const call = nested.id === undefined ? undefined : this.#run.state.calls[nested.id];
    if (call && !call.cancelled && !this.#dropped) this.#run.record(draft("call.cancelled", { call: call.id }));
  }

  /** The code has ended. Its waits and children are cancelled, and this resolves when nothing of it is open. */
  settle(): Promise<void> {
    for (const [id, nested] of this.#open) {
      const call = this.#run.state.calls[id];
      const waits = call?.kind === "spawn" || call?.recovery === "replay" || (call?.wait && !call.loss);
      if (waits && !call.shielded) this.cancel(nested);
    }
    return this.#quiet(false);
  }

  /** Resolves if the code, compensations included, has made every call in its log. */
  finish(): Promise<void> {
    return this.#quiet(true);
  }

  #quiet(ending: boolean): Promise<void> {
    const quiet = new Promise<void>((resolve) => {
      this.#whenQuiet = { resolve, ending };
    });
    void this.#deliver();
    return this.orDivergence(quiet);
  }

  /** Until the work ends, the code has not done all that it can with its last outcome. */
  compute<T>(work: (computing: Computing) => Promise<T>): Promise<T> {
    const { signal } = this.#unwanted;
    const result = work({ signal, replaying: this.#unmatched > 0 });
    const ended = new Promise<void>((resolve) => {
      const end = () => {
        signal.removeEventListener("abort", end);
        this.#computing.delete(ended);
        resolve();
      };
      signal.addEventListener("abort", end);
      result.then(end, end);
    });
    if (!signal.aborted) this.#computing.add(ended);
    void this.#deliver();
    return result;
  }

  async #computed(): Promise<void> {
    this.#stopIfCancelled();
    while (this.#computing.size) {
      await Promise.all(this.#computing);
      await tick();
      this.#stopIfCancelled();
    }
  }

  /** Cancelled code computes only as far as it had come, so it stops at the same call live and on replay. */
  #stopIfCancelled(): void {
    const at = this.#cancelledAt;
    if (at === undefined) return;
    if ([...this.#recorded.values()].every((calls) => (calls.at(-1)?.seq ?? at) >= at)) this.#unwanted.abort();
  }

  hear(event: Heard): void {
    this.#heard.push(event);
    if (event.type === "call.cancelled") this.#cancelledAt ??= event.seq;
    this.#stopIfCancelled();
    void this.#deliver();
  }

  async #deliver(first = false): Promise<void> {
    if (this.#busy && !first) return;
    this.#busy = true;
    clearTimeout(this.#patience);
    try {
      if (this.#computing.size) await this.#computed();
      for (let event = this.#heard[this.#next]; event && !this.#dropped; event = this.#heard[this.#next]) {
        const nested = this.#open.get(event.data.call);
        if (event.type === "call.cancelled") this.onCancel?.();
        else if (!nested) break;
        else {
          const content = event.content ?? (await this.#run.journal.content(event.seq));
          if (this.#dropped) return;
          this.#open.delete(event.data.call);
          this.time = event.time;
          nested.settle(event.data.status, content, event.data.call);
        }
        this.#next++;
        await tick();
        if (this.#computing.size) await this.#computed();
      }
    } catch (error) {
      return this.#diverge(error);
    }
    this.#busy = false;
    if (!this.#dropped) this.#review();
  }

  /** There is nothing to hand over now. The code may be done, waiting, or stuck at a log that it no longer fits. */
  #review(): void {
    const quiet = this.#whenQuiet;
    if (quiet && !this.#open.size && !this.#held.length && !(quiet.ending && this.#unmatched)) {
      this.#whenQuiet = undefined;
      quiet.resolve();
    } else if (this.#unmatched && (quiet || this.#held.length || this.#open.size)) {
      const patience = quiet || this.#held.length ? PATIENCE_MS.strayed : PATIENCE_MS.silent;
      this.#patience = setTimeout(() => this.#fail(this.#mismatch()), patience);
    }
    this.#run.notify();
  }

  #mismatch(): string {
    const [missed] = [...this.#recorded.values()].flat().sort((a, b) => a.seq - b.seq);
    const made = this.#held[0]?.data;
    const instead = made ? `asks for the ${made.kind} "${made.name}"` : "does not ask for it";
    return `event ${missed?.seq} is the ${missed?.data.kind} "${missed?.data.name}", and the code now ${instead}`;
  }

  #fail(how: string): void {
    this.#dropped = true;
    this.#diverge(new Divergence(this.#call, how));
  }

  /** The code is never resumed. Nothing is thrown into it, so its `catch` and `finally` blocks do not run. */
  drop(): void {
    this.#dropped = true;
    this.#unwanted.abort();
    clearTimeout(this.#patience);
    if (this.#run.replays.get(this.#call.id) === this) this.#run.replays.delete(this.#call.id);
  }
}
