import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import type { Socket } from "node:net";
import { messageOf, PerdureError } from "../core/errors.ts";
import type { OwnerMethods, SupervisorMethods } from "./protocol/methods.ts";
import { type Answer, type Handlers, type Params, Peer } from "./protocol/peer.ts";
import { type TunnelMethods, Tunnels } from "./protocol/tunnels.ts";
import { SandboxLost, type SandboxNotice } from "./sandbox.ts";
import type { Launch } from "./tiers/launch.ts";

/** Where a supervisor's own messages go. */
export interface SupervisorListener {
  onOutput(name: string, text: string): void;
  onNotice(notice: SandboxNotice): void;
  /** Connects to the egress proxy, which is the only place that a tunnel from inside can lead. */
  dial?(): Socket;
  /** A relay handles no tunnel itself, but passes their messages on. */
  tunnels?: Handlers<TunnelMethods>;
}

const HEARTBEAT_MS = 5000;
/** Heartbeats are counted, not timed, so that an owner that was itself suspended does not blame the supervisor. */
const MAX_MISSED_BEATS = 4;
const CLOSE_GRACE_MS = 5000;

function noNetwork(): never {
  throw new Error("The sandbox has no network.");
}

/** One supervisor process, from its start to its end. */
export class SupervisorConnection {
  readonly launch: Launch;
  readonly tunnels: Tunnels;
  /** Resolves once the process is gone. */
  readonly ended: Promise<void>;
  /** Why it ended, or is ending. */
  cause: string | undefined;
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #peer: Peer<SupervisorMethods, OwnerMethods>;
  #stderr = "";
  #open = 0;

  constructor(launch: Launch, listener: SupervisorListener) {
    this.launch = launch;
    // Detached, so that Ctrl-C reaches only the owner, and so that it outlives a killed process group to clean up.
    const child = spawn(launch.program, launch.args, { env: launch.environment ?? {}, cwd: "/", detached: true });
    this.#child = child;
    this.tunnels = new Tunnels(() => this.#peer, listener.dial ?? noNetwork);
    this.#peer = new Peer<SupervisorMethods, OwnerMethods>(
      child.stdout,
      child.stdin,
      {
        ...(listener.tunnels ?? this.tunnels.handlers),
        output: ({ name, text }) => listener.onOutput(name, String(text)),
        sign: async (request) => (launch.layout ? (await import("./signing.ts")).sign(launch.layout, request) : null),
        notice: (notice) => void (launch.setup || listener.onNotice(notice)),
      },
      (cause) => this.kill(cause),
    );
    child.stderr.setEncoding("utf8").on("data", (text) => {
      this.#stderr = (this.#stderr + text).slice(-2000);
    });
    if (launch.preamble) child.stdin.write(launch.preamble);
    const heartbeat = this.#startHeartbeat();
    this.ended = new Promise<string>((resolve) => {
      child.on("error", (error) => resolve(messageOf(error)));
      child.on("close", (code, signal) => resolve(`its supervisor ended with ${signal ?? `exit code ${code}`}`));
    }).then((cause) => {
      clearInterval(heartbeat);
      this.cause ??= cause;
      this.tunnels.close();
      this.#peer.fail(new SandboxLost(this.cause));
    });
  }

  /** Sets the supervisor up. If that fails, nothing has begun. */
  async open(): Promise<void> {
    try {
      await this.request("setUp", this.launch.setup);
    } catch (error) {
      const cause = (this.#stderr.trim() || this.cause || messageOf(error)).replace(/\.$/, "");
      await this.close(cause);
      // A relay's refusal already has its remedy.
      if (error instanceof PerdureError && error.code === "sandbox-unavailable") throw error;
      throw new PerdureError("sandbox-unavailable", `The sandbox cannot start: ${cause}. ${this.launch.remedy(cause)}`);
    }
  }

  request<M extends keyof SupervisorMethods>(
    method: M,
    params: Params<SupervisorMethods[M]>,
  ): Promise<Answer<SupervisorMethods[M]>> {
    return this.#holding(this.#peer.request(method, params)).catch((error: PerdureError) => {
      const isRelayedLoss = error.code === "sandbox-lost" && !(error instanceof SandboxLost);
      throw isRelayedLoss ? new SandboxLost("its supervisor on the remote machine ended") : error;
    });
  }

  async close(cause: string): Promise<void> {
    this.cause ??= cause;
    this.#child.stdin.end();
    const timer = setTimeout(() => this.kill(cause), CLOSE_GRACE_MS);
    await this.#holding(this.ended);
    clearTimeout(timer);
  }

  /** An idle sandbox does not keep its owner's process alive. */
  async #holding<T>(work: Promise<T>): Promise<T> {
    const { stdin, stdout, stderr } = this.#child;
    const handles = [this.#child, stdin as Socket, stdout as Socket, stderr as Socket];
    if (this.#open++ === 0) for (const handle of handles) handle.ref();
    try {
      return await work;
    } finally {
      if (--this.#open === 0) for (const handle of handles) handle.unref();
    }
  }

  /** A command can stop the supervisor, and a network can drop in silence. */
  #startHeartbeat(): NodeJS.Timeout {
    let missed = 0;
    this.#child.stdout.on("data", () => {
      missed = 0;
    });
    return setInterval(() => {
      if (this.#open === 0) return;
      if (++missed > MAX_MISSED_BEATS) this.kill("its supervisor stopped answering");
      else this.#peer.request("ping", null).catch(() => {});
    }, HEARTBEAT_MS).unref();
  }

  /** Ends it at once, with all that runs inside. */
  kill(cause: string): void {
    this.cause ??= cause;
    this.#child.kill("SIGKILL");
    for (const stream of this.#child.stdio) stream?.destroy();
  }
}
