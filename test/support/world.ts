import { type ChildProcessWithoutNullStreams, execFileSync, spawn } from "node:child_process";
import { hash } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, realpathSync, symlinkSync, writeFileSync } from "node:fs";
import { delimiter, dirname, join, resolve } from "node:path";
import { test as base, expect, vi } from "vitest";
import { fileHome, removeFolder, SCRATCH } from "./test-file.ts";

export const PROJECT = resolve(import.meta.dirname, "../..");
export const COMMAND = join(PROJECT, "dist/cli/perdure.cjs");

const COMPILED = join(SCRATCH, `compiled-${hash("sha256", PROJECT).slice(0, 8)}`);

export interface Ending {
  code: number | null;
  signal: NodeJS.Signals | null;
  stdout: string;
  stderr: string;
  /** The last line of standard output, parsed. */
  // biome-ignore lint/suspicious/noExplicitAny: each command prints its own shape, and the test asserts it
  readonly json: any;
}

/** A process. Await it for its ending, whatever that is. */
export interface Running extends Promise<Ending> {
  child: ChildProcessWithoutNullStreams;
  /** What it has printed so far. */
  output: { stdout: string; stderr: string };
  /** Expects this exit code, and no stack trace. */
  exits(code: number): Promise<Ending>;
  kill(signal?: NodeJS.Signals): Promise<Ending>;
}

/** A user's machine in a temporary folder: a home, a workspace, and the built command. */
export class World {
  readonly root: string;
  readonly home: string;
  readonly workspace: string;
  /** The whole environment of each process, so none of the developer's keys or settings reach it. */
  readonly env: Record<string, string>;
  /** Whether the command finds its code compiled, as it does from a user's second run on. Compiling doubles a start. */
  hasRunBefore = true;
  readonly #started: Running[] = [];

  constructor() {
    this.root = realpathSync(mkdtempSync(join(fileHome(), "world-")));
    this.home = join(this.root, "home");
    this.workspace = join(this.root, "the work");
    this.env = {
      PATH: [dirname(process.execPath), process.env.PATH].join(delimiter),
      LANG: "C.UTF-8",
      HOME: this.home,
      PERDURE_HOME: join(this.home, ".perdure"),
      // A command with no model looks for Ollama, and must not find the developer's. Nothing listens on port 0.
      OLLAMA_HOST: "127.0.0.1:0",
    };
    for (const folder of [this.workspace, this.path("../app/node_modules")]) mkdirSync(folder, { recursive: true });
    symlinkSync(PROJECT, this.path("../app/node_modules/perdure"));
    this.write("../home/.gitconfig", "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n");
  }

  /** Names are relative to the workspace, here and below. */
  path(name: string): string {
    return resolve(this.workspace, name);
  }

  exists(name: string): boolean {
    return existsSync(this.path(name));
  }

  /** Waits for a file's text. A file exists a moment before it has any, and a kill can land in between. */
  written(name: string): Promise<string> {
    return until(() => this.exists(name) && this.read(name));
  }

  read(name: string): string {
    return readFileSync(this.path(name), "utf8");
  }

  /** Writes a file with its folders, and gives its absolute path. */
  write(name: string, content: string | Uint8Array): string {
    mkdirSync(dirname(this.path(name)), { recursive: true });
    writeFileSync(this.path(name), content);
    return this.path(name);
  }

  /** Writes the user's settings. */
  settings(settings: object | string): string {
    const text = typeof settings === "string" ? settings : JSON.stringify(settings);
    return this.write("../home/.perdure/config.json", text);
  }

  /** Writes a module outside the workspace, where it can import "perdure" as a user's code does. */
  module(source: string, name = "agent.mjs"): string {
    return this.write(`../app/${name}`, source);
  }

  /** Runs a shell command in the workspace, outside any sandbox, and gives its output. */
  shell(command: string): string {
    return execFileSync("sh", ["-c", command], { cwd: this.workspace, env: this.env, encoding: "utf8" });
  }

  /** Starts the built command in the workspace. Its standard input stays open. */
  perdure(...args: string[]): Running {
    return this.start(process.execPath, COMMAND, ...args);
  }

  /** Starts any program in the workspace. It is killed, if need be, when the test ends. */
  start(program: string, ...args: string[]): Running {
    this.linkCompiledCode();
    const running = watch(spawn(program, args, { cwd: this.workspace, env: this.env }));
    this.#started.push(running);
    return running;
  }

  /** Gives the home the compiled code that all worlds share. */
  linkCompiledCode(): void {
    const link = join(this.home, ".perdure", "compiled");
    if (!this.hasRunBefore || existsSync(link)) return;
    for (const folder of [COMPILED, dirname(link)]) mkdirSync(folder, { recursive: true, mode: 0o700 });
    symlinkSync(COMPILED, link);
  }

  async close(): Promise<void> {
    await Promise.all(this.#started.map((running) => running.kill()));
    if (existsSync(join(this.env.PERDURE_HOME ?? "", "daemon"))) await this.perdure("daemon", "stop");
    removeFolder(this.root);
  }
}

function watch(child: ChildProcessWithoutNullStreams): Running {
  const output = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"] as const) {
    child[name].setEncoding("utf8").on("data", (text: string) => {
      output[name] += text;
    });
  }
  child.stdin.on("error", () => {});
  const ending = once(child, "close").then(([code, signal]) => ({
    code,
    signal,
    ...output,
    get json() {
      return JSON.parse(output.stdout.trimEnd().split("\n").at(-1) ?? "");
    },
  }));
  return Object.assign(ending, {
    child,
    output,
    async exits(code: number) {
      const ended = await ending;
      expect(ended.code ?? ended.signal, `${ended.stderr.slice(-2000)}\n${ended.stdout.slice(-1000)}`).toBe(code);
      expect(ended.stderr).not.toMatch(/^\s+at .*:\d+:\d+/m);
      return ended;
    },
    kill(signal: NodeJS.Signals = "SIGKILL") {
      child.kill(signal);
      return ending;
    },
  });
}

/** Waits for a condition, for as long as a busy machine may need, and gives its value. */
export function until<T>(condition: () => T | Promise<T>) {
  return vi.waitUntil(condition, { timeout: 90_000, interval: 15 });
}

/** Vitest's `test`, with a fresh world for each test that asks: `test("...", async ({ world }) => ...)`. */
export const test = base.extend<{ world: World }>({
  // biome-ignore lint/correctness/noEmptyPattern: Vitest reads a fixture's needs from this pattern
  world: async ({}, use) => {
    const world = new World();
    await use(world);
    await world.close();
  },
});
