import { randomUUID } from "node:crypto";
import { existsSync, realpathSync } from "node:fs";
import { homedir } from "node:os";
import { PerdureError } from "../core/errors.ts";
import { draft } from "../core/events.ts";
import { DEFAULT_TENANT } from "../core/tenant.ts";
import { model } from "../models/index.ts";
import { rulesOf } from "../policy/rules.ts";
import type { StoredSession } from "../runtime/agents.ts";
import { postOf } from "../runtime/inbox.ts";
import { loadSettings } from "../settings/load.ts";
import type { Settings } from "../settings/settings.ts";
import type { Post, SessionRow } from "../store/store.ts";
import { type Agent, agent } from "../tools/agent.ts";
import { SAVED } from "../workspace/records.ts";
import { type AgentSource, agentNamed, type SessionSetup } from "./agents.ts";
import { withoutCredentials } from "./credentials.ts";
import { LAUNCH, type Launch, type Launched, type LaunchOptions, launchAgent, relaunch } from "./launch.ts";
import { providerOf } from "./models.ts";
import { copyFor, type Moving, PAUSE_AFTER_MS, versionError } from "./stored-session.ts";

/** A command's flags. Each overrides what the session remembers. */
export type Flags = Launch & { worktree?: boolean };

export interface LauncherOptions extends LaunchOptions, Moving {
  /** For new sessions, and for those that remember no flags. */
  defaults?: Flags;
  /** A worker's own modules. One replaces a session's module if it has the same name and version. */
  modules?: { path: string; name: string; version?: string }[];
  /** The process runs one session at a time, and moves to its workspace, where a user's module expects to be. */
  chdir?: boolean;
  /** The process is shared by unrelated sessions. It loads no module, and each connects to MCP servers by itself. */
  shared?: boolean;
  /** Receives the warnings of agents that are built in the background. */
  warn?(warning: string): void;
}

/** The command's source of agents: each is built from the flags that its session logged, and from the settings. */
export class Launcher implements AgentSource {
  readonly hasWorkspaces = true;
  readonly defaults: Flags;
  readonly #options: LauncherOptions;
  /** What is never logged, by session: a URL with credentials in it, and an editor's MCP servers. */
  readonly #urls = new Map<string, string>();
  readonly #servers = new Map<string, Settings["mcpServers"]>();

  constructor(options: LauncherOptions) {
    this.#options = options;
    this.defaults = options.defaults ?? {};
  }

  /** A caller can only tighten the operator's flags. */
  readonly create: AgentSource["create"] = async ({ tenant, name, workspace, readOnly, agent: wanted }) => {
    const { worktree, cwd = process.cwd(), ...flags } = this.defaults;
    if (readOnly) flags.sandbox = "read-only";
    // The operator's extra directories would be shared between tenants.
    if (tenant !== DEFAULT_TENANT) delete flags.addDir;
    const launch = await this.plan(name, undefined, {
      ...flags,
      cwd: workspace,
      worktree: worktree && workspace === cwd,
    });
    const { agent, workflow, options } = await this.#build(name, undefined, launch, { tenant });
    return { agent: agentNamed([workflow ?? agent], wanted), ...options };
  };

