import { dataOf, json } from "../core/content.ts";
import { PerdureError } from "../core/errors.ts";
import type { Draft } from "../core/events.ts";
import type { Status } from "../core/result.ts";
import { isWorkflow } from "../runtime/agents.ts";
import { sessionName } from "../runtime/creation.ts";
import { postOf } from "../runtime/inbox.ts";
import { indexedStatus } from "../runtime/report.ts";
import { TAINT } from "../runtime/run.ts";
import type { Runtime } from "../runtime/runtime.ts";
import { planSchedule, type Schedule, scheduleKeeper } from "../runtime/schedules.ts";
import type { Session, Words } from "../runtime/session.ts";
import type { Timing } from "../runtime/timing.ts";
import type { SessionQuery, SessionRow } from "../store/store.ts";
import type { Agent } from "../tools/agent.ts";
import type { Tool } from "../tools/tool.ts";
import { partsOf } from "../tools/values.ts";
import { type Caller, requireScope, type Scope } from "./caller.ts";
import { inherit, narrow } from "./rights.ts";
import { type WorkspaceOptions, workspaceFor } from "./workspaces.ts";

/** All that a caller may choose for a new session. The model, the sandbox and the policy are the operator's. */
export interface Wishes {
  agent?: string;
  /** The name of one of the caller's workspaces. */
  workspace?: string;
  /** Asks for a sandbox that cannot write. */
  readOnly?: boolean;
}

/** Gives a new session its agent. `workspace` is a real path, which has been checked. */
export type Launcher = (
  request: Wishes & { tenant: string; name: string },
) => Promise<{ agent: Agent | Tool; workspace?: string; records?: Record<string, unknown> }>;

export interface SessionsOptions extends WorkspaceOptions {
  launch: Launcher;
  /** Throws if the tenant may be given no more work. */
  admit?(tenant: string): Promise<void>;
}

export interface Sending extends Wishes {
  /** The same id is taken once. */
  id?: string;
  queue?: boolean;
  /** Where the words came from, if an attacker may have written them. It taints the session. */
  untrusted?: string;
}

export type ListQuery = Partial<
  Pick<SessionQuery, "agent" | "state" | "archived" | "search" | "workspace" | "limit">
> & {
  /** The `next` of the page before. */
  cursor?: string;
};

/** The record that marks a session whose messages are a workflow's input. */
const WORKFLOW = "workflow";

/** The one way from a caller to a session, for every protocol. Tenants, scopes, rights and quotas are held here. */
export class Sessions {
  readonly runtime: Runtime;
  readonly #options: SessionsOptions;
  /** By agent's name. */
  readonly #isWorkflow = new Map<string, boolean>();

  constructor(runtime: Runtime, options: SessionsOptions) {
    this.runtime = runtime;
    this.#options = options;
  }

  /** One of the caller's sessions, to do what `scope` allows: `write` to steer or interrupt, `approve` to answer. */
  async open(caller: Caller, name: string, scope: Scope = "read"): Promise<Session> {
    return this.#attach(await this.row(caller, name, scope));
  }

  /** As `open`, for those who read the store. Another tenant's session is not found, just as a missing one. */
  async row(caller: Caller, name: string, scope: Scope = "read"): Promise<SessionRow> {
    requireScope(caller, scope);
    const row = await this.#find(caller, name);
    if (!row)
      throw new PerdureError("no-session", `There is no session named ${name}. Send it a message to create it.`);
    if (scope !== "read") await narrow(this.runtime.store.documents, writable(row), caller);
    return row;
  }

  /** Creates a session with the operator's defaults, unless it exists. */
  async create(caller: Caller, name: string, wishes: Wishes = {}): Promise<Session> {
    return this.#attach(await this.#ensure(caller, name, wishes));
  }

