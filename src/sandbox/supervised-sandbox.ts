import { createHash, randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { connect, type Server, type Socket } from "node:net";
import { join } from "node:path";
import { PerdureError } from "../core/errors.ts";
import type { Connection, Listener } from "./connection.ts";
import type { Progress } from "./protocol/methods.ts";
import { listenOnLoopback, portOf } from "./protocol/tunnels.ts";
import { plainPath } from "./receipt-paths.ts";
import {
  type Command,
  MAX_FILE_BYTES,
  type Receipt,
  type Sandbox,
  SandboxLost,
  type SandboxNotice,
  type SandboxPolicy,
} from "./sandbox.ts";
import { Supervision } from "./supervision.ts";
import type { Launch } from "./tiers/launch.ts";

/** How to start the two supervisors, and where the confined one shows their receipts. */
export interface Launchers {
  confined(): Promise<Launch>;
  unconfined(): Promise<Launch>;
  /** Absent if commands see the policy's directory at its own path. */
  shownAt?: string;
}

const MAX_SEARCH_BYTES = 4 * 1024 * 1024;

const nameOf = (key: string) => createHash("sha256").update(key).digest("hex").slice(0, 20);

/** The `Sandbox` of every tier. It only sends requests: no file that a command can reach is opened from here. */
export class SupervisedSandbox implements Sandbox {
  readonly #policy: SandboxPolicy;
  readonly #shownAt: string | undefined;
  readonly #inside: Supervision;
  readonly #outside: Supervision;
  readonly #watchers = new Map<string, Command["onOutput"]>();
  readonly #jobs = new Set<string>();
  readonly #ports = new Map<number, Promise<Server>>();
  readonly #notices: SandboxNotice[] = [];

  constructor(policy: SandboxPolicy, launchers: Launchers) {
    this.#policy = policy;
    this.#shownAt = launchers.shownAt;
    const { egress } = policy;
    const listener: Listener = {
      onOutput: (name, text) => this.#watchers.get(name)?.(text),
      onNotice: (notice) => this.#notices.push(notice),
      dial: egress && (() => connect({ path: egress.socket, allowHalfOpen: true })),
    };
    this.#outside = new Supervision(policy, launchers.unconfined, listener);
    this.#inside = policy.mode === "off" ? this.#outside : new Supervision(policy, launchers.confined, listener);
  }

  async exec(command: Command): Promise<Receipt> {
    const name = nameOf(command.key);
    const side = command.outside ? this.#outside : this.#inside;
    this.#watchers.set(name, command.onOutput);
    try {
      const connection = await side.connect({ check: true });
      if (command.signal?.aborted) {
        const output = { head: "", tail: "", omittedBytes: 0, bytes: 0 };
        return this.#receipt(side, name, { ending: { kind: "aborted" }, output });
      }
      const work = this.#begin(side, connection, command).then(() => connection.request("wait", { name }));
      const progress = await abortable(work, connection, name, command.signal);
      if (!progress || progress.ending.kind === "lost")
        throw new SandboxLost(connection.cause ?? "its supervisor was told to end");
      await side.review({ search: /\bgit\b/.test(command.command) });
      return this.#receipt(side, name, progress);
    } finally {
      this.#watchers.delete(name);
    }
  }

  async start(command: Command): Promise<void> {
    const side = command.outside ? this.#outside : this.#inside;
    const connection = await side.connect({ check: true });
    await this.#begin(side, connection, command);
    this.#jobs.add(command.key);
    const forget = () => this.#jobs.delete(command.key);
    connection.request("wait", { name: nameOf(command.key) }).then(forget, forget);
  }

  async stop(key: string): Promise<Receipt | undefined> {
    const name = nameOf(key);
    const side = this.#sideOf(name);
    const connection = await side.connect();
    await connection.request("abort", { name });
    const progress = await connection.request("wait", { name });
    this.#jobs.delete(key);
    return progress && this.#receipt(side, name, progress);
  }

  jobs(): string[] {
    return [...this.#jobs];
  }

  async receipt(key: string, { from }: { from?: number } = {}): Promise<Receipt | undefined> {
    const name = nameOf(key);
    const side = this.#sideOf(name);
    const progress = await (await side.connect()).request("receipt", { name, from });
    return progress && this.#receipt(side, name, progress);
  }

  async ripgrep(args: string[], { maxBytes = 1024 * 1024, signal }: { maxBytes?: number; signal?: AbortSignal } = {}) {
    const connection = await this.#inside.connect({ check: true });
    signal?.throwIfAborted();
    const name = randomUUID();
    const search = connection.request("ripgrep", { name, args, maxBytes: Math.min(maxBytes, MAX_SEARCH_BYTES) });
    const result = await abortable(search, connection, name, signal);
    signal?.throwIfAborted();
    return result;
  }

  async stat(path: string) {
    return (await this.#inside.connect()).request("stat", { path });
  }

  async read(path: string, { offset = 0, length = MAX_FILE_BYTES }: { offset?: number; length?: number } = {}) {
    const connection = await this.#inside.connect();
    const { data, size } = await connection.request("read", { path, offset, length: Math.min(length, MAX_FILE_BYTES) });
    return { data: Buffer.from(String(data), "base64"), size };
  }

  async write(path: string, data: Uint8Array | string): Promise<void> {
    const encoded = encode(path, data);
    const connection = await this.#inside.connect();
    this.#inside.willChange();
    await connection.request("write", { path, data: encoded });
  }

  async save(key: string, text: string): Promise<string> {
    const name = nameOf(key);
    const data = encode("The text", text);
    await (await this.#inside.connect()).request("save", { name, data });
    return this.#pathOf(this.#inside, `${name}.txt`);
  }

  async openPort(port: number): Promise<string> {
    if (!Number.isInteger(port) || port < 1 || port > 65_535) {
      throw new PerdureError("invalid-port", `${port} is not a port. Give a whole number from 1 to 65535.`);
    }
    const connection = await this.#inside.connect();
    if (connection.launch.sharesNetwork) return `http://localhost:${port}/`;
    const carry = (socket: Socket) => {
      socket.on("error", () => socket.destroy());
      this.#inside.connect().then(
        ({ tunnels }) => tunnels.carry(socket, port),
        () => socket.destroy(),
      );
    };
    // The same number, if it is free, keeps the links that a dev server prints working.
    const server = this.#ports.get(port) ?? listenOnLoopback(port, carry).catch(() => listenOnLoopback(0, carry));
    this.#ports.set(port, server);
    return `http://127.0.0.1:${portOf(await server)}/`;
  }

  takeNotices(): SandboxNotice[] {
    return this.#notices.splice(0);
  }

  async close(): Promise<void> {
    await Promise.all([this.#inside.close(), this.#outside.close()]);
    for (const server of this.#ports.values()) (await server).close();
    this.#ports.clear();
  }

  #begin(side: Supervision, connection: Connection, { key, command, timeout, environment, onOutput }: Command) {
    side.willChange();
    return connection.request("start", { name: nameOf(key), key, command, timeout, environment, live: !!onOutput });
  }

  /** Only the unconfined supervisor can write to its folder, so a confined command cannot pass for one that ran outside. */
  #sideOf(name: string): Supervision {
    return existsSync(join(this.#policy.directory, "outside", `${name}.log`)) ? this.#outside : this.#inside;
  }

  #pathOf(side: Supervision, file: string): string {
    return join(
      this.#shownAt ?? plainPath(this.#policy.directory),
      side === this.#outside ? "outside" : "receipts",
      file,
    );
  }

  #receipt(side: Supervision, name: string, { ending, output }: Progress): Receipt {
    return { ending, output: { ...output, path: this.#pathOf(side, `${name}.log`) }, outside: side === this.#outside };
  }
}

async function abortable<T>(work: Promise<T>, connection: Connection, name: string, signal?: AbortSignal): Promise<T> {
  // If the request fails, so does the work.
  const abort = () => connection.request("abort", { name }).catch(() => {});
  signal?.addEventListener("abort", abort);
  return work.finally(() => signal?.removeEventListener("abort", abort));
}

function encode(what: string, data: Uint8Array | string): string {
  if (Buffer.byteLength(data) <= MAX_FILE_BYTES) return Buffer.from(data).toString("base64");
  const limit = `${MAX_FILE_BYTES / 1024 / 1024} MB`;
  throw new PerdureError("file-error", `${what} is over the limit of ${limit} for one write. Use a command instead.`);
}
