import { codeOf, messageOf, PerdureError } from "../core/errors.ts";
import type { Result } from "../core/result.ts";
import { type Adoption, adoptionsIn } from "../host/adoptions.ts";
import type { Shelf } from "../host/documents.ts";
import { type Flags, type Launcher, launchOf } from "../host/launcher.ts";
import type { Opened } from "../host/local-host.ts";
import { closeMcp } from "../host/mcp-servers.ts";
import type { Runner } from "../host/runner.ts";
import { storedSession } from "../host/stored-session.ts";
import { DEFAULT_TENANT } from "../runtime/creation.ts";
import type { Runtime } from "../runtime/runtime.ts";
import { KEEPER } from "../runtime/schedules.ts";
import { loadSettings } from "../settings/load.ts";
import type { SessionRow } from "../store/store.ts";
import { needsPerson, titleOf } from "../transcript/asking.ts";
import type { Hello, Inheritance } from "./api.ts";
import { canShareProcess, type Environment, needsOf, plainEnvironment, unmet } from "./environment.ts";
import { notifyDesktop } from "./notify.ts";
import { SessionProcess } from "./session-process.ts";

/** Timers are seen coming and other processes send hints, so a sweep only finds what a dead process left. */
const SWEEP_MS = 10_000;
/** A session's own process is started again this often, so that a killed one costs nothing and a broken one stops. */
const MAX_CRASHES = 3;
/** How long a new daemon gives the last one's clients to hand their environments over, before a session goes on without. */
const RECONNECT_MS = 1000;

interface Parts {
  runtime: Runtime;
  launcher: Launcher;
  store: string;
  within<T>(env: Environment, run: () => T): T;
  /** Whether a person is looking at the session, and so needs no notification. */
  isWatched(name: string): boolean;
}

/** The sessions that the daemon runs, each with the environment that a client handed over for it. */
export class Sessions {
  readonly running = new Set<string>();
  /** By id. It never leaves memory, but for the next daemon's. */
  readonly handed: Inheritance = {};
  readonly #parts: Parts;
  readonly #shelf: Shelf<Adoption>;
  readonly #own = { ...process.env };
  readonly #adopted = new Map<string, Adoption>();
  readonly #processes = new Map<string, SessionProcess>();
  /** The ids, by name, of the sessions that may have a sandbox, MCP servers or a process. One not yet stored has none. */
  readonly #warm = new Map<string, string>();
  /** By id: the wait or the error that a person was last told of. */
  readonly #told = new Map<string, string>();
  #awaitsClients = true;

  constructor(parts: Parts) {
    this.#parts = parts;
    this.#shelf = adoptionsIn(parts.runtime);
  }