  /** Queues words durably, creating the session if need be. False if their id was seen before. */
  async send(caller: Caller, name: string, words: Words, sending: Sending = {}): Promise<boolean> {
    const { id, queue, untrusted } = sending;
    const row = await this.#ensure(caller, name, sending);
    const session = this.#attach(row);
    if (untrusted) await session.remember(TAINT, { untrusted });
    if (await this.#runsWorkflow(row)) return this.#post(row, order(caller, row.index.agent, workflowInput(words), id));
    return session.send(words, { id, queue, by: caller.user });
  }

  /** Sets or replaces one of the tenant's schedules, which sends words to a session that exists. */
  async schedule(caller: Caller, name: string, schedule: string, words: string, timing: Timing): Promise<Schedule> {
    const row = await this.row(caller, name, "write");
    if (!(await this.#runsWorkflow(row)))
      return this.#attach(row).schedule(schedule, words, { ...timing, by: caller.user });
    const set = await planSchedule(this.runtime.host, schedule, timing);
    return set(row, order(caller, row.index.agent, workflowInput(words)));
  }

  /** Queues a call to one of the session's tools, as a turn with no model. It passes the gateway like any other. */
  async call(caller: Caller, name: string, tool: string, input: unknown, id: string): Promise<boolean> {
    const row = await this.row(caller, name, "sandbox");
    await this.#options.admit?.(caller.tenant);
    return this.#post(row, order(caller, tool, input, id));
  }

  /** Makes a session due, so that one which stopped at a fault tries again. */
  async wake(caller: Caller, name: string): Promise<void> {
    const session = this.#attach(await this.row(caller, name, "write"));
    await session.remember("resumed", { by: caller.user }, { local: true });
  }

  async fork(caller: Caller, name: string, copy: string, options: { step?: number } = {}): Promise<Session> {
    requireScope(caller, "write");
    const original = writable(await this.row(caller, name));
    const fork = await this.#attach(original).fork(copy, options);
    await inherit(this.runtime.store.documents, original, await this.row(caller, copy, "write"));
    return fork;
  }

  async archive(caller: Caller, name: string, archived = true): Promise<void> {
    await this.runtime.store.update(await this.row(caller, name, "write"), { archived });
  }

  /** A page of the caller's sessions, latest first, less subagents'. */
  async list(caller: Caller, { cursor, ...query }: ListQuery = {}): Promise<{ sessions: Status[]; next?: string }> {
    requireScope(caller, "read");
    const { limit = 50, archived = false } = query;
    const scope = { tenant: caller.tenant, parent: null, archived, before: placeOf(cursor), limit: limit + 1 };
    const rows = await this.runtime.store.list({ ...query, ...scope });
    const page = rows.slice(0, limit);
    const last = rows.length > limit ? page.at(-1) : undefined;
    const sessions = await Promise.all(page.map((row) => indexedStatus(row) ?? this.#attach(row).status()));
    return { sessions, next: last && cursorOf(last) };
  }

  #find({ tenant }: Caller, name: string): Promise<SessionRow | undefined> {
    return this.runtime.store.find(tenant, { name: sessionName(name) });
  }

  #attach({ name, tenant }: SessionRow): Session {
    return this.runtime.attach(name, { tenant });
  }

  async #ensure(caller: Caller, given: string, { agent, workspace: wish, readOnly }: Wishes): Promise<SessionRow> {
    requireScope(caller, "write");
    const { tenant } = caller;
    const name = sessionName(given);
    await this.#options.admit?.(tenant);
    if (!(await this.#find(caller, name))) {
      const checked = workspaceFor(this.#options, tenant, name, wish);
      const launched = await this.#options.launch({ tenant, name, agent, readOnly, workspace: checked });
      const { workspace = checked, agent: subject } = launched;
      const records = { ...launched.records, ...(isWorkflow(subject) && { [WORKFLOW]: true }) };
      await this.runtime.session(subject as Agent, name, { tenant, workspace, records }).create();
    }
    return this.row(caller, name, "write");
  }

  async #runsWorkflow(row: SessionRow): Promise<boolean> {
    const { agent } = row.index;
    if (!this.#isWorkflow.has(agent)) this.#isWorkflow.set(agent, Boolean(await this.#attach(row).recall(WORKFLOW)));
    return this.#isWorkflow.get(agent) === true;
  }

  #post(row: SessionRow, entry: Draft<"order.received">): Promise<boolean> {
    const { id } = entry.data;
    return this.runtime.store.post(postOf(row, entry, id === undefined ? undefined : `message ${id}`));
  }
}

function order({ user }: Caller, tool: string, input: unknown, id?: string): Draft<"order.received"> {
  return { type: "order.received", data: { tool, id, by: user }, content: [json(input)] };
}

function writable(row: SessionRow): SessionRow {
  // A schedule's session delivers whatever event it is signalled, to any other, so no caller may signal it.
  if (row.index.agent === scheduleKeeper.name) {
    throw new PerdureError("forbidden", `${row.name} keeps a schedule. Set or remove the schedule instead.`);
  }
  if (!row.parent) return row;
  throw new PerdureError("invalid-session", `${row.name} is a subagent's session. Reach it through its parent.`);
}

/** JSON where the words are that, or else the words themselves. The workflow's schema says whether they will do. */
function workflowInput(words: Words): unknown {
  const given = dataOf(typeof words === "string" ? partsOf(words) : words);
  try {
    return typeof given === "string" ? JSON.parse(given) : given;
  } catch {
    return given;
  }
}

export const cursorOf = ({ updatedAt, id }: SessionRow) => `${updatedAt}_${id}`;

export function placeOf(cursor?: string): SessionQuery["before"] {
  if (cursor === undefined) return undefined;
  const [, updatedAt, id] = /^(\d{1,15})_([\w-]{1,64})$/.exec(cursor) ?? [];
  if (id) return { updatedAt: Number(updatedAt), id };
  throw new PerdureError("invalid-request", 'The cursor is not one of ours. Give the "next" of the page before.');
}
