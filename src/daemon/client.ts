import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { closeSync, mkdirSync, openSync, readFileSync } from "node:fs";
import { createConnection } from "node:net";
import { setTimeout as delay } from "node:timers/promises";
import { codeOf, messageOf, PerdureError } from "../core/errors.ts";
import { addressOf, MAIN, thisBuild, withShortSocketPath } from "./address.ts";
import {
  type DaemonStatus,
  type Hello,
  HOST_CALLS,
  HOST_STREAMS,
  type HostClient,
  SESSION_CALLS,
  SESSION_STREAMS,
  type SessionClient,
} from "./api.ts";
import { daemonEnvironment } from "./environment.ts";
import { Channel, CONNECTION_LOST, type RpcRequest } from "./rpc.ts";

const START_MS = 20_000;
const RETRY_MS = 10;
/** A request that was pending when this many daemons died in a row may be what kills them. */
const MAX_DISCONNECTS = 5;
/** The index of the options argument of each method that writes. An id there makes a retry idempotent. */
const OPTIONS_INDEX: Record<string, number> = { send: 1, steer: 1, signal: 2, order: 2, call: 2 };

export const UNAVAILABLE = "daemon-unavailable";

/** A channel to the store's daemon, if one is running. */
export async function connectToDaemon(store: string): Promise<Channel | undefined> {
  try {
    return await withShortSocketPath(addressOf(store).socket, async (path) => {
      const socket = createConnection(path);
      await once(socket, "connect");
      return new Channel(socket);
    });
  } catch (error) {
    if (["ENOENT", "ECONNREFUSED", "ECONNRESET"].includes(Object(error).code)) return undefined;
    throw unavailable(messageOf(error));
  }
}

/** Starts daemons until one answers. If several start at once, all but one exit with code 0. */
export async function startDaemon(store: string, main = MAIN): Promise<Channel> {
  const { folder, log } = addressOf(store);
  if (store === ":memory:") throw unavailable("a store in memory is one process's own");
  for (const deadline = Date.now() + START_MS; Date.now() < deadline; ) {
    let exit: number | undefined;
    try {
      mkdirSync(folder, { recursive: true, mode: 0o700 });
      const output = openSync(log, "a", 0o600);
      const env = daemonEnvironment(process.env, store);
      const daemon = spawn(process.execPath, [main, "daemon", "run"], {
        detached: true,
        cwd: "/",
        env,
        stdio: ["ignore", output, output],
      });
      closeSync(output);
      await once(daemon, "spawn");
      daemon.on("exit", (code) => (exit = code ?? 0)).unref();
    } catch (error) {
      throw unavailable(messageOf(error));
    }
    for (let hasExited = false; !hasExited && Date.now() < deadline; await delay(RETRY_MS)) {
      hasExited = exit !== undefined;
      const channel = await connectToDaemon(store);
      if (channel) return channel;
      if (exit) throw unavailable(lastErrorIn(log));
    }
  }
  throw unavailable(`it did not answer in ${START_MS / 1000} seconds. Its log is ${log}`);
}

function lastErrorIn(log: string): string {
  const line = readFileSync(log, "utf8").trim().split("\n").at(-1) ?? "";
  return line.replace(/^error: |\.$/g, "");
}

const unavailable = (cause: string) => new PerdureError(UNAVAILABLE, `The daemon cannot start: ${cause}.`);

/** A proxy for the daemon's host. If the daemon dies, this starts another and retries. */
export class DaemonClient {
  readonly host: HostClient;
  readonly #store: string;
  readonly #stopped = new AbortController();
  /** Aborts when the user stops the daemon, after which this starts no other. */
  readonly stopped: AbortSignal = this.#stopped.signal;
  /** The sessions that use this process's environment, which must be sent again to a new daemon. */
  readonly #opened = new Set<string>();
  #channel?: Promise<Channel>;

  static async connect(store: string): Promise<DaemonClient> {
    const client = new DaemonClient(store);
    await client.status();
    return client;
  }

