import { randomUUID } from "node:crypto";
import type { SessionContext } from "../index.ts";
import type { EgressProxy } from "../sandbox/egress/proxy.ts";
import type { Sandbox, SandboxPolicy } from "../sandbox/sandbox.ts";
import type { Resource } from "../tools/context.ts";
import type { Confinement } from "./confinement.ts";
import { NetworkGate } from "./network.ts";

export interface SandboxHandleOptions extends Omit<Confinement, "policy"> {
  policy(): SandboxPolicy;
  /** Whether commands get a proxy. */
  online: boolean;
  /** Stays up between turns, even with no job. */
  keep: boolean;
}

const MAX_SHOWN_PORTS = 4;

/** A sandbox with its proxy, shared by a session and its children. Nothing starts before the first use. */
export class SandboxHandle implements Resource {
  /** Changes each time the sandbox is rebuilt, after the session went idle or the process restarted. */
  readonly id = randomUUID();
  readonly network: NetworkGate;
  readonly #options: SandboxHandleOptions;
  #opening?: Promise<Sandbox>;
  #sandbox?: Sandbox;
  #proxy?: EgressProxy;
  #lastSession?: SessionContext;
  #ports: number[] = [];

  constructor(options: SandboxHandleOptions) {
    this.#options = options;
    this.network = new NetworkGate(options.current, options.registries);
  }

  async sandbox(ctx: SessionContext): Promise<Sandbox> {
    this.#opening ??= this.#open().catch((error) => {
      this.#opening = undefined;
      throw error;
    });
    const sandbox = await this.#opening;
    await sandbox.setRules(this.#options.current());
    await this.syncWith(ctx);
    return sandbox;
  }

  /** Forwards the sandbox's notices to the session, and applies the session's current taint to its jobs. */
  async syncWith(ctx: SessionContext): Promise<void> {
    if (!this.#sandbox) return;
    this.#lastSession = ctx;
    for (const { kind, text } of this.#sandbox.takeNotices()) {
      if (kind === "warning") ctx.notice(text);
      else ctx.note(text);
    }
    await this.#showPorts(this.#sandbox, ctx);
    await this.network.join(ctx);
    await this.#proxy?.recheck();
  }

  keep(): boolean {
    return this.#options.keep || this.hasJobs();
  }

  hasJobs(): boolean {
    return Boolean(this.#sandbox?.jobs().length);
  }

  /** The next use opens it again. */
  async close(): Promise<void> {
    const sandbox = await this.#opening?.catch(() => undefined);
    const proxy = this.#proxy;
    this.#opening = this.#sandbox = this.#proxy = undefined;
    try {
      await sandbox?.close();
      for (const { kind, text } of sandbox?.takeNotices() ?? [])
        if (kind === "warning") this.#lastSession?.notice(text);
    } finally {
      await proxy?.close();
    }
  }

  async #showPorts(sandbox: Sandbox, ctx: SessionContext): Promise<void> {
    const ports = this.hasJobs() ? (await sandbox.listening()).slice(0, MAX_SHOWN_PORTS) : [];
    for (const port of ports.filter((port) => !this.#ports.includes(port))) {
      ctx.notice(`A job listens on port ${port} in the sandbox. To reach it from your browser: /open ${port}`);
    }
    this.#ports = ports;
  }

  async #open(): Promise<Sandbox> {
    const { policy, online, home, registries } = this.#options;
    const credentials = [...registries.tokens, ...this.#options.credentials];
    const { createSandbox } = await import("../sandbox/index.ts");
    if (online && !this.#proxy) {
      const { startEgressProxy } = await import("../sandbox/egress/proxy.ts");
      this.#proxy = await startEgressProxy({ home, credentials, ...this.network.hooks });
    }
    const egress = this.#proxy && { socket: this.#proxy.socket, caFile: this.#proxy.caFile };
    this.#sandbox = createSandbox({ ...policy(), egress }, this.#options.secrets);
    return this.#sandbox;
  }
}
