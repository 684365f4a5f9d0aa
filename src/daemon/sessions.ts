import { messageOf, toProblem } from "../core/errors.ts";
import type { Result } from "../core/result.ts";
import { DEFAULT_TENANT } from "../core/tenant.ts";
import { type Adoption, adoptionsIn } from "../host/adoptions.ts";
import type { JsonDocuments } from "../host/documents.ts";
import { type Flags, type Launcher, launchOf } from "../host/launcher.ts";
import type { Opened } from "../host/local-host.ts";
import { closeMcp } from "../host/mcp-servers.ts";
import type { Runner } from "../host/runner.ts";
import { storedSession } from "../host/stored-session.ts";
import type { Runtime } from "../runtime/runtime.ts";
import { SCHEDULE_AGENT } from "../runtime/schedules.ts";
import { loadSettings } from "../settings/load.ts";
import type { SessionRow } from "../store/store.ts";
import { needsPerson, titleOf } from "../transcript/asking.ts";
import type { Hello, SessionEnvironments } from "./api.ts";
import {
  baseEnvironment,
  canShareProcess,
  type Environment,
  lostEnvironment,
  missingVariables,
  requiredVariables,
} from "./environment.ts";
import { notifyDesktop } from "./notify.ts";
import { SessionProcess } from "./session-process.ts";

/** Timers are scheduled ahead and other processes send hints, so a sweep only finds what a dead process left. */
const SWEEP_MS = 10_000;
/** How often a session's process is restarted before it counts as broken. */
const MAX_CRASHES = 3;
/** How long a new daemon waits for clients to resend their environments, before running sessions without. */
const RECONNECT_MS = 1000;

interface Dependencies {
  runtime: Runtime;
  launcher: Launcher;
  store: string;
  withEnvironment<T>(env: Environment, run: () => T): T;
  /** Whether the user is looking at the session, and so needs no notification. */
  isWatched(name: string): boolean;
}

/** The sessions that the daemon runs, each with the environment that a client supplied. */
export class DaemonSessions {
  /** The names of those that are running, by id. */
  readonly running = new Map<string, string>();
  /** By session id. These are never written to disk, only passed to the next daemon. */
  readonly environments: SessionEnvironments = {};
  readonly #dependencies: Dependencies;
  readonly #stored: JsonDocuments<Adoption>;
  readonly #daemonEnvironment = { ...process.env };
  readonly #adopted = new Map<string, Adoption>();
  /** By id. */
  readonly #processes = new Map<string, SessionProcess>();
  /**
   * The ids, by name, of sessions that may have a sandbox, MCP servers or a process. "" if not stored yet.
   * MCP servers are kept by name, so a renamed session is here under both.
   */
  readonly #warm = new Map<string, string>();
  /** By id: the wait or the error that the user was last told of. */
  readonly #notified = new Map<string, string>();
  #awaitsClients = true;

  constructor(dependencies: Dependencies) {
    this.#dependencies = dependencies;
    this.#stored = adoptionsIn(dependencies.runtime);
  }

