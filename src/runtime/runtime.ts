import { setMaxListeners } from "node:events";
import { type Duration, milliseconds } from "../core/duration.ts";
import { PerdureError } from "../core/errors.ts";
import { checkOptions, type OptionNames } from "../core/options.ts";
import type { Status } from "../core/result.ts";
import { DEFAULT_TENANT } from "../core/tenant.ts";
import { openStore } from "../store/index.ts";
import type { SessionQuery, SessionRow, Store } from "../store/store.ts";
import { sessionsOf } from "../store/walk.ts";
import type { Agent } from "../tools/agent.ts";
import { type Clock, systemClock } from "../tools/clock.ts";
import type { Extension } from "../tools/extension.ts";
import type { Tool } from "../tools/tool.ts";
import type { MessageInput } from "../transcript/session-api.ts";
import { type AgentResolver, Agents } from "./agents.ts";
import type { Deletion } from "./deletion/delete.ts";
import { type HealthFilter, matchesHealth, mayMatchHealth } from "./health-filter.ts";
import type { Lines } from "./import.ts";
import { type Engine, Ownership } from "./ownership.ts";
import { indexedStatus } from "./report.ts";
import { Resources } from "./resources.ts";
import { type DataFolders, deleteOptions, Retention } from "./retention.ts";
import { Scheduler, type StartOptions } from "./scheduler.ts";
import { listSchedules, removeSchedule, type Schedule, scheduleWorkflow } from "./schedules.ts";
import type { CredentialRequest, Listener, Services } from "./services.ts";
import { Session, type SessionOptions } from "./session.ts";
import { SharedLimits } from "./shared-limits.ts";

export interface OpenOptions {
  /** A file's path, `":memory:"`, a `postgres://` URL, or a store of your own, which you then close yourself. */
  store: string | Store;
  /** The agents and workflows of the sessions that this process may have to resume. */
  agents?: readonly (Agent | Tool)[];
  /** Builds the agent of a stored session, when `agents` does not have it. */
  resolve?: AgentResolver;
  /** Extensions for every session. */
  extensions?: readonly Extension[];
  /** Supplies `ctx.credentials()`. What it returns never enters the log. */
  credentials?(request: CredentialRequest): unknown;
  /** After `start`, sessions that have been idle this long are deleted, as in `"90d"`. By default they are kept. */
  retention?: Duration;
  clock?: Clock;
}

const MINUTE = 60_000;

export const OPEN_OPTIONS: OptionNames<OpenOptions> = {
  store: true,
  agents: true,
  resolve: true,
  extensions: true,
  credentials: true,
  retention: true,
  clock: true,
};

/** Opens a store, creating it if need be. Nothing runs until a session is driven, or `start` is called. */
export async function open(options: OpenOptions): Promise<Runtime> {
  checkOptions(options, OPEN_OPTIONS, "open()", "invalid-option");
  const store = options?.store;
  if (options?.retention !== undefined && milliseconds(options.retention) < MINUTE) {
    throw new PerdureError("invalid-option", 'The retention is under a minute. Give it a unit, as in "90d".');
  }
  if (!store) throw new PerdureError("invalid-store", 'open needs a store: a path, ":memory:" or a postgres:// URL.');
  return new Runtime(typeof store === "string" ? await openStore(store) : store, options);
}

export interface ListOptions extends Partial<Omit<SessionQuery, "tenant">>, HealthFilter {
  /** The default tenant, if it is absent or undefined. With `null`, every tenant, and each status then names its own. */
  tenant?: string | null;
}

const LIST_OPTIONS: OptionNames<ListOptions> = {
  limit: true,
  tenant: true,
  parent: true,
  workspace: true,
  worktrees: true,
  agent: true,
  state: true,
  error: true,
  failed: true,
  stuck: true,
  archived: true,
  search: true,
  before: true,
};

/** A process's connection to a store, from which it runs sessions. */
export class Runtime {
  readonly store: Store;
  /** @internal */
  readonly services: Engine;
  readonly #ownsStore: boolean;
  readonly #closed = new AbortController();
  /** @internal Once it is started. */
  scheduler?: Scheduler;
  #closing?: Promise<void>;
  /** @internal */
  readonly retention?: Retention;

