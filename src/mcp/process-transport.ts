// Standard I/O. The SDK's own transport leaves a server running if we are killed, and never ends the server's children.

import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { type JSONRPCMessage, ReadBuffer, serializeMessage, type Transport } from "@modelcontextprotocol/client";
import type { McpServerConfig } from "./config.ts";

/** All that a server gets of our environment, which also holds the models' keys. */
const INHERITED =
  /^(HOME|USER|LOGNAME|PATH|SHELL|TERM|TMPDIR|TZ|LANG|LC_\w+|XDG_\w+|(WAYLAND_)?DISPLAY|XAUTHORITY|(HTTPS?|NO)_PROXY|NODE_EXTRA_CA_CERTS|SSL_CERT_(FILE|DIR))$/i;

/**
 * Execs the server, and leaves a watchdog in its process group. Descriptor 3 is a pipe from us, which the kernel closes
 * however we end. The watchdog then gives the server a moment to exit, and kills the whole group.
 */
const WATCHDOG_SCRIPT = `(trap '' TERM; read _ <&3; sleep 0.2; kill -TERM 0; sleep 2; kill -KILL 0) </dev/null >/dev/null 2>&1 &
exec "$@" 3<&-`;

const MAX_MESSAGE_BYTES = 64 << 20;
const KEPT_CHARACTERS = 600;

export class ProcessTransport implements Transport {
  onclose?: () => void;
  onerror?: (error: Error) => void;
  onmessage?: (message: JSONRPCMessage) => void;
  /** The end of the server's standard error. The SDK detects a stdio transport by this and `pid`. */
  stderr = "";
  pid?: number;
  /** How the server ended, once it has. */
  ending?: string;
  readonly #config: McpServerConfig;
  readonly #buffer = new ReadBuffer({ maxBufferSize: MAX_MESSAGE_BYTES });
  #child?: ChildProcess;
  #closed?: Promise<void>;

  constructor(config: McpServerConfig) {
    this.#config = config;
  }

  async start(): Promise<void> {
    const { command = "", args = [], env, cwd } = this.#config;
    if (cwd && !existsSync(cwd)) throw new Error(`its folder ${cwd} does not exist`);
    const inherited = Object.entries(process.env).filter(([name]) => INHERITED.test(name));
    const child = spawn("/bin/sh", ["-c", WATCHDOG_SCRIPT, "sh", command, ...args], {
      cwd,
      env: { ...Object.fromEntries(inherited), ...env },
      stdio: ["pipe", "pipe", "pipe", "pipe"],
      detached: true,
    });
    await once(child, "spawn");
    this.#child = child;
    this.pid = child.pid;
    for (const stream of child.stdio) stream?.on("error", () => {});
    child.stdout.on("data", (chunk: Buffer) => this.#receive(chunk));
    child.stderr.setEncoding("utf8").on("data", (text: string) => {
      this.stderr = (this.stderr + text).slice(-KEPT_CHARACTERS);
    });
    child.on("exit", (code, signal) => {
      this.ending ??= signal ? `it was ended by ${signal}` : `it exited with code ${code}`;
      child.stdio[3]?.destroy();
      // A process that left the group may hold these open for ever.
      setTimeout(() => child.stdio.map((stream) => stream?.destroy()), 3000).unref();
    });
    this.#closed = new Promise((resolve) => child.on("close", () => resolve(this.onclose?.())));
  }

  #receive(chunk: Buffer): void {
    try {
      this.#buffer.append(chunk);
    } catch {
      this.ending = `it sent a message of more than ${MAX_MESSAGE_BYTES >> 20} MB`;
      return void this.close();
    }
    for (;;) {
      try {
        const message = this.#buffer.readMessage();
        if (!message) return;
        this.onmessage?.(message);
      } catch (error) {
        this.onerror?.(error as Error);
      }
    }
  }

  async send(message: JSONRPCMessage): Promise<void> {
    this.#child?.stdin?.write(serializeMessage(message));
  }

  async close(): Promise<void> {
    this.#child?.stdin?.end();
    this.#child?.stdio[3]?.destroy();
    await this.#closed;
  }
}
