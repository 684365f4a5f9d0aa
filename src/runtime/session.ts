import type { Prompt } from "../context/prompt.ts";
import { PerdureError } from "../core/errors.ts";
import { type Delta, type Draft, draft, type Event, type WaitKind } from "../core/events.ts";
import { checkOptions, type OptionNames } from "../core/options.ts";
import type { Result, Status } from "../core/result.ts";
import { recall } from "../core/state.ts";
import { DEFAULT_TENANT } from "../core/tenant.ts";
import { createOwned } from "../store/session-owners.ts";
import type { SessionRow } from "../store/store.ts";
import type { Agent } from "../tools/agent.ts";
import { encodeLazily } from "../tools/codec.ts";
import type { AnyContext } from "../tools/schema.ts";
import type { Tool } from "../tools/tool.ts";
import type { Item } from "../transcript/items.ts";
import type { Approval, DriveOptions, EventOptions, MessageInput, SessionApi } from "../transcript/session-api.ts";
import { asAgent, isWorkflow } from "./agents.ts";
import { type Answer, postAnswer } from "./answers.ts";
import { newSession, sessionName } from "./creation.ts";
import type { Deletion } from "./deletion/delete.ts";
import { checkContext, checkForSession, checkInput, hasContext, messageEntry, orderEntry } from "./entries.ts";
import { follow } from "./follow.ts";
import { fork, pastPrompt, turnResultFor } from "./history.ts";
import { messageKey, postOf } from "./inbox.ts";
import { Log } from "./log.ts";
import type { Engine } from "./ownership.ts";
import { statusOf, withExactOutput } from "./report.ts";
import { type DataFolders, deleteOptions } from "./retention.ts";
import { planSchedule, type Schedule } from "./schedules.ts";
import type { Listener } from "./services.ts";
import { TIMING_OPTIONS, type Timing } from "./timing.ts";
import { retryOrder } from "./workflow-retry.ts";

const CONFIRMED = {
  done: "A person confirmed that it was done.",
  failed: "A person confirmed that it failed.",
  retry: undefined,
};

export interface SessionOptions {
  tenant?: string;
  /** The user who owns a new session. They can access it as an end user, and `deleteUser` deletes it. */
  owner?: string;
  /** The directory that a new session works in, by which it can be listed. */
  workspace?: string;
  /** Small JSON values, logged when this process drives the session. They follow a fork, but not an import. */
  records?: Record<string, unknown>;
}

const SESSION_OPTIONS: OptionNames<SessionOptions> = { tenant: true, owner: true, workspace: true, records: true };

export interface SendOptions<Context = unknown> {
  /** An idempotency key: a message with the same id is accepted only once. */
  id?: string;
  /** The user who sent it. */
  by?: string;
  /** Waits for the running turn's end, and starts a turn of its own. */
  queue?: boolean;
  /**
   * JSON for the instructions, tools and guardrails, hidden from the model. It applies until a message brings another.
   */
  context?: Context;
  /** The W3C `traceparent` of the span that the turn's spans go under. By default, OpenTelemetry's active span. */
  traceparent?: string;
}

const SENDER = { id: true, by: true, context: true, traceparent: true } as const;
const SEND_OPTIONS: OptionNames<SendOptions> = { ...SENDER, queue: true };
const DRIVE_OPTIONS: OptionNames<DriveOptions> = { signal: true, onEvent: true, onChildEvent: true };
const RUN_OPTIONS = { ...SEND_OPTIONS, ...DRIVE_OPTIONS };
const CALL_OPTIONS = { ...SENDER, ...DRIVE_OPTIONS, quiet: true } as const;

/** A handle on a session. It has no state, so any number of processes can have one. */
export class Session<Output = unknown, Input = MessageInput, Context = AnyContext> implements SessionApi<Input> {
  readonly name: string;
  readonly tenant: string;
  readonly #services: Engine;
  readonly #subject?: Agent | Tool;
  readonly #options: SessionOptions;

  /** @internal */
  constructor(services: Engine, name: string, options: SessionOptions, subject?: Agent | Tool) {
    this.name = sessionName(name);
    checkOptions(options, SESSION_OPTIONS, `The session "${name}"`, "invalid-option");
    if (options.owner !== undefined && (typeof options.owner !== "string" || !options.owner)) {
      throw new PerdureError("invalid-option", `The owner of the session "${name}" must be a user's id, as text.`);
    }
    this.tenant = options.tenant ?? DEFAULT_TENANT;
    this.#services = services;
    this.#subject = subject;
    this.#options = options;
  }

