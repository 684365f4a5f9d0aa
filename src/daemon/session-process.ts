// A session gets its own process if its agent is a user's module (which may crash, hang or change directory), or if its
// environment differs in variables that Node reads only once. The process ends with the daemon.

import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { Socket } from "node:net";
import type { Duplex } from "node:stream";
import { codeOf, PerdureError } from "../core/errors.ts";
import type { Result } from "../core/result.ts";
import type { Flags } from "../host/launcher.ts";
import type { LocalHost, Opened } from "../host/local-host.ts";
import { MAIN } from "./address.ts";
import type { Environment } from "./environment.ts";
import { Channel, CONNECTION_LOST, serve } from "./rpc.ts";

const SOCKET_FD = 3;
/** How much of the process's standard error is kept, to explain a crash. */
const STDERR_TAIL_LENGTH = 1000;

/** The daemon's handle on the process. */
export class SessionProcess {
  #name: string;
  readonly #child: ChildProcess;
  readonly #channel: Channel;
  readonly #closed: Promise<unknown>;
  #stderrTail = "";

  constructor(name: string, env: Environment, store: string, cwd?: string) {
    this.#name = name;
    this.#child = spawn(process.execPath, [MAIN, "daemon", "session"], {
      cwd,
      env: { ...env, PERDURE_STORE: store },
      stdio: ["ignore", "ignore", "pipe", "pipe"],
    });
    this.#child.stderr?.on(
      "data",
      (text) => (this.#stderrTail = `${this.#stderrTail}${text}`.slice(-STDERR_TAIL_LENGTH)),
    );
    this.#closed = once(this.#child, "exit").catch((error) => (this.#stderrTail = error.message));
    this.#channel = new Channel(this.#child.stdio[SOCKET_FD] as Duplex);
  }

  get isAlive(): boolean {
    return this.#channel.isOpen;
  }

  open(flags: Flags, options: { create?: boolean }): Promise<Opened> {
    return this.#call("open", flags, options);
  }

  /** The session may have been renamed since the process began. */
  resume(name: string, baseUrl?: string): Promise<Result> {
    this.#name = name;
    return this.#call("resume", baseUrl);
  }

  /** Whether the session with this id has a background job. */
  hasJobs(id: string): Promise<boolean> {
    return this.#call<boolean>("hasJobs", id).catch(() => false);
  }

  /** Gives running calls `grace` milliseconds to end. */
  async close(grace = 0): Promise<void> {
    const kill = setTimeout(() => this.#child.kill("SIGKILL"), grace + 5000);
    await this.#call("close", grace).catch(() => {});
    this.#channel.close();
    await this.#closed;
    clearTimeout(kill);
  }

  async #call<T>(method: string, ...args: unknown[]): Promise<T> {
    try {
      return await this.#channel.call<T>({ session: this.#name, method, args });
    } catch (error) {
      if (codeOf(error) !== CONNECTION_LOST) throw error;
      await this.#closed;
      const how = this.#child.signalCode ?? `exit code ${this.#child.exitCode}`;
      const stderr = this.#stderrTail.trim() && `\n${this.#stderrTail.trim()}\n`;
      throw new PerdureError(
        "agent-crashed",
        `The process of ${this.#name} ended with ${how}.${stderr || " "}Nothing is lost.`,
      );
    }
  }
}

/** Runs inside the session's process, until the daemon disconnects. */
export async function serveSession(host: LocalHost): Promise<void> {
  const { runtime, launcher } = host;
  runtime.services.wakes = true;
  const socket = new Socket({ fd: SOCKET_FD });
  serve(socket, async ({ session: name = "", method, args }) => {
    if (method === "open") return host.open(name, args[0] as Flags, Object(args[1]));
    if (method === "close") return runtime.close({ grace: Number(args[0]) });
    if (method === "hasJobs") return runtime.services.resources.hasJobs(String(args[0]));
    launcher.keepUrl(name, args[0] as string | undefined);
    return runtime.attach(name).resume();
  });
  await new Promise((resolve) => socket.on("close", resolve));
  await runtime.close({ grace: 0 });
}
