import { type ChildProcessByStdio, spawn } from "node:child_process";
import { delimiter, isAbsolute } from "node:path";
import type { Readable, Writable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { PerdureError } from "../core/errors.ts";

export interface GitOptions {
  cwd: string;
  env?: Record<string, string | undefined>;
  /** Settings for this run alone, which beat those of any file. */
  config?: Record<string, string>;
  /** A number is a file descriptor. */
  input?: Uint8Array | string | number;
  /** Non-zero exit codes that are not errors. */
  accept?: readonly number[];
  /** In milliseconds. Git hangs if it opens a named pipe where it expects a file. */
  timeout?: number;
  signal?: AbortSignal;
  /** Gets what git printed to standard error. */
  onWarnings?(bytes: Buffer): void;
}

const DEFAULT_TIMEOUT = 10 * 60_000;

/** Starts git with none of this process's variables, and neither the user's settings nor the system's. */
export function startGit(args: readonly string[], { cwd, env, config = {}, input, timeout, signal }: GitOptions) {
  signal?.throwIfAborted();
  const settings = Object.entries(config).flatMap(([key, value]) => ["-c", `${key}=${value}`]);
  const child = spawn("git", [...settings, ...args], {
    cwd,
    signal,
    stdio: [typeof input === "number" ? input : "pipe", "pipe", "pipe"],
    env: {
      // A relative entry would find a program named git in the workspace.
      PATH: process.env.PATH?.split(delimiter).filter(isAbsolute).join(delimiter) || "/usr/bin:/bin",
      LC_ALL: "C",
      GIT_CONFIG_NOSYSTEM: "1",
      GIT_ATTR_NOSYSTEM: "1",
      GIT_TERMINAL_PROMPT: "0",
      ...env,
    },
  }) as ChildProcessByStdio<Writable | null, Readable, Readable>;
  const timer = setTimeout(() => child.kill("SIGKILL"), timeout ?? DEFAULT_TIMEOUT);
  // Git may exit before it has read everything, and its exit code then says why.
  child.stdin?.on("error", () => {}).end(input);
  const stderr = buffer(child.stderr);
  const exit = new Promise<number | null>((resolve, reject) => {
    child.on("close", resolve).on("error", (error: NodeJS.ErrnoException) => {
      // An abort is reported after git has exited.
      if (signal?.aborted) return;
      const missing = "The git program was not found. Snapshots, worktrees and manifests need it: install git.";
      reject(error.code === "ENOENT" ? new PerdureError("no-git", missing) : error);
    });
  }).finally(() => clearTimeout(timer));
  return { stdout: child.stdout, exit, stderr };
}

/** Runs git to its end, and returns what it printed. */
export async function git(args: readonly string[], options: GitOptions): Promise<Buffer> {
  const { stdout, exit, stderr } = startGit(args, options);
  const [output, code, stderrBytes] = await Promise.all([buffer(stdout), exit, stderr]);
  options.signal?.throwIfAborted();
  options.onWarnings?.(stderrBytes);
  if (code === null) {
    const remedy = "Look for a named pipe in place of a .gitignore or .gitattributes file, or a stalled disk.";
    throw new PerdureError("git-stalled", `git ${args[0]} did not finish. ${remedy}`);
  }
  if (code === 0 || options.accept?.includes(code)) return output;
  throw new PerdureError("git-failed", `git ${args[0]} failed: ${stderrBytes.toString().trim().slice(-1000)}`);
}

/** The one line that git printed, such as an object's id. */
export const lineOf = (output: Buffer) => output.toString().replace(/\n$/, "");

export const linesOf = (output: Buffer) => output.toString().split("\n").slice(0, -1);
