import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, realpathSync, writeFileSync } from "node:fs";
import { createServer, type RequestListener, type Server } from "node:http";
import { tmpdir } from "node:os";
import { basename, dirname, join } from "node:path";
import { type Command, createSandbox, type Sandbox, type SandboxPolicy } from "../../src/sandbox/index.ts";
import { removeFolder } from "../support/test-file.ts";

let commands = 0;

/** A home, a store and a git repository, with sandboxes and servers that end with the test. */
export class Site {
  readonly root = realpathSync(mkdtempSync(join(tmpdir(), "perdure-site-")));
  readonly home = join(this.root, "home");
  readonly workspace = join(this.root, "my project, v2");
  /** Runs before the site's files are deleted, once its sandboxes have ended. */
  beforeRemoval?: () => void;
  readonly #defaults: Partial<SandboxPolicy>;
  readonly #open: (Sandbox | Server)[] = [];

  constructor(defaults: Partial<SandboxPolicy> = {}) {
    this.#defaults = defaults;
    this.write("../home/.gitconfig", '[user]\nname = "Test \\"T\\" User"\nemail = test@example.com\n');
    this.write("README.md", "A project\n");
    this.shell("git init -q && git add . && git commit -qm Start");
  }

  policy(overrides: Partial<SandboxPolicy> = {}): SandboxPolicy {
    const store = join(this.home, "the store");
    const directory = join(store, basename(this.root));
    return {
      mode: "workspace-write",
      workspace: this.workspace,
      directory,
      protectedPaths: [store],
      ...this.#defaults,
      ...overrides,
    };
  }

  sandbox(overrides: Partial<SandboxPolicy> = {}): Sandbox {
    const sandbox = createSandbox(this.policy(overrides));
    this.#open.push(sandbox);
    return sandbox;
  }

  /** Listens on a Unix socket, or else on a loopback port. */
  async serve(listener: RequestListener, socket?: string): Promise<Server> {
    const server = createServer(listener);
    this.#open.push(server);
    await new Promise<void>((done) => (socket ? server.listen(socket, done) : server.listen(0, "127.0.0.1", done)));
    return server;
  }

  path(name: string): string {
    return join(this.workspace, name);
  }

  write(name: string, text: string): void {
    mkdirSync(dirname(this.path(name)), { recursive: true });
    writeFileSync(this.path(name), text);
  }

  read(name: string): string {
    return readFileSync(this.path(name), "utf8");
  }

  exists(name: string): boolean {
    return existsSync(this.path(name));
  }

  /** Runs a command on the host, as the user would. */
  shell(command: string, variables: Record<string, string> = {}): string {
    const env = { PATH: process.env.PATH, HOME: this.home, ...variables };
    return execFileSync("bash", ["-c", command], { cwd: this.workspace, env, encoding: "utf8", stdio: "pipe" });
  }

  async remove(): Promise<void> {
    await Promise.all(this.#open.map((thing) => thing.close()));
    this.beforeRemoval?.();
    removeFolder(this.root);
  }
}

/** The output of a command. */
export async function run(sandbox: Sandbox, command: string, options: Partial<Command> = {}): Promise<string> {
  return (await sandbox.exec({ command, key: `command-${commands++}`, ...options })).output.head;
}
