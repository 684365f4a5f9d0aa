import { resolve, sep } from "node:path";
import { setTimeout as delay } from "node:timers/promises";
import { PerdureError } from "../core/errors.ts";
import { DEFAULT_TENANT } from "../core/tenant.ts";
import type { Mcp, McpStatus } from "../mcp/index.ts";
import { Log } from "../runtime/log.ts";
import { open, type Runtime } from "../runtime/runtime.ts";
import type { Session } from "../runtime/session.ts";
import { loadSettings } from "../settings/load.ts";
import type { Settings } from "../settings/settings.ts";
import type { SessionRow } from "../store/store.ts";
import { adoptionsIn } from "./adoptions.ts";
import { changesTo, type SessionSetup } from "./agents.ts";
import { OPERATOR } from "./caller.ts";
import { Host } from "./host.ts";
import { LAUNCH, type Launch, type Launched } from "./launch.ts";
import { type Flags, Launcher, type LauncherOptions, launchOf, launchPost, withSettings } from "./launcher.ts";
import { mcpOf } from "./mcp-servers.ts";
import { modelOf } from "./models.ts";
import type { Overview, OverviewQuery, Overviews } from "./overview.ts";
import { rights } from "./rights.ts";
import { noRunner, type Runner, runnerOn } from "./runner.ts";
import { storedSession } from "./stored-session.ts";
import { existingDirectory } from "./workspaces.ts";

const PERMISSIVENESS = { "read-only": 0, "workspace-write": 1, off: 2, always: 0, changes: 1, needed: 2, never: 2 };
const RELEASE_MS = 20_000;
const RELEASE_POLL_MS = 25;

/** What a session runs with, as plain data. */
export interface Opened extends Pick<Launched, "model" | "reason" | "warnings"> {
  launch: Launch & { cwd: string };
  /** The coding agent's mode. A user's own agent has none. */
  sandbox?: string;
  /** These are the flags, or else the settings. */
  effort?: string;
  ask?: string;
  isWorkflow: boolean;
}

interface LocalClient {
  /** Without one, nothing that is sent through the host is run. */
  runner?: Runner;
  /** Recorded as `by` on what is sent. */
  user?: string;
  tenant?: string;
  /** Where a session works that names no workspace. */
  cwd?: string;
}

export interface LocalOptions extends LauncherOptions, Pick<LocalClient, "user"> {
  store: string;
  /** Has this process run what is sent through the host. */
  runs?: boolean;
  /** It runs every tenant's sessions, and not only those of `tenant`. */
  allTenants?: boolean;
}

/**
 * The user's own sessions, on their own machine. The user chooses the flags, and only sessions that they touch are run.
 */
export class LocalHost extends Host {
  readonly launcher: Launcher;
  #overviews?: Overviews;

  static async open({ runs, user, allTenants, ...options }: LocalOptions): Promise<LocalHost> {
    const launcher = new Launcher(options);
    const { store, tenant = DEFAULT_TENANT } = options;
    // A token with fewer rights may have written to one of the operator's own sessions.
    const extensions = tenant === DEFAULT_TENANT && !allTenants ? [rights] : (await import("./tenancy.ts")).tenancy;
    const runtime = await open({ store, resolve: launcher.resolve, extensions });
    return new LocalHost(runtime, launcher, { user, tenant, runner: runs ? runnerOn(runtime) : undefined });
  }

  constructor(
    runtime: Runtime,
    launcher: Launcher,
    {
      runner = noRunner(runtime),
      user,
      tenant = DEFAULT_TENANT,
      cwd = launcher.defaults.cwd ?? process.cwd(),
    }: LocalClient = {},
  ) {
    super({ runtime, agents: launcher, runner, workspace: cwd }, { ...OPERATOR, tenant, user });
    this.launcher = launcher;
  }

  /** The library's own handle on a session, which drives it in this process. */
  attach(name: string): Session {
    return this.runtime.attach(name, { tenant: this.caller.tenant });
  }

  /** Builds a session's agent, for a command that drives it in this process. */
  async launch(name: string, flags: Flags) {
    const handle = this.session(name);
    const { tenant } = this.caller;
    const stored = await storedSession(this.runtime.store, name, tenant);
    if (stored && (await handle.row()).parent) {
      throw new PerdureError("subagent", `${name} is a subagent's session, which runs only as a part of its parent's.`);
    }
    const launch = stored && (await launchOf(stored));
    const isOwn = tenant === DEFAULT_TENANT;
    // A tenant's session must not fall into whatever folder the operator is in.
    if (!isOwn && !stored && !flags.cwd && !flags.agent) {
      throw new PerdureError("invalid-workspace", `A new session of ${tenant} needs a workspace. Give it with --cwd.`);
    }
    const cwd = flags.cwd ?? launch?.cwd ?? (isOwn ? undefined : stored?.workspace) ?? this.options.workspace;
    const launched = await this.launcher.launch(handle.name, stored, { ...flags, cwd });
    return { ...launched, session: this.runtime.session(launched.agent, name, { ...launched.options, tenant }) };
  }

