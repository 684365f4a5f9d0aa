import { once } from "node:events";
import { chmodSync, existsSync, mkdirSync, rmSync } from "node:fs";
import { createServer, type Server, type Socket } from "node:net";
import { join } from "node:path";
import type { DatabaseSync } from "node:sqlite";
import { messageOf, PerdureError } from "../core/errors.ts";
import { DEFAULT_TENANT } from "../core/tenant.ts";
import type { AgentSource } from "../host/agents.ts";
import { Host } from "../host/host.ts";
import { LAUNCH, type Launch } from "../host/launch.ts";
import { type Flags, Launcher } from "../host/launcher.ts";
import { LocalHost } from "../host/local-host.ts";
import { tenancy } from "../host/tenancy.ts";
import { open, type Runtime } from "../runtime/runtime.ts";
import { perdureHome } from "../settings/home.ts";
import { userRetention } from "../settings/retention.ts";
import { loadDriver } from "../store/sqlite/driver.ts";
import { isBusy } from "../store/sqlite/errors.ts";
import { addressOf, type Build, isNewer, thisBuild, withShortSocketPath } from "./address.ts";
import {
  type DaemonStatus,
  type Hello,
  HOST_CALLS,
  HOST_STREAMS,
  SESSION_CALLS,
  SESSION_STREAMS,
  type SessionEnvironments,
} from "./api.ts";
import { startDaemon } from "./client.ts";
import { type Environment, scopeEnvironment } from "./environment.ts";
import { type RpcRequest, serve } from "./rpc.ts";
import { DaemonSessions } from "./sessions.ts";

const CLEANUP_INTERVAL_MS = 5000;
/** How long the daemon stays up with no work and no clients, in case another command follows. */
const IDLE_EXIT_MS = 60_000;
/** How long running calls get to finish once a newer daemon has taken over. */
const HANDOVER_GRACE_MS = 2 * 3_600_000;
/** The name that a watcher of all sessions uses. */
const ALL = "*";

/** Kept at module level, since the lock is silently released if its handle is garbage-collected. */
let lock: DatabaseSync | undefined;

/** Takes the one lock of a store's daemon, which the kernel drops when its holder dies. */
async function takeLock(path: string): Promise<boolean> {
  lock = new (await loadDriver())(path);
  try {
    // Two daemons that start at once can briefly block each other.
    lock.exec("PRAGMA busy_timeout = 100; PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE");
    return true;
  } catch (error) {
    if (isBusy(error)) return false;
    throw error;
  }
}

/** The local host, behind a socket that only its user can open. */
export class Daemon {
  readonly runtime: Runtime;
  /** Resolves when it has ended. */
  readonly ended: Promise<void>;
  readonly #store: string;
  readonly #launcher: Launcher;
  readonly #sessions: DaemonSessions;
  readonly #withEnvironment = scopeEnvironment();
  readonly #build = thisBuild();
  readonly #startedAt = Date.now();
  readonly #server: Server = createServer((socket) => this.#accept(socket));
  readonly #clients = new Set<Socket>();
  readonly #watchers = new Set<{ session: string }>();
  readonly #stopping = new AbortController();
  #end!: (ending: Promise<void>) => void;
  #closing = false;
  #busyAt = Date.now();