  async start(): Promise<void> {
    const { runtime } = this.#dependencies;
    // An earlier problem may have been temporary, so each session is tried once more.
    for (const [id, adoption] of await this.#stored.entries())
      this.#adopted.set(id, { ...adoption, problem: undefined });
    await runtime.start({
      sweepEvery: SWEEP_MS,
      select: (row) => this.#shouldRun(row),
      run: (row, drive) => this.#run(row, drive),
      onError: (error, session) => console.error(new Date().toISOString(), session?.name ?? "", messageOf(error)),
    });
    setTimeout(() => {
      this.#awaitsClients = false;
      runtime.scheduler?.wake();
    }, RECONNECT_MS);
  }

  /** Takes over the previous daemon's environments, and looks for the sessions that it has released. */
  inherit(environments: SessionEnvironments): void {
    for (const [id, supplied] of Object.entries(environments)) {
      this.environments[id] ??= supplied;
      const adoption = this.#adopted.get(id);
      if (adoption) this.#adopted.set(id, { ...adoption, problem: undefined });
      this.#dependencies.runtime.scheduler?.wake({ id });
    }
    this.#dependencies.runtime.scheduler?.wake();
  }

  /** Runs each session that a client writes to, with the client's environment unless the session has one. */
  runnerFor(env: Environment): Runner {
    return {
      take: (row) => this.handOver(row, env, { replace: false }),
      runStatus: async ({ id }) => ({ willRun: this.#adopted.has(id), problem: this.#adopted.get(id)?.problem }),
    };
  }

  /**
   * Gives a session an environment. One that lacks a required variable is ignored, unless `model` says that the model
   * was just changed. `uses` is the model that the agent was built with, which a module's session logs only once it has
   * run.
   */
  async handOver(row: SessionRow, env: Environment, { replace = true, model = false, baseUrl = "", uses = "" } = {}) {
    const known = this.#adopted.get(row.id);
    const isAccepted =
      (replace || !this.environments[row.id]) && (model || !missingVariables(known?.needs ?? [], env).length);
    if (isAccepted) this.environments[row.id] = { env, baseUrl: baseUrl || this.environments[row.id]?.baseUrl };
    const adoption = isAccepted
      ? { needs: requiredVariables([uses, ...(await this.#modelsOf(row))], env), path: env.PATH }
      : known;
    await this.#save(row, { needs: [], ...adoption, problem: undefined });
    this.#dependencies.runtime.scheduler?.wake(row);
  }

  /** Like `LocalHost.open`, but in whichever process the session will run in. */
  async open(
    name: string,
    flags: Flags,
    options: { create?: boolean },
    { env: offered, cwd }: Omit<Hello, "build">,
    openInProcess: () => Promise<Opened>,
  ) {
    const { runtime, withEnvironment, store } = this.#dependencies;
    const find = () => runtime.store.find(DEFAULT_TENANT, { name });
    const known = await find();
    const needs = (known && !flags.model && this.#adopted.get(known.id)?.needs) || [];
    // A terminal that lacks the key can still join a session that has it.
    const env = known && missingVariables(needs, offered).length ? this.#environmentOf(known) : offered;
    const subprocess =
      flags.agent || (await this.#needsProcess(name, env)) ? new SessionProcess(name, env, store, cwd) : undefined;
    if (!subprocess) this.#warm.set(name, known?.id ?? "");
    const opened = await (subprocess?.open(flags, options).finally(() => void subprocess.close()) ??
      withEnvironment(env, openInProcess));
    const row = await find();
    if (row) await this.handOver(row, env, { model: Boolean(flags.model), baseUrl: flags.baseUrl, uses: opened.model });
    return opened;
  }

  /** Whether any session has a sandbox, an MCP server or a process of its own. */
  get isWarm(): boolean {
    return this.#warm.size > 0;
  }

  async withJobs(): Promise<string[]> {
    const names: string[] = [];
    for (const id of new Set(this.#warm.values())) {
      const row = await this.#findById(id);
      if (row && (await this.#hasJobs(row))) names.push(row.name);
    }
    return names;
  }

  /** Closes each idle session's sandbox, MCP servers and process, unless it has a job or is being watched. */
  async releaseIdle(): Promise<void> {
    const { runtime, isWatched } = this.#dependencies;
    await this.#forgetDeleted();
    for (const [name, id] of this.#warm) {
      // Closing one can take seconds, in which the next may start a job. So each is asked just before its turn.
      const row = await this.#findById(id);
      if (row && (await this.#hasJobs(row))) continue;
      const subprocess = this.#processes.get(id);
      if (this.running.has(id) || (isWatched(row?.name ?? name) && !subprocess)) continue;
      // A session that was not stored may have been created and run meanwhile.
      if (this.#warm.get(name) !== id) continue;
      this.#warm.delete(name);
      this.#processes.delete(id);
      await Promise.all([subprocess?.close(), runtime.services.resources.release(id, true), closeMcp({ scope: name })]);
    }
  }

  /** Whether any session is running or due, now or by a timer. */
  async hasWork(): Promise<boolean> {
    const due = await this.#dependencies.runtime.store.due(Number.MAX_SAFE_INTEGER, 2 ** 30);
    return this.running.size > 0 || due.some((row) => this.#shouldRun(row));
  }

  async close(grace: number): Promise<void> {
    const closing = [...this.#processes.values()].map((subprocess) => subprocess.close(grace));
    await Promise.all([this.#dependencies.runtime.close({ grace }), ...closing]);
  }

  async #hasJobs({ id }: SessionRow): Promise<boolean> {
    return this.#processes.get(id)?.hasJobs(id) ?? this.#dependencies.runtime.services.resources.hasJobs(id);
  }

  async #findById(id: string): Promise<SessionRow | undefined> {
    return id ? this.#dependencies.runtime.store.find(DEFAULT_TENANT, { id }) : undefined;
  }

  /** Any process may delete a session. Its jobs end here, and its environment goes. */
  async #forgetDeleted(): Promise<void> {
    const { services } = this.#dependencies.runtime;
    for (const id of new Set([...Object.keys(this.environments), ...this.#warm.values()])) {
      if (!id || (await this.#findById(id))) continue;
      delete this.environments[id];
      this.#adopted.delete(id);
      this.#notified.delete(id);
      await services.resources.release(id, true);
    }
  }

  #shouldRun({ id, tenant, index }: SessionRow): boolean {
    if (index.agent === SCHEDULE_AGENT) return tenant === DEFAULT_TENANT;
    if (this.#awaitsClients && !this.environments[id]) return false;
    return this.#adopted.has(id) && !this.#adopted.get(id)?.problem;
  }

  async #run(row: SessionRow, drive: () => Promise<Result>): Promise<Result> {
    if (row.index.agent === SCHEDULE_AGENT) return this.#adoptScheduled().then(drive);
    const { name, id } = row;
    const adoption = this.#adopted.get(id) as Adoption;
    this.running.set(id, name);
    this.#warm.set(name, id);
    try {
      const env = this.#environmentOf(row);
      await this.#save(row, adoption);
      const needsProcess = await this.#needsProcess(name, env);
      this.#dependencies.launcher.keepUrl(name, this.environments[id]?.baseUrl);
      const result = await (needsProcess
        ? this.#runInSubprocess(row, env)
        : this.#dependencies.withEnvironment(env, drive));
      const asking = result.waiting.find(needsPerson);
      if (asking) {
        const subject = asking.kind === "approval" ? titleOf(asking).title : (asking.tool ?? asking.kind);
        this.#notify(row, asking.id, `It waits for you: ${subject}`);
      } else if (result.status === "failed" && result.error) this.#notify(row, result.error.code, result.error.message);
      return result;
    } catch (error) {
      const problem = toProblem(error);
      if (/^(session-busy|closed|fenced|no-session|store-.*)$/.test(problem.code)) throw error;
      // Unless a client has just handed over what may fix it.
      if (this.#adopted.get(id) === adoption) await this.#save(row, { ...adoption, problem });
      this.#dependencies.runtime.store.publish(row, { type: "delta", kind: "notice", text: problem.message });
      this.#notify(row, problem.code, problem.message);
      throw error;
    } finally {
      this.running.delete(id);
    }
  }

  async #runInSubprocess(row: SessionRow, env: Environment): Promise<Result> {
    for (let crashes = 1; ; crashes++) {
      const last = this.#processes.get(row.id);
      // Reuse a process only if it has jobs. A new one picks up the current module and environment.
      const isKept = await last?.hasJobs(row.id);
      if (!isKept) void last?.close();
      const subprocess = last && isKept ? last : new SessionProcess(row.name, env, this.#dependencies.store);
      this.#processes.set(row.id, subprocess);
      try {
        return await subprocess.resume(row.name, this.environments[row.id]?.baseUrl);
      } catch (error) {
        if (subprocess.isAlive || crashes === MAX_CRASHES) throw error;
      }
    }
  }

  #environmentOf({ id, name }: SessionRow): Environment {
    const { needs = [], path = this.#daemonEnvironment.PATH } = this.#adopted.get(id) ?? {};
    const env = this.environments[id]?.env ?? { ...baseEnvironment(this.#daemonEnvironment), PATH: path };
    const missing = missingVariables(needs, env);
    if (missing.length) throw lostEnvironment(name, missing);
    return env;
  }

  async #needsProcess(name: string, env: Environment): Promise<boolean> {
    const stored = await storedSession(this.#dependencies.runtime.store, name);
    return !canShareProcess(env, this.#daemonEnvironment) || Boolean(stored && (await launchOf(stored))?.agent);
  }

  async #modelsOf({ name }: SessionRow): Promise<string[]> {
    const stored = await storedSession(this.#dependencies.runtime.store, name);
    const { model = stored?.model, fallback, cwd } = (stored && (await launchOf(stored))) ?? {};
    return [model ?? [], fallback ?? loadSettings({ workspace: cwd }).settings.fallback ?? []].flat();
  }

  /** Adopts the sessions of schedules that were set with no daemon running, if the command created them. */
  async #adoptScheduled(): Promise<void> {
    const { runtime } = this.#dependencies;
    for (const { session: name } of await runtime.schedules()) {
      const row = name && (await runtime.store.find(DEFAULT_TENANT, { name }));
      const stored = row && !this.#adopted.has(row.id) && (await storedSession(runtime.store, name));
      if (stored && (await launchOf(stored))) await this.#save(row, { needs: [] });
    }
  }

  async #save({ id }: SessionRow, adoption: Adoption): Promise<void> {
    this.#adopted.set(id, adoption);
    await this.#stored.update(id, () => adoption);
  }

  #notify({ id, name }: SessionRow, about: string, text: string): void {
    if (this.#notified.get(id) === about || this.#dependencies.isWatched(name)) return;
    this.#notified.set(id, about);
    void notifyDesktop(`Perdure: ${name}`, text, this.environments[id]?.env ?? this.#daemonEnvironment);
  }
}
