import { PerdureError } from "../core/errors.ts";
import type { Status } from "../core/result.ts";
import { indexedStatus } from "../runtime/report.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { Settings } from "../settings/settings.ts";
import type { SessionQuery, SessionRow } from "../store/store.ts";
import { changesTo, type Setup } from "./agents.ts";
import { type Caller, OPERATOR, requireScope } from "./caller.ts";
import { type HostOptions, HostSession } from "./session.ts";

export type ListQuery = Partial<
  Pick<SessionQuery, "agent" | "state" | "archived" | "search" | "workspace" | "worktrees" | "limit">
> & {
  /** The `next` of the page before. */
  cursor?: string;
};

/** One caller's way to sessions, for every face. Here the operator has fixed how they run, as on a server. */
export class Host {
  readonly runtime: Runtime;
  readonly caller: Caller;
  protected readonly options: HostOptions;

  constructor(options: HostOptions, caller = OPERATOR) {
    this.runtime = options.runtime;
    this.caller = caller;
    this.options = options;
  }

  /** The same sessions, with another caller's tenant and rights. */
  as(caller: Caller): Host {
    return new Host(this.options, caller);
  }

  session(name: string): HostSession {
    return new HostSession(this.options, this.caller, name);
  }

  /** A page of the caller's sessions, latest first, less subagents'. */
  async list({ cursor, ...query }: ListQuery = {}): Promise<{ sessions: Status[]; next?: string }> {
    requireScope(this.caller, "read");
    const { limit = 50, archived = false } = query;
    const scope = { tenant: this.caller.tenant, parent: null, archived, before: placeOf(cursor), limit: limit + 1 };
    const rows = await this.runtime.store.list({ ...query, ...scope });
    const page = rows.slice(0, limit);
    const last = rows.length > limit ? page.at(-1) : undefined;
    const sessions = await Promise.all(page.map((row) => indexedStatus(row) ?? this.session(row.name).status()));
    return { sessions, next: last && cursorOf(last) };
  }

  /** Creates a session that runs as a protocol's client asks, or none. */
  async create(name: string, { cwd, ...wanted }: Setup): Promise<void> {
    const session = this.session(name);
    await session.create({ workspace: cwd, readOnly: wanted.sandbox === "read-only" });
    await this.configure(name, wanted).catch(async (error) => {
      await this.runtime.store.remove(await session.row());
      throw error;
    });
  }

  /** Gives how the session runs, once what is wanted holds. */
  async configure(name: string, wanted: Setup): Promise<Setup> {
    const setup = await this.session(name).setup();
    const [change] = Object.keys(changesTo(setup, wanted)) as (keyof Setup)[];
    if (!change) return setup;
    const cause = `The operator has fixed this session's ${change} as ${JSON.stringify(setup[change] ?? null)}`;
    throw new PerdureError("forbidden", `${cause}. Leave it out.`);
  }

  /** Gives a session the client's own MCP servers, for as long as this process lives. */
  equip(_name: string, _servers: Settings["mcpServers"]): void {
    throw new PerdureError("forbidden", "Only the operator can add MCP servers. Leave them out.");
  }
}

export const cursorOf = ({ updatedAt, id }: SessionRow) => `${updatedAt}_${id}`;

export function placeOf(cursor?: string): SessionQuery["before"] {
  if (cursor === undefined) return undefined;
  const [, updatedAt, id] = /^(\d{1,15})_([\w-]{1,64})$/.exec(cursor) ?? [];
  if (id) return { updatedAt: Number(updatedAt), id };
  throw new PerdureError("invalid-request", 'The cursor is not one of ours. Give the "next" of the page before.');
}
