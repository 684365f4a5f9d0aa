import { setImmediate as tick } from "node:timers/promises";
import type { Part } from "../core/content.ts";
import { PerdureError } from "../core/errors.ts";
import { type CallStatus, callId, draft, type Event, type EventData, seqOf } from "../core/events.ts";
import type { Call } from "../core/state.ts";
import type { Agent } from "../tools/agent.ts";
import { loadCodec } from "../tools/codec.ts";
import type { Tool } from "../tools/tool.ts";
import type { Computing, SpawnOptions } from "../tools/workflow.ts";
import type { Run } from "./run.ts";
import {
  hasInput,
  loadRetry,
  matchKey,
  originalOf,
  PATCH,
  type PreviousCall,
  patchIn,
  type Retry,
  retryFields,
} from "./workflow-retry.ts";

/**
 * How long to wait for code to repeat a logged call before reporting a divergence. `mismatched` code has ended or asked
 * for something else. `silent` code may just be slow, as when it loads a module.
 */
const DIVERGENCE_TIMEOUT_MS = { mismatched: 500, silent: 5000 };

export class Divergence extends PerdureError {
  constructor(call: Call, reason: string) {
    const remedy = "Nothing was changed. Resume with the code that it began with, or interrupt the session.";
    super("divergence", `The workflow ${call.name} diverged from its log: ${reason}. ${remedy}`);
  }
}

/** A nested call, as the code made it. */
export interface NestedCall {
  data: Pick<EventData["call.requested"], "kind" | "name" | "hash" | "scope" | "readOnly" | "exclusive" | "shielded">;
  /** The hash that format 1 logged for an input that JSON cannot hold. */
  legacyHash?: string;
  input?: Part[];
  tool?(): Tool | undefined | Promise<Tool | undefined>;
  wait?: Omit<EventData["wait.opened"], "call">;
  /** `undoes` names a child that has ended, and is to run the compensations of its calls. */
  spawn?: { agent: Agent; undoes?: string } & SpawnOptions;
  settle(status: CallStatus, content: Part[], id: string): void;
  /** Set once it is logged. */
  id?: string;
  cancelled?: boolean;
  /** The matching call in the failed run that this one retries. */
  counterpart?: PreviousCall;
}

type Outcome = Event<"call.finished" | "call.cancelled">;
type Recorded = Pick<EventData["call.requested"], "kind" | "name" | "hash"> & { seq: number };

/** Beyond this many, results are read again on delivery instead of being kept in memory. */
const MAX_CACHED_RESULTS = 20_000;

/**
 * Connects a running workflow to the log of its nested calls. A call is matched by its scope, kind, name and
 * occurrence. Outcomes are delivered one at a time in the log's order, each after the code has finished reacting to the
 * last. That holds both live and on replay, so races are deterministic.
 */