  /** The settings are read each time, so that an edit applies from the next turn. */
  readonly resolve = async (session: StoredSession): Promise<Agent | undefined> => {
    const { name, tenant, version } = session;
    const { modules, warn } = this.#options;
    const fits = (own: { version?: string }) => own.version === version || (version ?? session.model) === undefined;
    const own = modules?.findLast((module) => module.name === session.agent && fits(module));
    const remembered = await launchOf(session);
    // The defaults would put a tenant's session in the operator's own directory.
    if (!own && !remembered && tenant !== DEFAULT_TENANT) return undefined;
    const flags = own ? { agent: own.path } : remembered ? {} : this.defaults;
    const launch = relaunch({ ...session, session: name, launch: remembered }, flags);
    const built = await this.#build(name, session, launch, { pauseAfter: PAUSE_AFTER_MS });
    if (warn) built.warnings.forEach(warn);
    // A worker hands a session of another version back by itself.
    const problem = !modules && (await versionError(session, built.agent));
    if (!problem) return built.agent;
    // A server of another version may have created it.
    const path = this.defaults.agent;
    const fallback = path && (await this.#build(name, session, { ...launch, agent: path })).agent;
    if (fallback && fallback.name === session.agent && !(await versionError(session, fallback))) return fallback;
    throw problem;
  };

  async setupOf(session: StoredSession): Promise<SessionSetup> {
    const launch = (await launchOf(session)) ?? { ...this.defaults, cwd: session.workspace };
    return withSettings({ model: session.model, ...launch });
  }

  /** Uses the base URL from the settings, or else the session's if the provider is the same. */
  modelFor({ model: own = "", recall }: StoredSession, id: string) {
    const { cwd, baseUrl } = recall<Launch>(LAUNCH) ?? {};
    const configured = loadSettings({ workspace: cwd }).settings.models?.[id];
    return model(id, { baseUrl: providerOf(own) === providerOf(id) ? baseUrl : undefined, ...configured });
  }

  /** The sessions of one scope share their connections to MCP servers. */
  scopeOf(name: string): string | undefined {
    return this.#options.shared ? name : undefined;
  }

  keepUrl(name: string, url: string | undefined): void {
    if (url && withoutCredentials(url) !== url) this.#urls.set(name, url);
  }

  equip(name: string, servers: Settings["mcpServers"]): void {
    this.#servers.set(name, servers);
  }

  /** What a session, new or old, is to run with, given these flags. It makes the worktree that they ask for. */
  async plan(name: string, session: StoredSession | undefined, flags: Flags): Promise<Launch> {
    const launch = relaunch(session && { ...session, session: name, launch: await launchOf(session) }, flags);
    if (!flags.worktree) return launch;
    const { worktreeFor } = await import("../workspace/worktree.ts");
    const { pathTarget } = await import("../policy/path.ts");
    const root = realpathSync(launch.cwd ?? ".");
    // A rule that names a file by its whole path would not hide a copy.
    const rules = rulesOf(loadSettings({ workspace: root }).settings.permissions?.deny);
    const hidden = rules.flatMap(({ tool, pattern = "" }) => (tool === "read" && /^[/~]/.test(pattern) ? pattern : []));
    const isDenied = (path: string) =>
      hidden.some(pathTarget({ kind: "path", path, root, access: "read" }, homedir()).restrictedBy);
    return { ...launch, cwd: (await worktreeFor(root, name, isDenied)).workspace };
  }

  /** Builds the agent for a person's command. It writes nothing to the store. */
  async launch(name: string, session: StoredSession | undefined, flags: Flags): Promise<Launched> {
    const launch = await this.plan(name, session, flags);
    this.keepUrl(name, flags.baseUrl);
    const launched = await this.#build(name, session, launch);
    const problem = session && !flags.agent && (await versionError(session, launched.agent));
    if (problem) throw problem;
    return launched;
  }

  async #build(
    name: string,
    session: StoredSession | undefined,
    planned: Launch,
    { pauseAfter, tenant = session?.tenant ?? this.#options.tenant }: { pauseAfter?: number; tenant?: string } = {},
  ) {
    const { chdir, shared } = this.#options;
    const urls = [this.#urls.get(name), this.defaults.baseUrl];
    const baseUrl = urls.find((url) => url && withoutCredentials(url) === planned.baseUrl) ?? planned.baseUrl;
    const launch = { ...planned, baseUrl };
    const workspace = launch.cwd ?? process.cwd();
    if (shared && !launch.cwd) {
      throw new PerdureError(
        "invalid-workspace",
        `${name} names no workspace. In its folder, run: perdure resume ${name}`,
      );
    }
    if (shared && launch.agent) {
      throw new PerdureError(
        "no-agent",
        `The daemon does not load the module of ${name}. Use a command, or perdure serve.`,
      );
    }
    if (existsSync(workspace)) {
      if (chdir) process.chdir(workspace);
    } else if ((chdir || !launch.agent) && !session?.recall(SAVED) && !this.#options.moveWorkspaces) {
      throw new PerdureError("invalid-workspace", `The workspace ${workspace} is gone. Give its new place with --cwd.`);
    }
    const options = { ...this.#options, tenant, mcpServers: this.#servers.get(name), mcpScope: this.scopeOf(name) };
    // A module decides for itself where its tools work.
    const copy = session && !launch.agent && (await copyFor(session, workspace, { pauseAfter, ...this.#options }));
    if (!copy) return launchAgent(launch, options);
    const { agent: coder, ...rest } = await launchAgent({ ...launch, cwd: copy.folder }, options);
    const records = { [LAUNCH]: { ...rest.options.records[LAUNCH], cwd: workspace } };
    const saving = agent({ ...coder, extensions: [...(coder.extensions ?? []), copy.extension] });
    return { ...rest, agent: saving, options: { workspace, records } };
  }
}

/** Changes the flags of a session that this process is not about to drive. */
export function launchPost(row: SessionRow, launch: Launch): Post {
  return postOf(
    row,
    draft("record", { namespace: LAUNCH, value: launch, local: "store" }),
    `${LAUNCH} ${randomUUID()}`,
  );
}

/** A session's latest flags, which may still be in its inbox. */
export async function launchOf({ store, tenant, name, recall }: StoredSession): Promise<Launch | undefined> {
  const row = await store?.find(tenant, { name });
  const posted = row && (await store?.inbox(row))?.findLast(({ key }) => key.startsWith(`${LAUNCH} `));
  return posted ? JSON.parse(posted.body).data.value : recall(LAUNCH);
}

/** The effective setup: the flags, with the settings as defaults. */
export function withSettings({ cwd, model, effort, sandbox, ask, outputSchema, agent }: Launch): SessionSetup {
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
