import { existsSync, rmSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { messageOf, PerdureError } from "../core/errors.ts";
import { SupervisorConnection, type SupervisorListener } from "./connection.ts";
import { afterDeath } from "./death-watch.ts";
import type { Layout } from "./layout/layout.ts";
import { newRepositories } from "./layout/nested-repositories.ts";
import { FolderWatch } from "./layout/watch.ts";
import type { SandboxPolicy } from "./sandbox.ts";
import type { Launch } from "./tiers/launch.ts";

/** File times come from a coarser clock than `Date.now`. */
const CLOCK_SLACK_MS = 20;
/** Git changes several files at a time, and they are copied together. */
const SYNC_DELAY_MS = 5;

/** Keeps one supervisor available: starts it on first use, and again when it is lost or no longer enforces the policy. */
export class Supervision {
  readonly #policy: SandboxPolicy;
  readonly #launch: () => Promise<Launch>;
  readonly #listener: SupervisorListener;
  readonly #warned = new Set<string>();
  #connection: SupervisorConnection | undefined;
  /** Serialises starts, checks and the close. */
  #queue: Promise<unknown> = Promise.resolve();
  #closed = false;
  #deathWatch: ReturnType<typeof afterDeath> | undefined;
  #folders: FolderWatch | undefined;
  #syncTimer: NodeJS.Timeout | undefined;
  /** When the first command ran whose work has not been searched for repositories. */
  #changedSince: number | undefined;

  constructor(policy: SandboxPolicy, launch: () => Promise<Launch>, listener: SupervisorListener) {
    this.#policy = policy;
    this.#launch = launch;
    this.#listener = listener;
  }

  /** With `check`, the mounts are verified first. Use it for anything that only they confine, such as a command. */
  connect({ check = false } = {}): Promise<SupervisorConnection> {
    return this.#serially(async () => {
      if (this.#closed) throw new PerdureError("sandbox-closed", "The sandbox is closed. Make a new one.");
      const old = this.#connection;
      const git = old?.launch.layout?.git;
      const cause = old?.cause ?? (check ? await old?.launch.layout?.staleness() : undefined);
      if (old && cause === undefined) {
        const { layout } = old.launch;
        this.#sync(layout, check);
        if (layout?.git && layout.git !== git) await old.request("setGit", layout.git);
        return old;
      }
      if (cause !== undefined) {
        await this.#end(cause);
        this.#rebuilt(cause);
      }
      this.#connection = await this.#start();
      return this.#connection;
    });
  }

  /** Ends the supervisor, if one is up. The next use starts another, from the policy as it is then. */
  rebuild(cause: string): Promise<void> {
    return this.#serially(async () => {
      if (!this.#connection) return;
      await this.#end(cause);
      this.#rebuilt(cause);
    });
  }

  /** The connection, if it is up. It starts nothing. */
  get live(): SupervisorConnection | undefined {
    return this.#connection?.cause === undefined ? this.#connection : undefined;
  }

  /** Call before anything that may change the workspace. */
  willChange(): void {
    this.#changedSince ??= Date.now() - CLOCK_SLACK_MS;
  }

  /** Call after a command. Searching for new repositories is slow, so without `search` it waits for the close. */
  async review({ search }: { search: boolean }): Promise<void> {
    const layout = this.#connection?.launch.layout;
    if (!layout || this.#policy.mode === "read-only") return;
    for (const problem of this.#sync(layout)) {
      this.#warn(`A command's change has not reached your repository yet, and will be tried again. ${problem}.`);
    }
    const discarded = layout.mirrors.flatMap((mirror) => mirror.takeDiscarded());
    if (discarded.length > 0) {
      const keys = discarded.slice(0, 8).map((key) => key.slice(0, 80));
      const rule = "In the sandbox, git's config takes only a branch's upstream. Use git -c, or ask to run it outside.";
      this.#listener.onNotice({ kind: "discarded", text: `Not saved, and put back: ${keys.join(", ")}. ${rule}` });
    }
    for (const path of layout.guards.restoreLinks()) {
      this.#warn(`${path} is a protected link that was changed while the sandbox was open. It has been put back.`);
    }
    if (!search || this.#changedSince === undefined) return;
    for (const path of await newRepositories(layout, this.#changedSince)) {
      const risk =
        "Git runs its hooks and obeys its config outside the sandbox, so read them before you use git there.";
      this.#warn(`A git repository was made or reconfigured in ${JSON.stringify(path)}. ${risk}`);
    }
  }

  close(): Promise<void> {
    this.#closed = true;
    return this.#serially(() => this.#end("it was closed"));
  }

  #serially<T>(work: () => Promise<T>): Promise<T> {
    const result = this.#queue.then(work);
    this.#queue = result.catch(() => {});
    return result;
  }

  /** Exists while a sandbox is up, so that the next owner knows whether this one died, and since when it was unwatched. */
  get #marker(): string {
    return join(this.#policy.directory, "open");
  }

  async #start(tries = 3): Promise<SupervisorConnection> {
    let launch: Launch | undefined;
    let connection: SupervisorConnection | undefined;
    try {
      launch = await this.#launch();
      connection = new SupervisorConnection(launch, this.#listener);
      const { layout, sweeper } = launch;
      if (layout && sweeper) {
        const mirrors = layout.mirrors.map(({ folder }) => folder);
        this.#deathWatch = afterDeath('exec "$@"', [
          process.execPath,
          sweeper,
          JSON.stringify(layout.guards),
          ...mirrors,
        ]);
      }
      if (layout) this.#follow(layout, connection);
      await connection.open();
      const replaced = layout?.replaced();
      if (replaced) throw new Error(replaced);
      this.#sync(layout);
      if (layout && existsSync(this.#marker)) {
        this.#changedSince = statSync(this.#marker).mtimeMs;
        this.#rebuilt("the process that owned it ended");
      } else if (layout) writeFileSync(this.#marker, "");
      return connection;
    } catch (error) {
      await connection?.close(messageOf(error));
      // Another sandbox, or the sweeper of a dead one, may have removed a placeholder just before it was mounted here.
      const isRace = launch?.layout?.replaced() !== undefined;
      await launch?.cleanUp?.();
      this.#removeGuards(launch);
      if (isRace && tries > 1) return this.#start(tries - 1);
      if (error instanceof PerdureError) throw error;
      throw new PerdureError("sandbox-unavailable", `The sandbox cannot start: ${messageOf(error)}.`, { cause: error });
    }
  }

  /** Keeps the mirrors in step, and kills all that runs the moment that the host takes a protected path's mount off. */
  #follow(layout: Layout, connection: SupervisorConnection): void {
    const guarded = new Set(layout.guarded);
    this.#folders = new FolderWatch((path) => {
      const replaced = guarded.has(path) && layout.replaced();
      if (replaced) connection.kill(replaced);
      if (!layout.mirrors.some(({ watched }) => watched.has(dirname(path)))) return;
      this.#syncTimer ??= setTimeout(() => this.#sync(layout, false), SYNC_DELAY_MS).unref();
    });
    this.#folders.add([...guarded].map(dirname));
  }

  #sync(layout: Layout | undefined, settle = true): string[] {
    clearTimeout(this.#syncTimer);
    this.#syncTimer = undefined;
    return (layout?.mirrors ?? []).flatMap((mirror) => {
      const problems = mirror.sync({ settle });
      this.#folders?.add(mirror.watched);
      return problems;
    });
  }

  async #end(cause: string): Promise<void> {
    if (!this.#connection) return;
    const { launch } = this.#connection;
    await this.#connection.close(cause);
    await launch.cleanUp?.();
    await this.review({ search: true });
    for (const path of (this.#changedSince && (await launch.layout?.madeDespiteRules())) || []) {
      this.#warn(
        `${JSON.stringify(path)} was made while the sandbox was open, though a rule denies writing it. Look at it, unless you made it.`,
      );
    }
    this.#removeGuards(launch);
    if (launch.layout) rmSync(this.#marker, { force: true });
    this.#connection = undefined;
    this.#changedSince = undefined;
  }

  #removeGuards(launch: Launch | undefined): void {
    this.#folders?.close();
    this.#folders = undefined;
    this.#sync(undefined);
    for (const mirror of launch?.layout?.mirrors ?? []) mirror.close();
    launch?.layout?.guards.removePlaceholders();
    this.#deathWatch?.({ cancelled: true });
    this.#deathWatch = undefined;
  }

  #rebuilt(cause: string): void {
    const loss =
      "The workspace is as it was, but background jobs have ended, and files in the sandbox's /tmp and home are gone.";
    this.#listener.onNotice({ kind: "rebuilt", text: `The sandbox was rebuilt, because ${cause}. ${loss}` });
  }

  #warn(text: string): void {
    if (!this.#warned.has(text)) this.#listener.onNotice({ kind: "warning", text });
    this.#warned.add(text);
  }
}
