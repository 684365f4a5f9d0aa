import { randomUUID } from "node:crypto";
import { dataOf } from "../core/content.ts";
import { PerdureError } from "../core/errors.ts";
import { type Delta, type Draft, draft, type Event } from "../core/events.ts";
import type { Result, Status } from "../core/result.ts";
import type { Model } from "../models/model.ts";
import type { ReplayReport } from "../observe/replay.ts";
import { isWorkflow, type StoredSession } from "../runtime/agents.ts";
import { sessionName } from "../runtime/creation.ts";
import type { Deletion } from "../runtime/deletion/delete.ts";
import { checkForSession, orderEntry } from "../runtime/entries.ts";
import { postOf } from "../runtime/inbox.ts";
import { Log } from "../runtime/log.ts";
import { indexedStatus } from "../runtime/report.ts";
import { TAINT } from "../runtime/run.ts";
import type { Runtime } from "../runtime/runtime.ts";
import { planSchedule, SCHEDULE_AGENT, type Schedule } from "../runtime/schedules.ts";
import type { Session } from "../runtime/session.ts";
import type { Timing } from "../runtime/timing.ts";
import { retryOrder } from "../runtime/workflow-retry.ts";
import { ownerOf } from "../store/session-owners.ts";
import type { SessionRow } from "../store/store.ts";
import type { Agent } from "../tools/agent.ts";
import { checkedParts } from "../tools/parts.ts";
import { partsOf } from "../tools/values.ts";
import { needsPerson } from "../transcript/asking.ts";
import type { Item } from "../transcript/items.ts";
import type { Approval, EventOptions, MessageInput, Resolution, SessionApi } from "../transcript/session-api.ts";
import { privateWorkspace } from "../workspace/folder-name.ts";
import { Access, type AccessDetails, type Action, type Authorize, noSession } from "./access.ts";
import type { AgentSource, CreateOptions, SessionSetup } from "./agents.ts";
import { type Caller, isEndUser, OPERATOR, requireScope } from "./caller.ts";
import type { ReplayRequest } from "./console.ts";
import {
  accessDetailsOf,
  checkOwnAfter,
  deletionFor,
  eventsForEndUser,
  lastContextSender,
  resultForEndUser,
  statusForEndUser,
  waitsForEndUser,
} from "./end-user-view.ts";
import { WORKFLOW } from "./launch.ts";
import { resultFor } from "./results.ts";
import { inheritRights, narrowRights } from "./rights.ts";
import type { Runner } from "./runner.ts";
import { storedSession } from "./stored-session.ts";
import { type WorkspaceOptions, workspaceFor } from "./workspaces.ts";

export interface HostOptions extends WorkspaceOptions {
  runtime: Runtime;
  agents: AgentSource;
  /** Throws if the tenant may be given no more work. */
  admit?(tenant: string): Promise<void>;
  /** Receives each session that is written to. Without one, a scheduler is assumed to run all that are due. */
  runner?: Runner;
  /** Decides each action of a caller on a session, in addition to their scopes. */
  authorize?: Authorize;
  /** Shows end users the model's reasoning, which often quotes its instructions. */
  showReasoning?: boolean;
  /** Receives errors that no caller can be told. The default is a process warning. */
  onError?(error: unknown, session?: { name: string; tenant: string }): void;
  /** An agent that an end user's new session may have, beside the default one. */
  offered?: string;
}

interface SendOptions extends NewSessionOptions {
  /** An idempotency key. */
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

type NewSessionOptions = CreateOptions & { owner?: string };

type Answering = (session: Session, id: string | undefined, by?: string) => Promise<boolean>;

/** A session as one caller may use it. It enforces tenants, scopes, rights and quotas, and runs nothing itself. */
export class HostSession implements SessionApi<MessageInput> {
  readonly name: string;
  readonly #host: HostOptions;
  readonly #caller: Caller;
  readonly #session: Session;
  readonly #access: Access;

  constructor(host: HostOptions, caller: Caller, name: string) {
    this.name = sessionName(name);
    this.#host = host;
    this.#caller = caller;
    this.#session = host.runtime.attach(name, { tenant: caller.tenant, owner: defaultOwner(caller) });
    this.#access = new Access(host.runtime.store, caller, host.authorize);
  }

