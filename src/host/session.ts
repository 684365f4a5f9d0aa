import { randomUUID } from "node:crypto";
import { dataOf } from "../core/content.ts";
import { PerdureError } from "../core/errors.ts";
import { type Delta, type Draft, draft, type Event } from "../core/events.ts";
import type { Result, Status } from "../core/result.ts";
import type { Model } from "../models/model.ts";
import { isWorkflow, type StoredSession } from "../runtime/agents.ts";
import { sessionName } from "../runtime/creation.ts";
import type { Deletion } from "../runtime/deletion/delete.ts";
import { checkForSession, orderEntry } from "../runtime/entries.ts";
import { postOf } from "../runtime/inbox.ts";
import { Log } from "../runtime/log.ts";
import { retryOrder } from "../runtime/repair.ts";
import { TAINT } from "../runtime/run.ts";
import type { Runtime } from "../runtime/runtime.ts";
import { KEEPER, planSchedule, type Schedule } from "../runtime/schedules.ts";
import type { Session } from "../runtime/session.ts";
import type { Timing } from "../runtime/timing.ts";
import type { SessionRow } from "../store/store.ts";
import type { Agent } from "../tools/agent.ts";
import { checkedParts } from "../tools/parts.ts";
import { partsOf } from "../tools/values.ts";
import type { Item } from "../transcript/items.ts";
import type { EventOptions, Resolution, SessionApi, Words } from "../transcript/session-api.ts";
import type { AgentSource, CreateOptions, Setup } from "./agents.ts";
import { type Caller, requireScope, type Scope } from "./caller.ts";
import { resultFor } from "./results.ts";
import { inherit, narrow } from "./rights.ts";
import type { Runner } from "./runner.ts";
import { storedSession } from "./stored-session.ts";
import { type WorkspaceOptions, workspaceFor } from "./workspaces.ts";

export interface HostOptions extends WorkspaceOptions {
  runtime: Runtime;
  agents: AgentSource;
  /** Throws if the tenant may be given no more work. */
  admit?(tenant: string): Promise<void>;
  /** Is handed each session that is written to. Without one, a scheduler is taken to run all that are due. */
  runner?: Runner;
}

interface SendOptions extends CreateOptions {
  /** The same id is taken once. */
  id?: string;
  queue?: boolean;
  /** Where the text came from, if an attacker may have written it. It taints the session. */
  untrusted?: string;
}

interface CallOptions {
  id?: string;
  /** The model is not told. */
  quiet?: boolean;
  signal?: AbortSignal;
}

type Answering = (session: Session, id: string | undefined, by?: string) => Promise<boolean>;

/** The record that marks a session whose messages are a workflow's input. */
export const WORKFLOW = "workflow";

/** Which of each host's agents are workflows, by name. */
const workflows = new WeakMap<AgentSource, Map<string, boolean>>();

/** A session as one caller may use it. Tenants, scopes, rights and quotas are held here. It runs nothing itself. */
export class HostSession implements SessionApi<Words> {
  readonly name: string;
  readonly #host: HostOptions;
  readonly #caller: Caller;
  readonly #session: Session;

  constructor(host: HostOptions, caller: Caller, name: string) {
    this.name = sessionName(name);
    this.#host = host;
    this.#caller = caller;
    this.#session = host.runtime.attach(name, { tenant: caller.tenant });
  }