  /** Returns undefined if the store has a daemon already. */
  static async start(store: string): Promise<Daemon | undefined> {
    const address = addressOf(store);
    mkdirSync(address.folder, { recursive: true, mode: 0o700 });
    chmodSync(address.folder, 0o700);
    if (!(await takeLock(address.lock))) return undefined;
    const launcher = new Launcher({ store, keepSandbox: true, shared: true });
    const runtime = await open({ store, resolve: launcher.resolve, extensions: tenancy, retention: userRetention() });
    const daemon = new Daemon(store, runtime, launcher);
    await daemon.#sessions.start();
    rmSync(address.socket, { force: true });
    await withShortSocketPath(address.socket, (path) => once(daemon.#server.listen(path), "listening"));
    setInterval(() => daemon.#cleanUp().catch((error) => console.error(messageOf(error))), CLEANUP_INTERVAL_MS);
    return daemon;
  }

  private constructor(store: string, runtime: Runtime, launcher: Launcher) {
    this.runtime = runtime;
    runtime.services.wakes = true;
    this.#store = store;
    this.#launcher = launcher;
    this.ended = new Promise((resolve) => (this.#end = resolve));
    const isWatched = (name: string) => [...this.#watchers].some(({ session }) => session === name || session === ALL);
    this.#sessions = new DaemonSessions({
      runtime,
      launcher,
      store,
      withEnvironment: this.#withEnvironment,
      isWatched,
    });
  }

  /** Leaves unfinished turns for the next daemon, and tells its clients not to start one. */
  stop(): Promise<void> {
    this.#stopping.abort();
    // Lets the clients hear of the stop before their sockets close.
    setImmediate(() => this.#close(() => this.#sessions.close(0)));
    return this.ended;
  }

  /** Gives up the socket and the lock before `finish`, so that another daemon can start meanwhile. */
  #close(finish: () => Promise<void>): void {
    if (this.#closing) return;
    this.#closing = true;
    this.#server.close();
    lock?.close();
    for (const socket of this.#clients) socket.destroySoon();
    this.#end(finish());
  }

  /** The new daemon gets the environments at once, and each session when its running call has finished. */
  #handOverTo({ main }: Build): void {
    this.#close(async () => {
      const closed = this.#sessions.close(HANDOVER_GRACE_MS);
      const next = await startDaemon(this.#store, main);
      await next.call({ method: "inherit", args: [this.#sessions.environments] });
      await closed;
      await next.call({ method: "inherit", args: [{}] });
    });
  }

  async #cleanUp(): Promise<void> {
    if (this.#closing) return;
    // With its home deleted, nobody could ever reach it to stop it.
    if (!existsSync(addressOf(this.#store).lock)) return void this.stop();
    await this.#sessions.releaseIdle();
    if (this.#sessions.isWarm || (await this.#sessions.hasWork()) || this.#clients.size) this.#busyAt = Date.now();
    else if (Date.now() - this.#busyAt > IDLE_EXIT_MS) this.#close(() => this.#sessions.close(0));
  }

  #accept(socket: Socket): void {
    this.#clients.add(socket);
    socket.on("close", () => {
      this.#clients.delete(socket);
      this.#busyAt = Date.now();
    });
    // Until it says hello, a client can only ask for the daemon's status, or stop it.
    let client = this.#clientOf({ env: {}, cwd: "/" });
    serve(socket, (request) => {
      const { session, method, args } = request;
      if (method === "hello") {
        const hello = args[0] as Hello;
        client = this.#clientOf(hello);
        return isNewer(hello.build, this.#build) ? this.#handOverTo(hello.build) : undefined;
      }
      // This client learns that the daemon has stopped when its socket closes.
      if (method === "stop") return this.#clients.delete(socket) && this.stop();
      const { env, host, own } = client;
      if (session === undefined && Object.hasOwn(own, method)) return Reflect.apply(Object(own)[method], own, args);
      return this.#withEnvironment(env, () => this.#forward(host, request));
    });
  }

  #forward(host: LocalHost, { session, method, args }: RpcRequest): unknown {
    const names: readonly string[] =
      session === undefined ? [...HOST_CALLS, ...HOST_STREAMS] : [...SESSION_CALLS, ...SESSION_STREAMS];
    if (!names.includes(method)) {
      throw new PerdureError("daemon-version", `The daemon has no method "${method}". Run: perdure daemon stop`);
    }
    const target = session === undefined ? host : host.session(session);
    const result = Reflect.apply(Object(target)[method], target, args);
    return session !== undefined && Object(args[0]).follow
      ? this.#watching(session, result as AsyncIterable<unknown>)
      : result;
  }

  async *#watching(session: string, items: AsyncIterable<unknown>): AsyncGenerator<unknown> {
    const watcher = { session };
    this.#watchers.add(watcher);
    try {
      yield* items;
    } finally {
      this.#watchers.delete(watcher);
    }
  }

  /** A client's host, and the daemon's own methods for that client. */
  #clientOf({ env: given, cwd }: Omit<Hello, "build">) {
    const sessions = this.#sessions;
    const env = { ...given, PERDURE_HOME: perdureHome() };
    const host = new LocalHost(this.runtime, this.#launcher, { runner: sessions.runnerFor(env), cwd });
    const find = (name: string) => this.runtime.store.find(DEFAULT_TENANT, { name: name.normalize() });
    const own = {
      handOver: async (names: string[]) => {
        for (const row of await Promise.all(names.map(find)))
          if (row) await sessions.handOver(row, env, { replace: false });
      },
      inherit: (environments: SessionEnvironments) => sessions.inherit(environments),
      open: (name: string, flags: Flags, options = {}) =>
        sessions.open(host.session(name).name, flags, options, { env, cwd }, () => host.open(name, flags, options)),
      status: async (): Promise<DaemonStatus> => ({
        pid: process.pid,
        ...this.#build,
        startedAt: this.#startedAt,
        clients: this.#clients.size - 1,
        withJobs: await sessions.withJobs(),
        running: [...sessions.running.values()],
      }),
      stopping: () => aborted(this.#stopping.signal),
      watchAll: ({ signal }: { signal: AbortSignal }) => this.#watching(ALL, until(signal)),
      console: (options: ConsoleOptions) => this.#withEnvironment(env, () => this.#console(env, options)),
    };
    return { env, host, own };
  }

  /** Serves the web console on the daemon's sessions until `signal` aborts. It yields one item, the URL. */
  async #console(env: Environment, { flags, token, port, signal }: ConsoleOptions): Promise<AsyncGenerator<string>> {
    const { serveHost } = await import("../server/server.ts");
    const agents = new Launcher({ store: this.#store, defaults: flags, shared: true });
    const places = { workspace: flags.cwd, workspaces: join(perdureHome(), "workspaces") };
    const { runtime } = this;
    const replayInSubprocess: AgentSource["replayInSubprocess"] = async (row, request) => {
      const launch = await runtime.attach(row.name, { tenant: row.tenant }).recall<Launch>(LAUNCH);
      if (!launch?.agent) return;
      return (await import("./replay.ts")).replayInSubprocess({ ...env, PERDURE_STORE: this.#store }, row, request);
    };
    const host = new Host({
      runtime,
      agents: Object.assign(agents, { replayInSubprocess }),
      runner: this.#sessions.runnerFor(env),
      ...places,
    });
    const server = await serveHost(host, { token });
    void aborted(signal).then(() => server.close());
    return until(signal, await server.listen({ port }));
  }
}

interface ConsoleOptions {
  flags: Flags & { cwd: string };
  token: string;
  port?: number;
  signal: AbortSignal;
}

const aborted = async (signal: AbortSignal) => void (signal.aborted || (await once(signal, "abort")));

async function* until<Item>(signal: AbortSignal, ...items: Item[]): AsyncGenerator<Item> {
  yield* items;
  await aborted(signal);
}
