import { randomUUID } from "node:crypto";
import type { SessionContext } from "../index.ts";
import type { EgressProxy } from "../sandbox/egress/proxy.ts";
import type { Sandbox, SandboxPolicy } from "../sandbox/sandbox.ts";
import type { Resource } from "../tools/context.ts";
import type { Confinement } from "./confinement.ts";
import { Network } from "./network.ts";

export interface HandsOptions extends Omit<Confinement, "policy"> {
  policy(): SandboxPolicy;
  /** Whether commands get a proxy. */
  online: boolean;
  /** Stays up between turns, even with no job. */
  keep: boolean;
}

const MAX_SHOWN_PORTS = 4;

/** A sandbox with its proxy, shared by a session and its children. Nothing starts before the first use. */
export class Hands implements Resource {
  /** Tells these hands from those that the session had before a rest or a restart. */
  readonly id = randomUUID();
  readonly network: Network;
  readonly #options: HandsOptions;
  #opening?: Promise<Sandbox>;
  #sandbox?: Sandbox;
  #proxy?: EgressProxy;
  #user?: SessionContext;
  #ports: number[] = [];

  constructor(options: HandsOptions) {
    this.#options = options;
    this.network = new Network(options.current, options.registries);
  }

  async sandbox(ctx: SessionContext): Promise<Sandbox> {
    this.#opening ??= this.#open().catch((error) => {
      this.#opening = undefined;
      throw error;
    });
    const sandbox = await this.#opening;
    await sandbox.setRules(this.#options.current());
    await this.catchUp(ctx);
    return sandbox;
  }

  /** Passes on what has happened in the sandbox, and holds its jobs to the session's present taint. */
  async catchUp(ctx: SessionContext): Promise<void> {
    if (!this.#sandbox) return;
    this.#user = ctx;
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
      for (const { kind, text } of sandbox?.takeNotices() ?? []) if (kind === "warning") this.#user?.notice(text);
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