  /** Sends a message, or a workflow's input, and drives the session until the turn ends or has to wait. */
  async run(input: Input, options: SendOptions<Context> & DriveOptions = {}): Promise<Result<Output>> {
    checkOptions(options, RUN_OPTIONS, "run()", "invalid-option");
    return this.#drive(options, await this.#entry(input, options), options.id);
  }

  /** Continues any unfinished work. With none, it returns the last result again. */
  async resume(options: DriveOptions = {}): Promise<Result<Output>> {
    checkOptions(options, DRIVE_OPTIONS, "resume()", "invalid-option");
    return this.#drive(options);
  }

  /** Continues a failed workflow from the call that failed. With unfinished work, it is the same as `resume`. */
  async retry({ by, ...options }: DriveOptions & { by?: string } = {}): Promise<Result<Output>> {
    const log = await this.#log();
    assertNotSubagent(log);
    const order = await retryOrder(log, by);
    return this.#drive(options, order, order?.data.id);
  }

  /** Calls a tool as a turn of its own, with no model. The model is told, unless the call is `quiet`. */
  async call<I, O>(
    tool: Tool<I, O> | string,
    input: NoInfer<I>,
    options: Omit<SendOptions<Context>, "queue"> & DriveOptions & { quiet?: boolean } = {},
  ): Promise<Result<O>> {
    checkOptions(options, CALL_OPTIONS, "call()", "invalid-option");
    if (typeof tool !== "string") this.#services.orderedTools.set(tool.name, tool);
    const entry = await orderEntry(typeof tool === "string" ? tool : tool.name, input, options);
    return this.#drive(options, this.#subject ? await this.#checked(entry) : entry, options.id);
  }

  /** Replaces the conversation with a summary: now, or before the running turn's next step. */
  async compact(options: DriveOptions = {}): Promise<Result<Output>> {
    await this.#row();
    return this.#drive(options, draft("compaction.requested", {}));
  }

  /**
   * Creates the session, if it does not exist. Sending it something does that too. A new one begins with `history`, which
   * is a chat so far as the AI SDK's `UIMessage`s or `ModelMessage`s.
   */
  async create(options: { history?: readonly unknown[] } = {}): Promise<void> {
    checkOptions(options, { history: true }, "create()", "invalid-option");
    await this.#row({ create: true, ...options });
  }

  /** Queues a message durably. It joins unfinished work at the next safe point. False if its id was seen before. */
  async send(input: Input, options: SendOptions<Context> = {}): Promise<boolean> {
    checkOptions(options, SEND_OPTIONS, "send()", "invalid-option");
    return this.#post(await this.#queued(input, options), messageKey(options.id));
  }