  /** Checks that the caller may do this. A session that they may not read is reported as not found. */
  async checked(action: Action, details?: AccessDetails): Promise<SessionRow> {
    this.#access.requireScope(action);
    const row = await this.#find();
    if (!row) throw noSession(this.name);
    await this.#access.check(action, row, details);
    return row;
  }

  /** Like `checked`. For anything but reading, it also restricts the session to the caller's rights. */
  async row(action: Action = "read", details?: AccessDetails): Promise<SessionRow> {
    const row = await this.checked(action, details);
    if (action !== "read") await narrowRights(this.#host.runtime.store.documents, writable(row), this.#caller);
    return row;
  }

  async exists(): Promise<boolean> {
    this.#access.requireScope("read");
    const row = await this.#find();
    return row !== undefined && this.#access.allows("read", row);
  }

  async status(): Promise<Status> {
    const row = await this.row();
    return this.#shown(row, await this.#status(row));
  }

  /** The status for a list, whose rows have been checked. */
  async listed(row: SessionRow): Promise<Status> {
    return this.#shown(row, indexedStatus(row) ?? (await this.#status(row)));
  }

  async #shown(row: SessionRow, status: Status): Promise<Status> {
    const owner = await ownerOf(this.#host.runtime.store.documents, row);
    const owned = owner === undefined ? status : { ...status, owner };
    if (!isEndUser(this.#caller)) return owned;
    return statusForEndUser({ ...owned, waiting: await waitsForEndUser(this.#access, row, status.waiting) });
  }

  async #status(row: SessionRow): Promise<Status> {
    const status = await this.#session.status();
    if (status.state !== "suspended") return status;
    const { problem, willRun } = (await this.#host.runner?.runStatus(row)) ?? {};
    if (problem) return { ...status, error: problem };
    const isDue = !status.error || (row.wakeAt ?? Number.POSITIVE_INFINITY) <= Date.now();
    return willRun && isDue ? { ...status, state: "running", error: undefined } : status;
  }

  events(options: EventOptions & { deltas: boolean }): AsyncGenerator<Event | Delta>;
  events(options?: Omit<EventOptions, "deltas">): AsyncGenerator<Event>;
  async *events(options: EventOptions = {}): AsyncGenerator<Event | Delta> {
    const { agent } = (await this.row()).index;
    const viewer = { user: this.#caller.user, agent, reasoning: this.#host.showReasoning };
    yield* isEndUser(this.#caller) ? eventsForEndUser(this.#session, viewer, options) : this.#session.events(options);
  }

  async transcript(): Promise<Item[]> {
    const { itemsOf } = await import("../transcript/transcript.ts");
    return itemsOf(this.events());
  }

  async *export(): AsyncGenerator<string> {
    requireScope(this.#caller, "read");
    await this.row();
    yield* this.#session.export();
  }

  async recall<T>(namespace: string): Promise<T | undefined> {
    requireScope(this.#caller, "read");
    await this.row();
    return this.#session.recall(namespace);
  }

  async setup(): Promise<SessionSetup> {
    if (isEndUser(this.#caller)) return this.row().then(() => ({}));
    return this.#host.agents.setupOf(await this.stored());
  }

  async replayApart(request: ReplayRequest): Promise<ReplayReport | undefined> {
    return this.#host.agents.replayApart?.(await this.row(), request);
  }

  /** Another model, with the same connection settings as the session's. */
  async otherModel(id: string): Promise<Model | string> {
    return this.#host.agents.modelFor?.(await this.stored(), id) ?? id;
  }

  /** What the session's agent is built from. */
  async stored(): Promise<StoredSession> {
    requireScope(this.#caller, "read");
    const { name, tenant } = await this.row();
    return (await storedSession(this.#host.runtime.store, name, tenant)) as StoredSession;
  }

  /**
   * Waits until the session is idle or waiting, or the turn that handled this message id ends. Any process may run it.
   */
  async result({ id, signal }: { id?: string; signal?: AbortSignal } = {}): Promise<Result> {
    const row = await this.row();
    const result = await resultFor(this.#host, row, id, signal);
    if (!isEndUser(this.#caller)) return result;
    return resultForEndUser(
      { ...result, waiting: await waitsForEndUser(this.#access, row, result.waiting) },
      this.events(),
      id,
    );
  }

  /** Creates the session with the operator's defaults, unless it exists. */
  async create({ agent, workspace: named, readOnly, owner: given }: NewSessionOptions = {}): Promise<void> {
    this.#access.requireScope("create");
    if (named !== undefined || given !== undefined) requireScope(this.#caller, "write");
    const { runtime, agents, admit, offered } = this.#host;
    const { name } = this;
    const { tenant } = this.#caller;
    await admit?.(tenant);
    const found = await this.#find();
    if (found) return found.parent ? undefined : this.#access.check("write", found);
    const asEndUser = isEndUser(this.#caller, "write");
    const owner = given ?? defaultOwner(this.#caller);
    const asked = asEndUser ? privateWorkspace(owner ?? "", name) : named;
    const checked = agents.hasWorkspaces ? workspaceFor(this.#host, tenant, name, asked) : undefined;
    const request = { tenant, name, readOnly, workspace: checked };
    const created = await agents.create({ ...request, agent });
    const { workspace = checked, agent: subject } = created;
    // A server's other agents, and its workflows, may be meant for staff.
    const isOffered = async () =>
      subject.name === offered ||
      (!isWorkflow(subject) && (agent === undefined || (await agents.create(request)).agent.name === agent));
    const needsGrant = asEndUser && !(await isOffered());
    if (!(await this.#access.allowsOn("create", { name, agent: subject.name, owner }, { needsGrant }))) {
      throw new PerdureError("forbidden", `You may not start a session of ${subject.name}. Ask someone who may.`);
    }
    const records = { ...created.records, ...(isWorkflow(subject) && { [WORKFLOW]: true }) };
    await runtime.session(subject as Agent, name, { tenant, owner, workspace, records }).create();
  }

  /** Creates the session if need be. */
  async send(input: MessageInput, options: SendOptions = {}): Promise<boolean> {
    const { id, queue, untrusted } = options;
    await this.create(options);
    if (!queue && !untrusted && (await this.#find())?.parent)
      return this.#writeToChild((by) => this.#session.steer(input, { id, by }));
    return this.#write("write", async (by, row) => {
      if (untrusted) await this.#session.remember(TAINT, { untrusted });
      if (!(await this.#isWorkflow(row)))
        return this.#session.send(input, { id, queue, by, ...(await this.#callerDataFor(row)) });
      // Each message starts the workflow anew.
      if (row.index.agent !== this.#host.offered && isEndUser(this.#caller, "write"))
        await this.#access.check("write", row, { needsGrant: true });
      return this.#post(row, await this.#workflowEntry(row, input, id), id);
    });
  }

  async steer(input: MessageInput, { id }: { id?: string } = {}): Promise<boolean> {
    if (!(await this.#find())?.parent) await this.row("write");
    return this.send(input, { id });
  }

  /** Queues a call to one of the session's tools, as a turn with no model. It passes the gateway like any other. */
  order(tool: string, input: unknown, { id, quiet }: CallOptions = {}): Promise<boolean> {
    return this.#write("sandbox", async (by, row) => {
      await this.#host.admit?.(row.tenant);
      return this.#post(row, await orderEntry(tool, input, { by, id, quiet, ...this.#callerData }), id);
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
    requireScope(this.#caller, "write");
    await this.#write("write", (_, row) => this.#post(row, draft("compaction.requested", {})));
  }

  /**
   * Rewinds the conversation to just after event `to`, unless a turn has begun meanwhile. The model gets the `note`,
   * and with `again`, continues from there.
   */
  async rewind(to: number, { note, again }: { note?: string; again?: boolean } = {}): Promise<void> {
    await this.#write("write", async (by, row) => {
      await this.#host.admit?.(row.tenant);
      if (isEndUser(this.#caller, "write")) await checkOwnAfter(this.#session, to, by, again);
      await this.#post(row, draft("context.replaced", { cause: "rewound", to }));
      if (note) await this.#post(row, draft("note.added", {}, partsOf(note)));
      if (again) await this.#post(row, draft("turn.started", { by }));
    });
  }

  /** Tells the model something with the next message, or at the running turn's next step. It starts no turn. */
  async note(input: string): Promise<void> {
    await this.#write("write", (_, row) => this.#post(row, draft("note.added", {}, partsOf(input))));
  }

  async rename(name: string): Promise<void> {
    await this.#host.runtime.store.update(await this.row("write"), { name: sessionName(name) });
  }

  /** Sets or replaces one of the tenant's schedules. */
  async schedule(name: string, input: string, timing: Timing): Promise<Schedule> {
    requireScope(this.#caller, "write");
    return this.#write("write", async (by, row) => {
      if (!(await this.#isWorkflow(row)))
        return this.#session.schedule(name, input, { ...timing, by, context: this.#caller.context });
      const set = await planSchedule(this.#host.runtime.services, name, timing);
      return set(row, await this.#workflowEntry(row, input));
    });
  }

  async interrupt(): Promise<void> {
    const interrupt = (by?: string) => this.#session.interrupt({ by });
    return (await this.#find())?.parent ? this.#writeToChild(interrupt) : this.#write("write", interrupt);
  }

  async signal(name: string, value?: unknown, options?: { id?: string }): Promise<boolean> {
    requireScope(this.#caller, "write");
    return this.#write("write", () => this.#session.signal(name, value, options));
  }

  async remember(namespace: string, value: unknown): Promise<void> {
    requireScope(this.#caller, "write");
    return this.#write("write", () => this.#session.remember(namespace, value));
  }

  async approve(id?: string, { scope, input }: Approval = {}): Promise<boolean> {
    // An end user says yes or no to the call as it is.
    if (scope === "session" || input !== undefined) requireScope(this.#caller, "approve");
    return this.#answer(id, (session, id, by) => session.approve(id, { scope, input, by }), input);
  }

  deny(id?: string, options?: { reason?: string }): Promise<boolean> {
    return this.#answer(id, (session, id, by) => session.deny(id, { ...options, by }));
  }

  async resolve(id: string | undefined, how: Resolution): Promise<boolean> {
    requireScope(this.#caller, "approve");
    return this.#answer(id, (session, id, by) => session.resolve(id, { ...how, by }));
  }

  answer(id: string | undefined, value: unknown): Promise<boolean> {
    return this.#answer(id, (session, id, by) => session.answer(id, value, { by }));
  }

  /** Makes the session due, so that one which stopped at an error tries again. */
  wake(): Promise<void> {
    return this.#write("write", (by) => this.#session.remember("resumed", { by }, { local: true }));
  }

  /** Queues a failed workflow to continue from the call that failed. With unfinished work, it is the same as `wake`. */
  async retry(): Promise<void> {
    const { store } = this.#host.runtime;
    if (isEndUser(this.#caller, "write") || (await this.status()).state === "suspended") return this.wake();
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

  /** Makes sure that the session's remaining work runs. `failed` is called if it cannot start. */
  async keepRunning(failed: (error: unknown) => void): Promise<void> {
    await this.#host.runner?.take(await this.row(), failed);
  }

  async fork(name: string, options: { step?: number } = {}): Promise<void> {
    requireScope(this.#caller, "write");
    const original = writable(await this.row());
    const session = { name: sessionName(name), agent: original.index.agent, owner: defaultOwner(this.#caller) };
    if (!(await this.#access.allowsOn("create", session)))
      throw new PerdureError("forbidden", `You may not create the session ${session.name}. Ask someone who may.`);
    await this.#session.fork(name, options);
    const copy = await new HostSession(this.#host, this.#caller, name).row("write");
    await inheritRights(this.#host.runtime.store.documents, original, copy);
  }

  async delete(): Promise<Deletion> {
    await this.row("delete");
    return deletionFor(this.#caller, await this.#session.delete({ workspaces: this.#host.workspaces }));
  }

  async archive(archived = true): Promise<void> {
    await this.#host.runtime.store.update(await this.row("write"), { archived });
  }

  /** A subagent's parent session, and the id of its wait for the subagent. */
  async #parentWait(): Promise<{ parent: HostSession; wait: string }> {
    const { store } = this.#host.runtime;
    const row = await this.#find();
    const above = row?.parent && (await store.find(row.tenant, { id: row.parent }));
    const calls = above ? Object.values((await new Log(store, above).load()).state.calls) : [];
    const wait = calls.find(({ wait }) => wait?.kind === "child" && wait.name === this.name)?.wait;
    if (above && wait) return { parent: new HostSession(this.#host, this.#caller, above.name), wait: wait.id };
    throw new PerdureError("invalid-session", `The subagent ${this.name} has ended. Write to its parent instead.`);
  }

  /** A subagent is steered and stopped only while it works, and under the rights of the session at its tree's root. */
  async #writeToChild<T>(write: (by?: string) => Promise<T>): Promise<T> {
    this.#access.requireScope("write");
    if (isEndUser(this.#caller, "write")) throw noSession(this.name);
    const { parent } = await this.#parentWait();
    return (await parent.#find())?.parent ? parent.#writeToChild(write) : parent.#write("write", write);
  }

  /** A subagent's wait is answered on the root, which passes the answer down. */
  async #answer(id: string | undefined, answer: Answering, input?: unknown): Promise<boolean> {
    this.#access.requireScope("approve");
    const asEndUser = isEndUser(this.#caller, "approve");
    if (id !== undefined && !asEndUser && (await this.#find())?.parent) {
      const { parent, wait } = await this.#parentWait();
      return parent.#answer(`${wait}.${id}`, answer, input);
    }
    if (!asEndUser && !this.#host.authorize) return this.#write("approve", (by) => answer(this.#session, id, by));
    // Whether it may be answered depends on which wait it is.
    const row = await this.#find();
    if (!row) throw noSession(this.name);
    await this.#access.check("read", row);
    const open = (await this.#session.status()).waiting.filter(
      (wait) => needsPerson(wait) && wait.id === (id ?? wait.id),
    );
    const [wait] = open;
    if (!wait || open.length > 1) {
      const cause = wait ? "has several open. Give the id of one" : "waits for no such answer. It may have had one";
      throw new PerdureError("invalid-answer", `${this.name} ${cause}.`);
    }
    return this.#write("approve", (by) => answer(this.#session, wait.id, by), { ...accessDetailsOf(wait), input });
  }

  /** The caller's context and trace, which go with everything that they send. */
  get #callerData() {
    const { context, traceparent } = this.#caller;
    return { context, traceparent };
  }

  /** A message with no context inherits the last one, but an end user's must not inherit someone else's. */
  async #callerDataFor(row: SessionRow) {
    const carried = this.#callerData;
    if (carried.context !== undefined || !isEndUser(this.#caller, "write")) return carried;
    const sender = await lastContextSender(this.#host.runtime.store, row, this.#session);
    return sender === undefined || sender === this.#caller.user ? carried : { ...carried, context: {} };
  }

  #find(): Promise<SessionRow | undefined> {
    return this.#host.runtime.store.find(this.#caller.tenant, { name: this.name });
  }

  /** The runner is told first, so that no crash leaves an entry in the inbox of a session that nobody will run. */
  async #write<T>(
    action: Action,
    write: (by: string | undefined, row: SessionRow) => Promise<T>,
    details?: AccessDetails,
  ): Promise<T> {
    const row = await this.row(action, details);
    await this.#host.runner?.take(row);
    return write(this.#caller.user, row);
  }

  #post(row: SessionRow, entry: Draft, id?: string): Promise<boolean> {
    return this.#host.runtime.store.post(postOf(row, entry, id === undefined ? undefined : `message ${id}`));
  }

  async #workflowEntry(row: SessionRow, input: MessageInput, id?: string): Promise<Draft> {
    const entry = await orderEntry(row.index.agent, workflowInput(input), {
      id,
      by: this.#caller.user,
      ...(await this.#callerDataFor(row)),
    });
    await checkForSession(this.#host.runtime.services, row, entry);
    return entry;
  }

  async #isWorkflow({ index: { agent } }: SessionRow): Promise<boolean> {
    return this.#host.agents.isWorkflow?.(agent) ?? Boolean(await this.#session.recall(WORKFLOW));
  }
}

/** The operator is no user of the app. */
const defaultOwner = (caller: Caller) =>
  caller.user === OPERATOR.user && !isEndUser(caller) ? undefined : caller.user;

function writable(row: SessionRow): SessionRow {
  // A schedule's session delivers whatever event it is signalled, to any other, so no caller may signal it.
  if (row.index.agent === SCHEDULE_AGENT) {
    throw new PerdureError("forbidden", `${row.name} keeps a schedule. Set or remove the schedule instead.`);
  }
  if (!row.parent) return row;
  throw new PerdureError("invalid-session", `${row.name} is a subagent's session. Reach it through its parent.`);
}

/** JSON where the text is that, or else the text itself. The workflow's schema says whether it will do. */
function workflowInput(input: MessageInput): unknown {
  const given = dataOf(typeof input === "string" ? partsOf(input) : checkedParts(input, "message"));
  try {
    return typeof given === "string" ? JSON.parse(given) : given;
  } catch {
    return given;
  }
}
