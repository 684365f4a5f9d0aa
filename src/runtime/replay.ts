import { setImmediate as tick } from "node:timers/promises";
import type { Part } from "../core/content.ts";
import { PerdureError } from "../core/errors.ts";
import { type CallStatus, callId, draft, type Event, type EventData, seqOf } from "../core/events.ts";
import type { Call } from "../core/state.ts";
import type { Agent } from "../tools/agent.ts";
import { loadCodec } from "../tools/codec.ts";
import type { Tool } from "../tools/tool.ts";
import type { Computing, SpawnOptions } from "../tools/workflow.ts";
import { type Counterpart, inherit, matchKey, PATCH, patchIn } from "./repair.ts";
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
  data: Pick<EventData["call.requested"], "kind" | "name" | "hash" | "scope" | "readOnly" | "exclusive" | "shielded">;
  /** What format 1 made of an input that JSON cannot hold. */
  formerHash?: string;
  input?: Part[];
  tool?(): Tool | undefined | Promise<Tool | undefined>;
  wait?: Omit<EventData["wait.opened"], "call">;
  /** `undoes` names a child that has ended, and is to run the compensations of its calls. */
  spawn?: { agent: Agent; undoes?: string } & SpawnOptions;
  settle(status: CallStatus, content: Part[], id: string): void;
  /** Once it is in the log. */
  id?: string;
  cancelled?: boolean;
  /** In the failed run that this one resumes. */
  counterpart?: Counterpart;
}

type Heard = Event<"call.finished" | "call.cancelled">;
type Recorded = Pick<EventData["call.requested"], "kind" | "name" | "hash"> & { seq: number };

/** Of a longer history, results are read again as they are handed over, and not held all at once. */
const HELD_RESULTS = 20_000;

const fits = ({ data, formerHash }: NestedCall, hash: string) => hash === data.hash || hash === formerHash;

/** The counterpart, if its outcome stands for this call. */
const originalOf = (nested: NestedCall) =>
  nested.counterpart?.outcome && fits(nested, nested.counterpart.hash) ? nested.counterpart : undefined;

/**
 * Joins running code to the log of its nested calls. A call is matched by its scope, kind, name and occurrence. Outcomes are
 * handed over one at a time in the log's order, each after the code has done all that it can with the last. That holds
 * live and on replay, so races replay true.
 */
export class Replay {
  readonly #run: Run;
  readonly #call: Call;
  /** Calls in the log that the code has not made again yet, by `matchKey` or counterpart, oldest last. */
  readonly #recorded = new Map<string, Recorded[]>();
  #unmatched = 0;
  /** Calls that are in the log, and whose outcomes the code has not been given. */
  readonly #open = new Map<string, NestedCall>();
  /** New calls, which wait until the code has caught up with the log. */
  readonly #held: NestedCall[] = [];
  /** The calls of the failed run that this one resumes, and those of them that the code has to make again. */
  #counterparts?: Map<string, Counterpart[]>;
  readonly #required = new Set<Counterpart>();
  /** Calls whose outcomes are yet to be copied from their counterparts, next last. */
  readonly #copies: NestedCall[] = [];
  /** The last item of each map that the log knows of. */
  readonly #lastItems = new Map<string, number>();
  readonly #patches = new Map<string, boolean>();
  /** Those before `#next` were handed over, and are dropped. */
  #heard: (Heard | undefined)[] = [];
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
  /** The code has returned or thrown. */
  hasEnded = false;
  /** The call whose idempotency key the code has. */
  origin = "";
  /** For each running map, how to start one more item. It says whether the log has that item. */
  readonly maps = new Set<() => boolean>();

  constructor(run: Run, call: Call) {
    this.#run = run;
    this.#call = call;
    this.#diverged.catch(() => {});
    run.replays.set(call.id, this);
  }