  /** Sends a message later, once or repeatedly, each time as its own turn. Setting the same name again replaces it. */
  async schedule(
    name: string,
    input: Input,
    timing: Timing & Pick<SendOptions<Context>, "by" | "context">,
  ): Promise<Schedule> {
    checkOptions(timing, { ...TIMING_OPTIONS, by: true, context: true }, "schedule()", "invalid-option");
    const entry = await this.#queued(input, { by: timing?.by, context: timing?.context, queue: true });
    const set = await planSchedule(this.#services, name, timing);
    const row = await this.#row({ create: true });
    if (row.parent) assertNotSubagent(await this.#log());
    return set(row, entry);
  }

  /** Sends a message that the model reads at its next step. */
  async steer(text: MessageInput, options: Omit<SendOptions<Context>, "queue"> = {}): Promise<boolean> {
    checkOptions(options, SENDER, "steer()", "invalid-option");
    return this.#post(await this.#checked(messageEntry(text, options)), messageKey(options.id));
  }

  async interrupt({ by }: { by?: string } = {}): Promise<void> {
    await this.#services.store.post(postOf(await this.#row(), draft("interrupt.received", { by })));
  }

  /** Delivers a value to a current or future `waitFor`. False if its id was seen before. */
  async signal(name: string, value?: unknown, options: { id?: string } = {}): Promise<boolean> {
    checkOptions(options, { id: true }, "signal()", "invalid-option");
    const { id } = options;
    const entry = draft("signal.received", { name, sent: this.#services.clock.now() }, await encodeLazily(value));
    return this.#post(entry, id === undefined ? undefined : `signal ${id}`);
  }

  /** The id is optional when only one approval is open. The first answer wins, and a later one returns false. */
  async approve(id?: string, options: Approval & { by?: string } = {}): Promise<boolean> {
    checkOptions(options, { input: true, scope: true, by: true }, "approve()", "invalid-option");
    const { scope, input, by } = options;
    const data = { answer: "approve", by, scope: scope === "session" ? scope : undefined } as const;
    return this.#answer(id, ["approval"], data, input);
  }

  async deny(id?: string, options: { reason?: string; by?: string } = {}): Promise<boolean> {
    checkOptions(options, { reason: true, by: true }, "deny()", "invalid-option");
    return this.#answer(id, ["approval", "question"], { answer: "deny", by: options.by }, options.reason);
  }

  /** Settles an unknown outcome. */
  async resolve(id: string | undefined, how: { outcome: keyof typeof CONFIRMED; output?: unknown; by?: string }) {
    checkOptions(how, { outcome: true, output: true, by: true }, "resolve()", "invalid-option");
    if (!Object.hasOwn(CONFIRMED, how?.outcome)) {
      throw new PerdureError("invalid-answer", 'The outcome must be "done", "retry" or "failed".');
    }
    return this.#answer(
      id,
      ["unknown-outcome"],
      { answer: how.outcome, by: how.by },
      how.output ?? CONFIRMED[how.outcome],
    );
  }

  /** Answers a question. */
  answer(id: string | undefined, value: unknown, { by }: { by?: string } = {}): Promise<boolean> {
    return this.#answer(id, ["question"], { answer: "done", by }, value);
  }

  async status(): Promise<Status> {
    const { store, clock } = this.#services;
    const row = await this.#row();
    // Read the inbox first, so that an entry which is moving to the log shows in at least one of them.
    const unread = (await store.inbox(row)).map(({ key }) => key);
    return statusOf(await new Log(store, row).load(), unread, clock.now());
  }

  /** The log. With `deltas`, a follower also gets output as it is made, where the store can carry it. */
  events(options: EventOptions & { deltas: boolean }): AsyncGenerator<Event | Delta>;
  events(options?: Omit<EventOptions, "deltas">): AsyncGenerator<Event>;
  async *events(options: EventOptions = {}): AsyncGenerator<Event | Delta> {
    const { store, closed } = this.#services;
    yield* follow(store, await this.#row(), options, options.signal ? [closed, options.signal] : [closed]);
  }

  /** The conversation as items, for people. */
  async transcript(): Promise<Item[]> {
    const { itemsOf } = await import("../transcript/transcript.ts");
    return itemsOf(this.events());
  }

  /** The last value recorded in a namespace. */
  async recall<T>(namespace: string): Promise<T | undefined> {
    return recall((await this.#log()).state, namespace);
  }

  /** Records a small JSON value, which the session's tools and extensions can recall from its next step on. */
  async remember(namespace: string, value: unknown, { local }: { local?: boolean } = {}): Promise<void> {
    const entry = draft("record", { namespace, value: value ?? null, local: local ? "session" : undefined });
    await this.#post(entry);
  }

  /** The model and the prompt of the nth request, from 1, rebuilt from the log. */
  async prompt(n: number): Promise<{ model: string; prompt: Prompt }> {
    return pastPrompt(await (await this.#log()).after(0), n);
  }

  /** An independent copy of the whole session, or of its first `step` steps. */
  async fork(name: string, options: { step?: number } = {}): Promise<Session<Output, Input, Context>> {
    checkOptions(options, { step: true }, "fork()", "invalid-option");
    const copy = new Session<Output, Input, Context>(this.#services, name, this.#options, this.#subject);
    await fork(this.#services, await this.#row(), copy.name, options.step, this.#options.owner);
    return copy;
  }

  /** Interrupts the session, and deletes it with its subagents and data. `kept` lists what could not be removed. */
  async delete(folders: DataFolders = {}): Promise<Deletion> {
    const { deleteSessions } = await import("./deletion/delete.ts");
    return deleteSessions(this.#services.store, [await this.#row()], deleteOptions(this.#services, folders));
  }

  /** The session and its children as JSON Lines, with no line ends. */
  async *export(): AsyncGenerator<string> {
    const { exportSession } = await import("./export.ts");
    yield* exportSession(this.#services.store, await this.#row());
  }

  async #row({ create = false, history }: { create?: boolean; history?: unknown } = {}): Promise<SessionRow> {
    const { store, clock, agents } = this.#services;
    const { name, tenant } = this;
    const agent = this.#subject && asAgent(this.#subject);
    if (agent) agents.registerIfMissing(agent);
    const row = await store.find(tenant, { name });
    if (row) return row;
    if (!create || !agent) {
      throw new PerdureError("no-session", `There is no session named ${name}. To list them, run: perdure sessions`);
    }
    const { workspace, records = {} } = this.#options;
    // The first process to drive it needs these records to resolve its agent.
    const first = Object.entries(records).map(([namespace, value]) =>
      draft("record", { namespace, value, local: "store" }),
    );
    const past =
      history === undefined
        ? undefined
        : await (await import("./chat-history.ts")).eventsOfHistory(history, 1 + first.length);
    const session = newSession({ tenant, name, workspace, agent: agent.name }, clock.now(), undefined, [
      ...first,
      ...(past?.events ?? []),
    ]);
    const inbox = past && [...new Set(past.ids)].map((id) => ({ key: `message ${id}` }));
    await createOwned(store, { ...session, inbox }, this.#options.owner);
    return this.#row();
  }

  async #log(): Promise<Log> {
    return new Log(this.#services.store, await this.#row()).load();
  }

  /** Creates the session if this handle has an agent, so that entries sent before the first message are kept. */
  async #post(entry: Draft, key?: string): Promise<boolean> {
    return this.#services.store.post(postOf(await this.#row({ create: true }), entry, key));
  }

  /** The entry for a message or a workflow's input, with its context validated. */
  async #entry(input: Input, options: SendOptions): Promise<Draft> {
    const subject = this.#subject;
    const isOrder = subject && isWorkflow(subject);
    return this.#checked(
      isOrder ? await orderEntry(subject.name, input, options) : messageEntry(input as MessageInput, options),
    );
  }

  async #checked(entry: Draft): Promise<Draft> {
    const services = this.#services;
    const find = () => services.store.find(this.tenant, { name: this.name });
    if (!this.#subject) await checkForSession(services, await this.#row(), entry);
    else if (this.#subject.context)
      await checkContext(asAgent(this.#subject), entry, async () => hasContext(services, await find()));
    if (!entry.content?.some(({ type }) => type === "file")) return entry;
    return { ...entry, content: await (await import("../files/text.ts")).withText(entry.content) };
  }

  /** Nobody waits for a queued entry's outcome, so a workflow's input is validated now. */
  async #queued(input: Input, options: SendOptions): Promise<Draft> {
    const entry = await this.#entry(input, options);
    if (this.#subject && isWorkflow(this.#subject)) await checkInput(asAgent(this.#subject), entry);
    return entry;
  }

  async #answer(id: string | undefined, kinds: WaitKind[], data: Answer, given?: unknown): Promise<boolean> {
    const log = await this.#log();
    assertNotSubagent(log);
    return postAnswer(this.#services, log, { id, kinds, data, given });
  }

  async #drive<O>({ signal, onEvent, onChildEvent }: DriveOptions, entry?: Draft, id?: string): Promise<Result<O>> {
    const row = await this.#row({ create: entry !== undefined });
    if (row.parent) assertNotSubagent(await this.#log());
    const listener: Listener = (event, { name }) =>
      name === row.name ? onEvent?.(event) : onChildEvent?.(event, name);
    // If this fails, so will the run's own next commit, which reports it.
    const interrupt = () => void this.interrupt().catch(() => {});
    let repeated = false;
    const onOwned = (fresh: boolean) => {
      repeated = !fresh;
      if (signal?.aborted) interrupt();
      else signal?.addEventListener("abort", interrupt);
    };
    try {
      const { result } = await this.#services.ownership.drive(row, {
        agent: this.#subject && asAgent(this.#subject),
        records: this.#options.records,
        post: entry && postOf(row, entry, messageKey(id)),
        listener: (onEvent || onChildEvent) && listener,
        onOwned,
      });
      // A duplicate message gets the result of its original turn, even if later turns have run.
      const ending = repeated && id !== undefined ? await turnResultFor(await this.#log(), id) : undefined;
      const own = ending ? { session: result.session, waiting: [], usage: result.usage, ...ending } : result;
      return (await withExactOutput(own)) as Result<O>;
    } finally {
      signal?.removeEventListener("abort", interrupt);
    }
  }
}

function assertNotSubagent({ row, state }: Log): void {
  if (!row.parent) return;
  throw new PerdureError(
    "invalid-session",
    `${row.name} is a subagent's session. Run and answer it through ${state.parent?.session}.`,
  );
}