  async start(): Promise<void> {
    const { runtime } = this.#parts;
    // Whatever kept a session from running may have passed, so each is tried once more.
    for (const [id, adoption] of await this.#shelf.entries())
      this.#adopted.set(id, { ...adoption, problem: undefined });
    await runtime.start({
      sweepEvery: SWEEP_MS,
      select: (row) => this.#selects(row),
      run: (row, drive) => this.#run(row, drive),
      onError: (error, session) => console.error(new Date().toISOString(), session?.name ?? "", messageOf(error)),
    });
    setTimeout(() => {
      this.#awaitsClients = false;
      runtime.scheduler?.wake();
    }, RECONNECT_MS);
  }

  /** Takes what the last daemon was handed, and looks for the sessions that it has let go of. */
  inherit(inheritance: Inheritance): void {
    for (const [id, handed] of Object.entries(inheritance)) {
      this.handed[id] ??= handed;
      const adoption = this.#adopted.get(id);
      if (adoption) this.#adopted.set(id, { ...adoption, problem: undefined });
      this.#parts.runtime.scheduler?.wake({ id });
    }
    this.#parts.runtime.scheduler?.wake();
  }

  /** What a client writes to is run, with the client's environment unless it has one. */
  runnerFor(env: Environment): Runner {
    return {
      take: (row) => this.handOver(row, env, { replace: false }),
      outlook: async ({ id }) => ({ willRun: this.#adopted.has(id), problem: this.#adopted.get(id)?.problem }),
    };
  }

  /**
   * An environment that lacks what the session needs is never taken, unless `model` says that those needs are over.
   * `uses` is the model that its agent was built with, which a module's session logs only once it has run.
   */
  async handOver(row: SessionRow, env: Environment, { replace = true, model = false, baseUrl = "", uses = "" } = {}) {
    const known = this.#adopted.get(row.id);
    const isTaken = (replace || !this.handed[row.id]) && (model || !unmet(known?.needs ?? [], env).length);
    if (isTaken) this.handed[row.id] = { env, baseUrl: baseUrl || this.handed[row.id]?.baseUrl };
    const adoption = isTaken ? { needs: needsOf([uses, ...(await this.#modelsOf(row))], env), path: env.PATH } : known;
    await this.#save(row, { needs: [], ...adoption, problem: undefined });
    this.#parts.runtime.scheduler?.wake(row);
  }

  /** As `LocalHost.open`, which `here` is, but wherever the session is to run. */
  async open(
    name: string,
    flags: Flags,
    options: { create?: boolean },
    { env: offered, cwd }: Omit<Hello, "build">,
    here: () => Promise<Opened>,
  ) {
    const { runtime, within, store } = this.#parts;
    const find = () => runtime.store.find(DEFAULT_TENANT, { name });
    const known = await find();
    const needs = (known && !flags.model && this.#adopted.get(known.id)?.needs) || [];
    // A terminal that lacks the key can still join a session that has it.
    const env = known && unmet(needs, offered).length ? this.#environmentOf(known) : offered;
    const apart =
      flags.agent || (await this.#needsProcess(name, env)) ? new SessionProcess(name, env, store, cwd) : undefined;
    if (!apart) this.#warm.set(name, known?.id ?? "");
    const opened = await (apart?.open(flags, options).finally(() => void apart.close()) ?? within(env, here));
    const row = await find();
    if (row) await this.handOver(row, env, { model: Boolean(flags.model), baseUrl: flags.baseUrl, uses: opened.model });
    return opened;
  }

  /** Whether any session has a sandbox, an MCP server or a process of its own. */
  get isWarm(): boolean {
    return this.#warm.size > 0;
  }

  async withJobs(): Promise<string[]> {
    const { store, services } = this.#parts.runtime;
    const names: string[] = [];
    for (const name of this.#warm.keys()) {
      const row = await store.find(DEFAULT_TENANT, { name });
      if (row && (await (this.#processes.get(name)?.hasJobs() ?? services.resources.hasJobs(row.id)))) names.push(name);
    }
    return names;
  }

  /** Closes what a session at rest holds, unless it has a background job or a person is there. */
  async tidy(): Promise<void> {
    const { runtime, isWatched } = this.#parts;
    await this.#forgetDeleted();
    const withJobs = await this.withJobs();
    for (const [name, id] of this.#warm) {
      const apart = this.#processes.get(name);
      if (withJobs.includes(name) || this.running.has(name) || (isWatched(name) && !apart)) continue;
      this.#warm.delete(name);
      this.#processes.delete(name);
      await Promise.all([apart?.close(), runtime.services.resources.release(id, true), closeMcp({ scope: name })]);
    }
  }

  /** Whether any session is due, or will be with no person's doing. */
  async hasWork(): Promise<boolean> {
    const due = await this.#parts.runtime.store.due(Number.MAX_SAFE_INTEGER, 2 ** 30);
    return this.running.size > 0 || due.some((row) => this.#selects(row));
  }

  async close(grace: number): Promise<void> {
    const apart = [...this.#processes.values()].map((process) => process.close(grace));
    await Promise.all([this.#parts.runtime.close({ grace }), ...apart]);
  }

  /** Any process may delete a session. Its jobs end here, and its environment goes. */
  async #forgetDeleted(): Promise<void> {
    const { store, services } = this.#parts.runtime;
    for (const id of new Set([...Object.keys(this.handed), ...this.#warm.values()])) {
      if (!id || (await store.find(DEFAULT_TENANT, { id }))) continue;
      delete this.handed[id];
      this.#adopted.delete(id);
      this.#told.delete(id);
      await services.resources.release(id, true);
    }
  }

  #selects({ id, tenant, index }: SessionRow): boolean {
    if (index.agent === KEEPER) return tenant === DEFAULT_TENANT;
    if (this.#awaitsClients && !this.handed[id]) return false;
    return this.#adopted.has(id) && !this.#adopted.get(id)?.problem;
  }

  async #run(row: SessionRow, drive: () => Promise<Result>): Promise<Result> {
    if (row.index.agent === KEEPER) return this.#adoptScheduled().then(drive);
    const { name, id } = row;
    const adoption = this.#adopted.get(id) as Adoption;
    this.running.add(name);
    this.#warm.set(name, id);
    try {
      const env = this.#environmentOf(row);
      await this.#save(row, adoption);
      const isApart = await this.#needsProcess(name, env);
      this.#parts.launcher.keepUrl(name, this.handed[id]?.baseUrl);
      const result = await (isApart ? this.#runApart(row, env) : this.#parts.within(env, drive));
      const asking = result.waiting.find(needsPerson);
      if (asking)
        this.#tell(
          row,
          asking.id,
          `It waits for you: ${asking.kind === "approval" ? titleOf(asking).title : (asking.tool ?? asking.kind)}`,
        );
      else if (result.status === "failed") this.#tell(row, `${result.error?.code}`, `${result.error?.message}`);
      return result;
    } catch (error) {
      const problem = { code: codeOf(error, "unexpected"), message: messageOf(error) };
      if (/^(session-busy|closed|fenced|no-session|store-.*)$/.test(problem.code)) throw error;
      // Unless a client has just handed over what may fix it.
      if (this.#adopted.get(id) === adoption) await this.#save(row, { ...adoption, problem });
      this.#parts.runtime.store.publish(row, { type: "delta", kind: "notice", text: problem.message });
      this.#tell(row, problem.code, problem.message);
      throw error;
    } finally {
      this.running.delete(name);
    }
  }

  async #runApart(row: SessionRow, env: Environment): Promise<Result> {
    for (let crashes = 1; ; crashes++) {
      const last = this.#processes.get(row.name);
      // Only its jobs are worth keeping. A new process has the module, and the environment, as they are now.
      const isKept = await last?.hasJobs();
      if (!isKept) void last?.close();
      const apart = last && isKept ? last : new SessionProcess(row.name, env, this.#parts.store);
      this.#processes.set(row.name, apart);
      try {
        return await apart.resume(this.handed[row.id]?.baseUrl);
      } catch (error) {
        if (apart.isAlive || crashes === MAX_CRASHES) throw error;
      }
    }
  }

  #environmentOf({ id, name }: SessionRow): Environment {
    const { needs = [], path = this.#own.PATH } = this.#adopted.get(id) ?? {};
    const env = this.handed[id]?.env ?? { ...plainEnvironment(this.#own), PATH: path };
    const [need] = unmet(needs, env);
    if (!need) return env;
    const cause = `${name} ran with ${need.variable}, which was kept only in the memory of a daemon that has ended`;
    const lasting = need.keyOf ? ` For a key that lasts, run: perdure login ${need.keyOf}` : "";
    throw new PerdureError(
      "no-environment",
      `${cause}. In a shell that has it, run: perdure resume ${name}\n${lasting.trim()}`.trim(),
    );
  }

  async #needsProcess(name: string, env: Environment): Promise<boolean> {
    const stored = await storedSession(this.#parts.runtime.store, name);
    return !canShareProcess(env, this.#own) || Boolean(stored && (await launchOf(stored))?.agent);
  }

  async #modelsOf({ name }: SessionRow): Promise<string[]> {
    const stored = await storedSession(this.#parts.runtime.store, name);
    const { model = stored?.model, fallback, cwd } = (stored && (await launchOf(stored))) ?? {};
    return [model ?? [], fallback ?? loadSettings({ workspace: cwd }).settings.fallback ?? []].flat();
  }

  /** A schedule that was set with no daemon fires all the same, if the command made its session. */
  async #adoptScheduled(): Promise<void> {
    const { runtime } = this.#parts;
    for (const { session: name } of await runtime.schedules()) {
      const row = name && (await runtime.store.find(DEFAULT_TENANT, { name }));
      const stored = row && !this.#adopted.has(row.id) && (await storedSession(runtime.store, name));
      if (stored && (await launchOf(stored))) await this.#save(row, { needs: [] });
    }
  }

  async #save({ id }: SessionRow, adoption: Adoption): Promise<void> {
    this.#adopted.set(id, adoption);
    await this.#shelf.update(id, () => adoption);
  }

  #tell({ id, name }: SessionRow, about: string, text: string): void {
    if (this.#told.get(id) === about || this.#parts.isWatched(name)) return;
    this.#told.set(id, about);
    void notifyDesktop(`Perdure: ${name}`, text, this.handed[id]?.env ?? this.#own);
  }
}
