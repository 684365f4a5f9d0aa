import { createHash, randomUUID } from "node:crypto";
import { once } from "node:events";
import { connect, type Server, type Socket } from "node:net";
import { join } from "node:path";
import { PerdureError } from "../core/errors.ts";
import type { SupervisorConnection, SupervisorListener } from "./connection.ts";
import { removeForbidden } from "./forbidden-files.ts";
import { Intents, type Side } from "./intents.ts";
import { isWithin } from "./protocol/file-rules.ts";
import { NO_OUTPUT, type Progress } from "./protocol/methods.ts";
import { listenOnLoopback, portOf } from "./protocol/tunnels.ts";
import { plainPath } from "./receipt-paths.ts";
import { maskSecrets } from "./receipt-secrets.ts";
import {
  type Command,
  type Ending,
  MAX_FILE_BYTES,
  type Receipt,
  type Sandbox,
  SandboxLost,
  type SandboxNotice,
  type SandboxPolicy,
  type WriteOptions,
} from "./sandbox.ts";
import { Supervision } from "./supervision.ts";
import type { Launch } from "./tiers/launch.ts";

/** How to start the two supervisors, and where the confined one shows their receipts. */
export interface Launchers {
  confined(): Promise<Launch>;
  unconfined(): Promise<Launch>;
  /** Absent if commands see the policy's directory at its own path. */
  shownAt?: string;
  secrets: readonly string[];
}

const MAX_SEARCH_BYTES = 4 * 1024 * 1024;

const MAY_MAKE_REPOSITORY = /\bgit\b.*\b(init|clone|submodule|worktree)\b|\.git\b/;

const nameOf = (key: string) => createHash("sha256").update(key).digest("hex").slice(0, 20);

/** The `Sandbox` of every tier. It only sends requests: no file that a command can reach is opened from here. */
export class SupervisedSandbox implements Sandbox {
  readonly #policy: SandboxPolicy;
  readonly #shownAt: string | undefined;
  readonly #secrets: readonly string[];
  readonly #sides: Record<Side, Supervision>;
  readonly #intents: Intents;
  readonly #watchers = new Map<string, Command["onOutput"]>();
  readonly #jobs = new Set<string>();
  readonly #ends = new Map<string, Promise<Ending | undefined>>();
  readonly #ports = new Map<number, Promise<Server>>();
  readonly #notices: SandboxNotice[] = [];

