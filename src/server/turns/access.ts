import type { Part } from "../../core/content.ts";
import { PerdureError } from "../../core/errors.ts";
import type { Caller, Scope } from "../../host/caller.ts";
import type { ListQuery, Sessions } from "../../host/host.ts";
import type { AskLevel } from "../../policy/permission.ts";
import type { SendOptions, Session } from "../../runtime/session.ts";
import type { SandboxMode } from "../../sandbox/sandbox.ts";
import { loadSettings } from "../../settings/load.ts";
import type { Settings } from "../../settings/settings.ts";

/** How a session runs. A client may wish for any of it, and is refused what the operator does not allow. */
export interface Setup {
  cwd?: string;
  model?: string;
  effort?: string;
  /** Unknown for an agent of the operator's own making. */
  sandbox?: SandboxMode;
  ask?: AskLevel;
  outputSchema?: Record<string, unknown>;
}

/** One caller's way to its sessions. On the server, the operator has fixed how they run, and a scheduler runs them. */
export class Access {
  protected readonly sessions: Sessions;
  protected readonly caller: Caller;

  constructor(sessions: Sessions, caller: Caller) {
    this.sessions = sessions;
    this.caller = caller;
  }

  get user(): string | undefined {
    return this.caller.user;
  }

  async create(name: string, { cwd, ...wishes }: Setup): Promise<void> {
    await this.sessions.create(this.caller, name, { workspace: cwd, readOnly: wishes.sandbox === "read-only" });
    await this.configure(name, wishes).catch(async (error) => {
      await this.sessions.runtime.store.remove(await this.sessions.row(this.caller, name));
      throw error;
    });
  }

  /** Gives how the session runs, once the wishes hold. */
  async configure(name: string, wishes: Setup): Promise<Setup> {
    const setup = await this.setupOf(name);
    const [change] = changesTo(setup, wishes);
    if (!change) return setup;
    const cause = `The operator has fixed this session's ${change} as ${JSON.stringify(setup[change] ?? null)}`;
    throw new PerdureError("forbidden", `${cause}. Leave it out.`);
  }

  /** Gives a session the client's own MCP servers, for as long as this process lives. */
  equip(_name: string, _servers: Settings["mcpServers"]): void {
    throw new PerdureError("forbidden", "Only the operator can add MCP servers. Leave them out.");
  }

  /** Sees to it that what the session has to do is done. `failed` hears why that could not even begin. */
  wake(_name: string, _failed: (error: unknown) => void): void {}

  open(name: string, scope: Scope): Promise<Session> {
    return this.sessions.open(this.caller, name, scope);
  }

  send(name: string, parts: Part[], options: Pick<SendOptions, "id" | "queue">): Promise<boolean> {
    return this.sessions.send(this.caller, name, parts, options);
  }

  async fork(name: string, copy: string, step?: number): Promise<void> {
    await this.sessions.fork(this.caller, name, copy, { step });
  }

  archive(name: string, archived: boolean): Promise<void> {
    return this.sessions.archive(this.caller, name, archived);
  }

  list(query: ListQuery) {
    return this.sessions.list(this.caller, query);
  }

  protected async setupOf(name: string): Promise<Setup> {
    const session = await this.open(name, "read");
    const [{ workspace, model }, launch] = await Promise.all([session.status(), session.recall<Launched>("launch")]);
    if (launch) return withSettings({ model, ...launch });
    return { cwd: workspace, model, sandbox: (await session.recall("read-only")) ? "read-only" : undefined };
  }
}

type Launched = Setup & { agent?: string };

/** What the command's flags amount to, where the settings fill their gaps. */
export function withSettings({ cwd, model, effort, sandbox, ask, outputSchema, agent }: Launched): Setup {
  const { settings } = loadSettings({ workspace: cwd });
  return {
    cwd,
    model,
    outputSchema,
    effort: effort ?? settings.effort,
    sandbox: agent ? undefined : (sandbox ?? settings.sandbox?.mode ?? "workspace-write"),
    ask: ask ?? settings.ask ?? "needed",
  };
}

/** The wishes that differ from what holds. */
export function changesTo(setup: Setup, wishes: Setup): (keyof Setup)[] {
  const names = Object.keys(wishes) as (keyof Setup)[];
  return names.filter((name) => wishes[name] && JSON.stringify(wishes[name]) !== JSON.stringify(setup[name]));
}
