import { randomUUID } from "node:crypto";
import { dataOf } from "../core/content.ts";
import { PerdureError } from "../core/errors.ts";
import { type Delta, type Draft, draft, type Event } from "../core/events.ts";
import type { Result, Status } from "../core/result.ts";
import { asAgent, isWorkflow, type StoredSession } from "../runtime/agents.ts";
import { sessionName } from "../runtime/creation.ts";
import type { Deletion } from "../runtime/deletion/delete.ts";
import { checkContext, checkForSession, checkInput, messageEntry, orderEntry } from "../runtime/entries.ts";
import { messageKey, postOf } from "../runtime/inbox.ts";
import { Log } from "../runtime/log.ts";
import { indexedStatus } from "../runtime/report.ts";
import { TAINT } from "../runtime/run.ts";
import { planSchedule, SCHEDULE_AGENT, type Schedule } from "../runtime/schedules.ts";
import type { Session } from "../runtime/session.ts";
import type { Timing } from "../runtime/timing.ts";
import { retryOrder } from "../runtime/workflow-retry.ts";
import { ownerOf } from "../store/session-owners.ts";
import type { SessionRow } from "../store/store.ts";
import type { Agent } from "../tools/agent.ts";
import { checkedParts } from "../tools/parts.ts";
import type { Tool } from "../tools/tool.ts";
import { partsOf } from "../tools/values.ts";
import { needsPerson } from "../transcript/asking.ts";
import type { Item } from "../transcript/items.ts";
import type { Approval, EventOptions, MessageInput, Resolution, SessionApi } from "../transcript/session-api.ts";
import { Access, type AccessDetails, type Action, noSession } from "./access.ts";
import type { SessionSetup } from "./agents.ts";
import { WORKFLOW } from "./agents.ts";
import { type Caller, defaultOwner, isEndUser, requireScope } from "./caller.ts";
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
import { checkIsAsAsked, createSession, type NewSessionOptions } from "./new-session.ts";
import type { HostOptions } from "./options.ts";
import { resultFor } from "./results.ts";
import { inheritRights, narrowRights } from "./rights.ts";
import { storedSession } from "./stored-session.ts";
import { routeFromRoot } from "./subagents.ts";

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
  create(options: NewSessionOptions = {}): Promise<void> {
    return this.#create(options);
  }

  async #create(options: NewSessionOptions, checkFirst?: (subject: Agent | Tool) => Promise<void>): Promise<void> {
    this.#access.requireScope("create");
    if (options.workspace !== undefined || options.owner !== undefined) requireScope(this.#caller, "write");
    await this.#host.admit?.(this.#caller.tenant);
    const row = await this.#find();
    if (!row) await createSession(this.#host, this.#caller, this.name, options, checkFirst);
    else if (!row.parent) await this.#access.check("write", row);
    // Checked for a new session too, since another request may have created it first.
    if (options.owner === undefined && !options.readOnly) return;
    const stored = await this.#find();
    if (!stored) throw noSession(this.name);
    await checkIsAsAsked(this.#host, stored, options);
  }

  async #checkFirst(subject: Agent | Tool, input: MessageInput): Promise<void> {
    const agent = asAgent(subject);
    const entry = isWorkflow(subject)
      ? await orderEntry(subject.name, workflowInput(input), this.#callerData)
      : messageEntry(input, this.#callerData);
    await checkContext(agent, entry, async () => false);
    await checkInput(agent, entry);
  }

  /** Creates the session if need be. */
  async send(input: MessageInput, options: SendOptions = {}): Promise<boolean> {
    const { id, queue, untrusted } = options;
    await this.#create(options, (subject) => this.#checkFirst(subject, input));
    const found = await this.#find();
    if (found?.parent && !queue && !untrusted)
      return this.#writeToSubagent(found, (by) => this.#session.steer(input, { id, by }));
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
    const row = await this.#find();
    return row?.parent ? this.#writeToSubagent(row, interrupt) : this.#write("write", interrupt);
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

  /** Runs `answer` for the message `id`, unless that came before: a repeat must not answer the next question. */
  async answerOnce(id: string, answer: () => Promise<unknown>): Promise<void> {
    const { store } = this.#host.runtime;
    const row = await this.row();
    const keys = [...(await store.inbox(row)).map(({ key }) => key), ...(await store.takenKeys(row))];
    if (keys.some((key) => key === messageKey(id))) return;
    await answer();
    await this.#post(row, draft("record", { namespace: "answered", value: id, local: "session" }), id);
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
    const copy = await this.#named(name).row("write");
    await inheritRights(this.#host.runtime.store.documents, original, copy);
  }

  async delete(): Promise<Deletion> {
    await this.row("delete");
    return deletionFor(this.#caller, await this.#session.delete({ workspaces: this.#host.workspaces }));
  }

  async archive(archived = true): Promise<void> {
    await this.#host.runtime.store.update(await this.row("write"), { archived });
  }

  async #writeToSubagent<T>(row: SessionRow, write: (by?: string) => Promise<T>): Promise<T> {
    this.#access.requireScope("write");
    if (isEndUser(this.#caller, "write")) throw noSession(this.name);
    const { root } = await routeFromRoot(this.#host.runtime.store, row);
    return this.#named(root).#write("write", write);
  }

  /** A subagent's wait is answered on the root, which passes the answer down. */
  async #answer(id: string | undefined, answer: Answering, input?: unknown): Promise<boolean> {
    this.#access.requireScope("approve");
    const asEndUser = isEndUser(this.#caller, "approve");
    const row = await this.#find();
    if (!row) throw noSession(this.name);
    if (id !== undefined && !asEndUser && row.parent) {
      const { root, waits } = await routeFromRoot(this.#host.runtime.store, row);
      return this.#named(root).#answer([...waits, id].join("."), answer, input);
    }
    if (!asEndUser && !this.#host.authorize) return this.#write("approve", (by) => answer(this.#session, id, by));
    // Whether it may be answered depends on which wait it is.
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

  #named(name: string): HostSession {
    return new HostSession(this.#host, this.#caller, name);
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
    return this.#host.runtime.store.post(postOf(row, entry, messageKey(id)));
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