  /** Reads the history. To undo a finished call, `of` names it, and its nested calls count as this one's. */
  async load(of = this.#call.id): Promise<void> {
    const { journal } = this.#run;
    await loadCodec();
    const own = (await journal.at(seqOf(of))) as Event<"call.requested">;
    this.time = own.time;
    this.origin = own.data.origin ?? of;
    if (own.data.resumes) await this.#inherit(own);
    const open = new Set<string>();
    const heard: Heard[] = [];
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
        heard.push(heard.length < HELD_RESULTS ? event : { type, seq, time, data });
      } else if (event.type === "call.cancelled" && event.data.call === this.#call.id) heard.push(event);
    }
    for (const recorded of this.#recorded.values()) recorded.reverse();
    this.#heard = [...heard, ...this.#heard.filter((event) => event && event.seq > last)];
    this.#cancelledAt = this.#heard.find((event) => event?.type === "call.cancelled")?.seq;
    void tick().then(() => this.#deliver(true));
  }

  async #inherit(own: Event<"call.requested">): Promise<void> {
    const { counterparts, time, patches } = await inherit(this.#run.journal, own);
    for (const patch of patches) this.#patches.set(patch, true);
    this.#counterparts = counterparts;
    this.time = time;
    for (const counterpart of [...counterparts.values()].flat()) {
      if (!counterpart.required) continue;
      this.#required.add(counterpart);
      this.#noteItems(counterpart.scope);
    }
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
    return this.#unmatched > 0 || this.#required.size > 0;
  }

  /** All that the code can do is wait for its open calls. */
  get idle(): boolean {
    return !this.#busy && !this.#dropped && !this.#isBehind && this.#open.size > 0;
  }

  /** Only a yes is logged. A no comes out the same on every replay, since the calls that caused it stay in the log. */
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
    const counterpart = this.#counterparts?.get(matchKey(nested.data))?.pop();
    nested.counterpart = counterpart;
    const recorded = this.#takeRecorded(counterpart?.id ?? matchKey(nested.data));
    const changed = (seq: number) => this.#fail(`the ${kind} "${name}" now has another input than at event ${seq}`);
    if (counterpart && this.#required.delete(counterpart) && !originalOf(nested)) changed(seqOf(counterpart.id));
    else if (recorded && !fits(nested, recorded.hash)) changed(recorded.seq);
    else if (recorded) {
      this.#unmatched--;
      this.#register(callId(recorded.seq), nested);
    } else if (counterpart && originalOf(nested)) {
      const after = this.#copies.findLastIndex((other) => (other.counterpart?.rank ?? 0) > counterpart.rank);
      this.#copies.splice(after + 1, 0, nested);
    } else this.#held.push(nested);
    if (!this.#counterparts) this.#logHeld();
    void this.#deliver();
  }

  #takeRecorded(key: string): Recorded | undefined {
    const calls = this.#recorded.get(key);
    if (calls?.length === 1) this.#recorded.delete(key);
    return calls?.pop();
  }

  #logHeld(): void {
    if (!this.#isBehind && !this.#dropped) for (const held of this.#held.splice(0)) this.#log(held);
  }

  #log(nested: NestedCall): void {
    const run = this.#run;
    const { counterpart } = nested;
    const data: EventData["call.requested"] = { ...nested.data, parent: this.#call.id, by: run.ctx.user };
    if (counterpart) data.repeats = counterpart.id;
    // A key stands for one request, so a call whose input was fixed gets a new one.
    if (counterpart && !counterpart.outcome && (counterpart.isWorkflow || fits(nested, counterpart.hash))) {
      Object.assign(data, { resumes: counterpart.source, origin: counterpart.origin });
    }
    const call = callId(run.record(draft("call.requested", data, nested.input)).seq);
    const outcome = originalOf(nested)?.outcome;
    if (outcome) run.record(draft("call.finished", { call, status: outcome.status }, outcome.content));
    else if (nested.wait) run.record(draft("wait.opened", { ...nested.wait, call }));
    this.#register(call, nested);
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

  cancelWithin(scope: string): void {
    for (const nested of [...this.#open.values(), ...this.#held])
      if (nested.data.scope?.startsWith(scope)) this.cancel(nested);
  }

  /** The code has ended. Its waits and children are cancelled, and this resolves when nothing of it is open. */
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

  /** Until the work ends, the code has not done all that it can with its last outcome. */
  compute<T>(work: (computing: Computing) => Promise<T>): Promise<T> {
    const { signal } = this.#unwanted;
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
      // Calls that the code makes together are all known before the first is copied.
      if (this.#counterparts) await tick();
      while (!this.#dropped) {
        const event = this.#heard[this.#next];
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
        if (nested || event?.type === "call.cancelled") this.#heard[this.#next++] = undefined;
        // The calls that follow from outcomes which came together share a commit, and so do copies.
        const hasMore = !this.#unmatched && (this.#heard[this.#next] || this.#copies.length);
        await (hasMore ? this.#run.journal.holding(tick()) : tick());
        if (this.#computing.size) await this.#computed();
      }
      if (!this.#run.journal.closed) this.#logHeld();
    } catch (error) {
      return this.#diverge(error);
    }
    this.#busy = false;
    if (!this.#dropped) this.#review();
  }

  #copyNext(): boolean {
    const next = this.#unmatched ? undefined : this.#copies.pop();
    if (next) this.#log(next);
    return next !== undefined;
  }

  /** There is nothing to hand over now. The code may be done, waiting, or stuck at a log that it no longer fits. */
  #review(): void {
    const quiet = this.#whenQuiet;
    if (quiet && !this.#open.size && !this.#held.length && !(quiet.ending && this.#isBehind)) {
      this.#whenQuiet = undefined;
      quiet.resolve();
    } else if (this.#isBehind && (quiet || this.#held.length || this.#open.size)) {
      const patience = quiet || this.#held.length ? PATIENCE_MS.strayed : PATIENCE_MS.silent;
      this.#patience = setTimeout(() => this.#fail(this.#mismatch()), patience);
    }
    this.#run.notify();
  }

  #mismatch(): string {
    const [missed] = [...this.#recorded.values()].flat().sort((a, b) => a.seq - b.seq);
    const made = this.#held[0]?.data;
    const instead = made ? `asks for the ${made.kind} "${made.name}"` : "does not ask for it";
    const [required] = this.#required;
    if (!missed && required) return `the failed run had finished "${required.name}", and the code now ${instead}`;
    return `event ${missed?.seq} is the ${missed?.kind} "${missed?.name}", and the code now ${instead}`;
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
