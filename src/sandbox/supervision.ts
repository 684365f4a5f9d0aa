import { existsSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { messageOf, PerdureError } from "../core/errors.ts";
import { Connection, type Listener } from "./connection.ts";
import { newRepositories } from "./layout/nested-repositories.ts";
import type { SandboxPolicy } from "./sandbox.ts";
import type { Launch } from "./tiers/launch.ts";

/** File times come from a coarser clock than `Date.now`. */
const CLOCK_SLACK_MS = 20;

/** Keeps one supervisor available: starts it on first use, and again when it is lost or no longer keeps to the policy. */
export class Supervision {
  readonly #policy: SandboxPolicy;
  readonly #launch: () => Promise<Launch>;
  readonly #listener: Listener;
  readonly #warned = new Set<string>();
  #connection: Connection | undefined;
  /** Starts, checks and the close take turns. */
  #turn: Promise<unknown> = Promise.resolve();
  #closed = false;
  /** When the first command ran whose work has not been searched for repositories. */
  #changedSince: number | undefined;

  constructor(policy: SandboxPolicy, launch: () => Promise<Launch>, listener: Listener) {
    this.#policy = policy;
    this.#launch = launch;
    this.#listener = listener;
  }

  /** `check` is for whatever relies on the wall alone, as a command does. */
  connect({ check = false } = {}): Promise<Connection> {
    return this.#inTurn(async () => {
      if (this.#closed) throw new PerdureError("sandbox-closed", "The sandbox is closed. Make a new one.");
      const old = this.#connection;
      const cause = old?.cause ?? (check ? await old?.launch.layout?.staleness() : undefined);
      if (old && cause === undefined) return old;
      if (cause !== undefined) {
        await this.#end(cause);
        this.#rebuilt(cause);
      }
      this.#connection = await this.#start();
      return this.#connection;
    });
  }

  /** Call before anything that may change the workspace. */
  willChange(): void {
    this.#changedSince ??= Date.now() - CLOCK_SLACK_MS;
  }

  /** Call after a command. Searching the workspace is slow, so unless the command looks the part it waits for the close. */
  async review({ search }: { search: boolean }): Promise<void> {
    const layout = this.#connection?.launch.layout;
    if (!layout || this.#policy.mode === "read-only") return;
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
    return this.#inTurn(() => this.#end("it was closed"));
  }

  #inTurn<T>(work: () => Promise<T>): Promise<T> {
    const result = this.#turn.then(work);
    this.#turn = result.catch(() => {});
    return result;
  }

  /** Present while a wall stands, so that the next owner knows whether this one died, and since when it was unwatched. */
  get #marker(): string {
    return join(this.#policy.directory, "open");
  }

  async #start(): Promise<Connection> {
    let launch: Launch | undefined;
    try {
      launch = await this.#launch();
      const connection = new Connection(launch, this.#listener);
      await connection.open();
      if (launch.layout && existsSync(this.#marker)) {
        this.#changedSince = statSync(this.#marker).mtimeMs;
        this.#rebuilt("the process that owned it ended");
      } else if (launch.layout) writeFileSync(this.#marker, "");
      return connection;
    } catch (error) {
      await launch?.cleanUp?.();
      launch?.layout?.guards.removeStandIns();
      if (error instanceof PerdureError) throw error;
      throw new PerdureError("sandbox-unavailable", `The sandbox cannot start: ${messageOf(error)}.`, { cause: error });
    }
  }

  async #end(cause: string): Promise<void> {
    if (!this.#connection) return;
    const { launch } = this.#connection;
    await this.#connection.close(cause);
    await launch.cleanUp?.();
    await this.review({ search: true });
    launch.layout?.guards.removeStandIns();
    if (launch.layout) rmSync(this.#marker, { force: true });
    this.#connection = undefined;
    this.#changedSince = undefined;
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