export class Replay {
  readonly #run: Run;
  readonly #call: Call;
  /** Logged calls that the code has not repeated yet, keyed by `matchKey` or by counterpart, oldest last. */
  readonly #recorded = new Map<string, Recorded[]>();
  #unmatched = 0;
  /** Logged calls whose outcomes have not been delivered. */
  readonly #open = new Map<string, NestedCall>();
  /** New calls, which wait until the code has caught up with the log. */
  readonly #deferred: NestedCall[] = [];
  /** Set if this run retries a failed one. */
  #retry?: Retry;
  /** The last item of each map that the log knows of. */
  readonly #lastItems = new Map<string, number>();
  readonly #patches = new Map<string, boolean>();
  /** Outcomes to deliver. Those before `#next` were delivered, and are cleared. */
  #outcomes: (Outcome | undefined)[] = [];
  #next = 0;
  readonly #waiters = new Map<string, ((call: NestedCall) => void)[]>();
  /** Running `ctx.compute` work, and the signal that aborts it. */
  readonly #computing = new Set<Promise<void>>();
  readonly #abortComputing = new AbortController();
  #cancelledAt?: number;
  #busy = true;
  #dropped = false;
  #divergenceTimer?: NodeJS.Timeout;
  #whenQuiet?: { resolve(): void; ending: boolean };
  #diverge!: (error: unknown) => void;
  readonly #diverged = new Promise<never>((_, reject) => {
    this.#diverge = reject;
  });
  /** The time of the last outcome that the code was given. */
  time = 0;
  onCancel?: () => void;
  /** The code has returned or thrown. */
  hasEnded = false;
  /** The call whose idempotency key the code has. */
  origin = "";
  /** For each running map, a function that starts one more item and returns whether the log has that item. */
  readonly maps = new Set<() => boolean>();

  constructor(run: Run, call: Call) {
    this.#run = run;
    this.#call = call;
    this.#diverged.catch(() => {});
    run.replays.set(call.id, this);
  }

  /** Reads the history. When undoing a finished call, `of` is that call, and its nested calls count as this one's. */
  async load(of = this.#call.id): Promise<void> {
    const { journal } = this.#run;
    await loadCodec();
    const own = (await journal.at(seqOf(of))) as Event<"call.requested">;
    this.time = own.time;
    this.origin = own.data.origin ?? of;
    if (own.data.resumes) await this.#loadRetry(own);
    const open = new Set<string>();
    const outcomes: Outcome[] = [];
    let last = own.seq;
    for await (const event of journal.scan(own.seq)) {
      last = event.seq;
      const patch = patchIn(event, this.origin);
      if (patch) this.#patches.set(patch, true);
      if (event.type === "call.requested" && (event.data.parent === of || event.data.parent === this.#call.id)) {
        const { seq, data } = event;
        const key = data.repeats ?? matchKey(data);
        const recorded = { seq, kind: data.kind, name: data.name, hash: data.hash };
        if (!this.#recorded.get(key)?.push(recorded)) this.#recorded.set(key, [recorded]);
        this.#noteItems(data.scope);
        this.#unmatched++;
        open.add(callId(seq));
      } else if (event.type === "call.finished" && open.delete(event.data.call)) {
        const { type, seq, time, data } = event;
        outcomes.push(outcomes.length < MAX_CACHED_RESULTS ? event : { type, seq, time, data });
      } else if (event.type === "call.cancelled" && event.data.call === this.#call.id) outcomes.push(event);
    }
    for (const recorded of this.#recorded.values()) recorded.reverse();
    this.#outcomes = [...outcomes, ...this.#outcomes.filter((event) => event && event.seq > last)];
    this.#cancelledAt = this.#outcomes.find((event) => event?.type === "call.cancelled")?.seq;
    void tick().then(() => this.#deliver(true));
  }

  async #loadRetry(own: Event<"call.requested">): Promise<void> {
    const retry = await loadRetry(this.#run.journal, own);
    this.#retry = retry;
    this.time = retry.time;
    for (const patch of retry.patches) this.#patches.set(patch, true);
    for (const { scope } of retry.required) this.#noteItems(scope);
  }

  #noteItems(scope = ""): void {
    for (const { 1: item, index } of scope.matchAll(/\.(\d+)/g)) {
      const map = scope.slice(0, index);
      this.#lastItems.set(map, Math.max(Number(item), this.lastItemOf(map)));
    }
  }

  lastItemOf(map: string): number {
    return this.#lastItems.get(map) ?? -1;
  }

  /** The code has yet to make calls that the log says it made. */
  get #isBehind(): boolean {
    return this.#unmatched > 0 || Boolean(this.#retry?.required.size);
  }

  /** The code can only wait for its open calls. */
  get idle(): boolean {
    return !this.#busy && !this.#dropped && !this.#isBehind && this.#open.size > 0;
  }

  /** Only true is logged. False is the same on every replay, since the calls that caused it stay in the log. */
  patched(name: string, hasFinished: boolean): boolean {
    const known = this.#patches.get(name);
    if (known !== undefined) return known;
    const isNew = !(this.#isBehind || hasFinished || this.hasEnded || this.#dropped || this.#run.journal.closed);
    if (isNew) this.#run.record(draft("record", { namespace: PATCH, value: { call: this.origin, name } }));
    this.#patches.set(name, isNew);
    return isNew;
  }

  orDivergence<T>(promise: Promise<T>): Promise<T> {
    return Promise.race([promise, this.#diverged]);
  }

  issue(nested: NestedCall): void {
    if (this.#dropped || this.#run.journal.closed) return;
    const { kind, name } = nested.data;
    const counterpart = this.#retry?.takeCounterpart(nested);
    nested.counterpart = counterpart;
    const recorded = this.#takeRecorded(counterpart?.id ?? matchKey(nested.data));
    const changed = (seq: number) => this.#fail(`the ${kind} "${name}" now has another input than at event ${seq}`);
    if (counterpart && this.#retry?.required.delete(counterpart) && !originalOf(nested)) changed(seqOf(counterpart.id));
    else if (recorded && !hasInput(nested, recorded.hash)) changed(recorded.seq);
    else if (recorded) {
      this.#unmatched--;
      this.#register(callId(recorded.seq), nested);
    } else if (originalOf(nested)) this.#retry?.queueCopy(nested);
    else this.#deferred.push(nested);
    if (!this.#retry) this.#logDeferred();
    void this.#deliver();
  }

  #takeRecorded(key: string): Recorded | undefined {
    const calls = this.#recorded.get(key);
    if (calls?.length === 1) this.#recorded.delete(key);
    return calls?.pop();
  }

  #logDeferred(): void {
    if (!this.#isBehind && !this.#dropped) for (const nested of this.#deferred.splice(0)) this.#log(nested);
  }

  #log(nested: NestedCall): void {
    const run = this.#run;
    const data = { ...nested.data, parent: this.#call.id, by: run.ctx.user, ...retryFields(nested) };
    const call = callId(run.record(draft("call.requested", data, nested.input)).seq);
    const outcome = originalOf(nested)?.outcome;
    if (outcome) run.record(draft("call.finished", { call, status: outcome.status }, outcome.content));
    else if (nested.wait) run.record(draft("wait.opened", { ...nested.wait, call }));
    this.#register(call, nested);
  }

  #register(id: string, nested: NestedCall): void {
    nested.id = id;
    this.#open.set(id, nested);
    for (const resolve of this.#waiters.get(id) ?? []) resolve(nested);
    this.#waiters.delete(id);
    if (nested.cancelled) this.cancel(nested);
  }

  /** The nested call with this id, once the code has made it. It holds the closures to run. */
  issued(id: string): NestedCall | Promise<NestedCall> {
    const ask = (resolve: (call: NestedCall) => void) =>
      this.#waiters.set(id, [...(this.#waiters.get(id) ?? []), resolve]);
    return this.#open.get(id) ?? this.orDivergence(new Promise(ask));
  }

  cancel(nested: NestedCall): void {
    nested.cancelled = true;
    const call = nested.id === undefined ? undefined : this.#run.state.calls[nested.id];
    if (call && !call.cancelled && !this.#dropped) this.#run.record(draft("call.cancelled", { call: call.id }));
  }

  cancelWithin(scope: string): void {
    for (const nested of [...this.#open.values(), ...this.#deferred])
      if (nested.data.scope?.startsWith(scope)) this.cancel(nested);
  }

  /** Call it when the code has ended. Cancels its waits and children, and resolves when none of its calls is open. */
  settle(): Promise<void> {
    this.hasEnded = true;
    for (const [id, nested] of this.#open) {
      const call = this.#run.state.calls[id];
      const waits =
        call?.kind === "spawn" ||
        call?.recovery === "replay" ||
        (call?.wait && (!call.loss || call.wait.failures !== undefined));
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

  /** No further outcome is delivered until the work ends. */
  compute<T>(work: (computing: Computing) => Promise<T>): Promise<T> {
    const { signal } = this.#abortComputing;
    const result = work({ signal, replaying: this.#isBehind });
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
    if ([...this.#recorded.values()].every((calls) => (calls.at(-1)?.seq ?? at) >= at)) this.#abortComputing.abort();
  }

  receive(event: Outcome): void {
    this.#outcomes.push(event);
    if (event.type === "call.cancelled") this.#cancelledAt ??= event.seq;
    this.#stopIfCancelled();
    void this.#deliver();
  }

  async #deliver(first = false): Promise<void> {
    if (this.#busy && !first) return;
    this.#busy = true;
    clearTimeout(this.#divergenceTimer);
    try {
      if (this.#computing.size) await this.#computed();
      // Calls that the code makes together are all known before the first is copied.
      if (this.#retry) await tick();
      while (!this.#dropped) {
        const event = this.#outcomes[this.#next];
        const nested = event && this.#open.get(event.data.call);
        if (event?.type === "call.cancelled") this.onCancel?.();
        else if (event && nested) {
          const content = event.content ?? (await this.#run.journal.content(event.seq));
          if (this.#dropped) return;
          const original = originalOf(nested);
          this.#open.delete(event.data.call);
          this.time = original?.outcome?.time ?? event.time;
          nested.settle(event.data.status, content, original?.source ?? event.data.call);
        } else if (this.#copyNext()) continue;
        else if (!(this.#isBehind && [...this.maps].some((startItem) => startItem()))) break;
        if (nested || event?.type === "call.cancelled") this.#outcomes[this.#next++] = undefined;
        // Calls that follow from outcomes which arrived together share a commit, and so do copies.
        const hasMore = !this.#unmatched && (this.#outcomes[this.#next] || this.#retry?.copies.length);
        await (hasMore ? this.#run.journal.delayCommit(tick()) : tick());
        if (this.#computing.size) await this.#computed();
      }
      if (!this.#run.journal.closed) this.#logDeferred();
    } catch (error) {
      return this.#diverge(error);
    }
    this.#busy = false;
    if (!this.#dropped) this.#checkProgress();
  }

  #copyNext(): boolean {
    const next = this.#unmatched ? undefined : this.#retry?.copies.pop();
    if (next) this.#log(next);
    return next !== undefined;
  }

  /** Runs when there is nothing to deliver. The code may be done, waiting, or out of step with its log. */
  #checkProgress(): void {
    const quiet = this.#whenQuiet;
    if (quiet && !this.#open.size && !this.#deferred.length && !(quiet.ending && this.#isBehind)) {
      this.#whenQuiet = undefined;
      quiet.resolve();
    } else if (this.#isBehind && (quiet || this.#deferred.length || this.#open.size)) {
      const timeout = quiet || this.#deferred.length ? DIVERGENCE_TIMEOUT_MS.mismatched : DIVERGENCE_TIMEOUT_MS.silent;
      this.#divergenceTimer = setTimeout(() => this.#fail(this.#mismatch()), timeout);
    }
    this.#run.notify();
  }

  #mismatch(): string {
    const [missed] = [...this.#recorded.values()].flat().sort((a, b) => a.seq - b.seq);
    const made = this.#deferred[0]?.data;
    const instead = made ? `asks for the ${made.kind} "${made.name}"` : "does not ask for it";
    const [required] = this.#retry?.required ?? [];
    if (!missed && required) return `the failed run had finished "${required.name}", and the code now ${instead}`;
    return `event ${missed?.seq} is the ${missed?.kind} "${missed?.name}", and the code now ${instead}`;
  }

  #fail(reason: string): void {
    this.#dropped = true;
    this.#diverge(new Divergence(this.#call, reason));
  }

  /** The code is never resumed. Nothing is thrown into it, so its `catch` and `finally` blocks do not run. */
  drop(): void {
    this.#dropped = true;
    this.#abortComputing.abort();
    clearTimeout(this.#divergenceTimer);
    if (this.#run.replays.get(this.#call.id) === this) this.#run.replays.delete(this.#call.id);
  }
}