  constructor(policy: SandboxPolicy, launchers: Launchers) {
    this.#policy = policy;
    this.#shownAt = launchers.shownAt;
    this.#secrets = launchers.secrets;
    const { egress } = policy;
    const listener: SupervisorListener = {
      onOutput: (name, text) => this.#watchers.get(name)?.(text),
      onNotice: (notice) => this.#notices.push(notice),
      dial: egress && (() => connect({ path: egress.socket, allowHalfOpen: true })),
    };
    this.#sides = {
      inside: new Supervision(policy, launchers.confined, listener),
      outside: new Supervision(policy, launchers.unconfined, listener),
    };
    this.#intents = new Intents(policy.directory);
  }

  async exec(command: Command): Promise<Receipt> {
    const name = nameOf(command.key);
    const side = this.#sideFor(command);
    const connection = await this.#sides[side].connect({ check: true });
    if (command.signal?.aborted) return this.#receipt(side, name, { ending: { kind: "aborted" }, output: NO_OUTPUT });
    this.#watchers.set(name, command.onOutput);
    try {
      await this.#begin(side, connection, command);
      const waiting = connection.request("wait", { name });
      const progress = await abortable(unlessAborted(waiting, command.detach), connection, name, command.signal);
      if (!progress) {
        this.#follow(command.key, connection, waiting);
        return (await this.receipt(command.key)) as Receipt;
      }
      if (progress.ending.kind === "lost") throw new SandboxLost(connection.cause ?? "its supervisor was told to end");
      await this.#sides[side].review({ search: MAY_MAKE_REPOSITORY.test(command.command) });
      await this.#mask(connection, name);
      const { layout } = connection.launch;
      const removed = layout && command.save ? await removeForbidden(connection, layout, command.save) : [];
      const discarded = this.#discarded(progress);
      return {
        ...this.#receipt(side, name, progress),
        ...(removed.length > 0 && { removed }),
        ...(discarded.length > 0 && { discarded }),
      };
    } finally {
      this.#watchers.delete(name);
    }
  }

  async start(command: Command): Promise<void> {
    const side = this.#sideFor(command);
    const connection = await this.#sides[side].connect({ check: true });
    await this.#begin(side, connection, command);
    this.#follow(command.key, connection, connection.request("wait", { name: nameOf(command.key) }));
  }

  #follow(key: string, connection: SupervisorConnection, waiting: Promise<Progress>): void {
    this.#jobs.add(key);
    const masked = waiting.then(({ ending }) => this.#mask(connection, nameOf(key)).then(() => ending));
    this.#ends.set(
      key,
      masked.catch(() => undefined).finally(() => this.#jobs.delete(key)),
    );
  }

  async ended(key: string): Promise<Ending | undefined> {
    return this.#ends.get(key);
  }

  async type(key: string, text: string): Promise<void> {
    const name = nameOf(key);
    const side = this.#sides[this.#intents.sideOf(name) ?? "inside"];
    const connection = await side.connect({ check: true });
    side.willChange();
    await connection.request("type", { name, text });
  }

  async stop(key: string): Promise<Receipt | undefined> {
    const name = nameOf(key);
    const side = this.#intents.sideOf(name);
    if (!side) return undefined;
    const connection = await this.#sides[side].connect();
    await connection.request("abort", { name });
    const progress = await connection.request("wait", { name });
    this.#jobs.delete(key);
    return this.#receipt(side, name, progress);
  }

  jobs(): string[] {
    return [...this.#jobs];
  }

  async receipt(key: string, { from }: { from?: number } = {}): Promise<Receipt | undefined> {
    const name = nameOf(key);
    const side = this.#intents.sideOf(name);
    if (!side) return undefined;
    const connection = await this.#sides[side].connect();
    const progress = await connection.request("receipt", { name, from });
    await this.#mask(connection, name, from);
    return this.#receipt(side, name, progress);
  }

  async setRules({ denyRead = [], denyWrite = [] }: Pick<SandboxPolicy, "denyRead" | "denyWrite">): Promise<void> {
    const policy = this.#policy;
    if (JSON.stringify([denyRead, denyWrite]) === JSON.stringify([policy.denyRead ?? [], policy.denyWrite ?? []]))
      return;
    Object.assign(policy, { denyRead, denyWrite });
    await this.#maskJobs();
    await this.#defaultSide.rebuild("the user changed the rules for files");
  }

  async ripgrep(args: string[], { maxBytes = 1024 * 1024, signal }: { maxBytes?: number; signal?: AbortSignal } = {}) {
    const connection = await this.#defaultSide.connect({ check: true });
    signal?.throwIfAborted();
    const name = randomUUID();
    const search = connection.request("ripgrep", { name, args, maxBytes: Math.min(maxBytes, MAX_SEARCH_BYTES) });
    const result = await abortable(search, connection, name, signal);
    signal?.throwIfAborted();
    return result;
  }

  async stat(path: string) {
    return (await this.#defaultSide.connect()).request("stat", { path });
  }

  async read(path: string, { offset = 0, length = MAX_FILE_BYTES }: { offset?: number; length?: number } = {}) {
    const connection = await this.#defaultSide.connect();
    const { data, size } = await connection.request("read", { path, offset, length: Math.min(length, MAX_FILE_BYTES) });
    return { data: Buffer.from(String(data), "base64"), size };
  }

  async write(
    path: string,
    data: Uint8Array | string,
    { key = randomUUID(), replaces }: WriteOptions = {},
  ): Promise<void> {
    const encoded = encode(path, data);
    const connection = await this.#defaultSide.connect();
    this.#defaultSide.willChange();
    await connection.request("write", { path, data: encoded, name: nameOf(key), replaces });
  }

  copyPath(key: string): string {
    return this.#pathOf(this.#sideFor({}), `${nameOf(key)}.before`);
  }

  async save(key: string, text: string): Promise<string> {
    const name = nameOf(key);
    const data = encode("The text", text);
    await (await this.#defaultSide.connect()).request("save", { name, data });
    return this.#pathOf(this.#sideFor({}), `${name}.txt`);
  }

  async discard(key: string): Promise<void> {
    const name = nameOf(key);
    const side = this.#intents.sideOf(name);
    if (side && !this.#jobs.has(key)) await (await this.#sides[side].connect()).request("discard", { name });
  }

  async guardedRepository(): Promise<string | undefined> {
    const { layout } = (await this.#defaultSide.connect()).launch;
    return layout?.repositories.find(({ top }) => isWithin(top, layout.workspace))?.top;
  }

  async listening(): Promise<number[]> {
    const connection = this.#defaultSide.live;
    if (!connection || connection.launch.sharesNetwork) return [];
    return (await connection.request("listening", null).catch(() => [])).filter(Number.isInteger);
  }

  async openPort(port: number): Promise<string> {
    if (!Number.isInteger(port) || port < 1 || port > 65_535) {
      throw new PerdureError("invalid-port", `${port} is not a port. Give a whole number from 1 to 65535.`);
    }
    const connection = await this.#defaultSide.connect();
    if (connection.launch.sharesNetwork) return `http://localhost:${port}/`;
    const carry = (socket: Socket) => {
      socket.on("error", () => socket.destroy());
      this.#defaultSide.connect().then(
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
    await this.#maskJobs();
    await Promise.all([this.#sides.inside.close(), this.#sides.outside.close()]);
    for (const server of this.#ports.values()) (await server).close();
    this.#ports.clear();
  }

  #discarded({ inHome = [] }: Progress): string[] {
    const notices = this.takeNotices();
    this.#notices.push(...notices.filter(({ kind }) => kind !== "discarded"));
    const names = inHome.slice(0, 5).map((name) => JSON.stringify(String(name).slice(0, 200)));
    const home = `Written only to the sandbox's own home, which is thrown away: ${names.join(", ")}${inHome.length > 5 ? " and more" : ""}. The user's is unchanged. To change theirs, ask to run it outside.`;
    return [
      ...notices.flatMap(({ kind, text }) => (kind === "discarded" ? text : [])),
      ...(names.length ? [home] : []),
    ];
  }

  /** If the sandbox is lost meanwhile, the receipt is masked when it is next read. */
  async #mask(connection: SupervisorConnection, name: string, from?: number): Promise<void> {
    await maskSecrets(connection, name, this.#secrets, from).catch(() => {});
  }

  async #maskJobs(): Promise<void> {
    for (const name of this.jobs().map(nameOf)) {
      const connection = this.#sides[this.#intents.sideOf(name) ?? "inside"].live;
      if (connection) await this.#mask(connection, name);
    }
  }

  #sideFor(command: Pick<Command, "outside">): Side {
    return command.outside || this.#policy.mode === "off" ? "outside" : "inside";
  }

  /** The supervisor for everything except commands that run outside the sandbox. */
  get #defaultSide(): Supervision {
    return this.#sides[this.#sideFor({})];
  }

  async #begin(
    side: Side,
    connection: SupervisorConnection,
    { key, command, runner, timeout, environment, hostPorts, onOutput }: Command,
  ): Promise<void> {
    const name = nameOf(key);
    await this.#intents.record(name, side);
    this.#sides[side].willChange();
    const ports = connection.launch.sharesNetwork ? {} : { hostPorts };
    const mayMisparse = process.platform === "darwin" && runner !== "fetch" && command.includes("<<");
    await connection.request("start", {
      name,
      key,
      command: mayMisparse ? (await import("./here-documents.ts")).forOldBash(command) : command,
      runner,
      timeout,
      environment,
      ...ports,
      live: Boolean(onOutput),
    });
  }

  #pathOf(side: Side, file: string): string {
    return join(this.#shownAt ?? plainPath(this.#policy.directory), side === "outside" ? "outside" : "receipts", file);
  }

  #receipt(side: Side, name: string, { ending, output }: Progress): Receipt {
    return { ending, output: { ...output, path: this.#pathOf(side, `${name}.log`) }, outside: side === "outside" };
  }
}

function unlessAborted<T>(work: Promise<T>, signal?: AbortSignal): Promise<T | undefined> {
  if (!signal) return work;
  return Promise.race([work, signal.aborted ? undefined : once(signal, "abort").then(() => undefined)]);
}

async function abortable<T>(
  work: Promise<T>,
  connection: SupervisorConnection,
  name: string,
  signal?: AbortSignal,
): Promise<T> {
  // If the request fails, so does the work.
  const abort = () => connection.request("abort", { name }).catch(() => {});
  if (signal?.aborted) void abort();
  signal?.addEventListener("abort", abort);
  return work.finally(() => signal?.removeEventListener("abort", abort));
}

function encode(what: string, data: Uint8Array | string): string {
  if (Buffer.byteLength(data) <= MAX_FILE_BYTES) return Buffer.from(data).toString("base64");
  const limit = `${MAX_FILE_BYTES / 1024 / 1024} MB`;
  throw new PerdureError("file-error", `${what} is over the limit of ${limit} for one write. Use a command instead.`);
}