  /** Checks that the caller may do what `scope` allows. Another tenant's session is not found, just as a missing one. */
  async row(scope: Scope = "read"): Promise<SessionRow> {
    requireScope(this.#caller, scope);
    const row = await this.#find();
    if (!row) {
      throw new PerdureError("no-session", `There is no session named ${this.name}. Send it a message to create it.`);
    }
    if (scope !== "read") await narrow(this.#host.runtime.store.documents, writable(row), this.#caller);
    return row;
  }

  async exists(): Promise<boolean> {
    requireScope(this.#caller, "read");
    return (await this.#find()) !== undefined;
  }

  async status(): Promise<Status> {
    const row = await this.row();
    const status = await this.#session.status();
    if (status.state !== "suspended") return status;
    const { problem, willRun } = (await this.#host.runner?.outlook(row)) ?? {};
    if (problem) return { ...status, error: problem };
    const isDue = !status.error || (row.wakeAt ?? Number.POSITIVE_INFINITY) <= Date.now();
    return willRun && isDue ? { ...status, state: "running", error: undefined } : status;
  }

  events(options: EventOptions & { deltas: boolean }): AsyncGenerator<Event | Delta>;
  events(options?: Omit<EventOptions, "deltas">): AsyncGenerator<Event>;
  async *events(options: EventOptions = {}): AsyncGenerator<Event | Delta> {
    await this.row();
    yield* this.#session.events(options);
  }

  async transcript(): Promise<Item[]> {
    await this.row();
    return this.#session.transcript();
  }

  async *export(): AsyncGenerator<string> {
    await this.row();
    yield* this.#session.export();
  }

  async recall<T>(namespace: string): Promise<T | undefined> {
    await this.row();
    return this.#session.recall(namespace);
  }

  async setup(): Promise<Setup> {
    return this.#host.agents.setupOf(await this.stored());
  }

  /** Another model, reached as the session's own is. */
  async otherModel(id: string): Promise<Model | string> {
    return this.#host.agents.modelFor?.(await this.stored(), id) ?? id;
  }

  /** What the session's agent is built from. */
  async stored(): Promise<StoredSession> {
    const { name, tenant } = await this.row();
    return (await storedSession(this.#host.runtime.store, name, tenant)) as StoredSession;
  }

  /** Waits, whichever process runs it, until the session rests or the turn ends that took the message with this id. */
  async result({ id, signal }: { id?: string; signal?: AbortSignal } = {}): Promise<Result> {
    return resultFor(this.#host, await this.row(), id, signal);
  }

  /** Creates the session with the operator's defaults, unless it exists. */
  async create({ agent, workspace: asked, readOnly }: CreateOptions = {}): Promise<void> {
    requireScope(this.#caller, "write");
    const { runtime, agents, admit } = this.#host;
    const { name } = this;
    const { tenant } = this.#caller;
    await admit?.(tenant);
    if (await this.#find()) return;
    const checked = agents.hasWorkspaces ? workspaceFor(this.#host, tenant, name, asked) : undefined;
    const created = await agents.create({ tenant, name, agent, readOnly, workspace: checked });
    const { workspace = checked, agent: subject } = created;
    const records = { ...created.records, ...(isWorkflow(subject) && { [WORKFLOW]: true }) };
    await runtime.session(subject as Agent, name, { tenant, workspace, records }).create();
  }

  /** Creates the session if need be. */
  async send(words: Words, options: SendOptions = {}): Promise<boolean> {
    const { id, queue, untrusted } = options;
    await this.create(options);
    if (!queue && !untrusted && (await this.#find())?.parent)
      return this.#reachChild((by) => this.#session.steer(words, { id, by }));
    return this.#write("write", async (by, row) => {
      if (untrusted) await this.#session.remember(TAINT, { untrusted });
      if (await this.#isWorkflow(row)) return this.#post(row, await this.#workflowEntry(row, words, id), id);
      return this.#session.send(words, { id, queue, by, context: this.#caller.context });
    });
  }

  async steer(words: Words, { id }: { id?: string } = {}): Promise<boolean> {
    if (!(await this.#find())?.parent) await this.row("write");
    return this.send(words, { id });
  }

  /** Queues a call to one of the session's tools, as a turn with no model. It passes the gateway like any other. */
  order(tool: string, input: unknown, { id, quiet }: CallOptions = {}): Promise<boolean> {
    return this.#write("sandbox", async (by, row) => {
      await this.#host.admit?.(row.tenant);
      return this.#post(row, await orderEntry(tool, input, { by, id, quiet, context: this.#caller.context }), id);
    });
  }

  /** As `order`, and waits for the call's end. Aborting only ends the wait. */
  async call<Output>(
    tool: string | { name: string },
    input: unknown,
    options: CallOptions = {},
  ): Promise<Result<Output>> {
    const { id = randomUUID(), signal } = options;
    await this.order(typeof tool === "string" ? tool : tool.name, input, { ...options, id });
    return resultFor(this.#host, await this.row("sandbox"), id, signal) as Promise<Result<Output>>;
  }

  /** Asks that the conversation be replaced with a summary: now, or before the running turn's next step. */
  async compact(): Promise<void> {
    await this.#write("write", (_, row) => this.#post(row, draft("compaction.requested", {})));
  }

  /**
   * Takes the conversation back to just after event `to`, unless a turn has begun meanwhile. The model is told the
   * `note`, and with `again`, goes on from there.
   */
  async rewind(to: number, { note, again }: { note?: string; again?: boolean } = {}): Promise<void> {
    await this.#write("write", async (by, row) => {
      await this.#host.admit?.(row.tenant);
      await this.#post(row, draft("context.replaced", { cause: "rewound", to }));
      if (note) await this.#post(row, draft("note.added", {}, partsOf(note)));
      if (again) await this.#post(row, draft("turn.started", { by }));
    });
  }

  /** Tells the model something with the next message, or at the running turn's next step. It starts no turn. */
  async note(words: string): Promise<void> {
    await this.#write("write", (_, row) => this.#post(row, draft("note.added", {}, partsOf(words))));
  }

  async rename(name: string): Promise<void> {
    await this.#host.runtime.store.update(await this.row("write"), { name: sessionName(name) });
  }

  /** Sets or replaces one of the tenant's schedules. */
  schedule(name: string, words: string, timing: Timing): Promise<Schedule> {
    return this.#write("write", async (by, row) => {
      if (!(await this.#isWorkflow(row)))
        return this.#session.schedule(name, words, { ...timing, by, context: this.#caller.context });
      const set = await planSchedule(this.#host.runtime.services, name, timing);
      return set(row, await this.#workflowEntry(row, words));
    });
  }

  async interrupt(): Promise<void> {
    const interrupt = (by?: string) => this.#session.interrupt({ by });
    return (await this.#find())?.parent ? this.#reachChild(interrupt) : this.#write("write", interrupt);
  }

  signal(name: string, value?: unknown, options?: { id?: string }): Promise<boolean> {
    return this.#write("write", () => this.#session.signal(name, value, options));
  }

  remember(namespace: string, value: unknown): Promise<void> {
    return this.#write("write", () => this.#session.remember(namespace, value));
  }

  approve(id?: string, options?: { scope?: "once" | "session" }): Promise<boolean> {
    return this.#answer(id, (session, id, by) => session.approve(id, { ...options, by }));
  }

  deny(id?: string, options?: { reason?: string }): Promise<boolean> {
    return this.#answer(id, (session, id, by) => session.deny(id, { ...options, by }));
  }

  resolve(id: string | undefined, how: Resolution): Promise<boolean> {
    return this.#answer(id, (session, id, by) => session.resolve(id, { ...how, by }));
  }

  answer(id: string | undefined, value: unknown): Promise<boolean> {
    return this.#answer(id, (session, id, by) => session.answer(id, value, { by }));
  }

  /** Makes the session due, so that one which stopped at an error tries again. */
  wake(): Promise<void> {
    return this.#write("write", (by) => this.#session.remember("resumed", { by }, { local: true }));
  }

  /** Queues a failed workflow to go on from the call that failed. With work still open, it does as `wake` does. */
  async retry(): Promise<void> {
    const { store } = this.#host.runtime;
    if ((await this.status()).state === "suspended") return this.wake();
    const order = await retryOrder(await new Log(store, await this.row("write")).load(), this.#caller.user);
    if (!order) return this.wake();
    await this.#write("write", async (_, row) => {
      await this.#host.admit?.(row.tenant);
      return this.#post(row, order, order.data.id);
    });
  }

  async resume({ signal }: { signal?: AbortSignal } = {}): Promise<Result> {
    if ((await this.status()).state === "suspended") await this.wake();
    return this.result({ signal });
  }

  /** Sees to it that whatever the session has left to do is done. `failed` hears why that could not even begin. */
  async keepRunning(failed: (error: unknown) => void): Promise<void> {
    await this.#host.runner?.take(await this.row(), failed);
  }

  async fork(name: string, options: { step?: number } = {}): Promise<void> {
    requireScope(this.#caller, "write");
    const original = writable(await this.row());
    await this.#session.fork(name, options);
    const copy = await new HostSession(this.#host, this.#caller, name).row("write");
    await inherit(this.#host.runtime.store.documents, original, copy);
  }

  async delete(): Promise<Deletion> {
    await this.row("write");
    return this.#session.delete({ workspaces: this.#host.workspaces });
  }

  async archive(archived = true): Promise<void> {
    await this.#host.runtime.store.update(await this.row("write"), { archived });
  }

  /** The session above a subagent's, and the id of its wait for this one. */
  async #above(): Promise<{ parent: HostSession; wait: string }> {
    const { store } = this.#host.runtime;
    const row = await this.#find();
    const above = row?.parent && (await store.find(row.tenant, { id: row.parent }));
    const calls = above ? Object.values((await new Log(store, above).load()).state.calls) : [];
    const wait = calls.find(({ wait }) => wait?.kind === "child" && wait.name === this.name)?.wait;
    if (above && wait) return { parent: new HostSession(this.#host, this.#caller, above.name), wait: wait.id };
    throw new PerdureError("invalid-session", `The subagent ${this.name} has ended. Write to its parent instead.`);
  }

  /** A subagent is steered and stopped only while it works, and under the rights of the session at its tree's root. */
  async #reachChild<T>(write: (by?: string) => Promise<T>): Promise<T> {
    requireScope(this.#caller, "write");
    const { parent } = await this.#above();
    return (await parent.#find())?.parent ? parent.#reachChild(write) : parent.#write("write", write);
  }

  /** A subagent's wait is answered on the root, which passes the answer down. */
  async #answer(id: string | undefined, answer: Answering): Promise<boolean> {
    requireScope(this.#caller, "approve");
    if (id === undefined || !(await this.#find())?.parent)
      return this.#write("approve", (by) => answer(this.#session, id, by));
    const { parent, wait } = await this.#above();
    return parent.#answer(`${wait}.${id}`, answer);
  }

  #find(): Promise<SessionRow | undefined> {
    return this.#host.runtime.store.find(this.#caller.tenant, { name: this.name });
  }

  /** The runner is told first, so that no crash leaves an entry in the inbox of a session that nobody will run. */
  async #write<T>(scope: Scope, write: (by: string | undefined, row: SessionRow) => Promise<T>): Promise<T> {
    const row = await this.row(scope);
    await this.#host.runner?.take(row);
    return write(this.#caller.user, row);
  }

  #post(row: SessionRow, entry: Draft, id?: string): Promise<boolean> {
    return this.#host.runtime.store.post(postOf(row, entry, id === undefined ? undefined : `message ${id}`));
  }

  async #workflowEntry(row: SessionRow, words: Words, id?: string): Promise<Draft> {
    const { user: by, context } = this.#caller;
    const entry = await orderEntry(row.index.agent, workflowInput(words), { id, by, context });
    await checkForSession(this.#host.runtime.services, row, entry);
    return entry;
  }

  async #isWorkflow({ index: { agent } }: SessionRow): Promise<boolean> {
    const known = workflows.get(this.#host.agents) ?? new Map<string, boolean>();
    workflows.set(this.#host.agents, known);
    if (!known.has(agent)) known.set(agent, Boolean(await this.#session.recall(WORKFLOW)));
    return known.get(agent) === true;
  }
}

function writable(row: SessionRow): SessionRow {
  // A schedule's session delivers whatever event it is signalled, to any other, so no caller may signal it.
  if (row.index.agent === KEEPER) {
    throw new PerdureError("forbidden", `${row.name} keeps a schedule. Set or remove the schedule instead.`);
  }
  if (!row.parent) return row;
  throw new PerdureError("invalid-session", `${row.name} is a subagent's session. Reach it through its parent.`);
}

/** JSON where the text is that, or else the text itself. The workflow's schema says whether it will do. */
function workflowInput(words: Words): unknown {
  const given = dataOf(typeof words === "string" ? partsOf(words) : checkedParts(words, "message"));
  try {
    return typeof given === "string" ? JSON.parse(given) : given;
  } catch {
    return given;
  }
}