  private constructor(store: string) {
    this.#store = store;
    const calls = methods(HOST_CALLS, (method, args) => {
      if (method === "open") this.#opened.add(String(args[0]));
      return this.#call({ method, args });
    });
    const streams = methods(HOST_STREAMS, (method, args) => this.#stream(() => ({ method, args })));
    this.host = { ...calls, ...streams, session: (name) => this.#session(name.normalize()) } as HostClient;
  }

  status(): Promise<DaemonStatus> {
    return this.#call({ method: "status", args: [] });
  }

  /** Opens a stream that lasts until `signal` aborts, and reopens it on each new daemon. */
  subscribe<Item>(method: "console" | "watchAll", options: object & { signal: AbortSignal }): AsyncGenerator<Item> {
    return this.#stream<Item>(() => ({ method, args: [options] }));
  }

  async close(): Promise<void> {
    this.#stopped.abort(new PerdureError("closed", "The connection to the daemon is closed."));
    (await this.#channel?.catch(() => undefined))?.close();
  }

  #session(session: string): SessionClient {
    const calls = methods(SESSION_CALLS, (method, args) => {
      const at = OPTIONS_INDEX[method];
      if (at) args[at] = { ...Object(args[at]), id: Object(args[at]).id ?? randomUUID() };
      return this.#call({ session, method, args });
    });
    const streams = methods(SESSION_STREAMS, (method, [options]) =>
      method === "events" ? this.#events(session, Object(options)) : this.#once({ session, method, args: [] }),
    );
    return { name: session, ...calls, ...streams } as SessionClient;
  }

  /** No event is missed or repeated, whichever daemon serves it. */
  async *#events(session: string, options: { after?: number }): AsyncGenerator<unknown> {
    let { after } = options;
    const request = () => ({ session, method: "events", args: [{ ...options, after }] });
    for await (const event of this.#stream<{ seq?: number }>(request)) {
      after = event.seq ?? after;
      yield event;
    }
  }

  async *#once(request: RpcRequest): AsyncGenerator<unknown> {
    yield* (await this.#connected()).stream(request);
  }

  async #call<Result>(request: RpcRequest): Promise<Result> {
    return (await this.#stream(() => request).next()).value as Result;
  }

  async *#stream<Item>(request: () => RpcRequest): AsyncGenerator<Item, unknown> {
    for (let disconnects = 1; ; disconnects++) {
      const since = Date.now();
      try {
        return yield* (await this.#connected()).stream<Item>(request());
      } catch (error) {
        this.stopped.throwIfAborted();
        if (Date.now() - since > START_MS) disconnects = 1;
        if (codeOf(error) !== CONNECTION_LOST || disconnects === MAX_DISCONNECTS) throw error;
      }
    }
  }

  async #connected(): Promise<Channel> {
    const last = this.#channel;
    const channel = await last?.catch(() => undefined);
    this.stopped.throwIfAborted();
    if (channel?.isOpen) return channel;
    if (this.#channel === last) this.#channel = this.#connect();
    return this.#channel as Promise<Channel>;
  }

  async #connect(): Promise<Channel> {
    const channel = (await connectToDaemon(this.#store)) ?? (await startDaemon(this.#store));
    const hello: Hello = { build: thisBuild(), env: { ...process.env }, cwd: process.cwd() };
    await channel.call({ method: "hello", args: [hello] });
    const stop = () =>
      this.#stopped.abort(new PerdureError("daemon-stopped", "The daemon was stopped, with nothing lost."));
    channel.call({ method: "stopping", args: [] }).then(stop, () => {});
    await channel.call({ method: "handOver", args: [[...this.#opened]] });
    return channel;
  }
}

function methods<Name extends string>(names: readonly Name[], invoke: (name: Name, args: unknown[]) => unknown) {
  return Object.fromEntries(names.map((name) => [name, (...args: unknown[]) => invoke(name, args)]));
}