  /** @internal */
  constructor(store: Store, options: OpenOptions) {
    const { agents = [], resolve, extensions = [], credentials, clock = systemClock } = options;
    this.store = store;
    this.#ownsStore = store !== options.store;
    setMaxListeners(0, this.#closed.signal);
    const services: Services = {
      store,
      clock,
      extensions,
      credentials,
      agents: new Agents([scheduleWorkflow, ...agents], resolve && ((session) => resolve({ ...session, store }))),
      resources: new Resources(),
      limits: new SharedLimits(store, clock),
      orderedTools: new Map(),
      listeners: new Set(),
      closed: this.#closed.signal,
    };
    this.services = Object.assign(services, { ownership: new Ownership(services) });
    if (options.retention !== undefined) this.retention = new Retention(this.services, milliseconds(options.retention));
  }

  /** A session of an agent or a workflow. It is created when it is first sent something. */
  session<Input, Output, Context>(
    workflow: Tool<Input, Output, Context>,
    name: string,
    options?: SessionOptions,
  ): Session<Output, Input, Context>;
  session<Output, Context>(
    agent: Agent<Output, Context, unknown>,
    name: string,
    options?: SessionOptions,
  ): Session<Output, MessageInput, Context>;
  session(subject: Agent | Tool, name: string, options: SessionOptions = {}): Session {
    if (typeof subject?.name !== "string") {
      throw new PerdureError(
        "invalid-agent",
        "runtime.session takes an agent and then a name. For a name alone, use runtime.attach.",
      );
    }
    return new Session(this.services, name, options, subject);
  }

  /** An existing session. Its agent is resolved only if it has work to do. */
  attach(name: string, options: Omit<SessionOptions, "workspace"> = {}): Session {
    return new Session(this.services, name, options);
  }

  /** Sessions, latest first. By default: 100 of the default tenant's, without subagents' and archived ones. */
  async list(query: ListOptions = {}): Promise<(Status & { tenant?: string })[]> {
    checkOptions(query, LIST_OPTIONS, "list()", "invalid-option");
    const { tenant = DEFAULT_TENANT, limit = 100, failed, stuck, ...filters } = query;
    const given = Object.fromEntries(Object.entries(filters).filter(([, value]) => value !== undefined));
    const wanted = { parent: null, archived: false, ...given, tenant: tenant ?? undefined };
    const statusOf = async (row: SessionRow) => {
      const status = indexedStatus(row) ?? (await this.attach(row.name, { tenant: row.tenant }).status());
      return tenant === null ? { ...status, tenant: row.tenant } : status;
    };
    if (!failed && !stuck) return Promise.all((await this.store.list({ ...wanted, limit })).map(statusOf));
    const found: Status[] = [];
    for await (const row of sessionsOf(this.store, wanted)) {
      if (found.length >= limit) break;
      const status = mayMatchHealth(row, query) && (await statusOf(row));
      if (status && matchesHealth(row, status, query, this.services.clock.now())) found.push(status);
    }
    return found;
  }

  /** The schedules that `session.schedule` has set, by name. */
  schedules({ tenant = DEFAULT_TENANT }: { tenant?: string } = {}): Promise<Schedule[]> {
    return listSchedules(this.services, tenant);
  }

  /** Removes a schedule. False if there was none. */
  unschedule(name: string, { tenant = DEFAULT_TENANT }: { tenant?: string } = {}): Promise<boolean> {
    return removeSchedule(this.services, tenant, name);
  }

  /** Deletes a user's sessions with all their data, and the user's memory, schedules and access tokens. */
  async deleteUser(
    user: string,
    { tenant = DEFAULT_TENANT, ...folders }: DataFolders & { tenant?: string } = {},
  ): Promise<Deletion> {
    const { deleteUser, sessionsOfUser } = await import("./deletion/user.ts");
    const rows = await sessionsOfUser(this.store, { tenant, user });
    return deleteUser(this.store, { tenant, user }, rows, deleteOptions(this.services, folders));
  }

  /** Stores all of an export, or none of it. */
  async import(
    lines: Lines,
    { name, tenant = DEFAULT_TENANT }: { name?: string; tenant?: string } = {},
  ): Promise<Session> {
    const { importSession } = await import("./import.ts");
    return this.attach(await importSession(this.store, lines, { tenant, name, now: this.services.clock.now() }), {
      tenant,
    });
  }

  /** Listens to every session that this process drives. Returns a function that unsubscribes. */
  listen(listener: Listener): () => void {
    this.services.listeners.add(listener);
    return () => void this.services.listeners.delete(listener);
  }

  /** Runs whatever is due, in the background, until `close`. */
  async start(options: StartOptions = {}): Promise<void> {
    if (!this.#closing) this.scheduler ??= new Scheduler(this.services, options);
    this.retention?.start({}, options.onError);
  }

  /** Gives running calls `grace` to end, five seconds by default. Unfinished turns are left for the next process. */
  close({ grace = 5000 }: { grace?: Duration } = {}): Promise<void> {
    this.#closing ??= this.#close(milliseconds(grace));
    return this.#closing;
  }

  async #close(grace: number): Promise<void> {
    await Promise.all([this.retention?.stop(), this.scheduler?.stop(), this.services.ownership.close(grace)]);
    this.#closed.abort();
    await this.services.resources.close();
    if (this.#ownsStore) await this.store.close();
  }
}
