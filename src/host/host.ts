import { messageOf, PerdureError } from "../core/errors.ts";
import type { Status } from "../core/result.ts";
import type { Deletion } from "../runtime/deletion/delete.ts";
import { deleteOptions } from "../runtime/retention.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { Settings } from "../settings/settings.ts";
import { listOwned } from "../store/session-owners.ts";
import type { SessionQuery, SessionRow } from "../store/store.ts";
import { Access } from "./access.ts";
import { type AgentSource, changesTo, type SessionSetup } from "./agents.ts";
import { type Caller, isEndUser, OPERATOR, requireScope } from "./caller.ts";
import { deletionFor, errorFor } from "./end-user-view.ts";
import { findSessions, type SessionFilters } from "./find-sessions.ts";
import type { HostOptions } from "./options.ts";
import { HostSession } from "./session.ts";

export type ListQuery = Partial<
  Pick<SessionQuery, "agent" | "state" | "archived" | "search" | "workspace" | "worktrees" | "limit">
> &
  SessionFilters & {
    /** Only this user's. An end user always gets their own. */
    owner?: string;
  };

/** One caller's access to sessions, used by every interface. Here the operator fixes how they run, as on a server. */
export class Host {
  readonly runtime: Runtime;
  readonly agents: AgentSource;
  readonly caller: Caller;
  protected readonly options: HostOptions;

  constructor(options: HostOptions, caller = OPERATOR) {
    this.runtime = options.runtime;
    this.agents = options.agents;
    this.caller = caller;
    this.options = options;
  }

  /** The same sessions, with another caller's tenant and rights. */
  as(caller: Caller): Host {
    return new Host(this.options, caller);
  }

  /** The same host, with an agent that the app chose for new sessions, which an end user may therefore start. */
  offering(agent: string | undefined): Host {
    return new Host({ ...this.options, offered: agent }, this.caller);
  }

  /** What this caller may be told of an error. */
  explain(error: unknown): unknown {
    return errorFor(this.caller, error, this.options.onError ?? ((cause) => process.emitWarning(messageOf(cause))));
  }

  session(name: string): HostSession {
    return new HostSession(this.options, this.caller, name);
  }

  /** A page of the caller's sessions, latest first, without subagents'. */
  async list({ owner: named, ...query }: ListQuery = {}): Promise<{ sessions: Status[]; next?: string }> {
    const { store } = this.runtime;
    const access = new Access(store, this.caller, this.options.authorize);
    access.requireScope("read");
    if (query.said && isEndUser(this.caller)) {
      const reason = "An end user cannot search what was said, since a log also holds what only staff may see.";
      throw new PerdureError("forbidden", `${reason} Use "search" for names and titles.`);
    }
    const { tenant } = this.caller;
    const { limit = 50, archived = false } = query;
    const owner = isEndUser(this.caller) ? (this.caller.user ?? "") : named;
    const list = (wanted: SessionQuery) =>
      owner === undefined ? store.list(wanted) : listOwned(store, owner, { ...wanted, tenant });
    const mayRead = (row: SessionRow) => access.allows("read", row);
    const wanted = { ...query, tenant, parent: null, archived, limit };
    const { found, next } = await findSessions(this.runtime, { list, mayRead }, wanted);
    const sessions = await Promise.all(
      found.map(async ({ row }) => ((await mayRead(row)) ? [await this.session(row.name).listed(row)] : [])),
    );
    return { sessions: sessions.flat(), next };
  }

  /** Filters items that each belong to a session, keeping those that `authorize` lets the caller read. */
  async readable<T extends { session?: string; tenant?: string }>(things: T[]): Promise<T[]> {
    if (!this.options.authorize) return things;
    const may = ({ session, tenant = this.caller.tenant }: T) =>
      session === undefined ||
      this.as({ ...this.caller, tenant })
        .session(session)
        .exists();
    const allowed = await Promise.all(things.map(may));
    return things.filter((_, at) => allowed[at]);
  }

  /** Deletes all of one user's data, or none if `authorize` refuses one of their sessions. An end user may name only themself. */
  async deleteUser(user: string): Promise<Deletion> {
    const { caller, runtime, options } = this;
    if (!isEndUser(caller, "write") || user !== caller.user) requireScope(caller, "write");
    const { deleteUser, sessionsOfUser } = await import("../runtime/deletion/user.ts");
    const access = new Access(runtime.store, caller, options.authorize);
    const key = { tenant: caller.tenant, user };
    const rows = await sessionsOfUser(runtime.store, key);
    for (const { name, index } of rows) {
      if (await access.allowsOn("delete", { name, agent: index.agent, owner: user })) continue;
      throw new PerdureError("forbidden", "You may not delete all of this user's sessions. Ask someone who may.");
    }
    return deletionFor(caller, await deleteUser(runtime.store, key, rows, deleteOptions(runtime.services, options)));
  }

  /** Creates a session with the setup that a protocol's client asks for. If that is not allowed, nothing is created. */
  async create(name: string, { cwd, ...wanted }: SessionSetup): Promise<void> {
    const session = this.session(name);
    await session.create({ workspace: cwd, readOnly: wanted.sandbox === "read-only" });
    await this.configure(name, wanted).catch(async (error) => {
      await this.runtime.store.remove(await session.row());
      throw error;
    });
  }

  /** Applies the wanted setup, and returns the result. */
  async configure(name: string, wanted: SessionSetup): Promise<SessionSetup> {
    const setup = await this.session(name).setup();
    const [change] = Object.keys(changesTo(setup, wanted)) as (keyof SessionSetup)[];
    if (!change) return setup;
    const cause = `The operator has fixed this session's ${change} as ${JSON.stringify(setup[change] ?? null)}`;
    throw new PerdureError("forbidden", `${cause}. Leave it out.`);
  }

  /** Gives a session the client's own MCP servers, for as long as this process lives. */
  equip(_name: string, _servers: Settings["mcpServers"]): void {
    throw new PerdureError("forbidden", "Only the operator can add MCP servers. Leave them out.");
  }
}