  /** Checks that the session can run with these flags, and has it remember them. Only `create` stores a new one. */
  async open(name: string, flags: Flags, { create = false } = {}): Promise<Opened> {
    const { agent, workflow, options, model, reason, warnings } = await this.launch(name, flags);
    const launch = { ...options.records[LAUNCH], cwd: options.workspace };
    const session = this.session(name);
    if (await session.exists()) {
      const same = JSON.stringify(await launchOf(await session.stored())) === JSON.stringify(options.records[LAUNCH]);
      if (!same) await this.runtime.store.post(launchPost(await this.#waitForRelease(name), options.records[LAUNCH]));
      await this.options.runner?.take(await session.row());
    } else if (create) {
      await this.runtime.session(agent, name, { ...options, tenant: this.caller.tenant }).create();
    }
    const { sandbox, effort, ask } = withSettings(launch);
    return { launch, model, reason, warnings, sandbox, effort, ask, isWorkflow: Boolean(workflow) };
  }

  /** Yields a summary of the sessions at once, and again whenever it changes. */
  async *overview(query: OverviewQuery): AsyncGenerator<Overview> {
    this.#overviews ??= new (await import("./overview.ts")).Overviews(this, this.options.runner);
    yield* this.#overviews.follow(query);
  }

  /** Whether the daemon has adopted the session, and so keeps it running. */
  async isAdopted(name: string): Promise<boolean> {
    return (await adoptionsIn(this.runtime).get((await this.session(name).row()).id)) !== undefined;
  }

  /** The size of a model's window, in tokens. */
  async windowOf(launch: Launch): Promise<{ window: number; windowIsGuess?: boolean }> {
    const model = await modelOf(launch);
    return { window: await model.window(), windowIsGuess: await model.windowIsGuess?.() };
  }

  /** Asks the session's own connections what they offer now. */
  async mcpServers(name: string, workspace: string): Promise<readonly McpStatus[] | undefined> {
    return (await this.#mcp(name, workspace, 0))?.servers;
  }

  async mcpPrompt(name: string, workspace: string, ...prompt: Parameters<Mcp["prompt"]>): Promise<string | undefined> {
    return (await this.#mcp(name, workspace))?.prompt(...prompt);
  }

  /** Whether the person has said no to a question that is asked only once. */
  async declined(question: string): Promise<boolean> {
    return (await this.runtime.store.documents.get(DEFAULT_TENANT, question)) !== undefined;
  }

  async decline(question: string): Promise<void> {
    await this.runtime.store.documents.swap(DEFAULT_TENANT, question, undefined, "declined");
  }

  override async create(name: string, wanted: SessionSetup): Promise<void> {
    const { defaults } = this.launcher;
    await this.open(name, { ...defaults, ...this.#allowedFlags(wanted, this.options.workspace) }, { create: true });
  }

  /** A client may choose a model and a workspace, and tighten the rest. */
  override async configure(name: string, wanted: SessionSetup): Promise<SessionSetup> {
    const { defaults } = this.launcher;
    const stored = await this.session(name).stored();
    const setup = await this.launcher.setupOf(stored);
    // The session of a worktree is asked for by the directory that it was made from.
    const cwd = wanted.cwd && !defaults.worktree ? this.#directory(wanted.cwd) : undefined;
    const changes = changesTo(setup, { ...wanted, cwd });
    if (!Object.keys(changes).length) return setup;
    const flags = { ...((await launchOf(stored)) ? {} : defaults), ...this.#allowedFlags(changes, setup.cwd) };
    return withSettings((await this.open(name, flags)).launch);
  }

  override equip(name: string, servers: Settings["mcpServers"]): void {
    this.launcher.equip(name, servers);
  }

  #mcp(name: string, workspace: string, maxAge?: number): Promise<Mcp | undefined> {
    return mcpOf(loadSettings({ workspace }).settings, workspace, { maxAge, scope: this.launcher.scopeOf(name) });
  }

  /** An agent keeps its flags until its process releases the session, which is a moment after its turn's end. */
  async #waitForRelease(name: string): Promise<SessionRow> {
    const { store } = this.runtime;
    for (const deadline = Date.now() + RELEASE_MS; ; await delay(RELEASE_POLL_MS)) {
      const row = await this.session(name).row();
      if (!row.held) return row;
      const { turn, failure, epoch } = (await new Log(store, row).load()).state;
      // The log keeps a failed turn open, but its process is done with it.
      if ((!turn || failure?.epoch === epoch) && Date.now() < deadline) continue;
      throw new PerdureError("session-busy", `How ${name} runs cannot change during a turn. Wait for its end.`);
    }
  }

  /** The flags that a client asks for, if the operator's own and the settings allow them. */
  #allowedFlags(wanted: SessionSetup, workspace?: string): Flags {
    const cwd = wanted.cwd ? this.#directory(wanted.cwd) : workspace;
    const bounds = withSettings({ ...this.launcher.defaults, cwd });
    for (const flag of ["sandbox", "ask"] as const) {
      const [asked, bound] = [wanted[flag], bounds[flag]];
      if (!asked || (bound && PERMISSIVENESS[asked] <= PERMISSIVENESS[bound])) continue;
      const cause = bound
        ? `A client cannot loosen --${flag} from ${bound} to ${asked}. Leave it out, or start Perdure with --${flag} ${asked}.`
        : "With --agent, the module decides what its tools may touch. Leave the sandbox out.";
      throw new PerdureError("forbidden", cause);
    }
    return { ...(changesTo({}, wanted) as Flags), cwd };
  }

  #directory(asked: string): string {
    const bound = this.launcher.defaults.cwd;
    const path = existingDirectory(resolve(bound ?? ".", asked));
    if (!bound || `${path}${sep}`.startsWith(bound.endsWith(sep) ? bound : `${bound}${sep}`)) return path;
    throw new PerdureError("forbidden", `${asked} is outside ${bound}. To allow it, start Perdure without --cwd.`);
  }
}
